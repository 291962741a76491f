package fieldcache

import (
	"cmp"
	"reflect"
	"time"

	"github.com/rediskit/rediskit/internal/fail"
)

const defaultLeaseMillis = 10_000

// Field is a typed hash field, which any number of keys may have. It is safe for concurrent use.
type Field[V any] struct {
	fieldSpec
	codec Codec[V]
	// ttlOf, if not nil, overrides the policy's TTL for each value.
	ttlOf func(V) time.Duration
	// constantTTLMillis is the result of ttlOf after WithTTL, and otherwise zero.
	constantTTLMillis int64
}

// fieldSpec is the part of a Field that does not depend on its type.
type fieldSpec struct {
	cache *Cache
	fieldName
	// ttlMillis is the policy's TTL, or zero for Forever.
	ttlMillis        int64
	sliding, forever bool
	jitter           float64
	leaseMillis      int64
	notFoundMillis   int64
	refreshMillis    int64
	outageTimeout    time.Duration // the timeout of WithLoadOnOutage, or zero
	// local is nil without WithLocalTTL.
	local *localSpec
	// err is the result of every call if the field was derived with an invalid argument.
	err error
}

// fieldName is the name of a field and of its lease field, which contains its lease or its
// not-found marker.
type fieldName struct {
	name string
	// nameArg and leaseFieldArg are converted to any once, because each conversion allocates.
	nameArg, leaseFieldArg any
}

func newFieldName(name string) fieldName { return fieldName{name, name, ReservedPrefix + name} }

// AnyField is a [*Field] of any type.
type AnyField interface{ getSpec() *fieldSpec }

func (f *Field[V]) getSpec() *fieldSpec {
	if f == nil {
		return nil
	}
	return &f.fieldSpec
}

// NewField declares a field. It does no I/O. It returns ErrInvalid for a nil cache or codec, a
// type that [JSON] cannot store, a name that starts with ReservedPrefix, an invalid policy or
// option, and Forever in a cache with [WithKeyTTL].
func NewField[V any](c *Cache, name string, codec Codec[V], p Policy, opts ...FieldOption) (*Field[V], error) {
	spec := fieldSpec{cache: c, sliding: p.sliding, forever: p.forever, leaseMillis: defaultLeaseMillis}
	if !p.forever {
		spec.ttlMillis = spec.parseDuration("the TTL of a Fixed or Sliding policy", p.ttl)
	}
	for _, opt := range opts {
		if opt != nil {
			opt(&spec)
		}
	}
	err := cmp.Or(spec.err, checkFieldName(name))
	if checked, ok := codec.(checkedCodec); ok {
		err = cmp.Or(err, checked.check())
	}
	minTTLMillis := float64(spec.ttlMillis) * (1 - spec.jitter)
	switch {
	case err != nil:
	case c == nil:
		err = fail.Invalid("the cache must not be nil")
	case codec == nil:
		err = fail.Invalid("codec must not be nil")
	case p.forever && spec.jitter > 0:
		err = fail.Invalid("WithJitter(%v) requires a Fixed or Sliding policy, got Forever", spec.jitter)
	case p.forever && c.keyTTL > 0:
		err = fail.Invalid("a cache with WithKeyTTL(%v) requires a Fixed or Sliding policy, got Forever", time.Duration(c.keyTTL)*time.Millisecond)
	case spec.refreshMillis > 0 && (p.forever || p.sliding):
		err = fail.Invalid("WithRefreshAhead requires a Fixed policy, got Sliding or Forever")
	case spec.refreshMillis > 0 && float64(spec.refreshMillis) >= minTTLMillis:
		err = fail.Invalid("WithRefreshAhead: d must be less than the shortest TTL after jitter (%.0fms), got %dms", minTTLMillis, spec.refreshMillis)
	}
	if err != nil {
		return nil, fail.Op("fieldcache.NewField", "", name, err)
	}
	spec.fieldName = newFieldName(name)
	spec.bindLocalStore(reflect.TypeFor[V]())
	return &Field[V]{fieldSpec: spec, codec: codec}, nil
}

// Named returns a copy of f with another name, and is cheap enough to call for each request. If
// name starts with ReservedPrefix, the calls of the copy and of fields derived from it return
// ErrInvalid.
func (f *Field[V]) Named(name string) *Field[V] {
	named := *f
	named.name, named.err = name, cmp.Or(f.err, checkFieldName(name))
	if named.err == nil {
		named.fieldName = newFieldName(name)
	}
	return &named
}
