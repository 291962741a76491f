package fieldcache

import (
	"context"
	"time"

	"github.com/rediskit/rediskit/internal/localcache"
)

// localValue is what the local tier keeps for one field. It is immutable once stored.
type localValue struct {
	// decoded points to the decoded value if decodedBy is not nil, and is nil if that value is
	// text itself. Two declarations of one field name may differ in type and codec, so only the
	// fields with that localSpec may use it.
	decodedBy *localSpec
	decoded   any

	text                string
	found, hasTTL       bool
	isNotFoundMarkerSet bool
}

// getDecoded returns the value that the declaration spec has decoded, or nil. V must be its type.
func (v *localValue) getDecoded[V any](spec *localSpec) *V {
	if v.decodedBy != spec {
		return nil
	}
	pointer := v.decoded
	if pointer == nil {
		pointer = &v.text
	}
	decoded, _ := pointer.(*V)
	return decoded
}

func (v *localValue) toStoredValue(ttl time.Duration, isLocalHit bool) storedValue {
	stored := storedValue{text: v.text, found: v.found, ttl: TTL{State: Missing}, local: v, isLocalHit: isLocalHit}
	if v.found && v.hasTTL {
		stored.ttl = TTL{Expiring, ttl}
	} else if v.found {
		stored.ttl = TTL{State: Persistent}
	}
	return stored
}

// hasNotFoundMarker reports whether a read through the local tier found a not-found marker.
func (v storedValue) hasNotFoundMarker() bool { return v.local != nil && v.local.isNotFoundMarkerSet }

// getUnreportedLocalHit is the fast path of Get and GetOrLoad. It returns the decoded value of a
// local hit that needs no tracing, event or refresh, or nil. f.local must not be nil.
func (f *Field[V]) getUnreportedLocalHit(ctx context.Context, key string) *V {
	if f.cache.local.reportsHits || !f.local.decodesOnce || f.err != nil || ctx.Err() != nil {
		return nil
	}
	value, ttl := f.local.store.Get(key, f.name, f.local.maxAge)
	if value == nil || ttl.Milliseconds() <= f.refreshMillis {
		return nil
	}
	return value.getDecoded[V](f.local)
}

// decodeStored is [Field.decode], unless the local tier has already decoded the value.
func (f *Field[V]) decodeStored(value storedValue) (V, error) {
	if value.local != nil {
		if v := value.local.getDecoded[V](f.local); v != nil {
			return *v, nil
		}
	}
	return f.decode(value.text)
}

// readThroughLocal is [fieldSpec.read], through the local tier if the field has one. Such a read
// always includes the TTL.
func (f *Field[V]) readThroughLocal(ctx context.Context, key string, mode readMode) (storedValue, error) {
	if f.local == nil || f.err != nil || ctx.Err() != nil {
		return f.read(ctx, key, mode)
	}
	if value, ttl := f.local.store.Get(key, f.name, f.local.maxAge); value != nil {
		return value.toStoredValue(ttl, true), nil
	}
	result := &f.local.store.Fetch(ctx, []string{key}, f.name, f.local.maxAge, f.readForLocal)[0]
	return result.Value.toStoredValue(result.TTL, false), result.Err
}

// readEachThroughLocal is readThroughLocal for each of keys. The reads fail independently.
func (f *Field[V]) readEachThroughLocal(ctx context.Context, keys []string, mode readMode) []callResult[storedValue] {
	if f.local == nil || ctx.Err() != nil {
		return f.readEach(ctx, keys, mode)
	}
	var (
		missIndexes []int
		missKeys    []string
	)
	results := make([]callResult[storedValue], len(keys))
	for i, key := range keys {
		if value, ttl := f.local.store.Get(key, f.name, f.local.maxAge); value != nil {
			results[i].value = value.toStoredValue(ttl, true)
		} else {
			missIndexes, missKeys = append(missIndexes, i), append(missKeys, key)
		}
	}
	fetched := f.local.store.Fetch(ctx, missKeys, f.name, f.local.maxAge, f.readForLocal)
	for j, i := range missIndexes {
		results[i] = callResult[storedValue]{fetched[j].Value.toStoredValue(fetched[j].TTL, false), fetched[j].Err}
	}
	return results
}

// readForLocal reads the field of each key, and then the not-found markers of the missing ones.
// A miss without a marker is not cacheable, because it has no deadline in Redis.
func (f *Field[V]) readForLocal(ctx context.Context, keys []string) []localcache.Result[localValue] {
	var (
		missIndexes []int
		missKeys    []string
	)
	results := make([]localcache.Result[localValue], len(keys))
	for i, read := range f.readFromPrimary(ctx, keys, f.name) {
		results[i] = localcache.Result[localValue]{Err: read.err, TTL: toLocalTTL(read.value.ttl)}
		if read.err == nil && read.value.found {
			results[i].Value, results[i].Size = f.newLocalValue(read.value)
			results[i].IsCacheable = true
		} else if read.err == nil && f.notFoundMillis > 0 {
			missIndexes, missKeys = append(missIndexes, i), append(missKeys, keys[i])
		}
	}
	if len(missKeys) == 0 {
		return results
	}
	// An error leaves a plain miss. The lease request of a loader checks the marker again.
	for j, read := range f.readFromPrimary(ctx, missKeys, ReservedPrefix+f.name) {
		if read.err == nil && read.value.text == notFoundMarker {
			results[missIndexes[j]] = localcache.Result[localValue]{
				Value: localValue{isNotFoundMarkerSet: true}, TTL: toLocalTTL(read.value.ttl), IsCacheable: true,
			}
		}
	}
	return results
}

// notFoundMarker is the value of a lease field after a loader returned ErrNotFound.
const notFoundMarker = "not found"

func toLocalTTL(ttl TTL) time.Duration {
	if ttl.State == Expiring {
		return ttl.Remaining
	}
	return localcache.NoTTL
}

// newLocalValue returns the local form of a found value, and an estimate of its heap bytes.
func (f *Field[V]) newLocalValue(stored storedValue) (value localValue, size int) {
	value, size = localValue{text: stored.text, found: true, hasTTL: stored.ttl.State == Expiring}, len(stored.text)
	if !f.local.decodesOnce {
		return value, size
	}
	// Text that does not decode is kept, and each hit reports the error.
	if v, err := f.decode(stored.text); err == nil {
		value.decodedBy = f.local
		if text, isString := any(&v).(*string); !isString || *text != stored.text {
			value.decoded, size = &v, size+f.local.valueSize+len(stored.text) // The last term is for the strings inside v.
		}
	}
	return value, size
}

// readFromPrimary reads the named field of each key with a lower bound of its TTL. It avoids
// replicas, which may lack a write that has returned.
func (f *fieldSpec) readFromPrimary(ctx context.Context, keys []string, name string) []callResult[storedValue] {
	var ttlUnit time.Duration
	c := f.cache
	results := c.sendEach(ctx, !f.forever, func(commands commandSet) (*getOp, error) {
		if ttlUnit = time.Millisecond; commands.native && !commands.hpexpire {
			ttlUnit = time.Second // HTTL reports whole seconds.
		}
		switch {
		case c.engine.GetClient().ReadsReplicas:
			return getWithTTLByScript, commands.scriptErr // go-redis sends scripts to the primary.
		case !commands.native && !commands.scriptedReads:
			return getByCommand, nil // The field cannot have a TTL.
		}
		return c.selectGetOp(commands, readWithTTL)
	}, len(keys), func(i int) getInput { return getInput{Key: keys[i], Field: name} })
	for i := range results {
		if ttl := &results[i].value.ttl; ttl.State == Expiring {
			ttl.Remaining = max(ttl.Remaining-ttlUnit, 0) // The reported TTL is rounded up.
		}
	}
	return results
}
