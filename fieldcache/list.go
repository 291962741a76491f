package fieldcache

import (
	"context"
	"strings"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// List returns the fields of a hash whose names start with prefix, keyed by their full names and
// decoded with f's codec. It scans a hash of any size, renews nothing, and excludes leases and
// not-found markers. It is not atomic: a field that is written or deleted during the scan may or
// may not be listed. If values do not decode, it returns ErrCorrupt for one such field, together
// with the other values.
func (f *Field[V]) List(ctx context.Context, key, prefix string) (values map[string]V, err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.List", key, prefix)
	defer span.End(&err)
	if f.err != nil {
		return nil, f.err
	}
	var entries []hashEntry
	err = f.cache.withCommands(ctx, false, func(commands commandSet) (err error) {
		entries, err = f.cache.scanEntries(ctx, commands, key, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	values = make(map[string]V, len(entries))
	field := *f
	for _, entry := range entries {
		field.name = entry.name
		v, found, decodeErr := field.decodeAndReport(ctx, key, storedValue{text: entry.text, found: true})
		if found {
			values[entry.name] = v
		} else if err == nil {
			span.Field, err = entry.name, decodeErr
		}
	}
	return values, err
}

type hashEntry struct{ name, text string }

// scanEntries returns the unexpired user fields whose names start with prefix. Without
// commands.scriptedReads, it returns errEmulatedValue if one has an emulated TTL.
func (c *Cache) scanEntries(ctx context.Context, commands commandSet, key, prefix string) (entries []hashEntry, err error) {
	// The clock is read before the scan. A later reading could exclude a field that was renewed
	// after its page was read.
	var serverTime int64
	if commands.scriptedReads {
		if serverTime, err = c.getServerTime(ctx, key); err != nil {
			return nil, err
		}
	}
	needsServerTime := false
	err = c.engine.ScanHash(ctx, key, toGlobPattern(prefix), func(name, text string) bool {
		if !strings.HasPrefix(name, prefix) || strings.HasPrefix(name, ReservedPrefix) {
			return true
		}
		switch deadline := parseDeadline(text); {
		case deadline == 0:
			entries = append(entries, hashEntry{name, text})
		case !commands.scriptedReads:
			needsServerTime = true
		case deadline > serverTime:
			entries = append(entries, hashEntry{name, text[headerLength:]})
		}
		return !needsServerTime
	})
	if needsServerTime {
		return nil, errEmulatedValue
	}
	return entries, err
}

// toGlobPattern returns a pattern that matches at least the names that start with prefix. It
// truncates prefix at the first character that a server might not match literally.
func toGlobPattern(prefix string) string {
	end := strings.IndexFunc(prefix, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`*?[]\`, r) })
	if end >= 0 {
		prefix = prefix[:end]
	}
	return prefix + "*"
}

// getTimeByScript is a script because a plain TIME has no key to route it by.
var getTimeByScript = &engine.Op[engine.NoArgs, int64]{
	Kind: engine.Read, Decode: engine.DecodeValue[engine.NoArgs, int64],
	Script: declareScript("get_time", readIncludes, 1, script.Key),
	Encode: func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key) },
}

// getServerTime returns the Unix time in ms on the server that owns key.
func (c *Cache) getServerTime(ctx context.Context, key string) (int64, error) {
	return getTimeByScript.Do(ctx, c.engine, engine.PlainInput{Key: key})
}
