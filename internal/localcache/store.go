// Package localcache is the in-process tier of fieldcache: a size-bounded store of hash
// fields, and a listener that invalidates it through CLIENT TRACKING.
//
// An entry is indexed by its key before its read is sent. An invalidation marks the indexed
// entries stale, so it has the same effect whether it arrives before or after the read's reply.
package localcache

import (
	"math"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	// NoTTL is the TTL of a value that does not expire. It can be added to an elapsed time
	// without overflow.
	NoTTL time.Duration = math.MaxInt64 / 2

	// entryOverhead approximates the heap bytes of an entry, its otter node and their
	// hash table slots.
	entryOverhead = 320
)

// entry is immutable, apart from indexNode, once its read has ended. Its times are relative to
// Store.epoch. CPU cache misses dominate the cost of a hit, so what a hit reads is inline.
type entry[T any] struct {
	indexNode
	session *session // nil without a Listener
	// readAt precedes the sending of the read, so expiresAt is never later than in Redis.
	readAt, expiresAt time.Duration
	value             T
}

// isUsable reports whether a call that began at now may return the result of e's read,
// disregarding expiresAt.
func (e *entry[T]) isUsable(now, maxAge time.Duration) bool {
	return now-e.readAt < maxAge && !e.isStale.Load() && (e.session == nil || e.session.isAlive(now))
}

// Store caches values of type T by key and field. It is safe for concurrent use, and
// without a Listener it runs no goroutine or timer.
type Store[T any] struct {
	entries  *otter.Cache[fieldKey, *entry[T]]
	epoch    time.Time
	index    *keyIndex
	flights  map[fieldKey]*flight[T] // guarded by index.mu
	listener *Listener
	// isSharded is set if the keys of one read can be on different servers.
	isSharded bool
}

// Config configures a [Store].
type Config struct {
	MaxBytes  int64
	IsSharded bool
	// Listener, if not nil, limits the Store to the keys that it tracks. It must not be
	// passed to another Store.
	Listener *Listener
}

// NewStore returns an empty Store and adds it to registry. config.MaxBytes must be > 0.
func NewStore[T any](registry *Registry, config Config) *Store[T] {
	index := &keyIndex{heads: map[string]*indexNode{}, bypassUntil: map[string]time.Time{}}
	s := &Store[T]{epoch: time.Now(), index: index, flights: map[fieldKey]*flight[T]{}, listener: config.Listener, isSharded: config.IsSharded}
	// Expiry is checked in Get, because otter's own starts a goroutine with a ticker.
	s.entries = otter.Must(&otter.Options[fieldKey, *entry[T]]{
		MaximumWeight:    uint64(config.MaxBytes),
		Weigher:          func(_ fieldKey, e *entry[T]) uint32 { return e.weight },
		Executor:         func(task func()) { task() },
		OnAtomicDeletion: func(event otter.DeletionEvent[fieldKey, *entry[T]]) { index.unlink(&event.Value.indexNode) },
	})
	if s.listener != nil {
		s.listener.index, s.listener.epoch = index, s.epoch
	}
	registry.add(index)
	return s
}

// Get returns the value of key and field and its remaining TTL, or nil unless it was read
// less than maxAge ago and is still valid. The caller must not modify the value.
func (s *Store[T]) Get(key, field string, maxAge time.Duration) (value *T, ttl time.Duration) {
	e, ok := s.entries.GetIfPresent(fieldKey{key, field})
	if !ok {
		return nil, 0
	}
	now := time.Since(s.epoch)
	if now >= e.expiresAt || !e.isUsable(now, maxAge) || !s.isRouted(key, e) {
		return nil, 0
	}
	return &e.value, e.expiresAt - now
}

// isRouted reports whether the client still sends key to the primary that e's session tracks.
func (s *Store[T]) isRouted(key string, e *entry[T]) bool {
	return e.session == nil || s.listener.getPrimary(key) == e.session.primary
}

// commit replaces the stored entry with e, or deletes it if isCacheable is false, unless a
// later read has already been stored.
func (s *Store[T]) commit(e *entry[T], isCacheable bool) {
	current, _ := s.entries.Compute(e.fieldKey, func(previous *entry[T], found bool) (*entry[T], otter.ComputeOp) {
		switch {
		case found && previous.readAt > e.readAt || e.isStale.Load():
			return nil, otter.CancelOp
		case isCacheable:
			return e, otter.WriteOp
		}
		return nil, otter.InvalidateOp
	})
	if current != e {
		s.index.unlink(&e.indexNode)
	}
}
