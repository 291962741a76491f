package loadgroup

import (
	"container/list"
	"slices"
	"time"
)

// entryKey identifies an entry. Waiters that bypass the store have a separate queue.
type entryKey struct {
	key, field string
	bypass     bool
}

// entry is the state of one key. It exists while it has waiters or leases.
type entry struct {
	entryKey
	// waiters is a queue of *waiter in sequence order.
	waiters list.List
	// leases contains the leases that this Group has requested or acquired for the key. There
	// are several after a takeover or an invalidation.
	leases []*lease

	isPolling    bool
	nextPollAt   time.Time
	pollInterval time.Duration
	// unansweredSince is the start of the first poll after the store's last reply, or zero.
	unansweredSince time.Time
	// lostReplyCount is the number of consecutive polls with an unknown outcome.
	lostReplyCount int
}

// waiter is the wait of one call for one key.
type waiter struct {
	Item
	call  *call
	entry *entry
	// element is the position in entry.waiters. It is nil once the waiter is resolved or
	// has acquired the lease.
	element *list.Element
	// lastPoll is the latest batch that requested a lease for this waiter.
	lastPoll *batch

	// result is zero until the waiter is resolved. source is the batch whose load produced it.
	result Result
	source *batch
}

func (w *waiter) isResolved() bool { return w.result.Kind != 0 }

// lease is the state of a Lease from its request until its completion.
type lease struct {
	Lease
	entry *entry
	batch *batch
	// leader is the waiter whose loader runs. It is nil for a refresh.
	leader *waiter
	// lastSequence is the last call that may receive the result: the store confirmed the lease
	// after that call had been registered.
	lastSequence uint64
	// failureCount is Acquisition.FailureCount.
	failureCount int
	isAcquired   bool
	// isAwaited reports whether the lease is counted in load.awaitedLeaseCount.
	isAwaited bool
	// sharedResult is the result for waiters other than the leader. It is zero until the loader
	// returns, and stays zero if they have to load for themselves.
	sharedResult Result
}

func (g *Group) getOrCreateEntryLocked(key entryKey) *entry {
	e := g.entries[key]
	if e == nil {
		e = &entry{entryKey: key}
		g.entries[key] = e
	}
	return e
}

// getLeader returns the first waiter, or nil.
func (e *entry) getLeader() *waiter {
	if first := e.waiters.Front(); first != nil {
		return first.Value.(*waiter) //nolint:errcheck // The list has one element type.
	}
	return nil
}

func (e *entry) wakeLeader() {
	if leader := e.getLeader(); leader != nil {
		leader.call.wake()
	}
}

func (e *entry) findLease(token string) *lease {
	if i := slices.IndexFunc(e.leases, func(l *lease) bool { return l.Token == token }); i >= 0 {
		return e.leases[i]
	}
	return nil
}

// getLastServedSequence returns the last call that a load in this Group is expected to resolve,
// or zero. A load that has exceeded its lease duration may be hung, and does not count.
func (e *entry) getLastServedSequence(now time.Time) (sequence uint64) {
	for _, l := range e.leases {
		if l.isAcquired && now.Sub(l.batch.acquiredAt) < l.batch.call.LeaseDuration {
			sequence = max(sequence, l.lastSequence)
		}
	}
	return sequence
}

// dequeueLocked removes w from its queue. The caller must then call updateEntryLocked.
func (w *waiter) dequeueLocked() {
	if w.element == nil {
		return
	}
	wasLeader := w.entry.waiters.Front() == w.element
	w.entry.waiters.Remove(w.element)
	w.element = nil
	if wasLeader {
		w.entry.wakeLeader()
	}
}

// resolveLocked gives w its result, unless it has one.
func (g *Group) resolveLocked(w *waiter, result Result, source *batch) {
	if w.isResolved() {
		return
	}
	w.result, w.source = result, source
	w.dequeueLocked()
	g.updateEntryLocked(w.entry)
	w.call.unresolvedCount--
	if w.call.unresolvedCount == 0 {
		w.call.wake()
	}
}

// resolveRangeLocked resolves the queued waiters with after < sequence <= last.
func (g *Group) resolveRangeLocked(e *entry, after, last uint64, result Result, source *batch) {
	for element := e.waiters.Front(); element != nil; {
		w := element.Value.(*waiter) //nolint:errcheck // The list has one element type.
		if w.call.sequence > last {
			return
		}
		element = element.Next()
		if w.call.sequence > after {
			g.resolveLocked(w, result, source)
		}
	}
}

// confirmLocked records that the store confirmed l after the call with the given sequence
// had been registered, and shares the result if the loader has returned.
func (g *Group) confirmLocked(l *lease, sequence uint64) {
	l.lastSequence = max(l.lastSequence, sequence)
	if l.sharedResult.Kind != 0 {
		g.resolveRangeLocked(l.entry, 0, l.lastSequence, l.sharedResult, l.batch)
	}
}

func (g *Group) removeLeaseLocked(l *lease) {
	l.entry.leases = slices.DeleteFunc(l.entry.leases, func(other *lease) bool { return other == l })
	g.updateEntryLocked(l.entry)
}

// updateEntryLocked recomputes what depends on the waiters and leases of e, and deletes e
// if it has neither.
func (g *Group) updateEntryLocked(e *entry) {
	leader := e.getLeader()
	for _, l := range e.leases {
		isAwaited := l.leader != nil && !l.leader.isResolved() || leader != nil && leader.call.sequence <= l.lastSequence
		if !l.isAcquired || isAwaited == l.isAwaited {
			continue
		}
		l.isAwaited = isAwaited
		if isAwaited {
			l.batch.load.awaitedLeaseCount++
		} else {
			l.batch.load.awaitedLeaseCount--
		}
		g.updateLoadLocked(l.batch.load)
	}
	if leader != nil {
		return
	}
	e.pollInterval, e.unansweredSince, e.lostReplyCount = 0, time.Time{}, 0
	if !e.bypass {
		e.nextPollAt = time.Time{}
	}
	// The leader of an aborted load still refers to an entry that may have been replaced.
	if len(e.leases) == 0 && g.entries[e.entryKey] == e {
		delete(g.entries, e.entryKey)
	}
}
