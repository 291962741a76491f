package fieldcache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rediskit/rediskit"
)

// SetMany is [Field.Set] for each key of values, on any topology. It takes one round trip to each
// server for every 10,000 keys, and is not atomic. It returns ErrInvalid, and writes nothing, for
// more than 100,000 keys or a value that does not encode.
//
// If some keys fail, the error wraps an error whose Unwrap method returns a [*rediskit.OpError]
// for each of them, sorted by key; every other key was written. The error matches
// ErrOutcomeUnknown if any key was or may have been written.
func (f *Field[V]) SetMany(ctx context.Context, values map[string]V) (err error) {
	const opName = "fieldcache.SetMany"
	c := f.cache
	ctx, span := c.engine.Start(ctx, opName, "", f.name)
	defer span.End(&err)
	if err := f.checkKeyCount(len(values)); err != nil {
		return err
	}
	keys, encoded, hasTTL := make([]string, 0, len(values)), make([]Value, 0, len(values)), false
	for key, v := range values {
		value := f.To(v)
		if value.err != nil {
			span.Key = key
			return value.err
		}
		keys, encoded, hasTTL = append(keys, key), append(encoded, value), value.ttlMillis > 0
	}
	return c.applyChange(keys, []string{f.name}, func() error {
		results := c.sendEach(ctx, hasTTL, func(commands commandSet) (*setOp, error) { return c.selectSetOp(commands, hasTTL) },
			len(keys), func(i int) setInput { return c.newSetInput(keys[i], encoded[i]) })
		span.Key, err = joinKeyErrors(opName, f.name, keys, results)
		return err
	})
}

// DeleteMany is [Field.Delete] for each of keys. Its round trips, limit and errors are those of
// [Field.SetMany].
func (f *Field[V]) DeleteMany(ctx context.Context, keys []string) (err error) {
	const opName = "fieldcache.DeleteMany"
	c := f.cache
	ctx, span := c.engine.Start(ctx, opName, "", f.name)
	defer span.End(&err)
	if err := f.checkKeyCount(len(keys)); err != nil {
		return err
	}
	return c.applyChange(keys, []string{f.name}, func() error {
		results := make([]callResult[struct{}], len(keys))
		err := c.selectDeleteOp(ctx).DoEach(ctx, c.engine, len(keys),
			func(i int) deleteInput { return f.newDeleteInput(keys[i]) },
			func(i int, _ struct{}, err error) error {
				results[i].err = err
				return nil
			})
		if err == nil {
			span.Key, err = joinKeyErrors(opName, f.name, keys, results)
		}
		return err
	})
}

// multiKeyError is the error of a write to several keys, of which at least one failed.
type multiKeyError struct {
	// failures contains an OpError for each key that failed, sorted by key.
	failures []error
	keyCount int
}

// joinKeyErrors returns the smallest key that failed and a multiKeyError, or "" and nil.
func joinKeyErrors(opName, field string, keys []string, results []callResult[struct{}]) (firstKey string, err error) {
	var failedIndexes []int
	for i, result := range results {
		if result.err != nil {
			failedIndexes = append(failedIndexes, i)
		}
	}
	if len(failedIndexes) == 0 {
		return "", nil
	}
	slices.SortFunc(failedIndexes, func(a, b int) int { return strings.Compare(keys[a], keys[b]) })
	joined := &multiKeyError{keyCount: len(keys)}
	for _, i := range failedIndexes {
		joined.failures = append(joined.failures, &rediskit.OpError{Op: opName, Key: keys[i], Field: field, Err: results[i].err})
	}
	return keys[failedIndexes[0]], joined
}

func (e *multiKeyError) isPartial() bool { return len(e.failures) < e.keyCount }

func (e *multiKeyError) Error() string {
	const maxListedKeys = 10
	var text strings.Builder
	if e.isPartial() {
		fmt.Fprintf(&text, "%v: ", rediskit.ErrOutcomeUnknown)
	}
	fmt.Fprintf(&text, "%d of %d keys failed", len(e.failures), e.keyCount)
	for _, failure := range e.failures[:min(len(e.failures), maxListedKeys)] {
		fmt.Fprintf(&text, "; %v", failure)
	}
	if len(e.failures) > maxListedKeys {
		fmt.Fprintf(&text, "; and %d more", len(e.failures)-maxListedKeys)
	}
	return text.String()
}

// Is matches ErrOutcomeUnknown without wrapping it, so that Unwrap returns only OpErrors.
func (e *multiKeyError) Is(target error) bool {
	return e.isPartial() && errors.Is(target, rediskit.ErrOutcomeUnknown)
}

func (e *multiKeyError) Unwrap() []error { return e.failures }
