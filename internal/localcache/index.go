package localcache

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

const (
	// unknownWriteWindow is how long a key bypasses the Store after a write with an unknown
	// outcome. Such a write may still be applied after it has returned.
	unknownWriteWindow = 10 * time.Second
	// maxRetainedSiblings is how many other fields of a key survive the invalidation of one
	// field. It makes the amortized cost of a write independent of the size of the hash.
	maxRetainedSiblings = 16
)

type fieldKey struct{ key, field string }

// indexNode is the part of an entry that keyIndex links. A node is in its key's list from
// before its read is sent until it becomes stale.
type indexNode struct {
	fieldKey
	previous, next *indexNode // guarded by keyIndex.mu
	isStale        atomic.Bool
	weight         uint32 // here so that an entry fits in 128 bytes
}

// keyIndex finds the entries and the in-flight reads of a Redis key.
type keyIndex struct {
	// mu must not be held during a call into otter, whose deletion handler acquires it.
	mu    sync.Mutex
	heads map[string]*indexNode
	// bypassUntil holds the end of each key's unknownWriteWindow. Expired items are
	// deleted when its length exceeds pruneThreshold.
	bypassUntil    map[string]time.Time
	pruneThreshold int
}

// linkLocked adds node to the index, or returns false if its key must bypass the Store.
func (x *keyIndex) linkLocked(node *indexNode) bool {
	if deadline, ok := x.bypassUntil[node.key]; ok && time.Now().Before(deadline) {
		return false
	}
	if node.next = x.heads[node.key]; node.next != nil {
		node.next.previous = node
	}
	x.heads[node.key] = node
	return true
}

// unlinkLocked marks node stale and removes it from the index. It is idempotent.
func (x *keyIndex) unlinkLocked(node *indexNode) {
	switch {
	case node.isStale.Swap(true):
		return
	case node.previous != nil:
		node.previous.next = node.next
	case node.next != nil:
		x.heads[node.key] = node.next
	default:
		delete(x.heads, node.key)
	}
	if node.next != nil {
		node.next.previous = node.previous
	}
	node.previous, node.next = nil, nil
}

func (x *keyIndex) unlink(node *indexNode) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.unlinkLocked(node)
}

// InvalidateKey invalidates the entries and the in-flight reads of key.
func (x *keyIndex) InvalidateKey(key string) { x.invalidateFields(key, nil) }

// invalidateFields invalidates at least the given fields of key, or all if fields is nil.
func (x *keyIndex) invalidateFields(key string, fields []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for node, retainedCount := x.heads[key], 0; node != nil; {
		next := node.next
		if fields == nil || retainedCount == maxRetainedSiblings || slices.Contains(fields, node.field) {
			x.unlinkLocked(node)
		} else {
			retainedCount++
		}
		node = next
	}
}

// InvalidateAll invalidates all entries and in-flight reads.
func (x *keyIndex) InvalidateAll() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key := range x.heads {
		for x.heads[key] != nil {
			x.unlinkLocked(x.heads[key])
		}
	}
}

func (x *keyIndex) startBypass(key string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := time.Now()
	x.bypassUntil[key] = now.Add(unknownWriteWindow)
	if len(x.bypassUntil) > x.pruneThreshold {
		maps.DeleteFunc(x.bypassUntil, func(_ string, deadline time.Time) bool { return now.After(deadline) })
		x.pruneThreshold = 2 * len(x.bypassUntil)
	}
}

// Registry lists the Stores of one client, so that a write through any handle invalidates
// all of them. It does not keep them alive. The zero value is an empty Registry.
type Registry struct {
	mu      sync.Mutex // serializes add
	indexes atomic.Pointer[[]weak.Pointer[keyIndex]]
}

func (r *Registry) add(index *keyIndex) {
	r.mu.Lock()
	defer r.mu.Unlock()
	indexes := []weak.Pointer[keyIndex]{weak.Make(index)}
	if previous := r.indexes.Load(); previous != nil {
		indexes = slices.DeleteFunc(append(indexes, *previous...), func(p weak.Pointer[keyIndex]) bool { return p.Value() == nil })
	}
	r.indexes.Store(&indexes)
}

// IsEmpty reports whether no Store has been added.
func (r *Registry) IsEmpty() bool { return r.indexes.Load() == nil }

// Invalidate invalidates fields of each key in every Store. A nil fields means all fields. Call
// it after a write has ended and before its caller resumes, and only if r is not empty.
func (r *Registry) Invalidate(keys, fields []string, isOutcomeUnknown bool) {
	for _, pointer := range *r.indexes.Load() {
		index := pointer.Value()
		if index == nil {
			continue
		}
		for _, key := range keys {
			if isOutcomeUnknown {
				index.startBypass(key)
			}
			index.invalidateFields(key, fields)
		}
	}
}
