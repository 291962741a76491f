package fieldcache

import (
	"context"

	"github.com/rediskit/rediskit/internal/fail"
)

// Modify replaces the field's value with the result of update, by compare-and-swap, and returns
// the new value. update receives the current value, or the zero V and false if there is none. The
// write has the effects of [Field.Set]: it resets the TTL and invalidates any load in progress.
//
// If the field changes, expires or is deleted before the write, update is called again after a
// jittered backoff, until ctx ends; it should therefore have no side effects. An error from update
// ends the call, writes nothing and is wrapped in the result. A lost reply is ErrOutcomeUnknown,
// and never applies update twice.
//
// Modify returns ErrCorrupt if the current value does not decode, and ErrInvalid if update is nil
// or its result does not encode.
func (f *Field[V]) Modify(ctx context.Context, key string, update func(current V, found bool) (V, error)) (v V, err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.Modify", key, f.name)
	defer span.End(&err)
	if update == nil {
		return v, fail.Invalid("update must not be nil")
	}
	type snapshot struct {
		stored  storedValue
		decoded V
	}
	return f.cache.engine.CompareAndSwap(ctx,
		func() (current snapshot, err error) {
			current.stored, err = f.read(ctx, key, readPrimary)
			if err == nil && current.stored.found {
				current.decoded, err = f.decode(current.stored.text)
			}
			return current, err
		},
		func(current snapshot) (V, error) { return update(current.decoded, current.stored.found) },
		func(current snapshot, updated V) (swapped bool, err error) {
			condition := writeCondition{kind: ifAbsent, field: f.name}
			if current.stored.found {
				condition.kind, condition.expectedText = ifEqual, current.stored.text
			}
			return f.cache.writeValues(ctx, key, condition, []Value{f.To(updated)})
		})
}
