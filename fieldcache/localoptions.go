package fieldcache

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/localcache"
)

const (
	defaultLocalCacheBytes = 64 << 20
	// minLocalCacheBytes rejects a size that is probably a number of entries or of megabytes.
	minLocalCacheBytes = 1 << 10
	// maxKeyPrefixes is a limit because the server compares each written key with every prefix.
	maxKeyPrefixes = 1000
)

// WithLocalTTL lets Get, GetMany, GetOrLoad and GetOrLoadMany return values and not-found
// markers from this process's memory. Such a local hit is:
//
//   - at most d behind Redis, counted from when its read was sent;
//   - never past the field's own deadline;
//   - never older than a write, delete or expiry change that has returned on any Cache of the
//     same client;
//   - the caller's own copy.
//
// [NewField] returns ErrInvalid if d is less than 1 ms or the policy is Sliding.
func WithLocalTTL(d time.Duration) FieldOption {
	return func(f *fieldSpec) {
		_, err := engine.ToMillis("WithLocalTTL: d", d)
		if f.sliding {
			err = fail.Invalid("WithLocalTTL(%v) requires a Fixed or Forever policy, got Sliding", d)
		}
		f.local, f.err = &localSpec{maxAge: d}, cmp.Or(f.err, err)
	}
}

// WithLocalCacheSize limits the memory of the Cache's local tier to about maxBytes, which must
// be at least 1024. The default is 64 MiB. Only fields with [WithLocalTTL] use that memory.
func WithLocalCacheSize(maxBytes int64) Option {
	return func(c *config) {
		if c.local.maxBytes = maxBytes; maxBytes < minLocalCacheBytes {
			c.err = cmp.Or(c.err, fail.Invalid("WithLocalCacheSize: maxBytes must be >= %d, got %d", minLocalCacheBytes, maxBytes))
		}
	}
}

// WithInvalidation invalidates the local tier when any client writes a key that starts with one
// of keyPrefixes, or any key if there are none. It opens one CLIENT TRACKING connection to each
// primary on first use, which [Cache.Shutdown] closes.
//
// A key is then served locally only while it matches a prefix and the connection to its primary
// is alive. A silent connection is detected within 3 s. If tracking is denied or unsupported,
// reads go to Redis and the observer receives InvalidationFailed.
//
// Prefixes are literal text, not patterns, and repeated options accumulate. [New] returns
// ErrInvalid for more than 1,000.
func WithInvalidation(keyPrefixes ...string) Option {
	prefixes := slices.Clone(keyPrefixes)
	if len(prefixes) == 0 {
		prefixes = []string{""}
	}
	return func(c *config) {
		c.local.prefixes = append(c.local.prefixes, prefixes...)
		c.err = cmp.Or(c.err, fail.CheckLimit("keyPrefixes", len(c.local.prefixes), maxKeyPrefixes))
	}
}

type localConfig struct {
	maxBytes int64    // zero for the default
	prefixes []string // nil without WithInvalidation
}

// localTier is the local state of a Cache.
type localTier struct {
	// registry is shared by all Caches of the client.
	registry *localcache.Registry
	listener *localcache.Listener // nil without WithInvalidation
	// getStore creates the store for the first field with WithLocalTTL.
	getStore func() *localcache.Store[localValue]
	// reportsHits is set if the Cache has a tracer or an observer.
	reportsHits bool
}

func (c *Cache) initLocalTier(settings *config) {
	client := c.engine.GetClient()
	c.local.registry = c.engine.GetShared[localcache.Registry]()
	c.local.reportsHits = settings.observer != nil || settings.engine.Tracer != nil
	if settings.local.prefixes != nil {
		c.local.listener = localcache.NewListener(client, settings.local.prefixes, func(err error) {
			c.emitIsolated(context.Background(), Event{Kind: InvalidationFailed, Err: err})
		})
	}
	storeConfig := localcache.Config{
		MaxBytes:  cmp.Or(settings.local.maxBytes, defaultLocalCacheBytes),
		IsSharded: client.Topology != goredis.TopologySingleAddr,
		Listener:  c.local.listener,
	}
	c.local.getStore = sync.OnceValue(func() *localcache.Store[localValue] {
		return localcache.NewStore[localValue](c.local.registry, storeConfig)
	})
}

// localSpec is the local configuration of a field. The fields derived from it share the pointer,
// which therefore identifies their type and codec.
type localSpec struct {
	maxAge time.Duration
	store  *localcache.Store[localValue]
	// decodesOnce is set if a copy of the field's type shares no mutable memory with the original.
	decodesOnce bool
	valueSize   int
}

// bindLocalStore completes f.local, if it is not nil, for values of valueType.
func (f *fieldSpec) bindLocalStore(valueType reflect.Type) {
	if f.local != nil {
		f.local.store, f.local.decodesOnce, f.local.valueSize = f.cache.local.getStore(), isFlatType(valueType), int(valueType.Size())
	}
}

// isFlatType reports whether t consists only of booleans, numbers and strings.
func isFlatType(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Chan, reflect.Func:
		return false
	case reflect.Array:
		return isFlatType(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !isFlatType(field.Type) {
				return false
			}
		}
	}
	return true
}
