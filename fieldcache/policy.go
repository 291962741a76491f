package fieldcache

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// maxLeaseDuration is the upper limit of WithLease.
const maxLeaseDuration = 24 * time.Hour

// Policy determines when a field expires. [NewField] returns ErrInvalid for a duration of less
// than 1 ms, in a Policy or in a [FieldOption].
type Policy struct {
	ttl              time.Duration
	sliding, forever bool
}

// Fixed expires a field d after it is written.
func Fixed(d time.Duration) Policy { return Policy{ttl: d} }

// Sliding expires a field d after it is last written or read.
func Sliding(d time.Duration) Policy { return Policy{ttl: d, sliding: true} }

// Forever gives a field no TTL.
func Forever() Policy { return Policy{forever: true} }

// FieldOption configures a [Field].
type FieldOption func(*fieldSpec)

// WithJitter shortens the TTL of each write by a random fraction of it, up to fraction, so that
// fields written together do not expire together. fraction must be at least 0 and less than 1.
func WithJitter(fraction float64) FieldOption {
	return func(f *fieldSpec) {
		if f.jitter = fraction; !(fraction >= 0 && fraction < 1) {
			f.err = cmp.Or(f.err, fail.Invalid("WithJitter: fraction must be >= 0 and < 1, got %v", fraction))
		}
	}
}

// WithLease sets how long a running load prevents other loads of the same key and field. After d
// a waiting caller takes over. If none does, the result is still stored, unless the load takes
// longer than both 10*d and one second. The default is 10 seconds, and the maximum 24 hours.
//
// If the loading process terminates, a waiting caller takes over after about 2 seconds, or after d if
// that is shorter.
func WithLease(d time.Duration) FieldOption {
	return func(f *fieldSpec) { f.leaseMillis = f.parseDuration("WithLease: d", min(d, maxLeaseDuration)) }
}

// WithNotFoundTTL makes GetOrLoad and GetOrLoadMany cache a loader's ErrNotFound for d.
func WithNotFoundTTL(d time.Duration) FieldOption {
	return func(f *fieldSpec) { f.notFoundMillis = f.parseDuration("WithNotFoundTTL: d", d) }
}

// WithRefreshAhead makes a hit of GetOrLoad or GetOrLoadMany start a background reload, one across
// all processes, when the value's remaining TTL is at most d and at most half of its full TTL. A
// reload that fails keeps the value and is retried with exponential backoff. One that returns
// ErrNotFound deletes it. The policy must be Fixed, and d must be less than its TTL after jitter.
func WithRefreshAhead(d time.Duration) FieldOption {
	return func(f *fieldSpec) { f.refreshMillis = f.parseDuration("WithRefreshAhead: d", d) }
}

// WithLoadOnOutage makes GetOrLoad and GetOrLoadMany call the loader without Redis when it is
// unreachable, rejects writes, or does not reply to the read or the lease request within timeout.
// They also wait at most timeout for a loaded value to be stored. Each process then loads for
// itself, and callers that arrive during a load share the next one.
func WithLoadOnOutage(timeout time.Duration) FieldOption {
	return func(f *fieldSpec) {
		f.outageTimeout = timeout
		f.parseDuration("WithLoadOnOutage: timeout", timeout)
	}
}

// parseDuration converts d to ms. If d is less than 1 ms, it sets f.err to an error that names parameter.
func (f *fieldSpec) parseDuration(parameter string, d time.Duration) int64 {
	millis, err := engine.ToMillis(parameter, d)
	f.err = cmp.Or(f.err, err)
	return millis
}

func (f *fieldSpec) applyJitter(ttlMillis int64) int64 {
	if f.jitter == 0 {
		return ttlMillis
	}
	return ttlMillis - int64(rand.Float64()*f.jitter*float64(ttlMillis)) //nolint:gosec // Jitter needs no secure source.
}

// WithTTL returns a copy of f that writes and loads values with the TTL d, and is cheap enough to
// call for each write. The calls of the copy return ErrInvalid if d is less than 1 ms, or if f is
// Sliding, where the next read would replace the TTL.
func (f *Field[V]) WithTTL(d time.Duration) *Field[V] {
	derived := f.WithTTLFrom(func(V) time.Duration { return d })
	derived.constantTTLMillis = derived.parseDuration("WithTTL: d", d)
	return derived
}

// WithTTLFrom returns a copy of f that calls ttlOf for the TTL of each value that it writes or
// loads. If the result is less than 1 ms, a write returns ErrInvalid, and a loaded value is
// returned but not stored. The calls of the copy return ErrInvalid if ttlOf is nil or f is Sliding.
func (f *Field[V]) WithTTLFrom(ttlOf func(V) time.Duration) *Field[V] {
	derived := *f
	derived.ttlOf, derived.constantTTLMillis = ttlOf, 0
	switch {
	case ttlOf == nil:
		derived.err = fail.Invalid("WithTTLFrom: ttlOf must not be nil")
	case f.sliding:
		derived.err = fail.Invalid("WithTTL and WithTTLFrom require a Fixed or Forever policy, got Sliding")
	}
	return &derived
}

// getTTLMillis returns the TTL for one write of v, or zero for none.
func (f *Field[V]) getTTLMillis(v V) (int64, error) {
	if f.ttlOf == nil {
		return f.applyJitter(f.ttlMillis), nil
	}
	millis, err := engine.ToMillis("WithTTLFrom: the result of ttlOf", f.ttlOf(v))
	return f.applyJitter(millis), err
}
