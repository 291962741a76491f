package fieldcache

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// Audit lists the fields of a hash with their TTLs. It excludes leases and not-found markers.
type Audit struct {
	Fields map[string]TTL
	// NoTTL and ExpiringSoon are sorted.
	NoTTL, ExpiringSoon []string
}

// Audit scans a hash of any size without renewing anything, and lists the fields that have no
// TTL and those that expire within soon. It returns ErrInvalid if soon is neither zero nor at
// least 1 ms.
func (c *Cache) Audit(ctx context.Context, key string, soon time.Duration) (audit Audit, err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Audit", key, "")
	defer span.End(&err)
	if soon != 0 {
		if _, err := engine.ToMillis("a nonzero soon", soon); err != nil {
			return Audit{}, err
		}
	}
	var (
		names          []string
		hasEmulatedTTL bool
	)
	err = c.withCommands(ctx, true, func(commandSet) error {
		names = nil
		return c.engine.ScanHash(ctx, key, "*", func(name, text string) bool {
			if !strings.HasPrefix(name, ReservedPrefix) {
				names, hasEmulatedTTL = append(names, name), hasEmulatedTTL || parseDeadline(text) != 0
			}
			return true
		})
	})
	if err != nil {
		return Audit{}, err
	}
	selectOp := func(commands commandSet) (*getTTLsOp, error) {
		if commands.hpexpire && !hasEmulatedTTL {
			return getTTLsByCommand, nil
		}
		return getTTLsByScript, commands.scriptErr
	}
	slices.Sort(names)
	audit = Audit{Fields: make(map[string]TTL, len(names))}
	for page := range slices.Chunk(names, MaxFields) {
		ttls, err := c.sendOne(ctx, true, selectOp, getTTLsInput{Key: key, Args: page})
		if err != nil {
			return Audit{}, err
		}
		for i, name := range page {
			switch ttl := ttls[i]; {
			case ttl.State == Missing:
				continue
			case ttl.State == Persistent:
				audit.NoTTL = append(audit.NoTTL, name)
			case ttl.Remaining <= soon:
				audit.ExpiringSoon = append(audit.ExpiringSoon, name)
			}
			audit.Fields[name] = ttls[i]
		}
	}
	return audit, nil
}

type (
	// getTTLsOp reads the TTLs of the fields in its Args, which must be distinct.
	getTTLsOp    = engine.Op[[]string, []TTL]
	getTTLsInput = engine.Input[[]string]
)

var (
	getTTLsByCommand = &getTTLsOp{
		Kind: engine.Read, Bulk: true, Decode: decodeTTLs,
		Encode: func(r *engine.Request, in getTTLsInput) {
			r.Args("hpttl", in.Key, "fields", len(in.Args)).Strings(in.Args)
		},
	}
	getTTLsByScript = &getTTLsOp{
		Kind: engine.Read, Bulk: true, Decode: decodeTTLs,
		Script: declareScript("get_ttls", ttlIncludes, 1, script.Key, script.List),
		Encode: func(r *engine.Request, in getTTLsInput) { r.Keys(in.Key).Args(len(in.Args)).Strings(in.Args) },
	}
)

func decodeTTLs(reply engine.Reply, in getTTLsInput) ([]TTL, error) {
	return parseList(reply.Value, len(in.Args), parseTTL)
}
