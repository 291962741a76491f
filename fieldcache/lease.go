package fieldcache

import (
	"context"
	"crypto/sha1" //nolint:gosec // It is the only hash available to scripts, and only detects a changed value.
	"encoding/hex"
	"strconv"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/loadgroup"
	"github.com/rediskit/rediskit/internal/script"
)

// leaseStore is the [loadgroup.LeaseStore] of a field. A lease is stored in the field's lease
// field, which every write and delete removes. lua/lease/format.lua defines its contents.
type leaseStore[V any] struct{ field *Field[V] }

// Acquire implements [loadgroup.LeaseStore].
func (s leaseStore[V]) Acquire(ctx context.Context, leases []loadgroup.Lease, terms loadgroup.Terms) []loadgroup.Acquisition {
	f := s.field
	args := acquireArgs{field: &f.fieldSpec, ttlMillis: ceilMillis(terms.TTL), lease: formatLease(leases[0].Token, terms)}
	if terms.IsRefresh {
		args.refreshWindowMillis = max(ceilMillis(f.getRefreshWindow()), 1)
	}
	results := f.cache.sendEach(ctx, true, acquireLease.selectOp, len(leases), func(i int) engine.Input[acquireArgs] {
		input := engine.Input[acquireArgs]{Key: leases[i].Key, Args: args}
		input.Args.replaces = leases[i].Replaces
		return input
	})
	acquisitions := make([]loadgroup.Acquisition, len(results))
	for i, result := range results {
		acquisitions[i] = result.value
		acquisitions[i].Err = result.err
	}
	return acquisitions
}

// Renew implements [loadgroup.LeaseStore].
func (s leaseStore[V]) Renew(ctx context.Context, leases []loadgroup.Lease, terms loadgroup.Terms) []loadgroup.Confirmation {
	f := &s.field.fieldSpec
	return toConfirmations(f.cache.sendEach(engine.WithoutTrace(ctx), true, renewLease.selectOp, len(leases), func(i int) engine.Input[renewLeaseArgs] {
		return engine.Input[renewLeaseArgs]{Key: leases[i].Key, Args: renewLeaseArgs{f, leases[i].Token, terms}}
	}))
}

// Complete implements [loadgroup.LeaseStore]. Every fill, not-found marker and deletion by a
// refresh goes through here.
func (s leaseStore[V]) Complete(ctx context.Context, completions []loadgroup.Completion) []loadgroup.Confirmation {
	f := s.field
	changedKeys := make([]string, 0, len(completions))
	for i := range completions {
		if action := completions[i].Action; action == loadgroup.Fill || action == loadgroup.MarkNotFound {
			changedKeys = append(changedKeys, completions[i].Key)
		}
	}
	var results []callResult[bool]
	_ = f.cache.applyChange(changedKeys, []string{f.name}, func() error { // The errors are in results.
		results = f.cache.sendEach(ctx, true, completeLease.selectOp, len(completions), func(i int) engine.Input[completeArgs] {
			completion := &completions[i]
			return engine.Input[completeArgs]{Key: completion.Key, Args: completeArgs{&f.fieldSpec, completion, f.needsRefreshMarker(completion.TTL)}}
		})
		return nil
	})
	return toConfirmations(results)
}

func toConfirmations(results []callResult[bool]) []loadgroup.Confirmation {
	confirmations := make([]loadgroup.Confirmation, len(results))
	for i, result := range results {
		confirmations[i] = loadgroup.Confirmation{WasHeld: result.value, Err: result.err}
	}
	return confirmations
}

// computeDigest returns what redis.sha1hex returns for text.
func computeDigest(text string) string {
	sum := sha1.Sum([]byte(text)) //nolint:gosec // See the import.
	return hex.EncodeToString(sum[:])
}

func ceilMillis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// formatLease returns the stored form of a new lease.
func formatLease(token string, terms loadgroup.Terms) string {
	ttl, duration := ceilMillis(terms.TTL), ceilMillis(terms.Duration)
	text := append(append(make([]byte, 0, 64), "lease:"...), token...)
	text = strconv.AppendInt(append(text, ':'), duration, 10)
	text = strconv.AppendInt(append(text, ':'), ttl-duration, 10)
	return string(strconv.AppendInt(append(text, "::"...), ttl-ceilMillis(terms.HeartbeatTimeout), 10))
}

type (
	acquireArgs struct {
		field                          *fieldSpec
		lease, replaces                string
		ttlMillis, refreshWindowMillis int64
	}
	renewLeaseArgs struct {
		field *fieldSpec
		token string
		terms loadgroup.Terms
	}
	completeArgs struct {
		field              *fieldSpec
		completion         *loadgroup.Completion
		needsRefreshMarker bool
	}
)

var (
	// acquireLease is a Write, which is never resent: a late duplicate could restore a lease that
	// was invalidated.
	acquireLease = declareWriteScript("lease_acquire", script.Definition{
		Source:   script.Source{Includes: []string{"lease/format", "lease/legacy_v1"}, File: "lease/acquire"},
		FastPath: script.Source{File: "lease/acquire_fast"},
		Params:   []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg, script.Arg, script.Arg},
	}, func() *engine.Op[acquireArgs, loadgroup.Acquisition] {
		return &engine.Op[acquireArgs, loadgroup.Acquisition]{Encode: encodeAcquire, Decode: decodeAcquisition}
	})

	renewLease = declareWriteScript("lease_renew", script.Definition{
		Source: script.Source{Includes: []string{"lease/format"}, File: "lease/renew"},
		Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg, script.Arg},
	}, func() *engine.Op[renewLeaseArgs, bool] {
		return &engine.Op[renewLeaseArgs, bool]{Kind: engine.Idempotent, Encode: encodeRenewLease, Decode: decodeApplied[renewLeaseArgs]}
	})

	completeLease = declareWriteScript("lease_complete", script.Definition{
		Source:   script.Source{Includes: []string{"lease/format"}, File: "lease/complete"},
		FastPath: script.Source{File: "lease/complete_fast"},
		Params:   []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg, script.Arg, script.Arg, script.Arg},
	}, func() *engine.Op[completeArgs, bool] {
		return &engine.Op[completeArgs, bool]{Kind: engine.Idempotent, Encode: encodeComplete, Decode: decodeApplied[completeArgs]}
	})
)

func encodeAcquire(r *engine.Request, in engine.Input[acquireArgs]) {
	args := &in.Args
	r.Keys(in.Key).Args(args.field.cache.keyTTL, args.field.nameArg, args.lease, args.ttlMillis, args.replaces, args.refreshWindowMillis)
}

func decodeAcquisition(reply engine.Reply, _ engine.Input[acquireArgs]) (loadgroup.Acquisition, error) {
	if failureCount, isAcquired := reply.Value.(int64); isAcquired {
		return loadgroup.Acquisition{Status: loadgroup.Acquired, FailureCount: int(failureCount)}, nil
	}
	switch reply.Rejection {
	case "held":
		return loadgroup.Acquisition{Status: loadgroup.Held, HolderToken: reply.Detail(0)}, nil
	case "cached":
		return loadgroup.Acquisition{Status: loadgroup.Cached, Encoded: reply.Detail(0)}, nil
	case "not found":
		return loadgroup.Acquisition{Status: loadgroup.CachedNotFound}, nil
	case "not due":
		return loadgroup.Acquisition{Status: loadgroup.NotDue}, nil
	}
	return loadgroup.Acquisition{}, engine.NewUnexpectedReplyError(reply.Value)
}

func encodeRenewLease(r *engine.Request, in engine.Input[renewLeaseArgs]) {
	args := &in.Args
	r.Keys(in.Key).Args(args.field.cache.keyTTL, args.field.nameArg, args.token, ceilMillis(args.terms.TTL), ceilMillis(args.terms.HeartbeatTimeout))
}

func encodeComplete(r *engine.Request, in engine.Input[completeArgs]) {
	f, completion := in.Args.field, in.Args.completion
	r.Keys(in.Key).Args(f.cache.keyTTL, f.nameArg, completion.Token, completion.Replaces, ceilMillis(completion.TTL))
	switch completion.Action {
	case loadgroup.Fill:
		if in.Args.needsRefreshMarker {
			r.Args("fill with marker", completion.Encoded)
		} else {
			r.Args("fill", completion.Encoded)
		}
	case loadgroup.MarkNotFound:
		r.Args("not found", "")
	case loadgroup.BackOff:
		r.Args("back off", completion.FailureCount)
	case loadgroup.Release:
		r.Args("release", "")
	}
}
