package loadgroup

import (
	"errors"
	"time"

	"github.com/rediskit/rediskit"
)

const (
	// The poll interval of a key doubles from minPollInterval to maxPollInterval.
	minPollInterval = 4 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond
	// intervalPerKey limits the polls and the renewals of a large batch to 20,000 keys a second.
	intervalPerKey = 50 * time.Microsecond

	// maxLostReplies is the number of consecutive polls with an unknown outcome that are repeated.
	maxLostReplies = 3

	// A load waits for the lease requests to other shards, so that the loader is called once.
	// It starts without them after maxShardWait, or after shardCheckInterval if another call
	// is waiting for one of its keys.
	shardCheckInterval = 50 * time.Millisecond
	maxShardWait       = time.Second
)

// round is the batches that a call sends at the same time.
type round struct {
	// pendingBatchCount is the number of batches that are still acquiring.
	pendingBatchCount int
	// nextLoad collects the acquired leases. It is nil if there are none, or they are being loaded.
	nextLoad *load
	// shardTimer runs checkSlowShards while nextLoad waits for pending batches.
	shardTimer *time.Timer
}

// batch is the leases of one round on one shard, from their request to their completion.
type batch struct {
	call   *call
	round  *round
	store  LeaseStore
	bypass bool
	token  string
	// sequence is Group.lastSequence at the time of the request.
	sequence uint64
	// leases contains the requested leases, and after the reply only the acquired ones.
	leases []*lease
	// done is closed when the leases have ended and their events have been reported.
	done chan struct{}

	// load and acquiredAt are set if any lease was acquired.
	load       *load
	acquiredAt time.Time
	renewal    renewal
	// isAborted means that the leases are released without a result.
	isAborted bool
}

// roundBuilder groups the lease requests of a call by shard.
type roundBuilder struct {
	group   *Group
	call    *call
	batches map[shardKey]*batch
}

type shardKey struct {
	shard  string
	bypass bool
}

// addLocked adds a lease request for item. leader is nil for a refresh.
func (r roundBuilder) addLocked(item Item, e *entry, leader *waiter) *batch {
	key := shardKey{item.Shard, item.Bypass}
	b := r.batches[key]
	if b == nil {
		b = &batch{
			call: r.call, store: r.call.Store, bypass: item.Bypass, token: r.group.generateToken(),
			sequence: r.group.lastSequence, done: make(chan struct{}),
		}
		if b.bypass {
			b.store = bypassStore{}
		}
		r.batches[key] = b
	}
	l := &lease{Key: item.Key, Token: b.token, Replaces: item.Replaces, entry: e, batch: b, leader: leader}
	b.leases, e.leases = append(b.leases, l), append(e.leases, l)
	return b
}

// startLocked sends each batch on its own goroutine.
func (r roundBuilder) startLocked() {
	g, shared := r.group, &round{pendingBatchCount: len(r.batches)}
	for _, b := range r.batches {
		b.round, g.batches[b] = shared, struct{}{}
		go g.acquire(b)
	}
}

func (g *Group) startPollLocked(c *call, leaders []*waiter, now time.Time) {
	builder := roundBuilder{g, c, map[shardKey]*batch{}}
	for _, w := range leaders {
		w.lastPoll = builder.addLocked(w.Item, w.entry, w)
		w.entry.isPolling = true
		if w.entry.unansweredSince.IsZero() {
			w.entry.unansweredSince = now
		}
	}
	builder.startLocked()
}

func (b *batch) listLeases() []Lease {
	leases := make([]Lease, len(b.leases))
	for i, l := range b.leases {
		leases[i] = l.Lease
	}
	return leases
}

// acquire requests the leases of b. The last batch of a round to get its reply runs the load.
func (g *Group) acquire(b *batch) {
	c, requested := b.call, b.listLeases()
	replies := b.store.Acquire(c.acquireCtx, requested, b.getTerms())
	isCanceled := c.acquireCtx.Err() != nil

	g.mu.Lock()
	unused := g.applyRepliesLocked(b, replies, isCanceled)
	hasLeases := len(b.leases) > 0
	g.mu.Unlock()

	b.release(unused)
	if c.isRefresh() && !isCanceled {
		c.reportRefreshFailures(requested, replies)
	}

	g.mu.Lock()
	if !hasLeases {
		g.finishBatchLocked(b)
	}
	var ready *load
	if b.round.pendingBatchCount--; b.round.pendingBatchCount == 0 {
		ready = g.startLoadLocked(b.round)
		if c.isRefresh() {
			g.refreshes.acquiringCount--
			c.cancelRefresh()
		}
	}
	g.mu.Unlock()
	if ready != nil {
		g.runLoad(ready)
	}
}

// applyRepliesLocked updates the entries of b, and adds the acquired leases to the round's next
// load. It returns the leases that may exist in the store although no load uses them.
func (g *Group) applyRepliesLocked(b *batch, replies []Acquisition, isCanceled bool) (unused []Completion) {
	now, requested := time.Now(), b.leases
	b.leases = b.leases[:0]
	for i, l := range requested {
		reply := replies[i]
		if l.leader != nil {
			g.applyPollReplyLocked(l, reply, isCanceled, now, len(requested))
		}
		isGranted := reply.Err == nil && reply.Status == Acquired
		switch {
		case isGranted && !b.isAborted && (l.leader == nil || !l.leader.isResolved()):
			l.failureCount = reply.FailureCount
			g.addToLoadLocked(l, now)
			continue
		case isGranted || errors.Is(reply.Err, rediskit.ErrOutcomeUnknown):
			unused = append(unused, Completion{Lease: l.Lease})
		case reply.Status == Held && g.isOwnToken(reply.HolderToken) && l.entry.findLease(reply.HolderToken) == nil:
			// An earlier release failed, or arrived before the request that it was meant to undo.
			unused = append(unused, Completion{Key: l.Key, Token: reply.HolderToken})
		}
		g.removeLeaseLocked(l)
		l.entry.wakeLeader()
	}
	if len(b.leases) > 0 {
		g.startRenewalLocked(b)
	}
	return unused
}

// applyPollReplyLocked resolves the waiters that reply applies to, and schedules the next poll.
func (g *Group) applyPollReplyLocked(l *lease, reply Acquisition, isCanceled bool, now time.Time, batchSize int) {
	e, sequence := l.entry, l.batch.sequence
	e.isPolling = false
	if reply.Err != nil && isCanceled {
		return // The error is the leader's own. The next leader polls at once.
	}
	e.unansweredSince = time.Time{}
	if reply.Err == nil {
		e.lostReplyCount = 0
	}
	switch {
	case errors.Is(reply.Err, rediskit.ErrOutcomeUnknown) && e.lostReplyCount < maxLostReplies:
		e.lostReplyCount++
	case reply.Err != nil:
		// The waiters of a running load no longer depend on the store.
		g.resolveRangeLocked(e, e.getLastServedSequence(now), sequence, Result{Kind: StoreFailed, Err: reply.Err}, nil)
	case reply.Status == Cached:
		g.resolveRangeLocked(e, 0, sequence, Result{Kind: SharedValue, Encoded: reply.Encoded}, nil)
		return
	case reply.Status == CachedNotFound:
		g.resolveRangeLocked(e, 0, sequence, Result{Kind: NotFound, Err: rediskit.ErrNotFound}, nil)
		return
	case reply.Status == Held:
		if holder := e.findLease(reply.HolderToken); holder != nil {
			g.confirmLocked(holder, sequence)
		}
	}
	e.pollInterval = min(max(2*e.pollInterval, minPollInterval), maxPollInterval)
	if !e.bypass {
		e.nextPollAt = now.Add(max(e.pollInterval, intervalPerKey*time.Duration(batchSize)))
	}
}

// addToLoadLocked adds an acquired lease to its batch, and the batch to the round's next load.
func (g *Group) addToLoadLocked(l *lease, now time.Time) {
	b, r := l.batch, l.batch.round
	if r.nextLoad == nil {
		r.nextLoad = &load{call: b.call}
		if r.pendingBatchCount > 1 {
			waiting := r.nextLoad
			r.shardTimer = time.AfterFunc(shardCheckInterval, func() { g.checkSlowShards(r, waiting, now) })
		}
	}
	if b.load == nil {
		b.load, b.acquiredAt = r.nextLoad, now
		b.load.batches = append(b.load.batches, b)
	}
	b.leases, l.isAcquired = append(b.leases, l), true
	if l.leader != nil {
		l.leader.dequeueLocked()
	}
	if b.bypass {
		// The next load of this key starts when this one ends, or when it may be hung.
		l.entry.nextPollAt = now.Add(b.call.LeaseDuration)
	}
	g.confirmLocked(l, b.sequence)
	g.updateEntryLocked(l.entry)
}

// checkSlowShards runs pendingLoad, whose first lease was acquired at acquiredAt, if it
// should no longer wait for the other batches of r.
func (g *Group) checkSlowShards(r *round, pendingLoad *load, acquiredAt time.Time) {
	limit := maxShardWait
	if timeout := pendingLoad.call.OutageTimeout; timeout > 0 {
		limit = min(limit, timeout)
	}
	var ready *load
	g.mu.Lock()
	switch {
	case r.nextLoad != pendingLoad:
	case time.Since(acquiredAt) >= limit || pendingLoad.hasQueuedWaiters():
		ready = g.startLoadLocked(r)
	default:
		r.shardTimer.Reset(shardCheckInterval)
	}
	g.mu.Unlock()
	if ready != nil {
		g.runLoad(ready)
	}
}

func (g *Group) finishBatchLocked(b *batch) {
	delete(g.batches, b)
	close(b.done)
}
