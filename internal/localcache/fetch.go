package localcache

import (
	"context"
	"math"
	"strings"
	"time"
	"unique"
)

// Result is the outcome of reading one key from Redis.
type Result[T any] struct {
	Value T
	Err   error
	// TTL is the value's remaining TTL as Redis reported it, or NoTTL.
	TTL time.Duration
	// IsCacheable is set if Value may be stored. Size is then the heap bytes that it retains.
	IsCacheable bool
	Size        int
}

// ReadFunc reads one field of each key from its primary, and returns a Result for each.
type ReadFunc[T any] func(ctx context.Context, keys []string) []Result[T]

// flight is a read in progress. Its first caller, the leader, runs it on its own goroutine.
type flight[T any] struct {
	*entry[T]
	// done is closed when the leader has set result. result stays nil if the leader panicked
	// or its context ended, and the other callers then read again.
	done   chan struct{}
	result *Result[T]
}

// Fetch reads field of each key after a miss of [Store.Get], and stores the results. It
// waits for another caller's read of the same key instead, if that is as recent as a
// stored entry would have to be.
func (s *Store[T]) Fetch(ctx context.Context, keys []string, field string, maxAge time.Duration, read ReadFunc[T]) []Result[T] {
	sessions := s.listener.getSessions(ctx, keys)
	startedAt := time.Since(s.epoch)
	results, pending := make([]Result[T], len(keys)), make([]int, len(keys))
	for i := range pending {
		pending[i] = i
	}
	flights := make([]*flight[T], len(keys))
	for len(pending) > 0 {
		var led, joined []int
		// Callers that joined a read of several shards would wait for the slowest of them.
		isJoinable := len(pending) == 1 || !s.isSharded
		for _, i := range pending {
			var isLeader bool
			if flights[i], isLeader = s.beginRead(keys[i], field, sessions[i], startedAt, maxAge, isJoinable); isLeader {
				led = append(led, i)
			} else {
				joined = append(joined, i)
			}
		}
		// A caller completes its own flights before it waits, so no two callers wait for each other.
		if len(led) > 0 {
			for j, result := range s.runRead(ctx, selectByIndex(keys, led), selectByIndex(flights, led), read) {
				results[led[j]] = result
			}
		}
		pending = pending[:0]
		for _, i := range joined {
			select {
			case <-flights[i].done:
			case <-ctx.Done():
				results[i].Err = ctx.Err()
				continue
			}
			if f := flights[i]; f.result != nil && (f.result.Err != nil || startedAt < f.expiresAt) {
				results[i] = *f.result
			} else {
				pending = append(pending, i)
			}
		}
	}
	return results
}

func selectByIndex[E any](items []E, indexes []int) []E {
	selected := make([]E, len(indexes))
	for j, i := range indexes {
		selected[j] = items[i]
	}
	return selected
}

// beginRead joins a flight or starts one. A nil flight means that the caller reads and does
// not store or share the result.
func (s *Store[T]) beginRead(key, field string, session *session, startedAt, maxAge time.Duration, isJoinable bool) (f *flight[T], isLeader bool) {
	if s.listener != nil && session == nil {
		return nil, true
	}
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	if f = s.flights[fieldKey{key, field}]; f != nil && f.session == session && f.isUsable(startedAt, maxAge) {
		return f, false
	}
	f = &flight[T]{entry: &entry[T]{session: session, readAt: time.Since(s.epoch)}, done: make(chan struct{})}
	// The arguments may be substrings of buffers that an entry must not retain. Entries share one copy of field.
	f.fieldKey = fieldKey{strings.Clone(key), unique.Make(field).Value()}
	if !s.index.linkLocked(&f.indexNode) {
		return nil, true
	}
	if isJoinable {
		s.flights[f.fieldKey] = f
	}
	return f, true
}

// runRead calls read for the flights that the caller leads, and completes them even if read panics.
func (s *Store[T]) runRead(ctx context.Context, keys []string, flights []*flight[T], read ReadFunc[T]) (results []Result[T]) {
	sessions := make([]*session, len(flights))
	for i, f := range flights {
		if f != nil {
			sessions[i] = f.session
		}
	}
	isTracked := startOwnerChecks(ctx, keys, sessions)
	defer func() {
		for i, f := range flights {
			if f != nil {
				if results != nil && (results[i].Err == nil || !hasEnded(ctx)) {
					f.result = &results[i]
				}
				s.endRead(f, f.result != nil && f.result.Err == nil && f.result.IsCacheable && isTracked(i) && s.isRouted(f.key, f.entry))
			}
		}
	}()
	return read(ctx, keys)
}

// hasEnded also reports a deadline that has passed, because a socket timeout derived from
// it can fire before ctx's own timer.
func hasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

func (s *Store[T]) endRead(f *flight[T], isCacheable bool) {
	if f.result != nil {
		// At least 1 ns, so that a caller accepts any read that began no earlier than its call.
		f.value, f.expiresAt = f.result.Value, f.readAt+min(max(f.result.TTL, 1), NoTTL)
		f.weight = uint32(min(uint64(entryOverhead+len(f.key)+len(f.field)+f.result.Size), math.MaxUint32))
	}
	s.commit(f.entry, isCacheable)
	s.index.mu.Lock()
	if s.flights[f.fieldKey] == f {
		delete(s.flights, f.fieldKey)
	}
	s.index.mu.Unlock()
	close(f.done)
}
