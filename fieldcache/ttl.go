package fieldcache

import (
	"context"
	"time"
)

// State reports whether a field exists and has a TTL.
type State string

// The states of a field. An expired field is Missing.
const (
	Missing    State = "missing"
	Persistent State = "persistent"
	Expiring   State = "expiring"
)

// TTL is a field's time to live. Remaining is zero unless State is Expiring, and ignores the
// TTL of the key.
type TTL struct {
	State     State
	Remaining time.Duration
}

// TTL returns the field's time to live without renewing it. It returns ErrWrongType for a key
// that is not a hash.
func (f *Field[V]) TTL(ctx context.Context, key string) (ttl TTL, err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.TTL", key, f.name)
	defer span.End(&err)
	// HPTTL alone would report a value with an emulated TTL as Persistent.
	value, err := f.read(ctx, key, readWithTTL)
	return value.ttl, err
}
