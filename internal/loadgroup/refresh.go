package loadgroup

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// minRefreshInterval is the minimum time between two lease requests of one Group for the
	// refresh of one value.
	minRefreshInterval = 100 * time.Millisecond

	// The delay after a failed refresh doubles from minRefreshBackoff to maxRefreshBackoff.
	minRefreshBackoff = 250 * time.Millisecond
	maxRefreshBackoff = 30 * time.Second
)

// Refresh reloads items in the background, except those that another load is already
// refreshing. It does not block, and does nothing after Shutdown has been called. The keys
// must be distinct.
func (g *Group) Refresh(ctx context.Context, request Request, items []Item) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.state != stateOpen || g.refreshes.acquiringCount >= maxBackgroundLoads {
		return
	}
	now := time.Now()
	var builder roundBuilder
	for _, item := range items {
		key := entryKey{key: item.Key, field: request.Field}
		if e := g.entries[key]; e != nil && slices.ContainsFunc(e.leases, (*lease).isActiveRefresh) || !g.refreshes.allow(key, item.RemainingTTL, now) {
			continue
		}
		if builder.call == nil {
			c := &call{Request: request, callerCtx: ctx}
			c.acquireCtx, c.cancelRefresh = context.WithCancel(context.WithoutCancel(ctx))
			builder = roundBuilder{g, c, map[shardKey]*batch{}}
		}
		builder.addLocked(item, g.getOrCreateEntryLocked(key), nil)
	}
	if builder.call != nil {
		g.refreshes.acquiringCount++
		builder.startLocked()
	}
}

// isActiveRefresh reports whether l is a refresh that is being requested or may still be stored.
func (l *lease) isActiveRefresh() bool {
	return l.leader == nil && (!l.isAcquired || l.batch.renewal.isActive)
}

func (c *call) reportRefreshFailures(leases []Lease, replies []Acquisition) {
	if c.Observe == nil {
		return
	}
	var events []Event
	for i, reply := range replies {
		if reply.Err != nil {
			events = append(events, Event{Kind: RefreshFailed, Key: leases[i].Key, Err: reply.Err})
		}
	}
	c.notifyObserver(events)
}

// getRefreshBackoff returns the delay after a failed refresh that followed previousFailureCount
// others. Jitter shortens it by up to half.
func getRefreshBackoff(previousFailureCount int) time.Duration {
	backoff := min(minRefreshBackoff<<min(max(previousFailureCount, 0), 16), maxRefreshBackoff)
	return backoff - rand.N(backoff/2) //nolint:gosec // Jitter needs no secure source.
}

// refreshLimiter limits the lease requests for refreshes.
type refreshLimiter struct {
	// acquiringCount is the number of Refresh calls whose lease requests are in flight.
	acquiringCount int
	// attempts is pruned when it reaches pruneAtSize, so that it needs no timer.
	attempts    map[entryKey]refreshAttempt
	pruneAtSize int
}

type refreshAttempt struct {
	startedAt    time.Time
	remainingTTL time.Duration
}

// allow records an attempt and returns true, unless the previous one was less than
// minRefreshInterval ago by both the local clock and the value's TTL.
func (r *refreshLimiter) allow(key entryKey, remainingTTL time.Duration, now time.Time) bool {
	isOld := func(_ entryKey, attempt refreshAttempt) bool { return now.Sub(attempt.startedAt) >= minRefreshInterval }
	if last, found := r.attempts[key]; found && !isOld(key, last) && last.remainingTTL-remainingTTL < minRefreshInterval {
		return false
	}
	if r.attempts == nil {
		r.attempts = map[entryKey]refreshAttempt{}
	}
	if len(r.attempts) >= r.pruneAtSize {
		maps.DeleteFunc(r.attempts, isOld)
		r.pruneAtSize = 2*len(r.attempts) + 64
	}
	r.attempts[key] = refreshAttempt{now, remainingTTL}
	return true
}
