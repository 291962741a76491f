package fieldcache

import (
	"context"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Result is a field's value, if it was found.
type Result[V any] struct {
	Value V
	Found bool
}

// Get returns the field's value, and renews its TTL if the policy is Sliding. It returns
// ErrCorrupt if the value does not decode. A Get that fails may still have renewed the TTL.
func (f *Field[V]) Get(ctx context.Context, key string) (v V, found bool, err error) {
	if f.local != nil {
		if hit := f.getUnreportedLocalHit(ctx, key); hit != nil {
			return *hit, true, nil
		}
	}
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.Get", key, f.name)
	defer span.End(&err)
	value, err := f.readThroughLocal(ctx, key, f.getDefaultReadMode())
	if err != nil {
		return v, false, err
	}
	span.MarkMissUnless(value.found)
	return f.decodeAndReport(ctx, key, value)
}

// Peek is [Field.Get] without the renewal of a Sliding field, and without the local tier.
func (f *Field[V]) Peek(ctx context.Context, key string) (v V, found bool, err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.Peek", key, f.name)
	defer span.End(&err)
	value, err := f.read(ctx, key, readValue)
	if err != nil {
		return v, false, err
	}
	span.MarkMissUnless(value.found)
	return f.decodeAndReport(ctx, key, value)
}

// GetMany is [Field.Get] for each of keys, in order. It takes one round trip to each server
// for every 10,000 keys, and returns ErrInvalid for more than 100,000. If values do not decode,
// it returns ErrCorrupt for the first such key, together with the other results.
func (f *Field[V]) GetMany(ctx context.Context, keys []string) (results []Result[V], err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.GetMany", "", f.name)
	defer span.End(&err)
	if err := f.checkKeyCount(len(keys)); err != nil {
		return nil, err
	}
	reads := f.readEachThroughLocal(ctx, keys, f.getDefaultReadMode())
	results = make([]Result[V], len(keys))
	for i, key := range keys {
		if reads[i].err != nil {
			span.Key = key
			return nil, reads[i].err
		}
		var decodeErr error
		results[i].Value, results[i].Found, decodeErr = f.decodeAndReport(ctx, key, reads[i].value)
		if decodeErr != nil && err == nil {
			span.Key, err = key, decodeErr
		}
	}
	return results, err
}

// checkKeyCount returns f.err, or ErrInvalid if count exceeds the limit for one call.
func (f *fieldSpec) checkKeyCount(count int) error {
	if f.err != nil {
		return f.err
	}
	return fail.CheckLimit("keys", count, engine.MaxCalls)
}

// decodeAndReport decodes value, and reports a hit, a miss or a corrupt value to the tracer
// and the observer.
func (f *Field[V]) decodeAndReport(ctx context.Context, key string, value storedValue) (v V, found bool, err error) {
	if value.found {
		v, err = f.decodeStored(value)
	}
	if value.found && err == nil && value.isLocalHit {
		f.cache.engine.Record(ctx, func(r *rediskit.CallResult) { r.Hits, r.LocalHits = r.Hits+1, r.LocalHits+1 })
		f.emit(ctx, LocalHit, key, nil)
		return v, true, nil
	}
	if value.found && err == nil {
		f.cache.engine.Record(ctx, func(r *rediskit.CallResult) { r.Hits++ })
		f.emit(ctx, Hit, key, nil)
		return v, true, nil
	}
	f.cache.engine.Record(ctx, func(r *rediskit.CallResult) { r.Misses++ })
	if err != nil {
		f.emit(ctx, Corrupt, key, err)
	} else {
		f.emit(ctx, Miss, key, nil)
	}
	return v, false, err
}
