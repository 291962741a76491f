package loadgroup

import (
	"context"
	"slices"
	"time"

	"github.com/rediskit/rediskit/internal/fail"
)

// ErrRecursiveLoad is the error of a call that would wait for the loader that made it.
var ErrRecursiveLoad = fail.Invalid("a loader requested a key and field that it is loading")

// call is one invocation of Group.Load or Group.Refresh.
type call struct {
	Request
	// callerCtx is the caller's context.
	callerCtx context.Context
	// acquireCtx is the context of lease requests. It ends when they are no longer needed.
	acquireCtx context.Context
	// cancelRefresh cancels acquireCtx. It is set only for a refresh.
	cancelRefresh context.CancelFunc
	// parent is the load whose loader made this call and waits for it, or nil.
	parent   *load
	sequence uint64

	waiters         []waiter
	unresolvedCount int
	wakeups         chan struct{}
	// isCanceled is set if callerCtx ended before all waiters were resolved.
	isCanceled bool
}

func (c *call) isRefresh() bool { return c.cancelRefresh != nil }

// wake makes the caller's goroutine reexamine its waiters.
func (c *call) wake() {
	select {
	case c.wakeups <- struct{}{}:
	default:
	}
}

// Load waits until each item has been loaded, by this call or by another, or until ctx ends.
// It returns one result for each item. The keys must be distinct. Its only error is
// ErrRecursiveLoad.
//
// A load that this call started continues in the background after ctx has ended.
func (g *Group) Load(ctx context.Context, request Request, items []Item) ([]Result, error) {
	c := &call{
		Request: request, callerCtx: ctx, acquireCtx: ctx,
		waiters: make([]waiter, len(items)), unresolvedCount: len(items), wakeups: make(chan struct{}, 1),
	}
	c.parent, _ = ctx.Value(loadContextKey{}).(*load)
	if c.OutageTimeout > 0 {
		var cancel context.CancelFunc
		c.acquireCtx, cancel = context.WithCancel(ctx)
		defer cancel()
	}

	g.mu.Lock()
	if g.isRecursiveLocked(c, items) {
		g.mu.Unlock()
		return nil, ErrRecursiveLoad
	}
	g.registerWaitersLocked(c, items)
	g.waitForResultsLocked(c)
	g.mu.Unlock()

	c.waitForCompletions()
	results := make([]Result, len(items))
	for i := range results {
		results[i] = c.waiters[i].result
	}
	return results, nil
}

// isRecursiveLocked reports whether a running loader that waits for c, directly or through
// other loaders, is loading one of items.
func (g *Group) isRecursiveLocked(c *call, items []Item) bool {
	for ancestor := c.parent; ancestor != nil; ancestor = ancestor.call.parent {
		if ancestor.hasReturned || ancestor.call.Field != c.Field {
			continue
		}
		isAncestorLease := func(l *lease) bool { return l.isAcquired && l.batch.load == ancestor }
		for _, item := range items {
			for _, bypass := range []bool{false, true} {
				if e := g.entries[entryKey{item.Key, c.Field, bypass}]; e != nil && slices.ContainsFunc(e.leases, isAncestorLease) {
					return true
				}
			}
		}
	}
	return false
}

func (g *Group) registerWaitersLocked(c *call, items []Item) {
	g.lastSequence++
	c.sequence = g.lastSequence
	for i, item := range items {
		w := &c.waiters[i]
		w.Item, w.call = item, c
		w.entry = g.getOrCreateEntryLocked(entryKey{item.Key, c.Field, item.Bypass})
		w.element = w.entry.waiters.PushBack(w)
	}
}

// waitForResultsLocked polls for the keys that c leads until all its waiters are resolved.
// It releases g.mu while it sleeps.
func (g *Group) waitForResultsLocked(c *call) {
	for c.unresolvedCount > 0 {
		var timeout <-chan time.Time
		if deadline := g.advanceWaitersLocked(c); !deadline.IsZero() {
			timeout = time.After(time.Until(deadline))
		}
		g.mu.Unlock()
		select {
		case <-c.wakeups:
		case <-timeout:
		case <-c.callerCtx.Done():
		}
		err := c.callerCtx.Err()
		g.mu.Lock()
		if err != nil {
			c.isCanceled = true
			for i := range c.waiters {
				g.resolveLocked(&c.waiters[i], Result{Kind: Canceled, Err: err}, nil)
			}
		}
	}
}

// advanceWaitersLocked applies c.OutageTimeout and starts the polls that are due. It returns
// the time at which it must run again, or zero if only a wakeup can require that.
func (g *Group) advanceWaitersLocked(c *call) (next time.Time) {
	now := time.Now()
	runAgainAt := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next = t
		}
	}
	var leaders []*waiter
	for i := range c.waiters {
		w := &c.waiters[i]
		if w.element == nil {
			continue
		}
		e := w.entry
		if c.OutageTimeout > 0 && !e.bypass {
			deadline := now.Add(c.OutageTimeout)
			if !e.unansweredSince.IsZero() && c.sequence > e.getLastServedSequence(now) {
				deadline = e.unansweredSince.Add(c.OutageTimeout)
			}
			if !deadline.After(now) {
				g.resolveLocked(w, Result{Kind: StoreFailed, Err: context.DeadlineExceeded}, nil)
				continue
			}
			runAgainAt(deadline)
		}
		switch {
		case e.isPolling || e.getLeader() != w:
		case e.nextPollAt.After(now):
			runAgainAt(e.nextPollAt)
		default:
			leaders = append(leaders, w)
		}
	}
	if len(leaders) > 0 {
		g.startPollLocked(c, leaders, now)
	}
	return next
}

// waitForCompletions waits until the loaded results of c are stored, so that the caller's next
// read is a hit, and until a concurrent poll of c has released its lease. The results are
// final, so the caller receives them even if the store is slow.
func (c *call) waitForCompletions() {
	var timeout <-chan time.Time
	if c.OutageTimeout > 0 {
		timeout = time.After(c.OutageTimeout)
	}
	for i := range c.waiters {
		w := &c.waiters[i]
		if w.source == nil {
			continue
		}
		for _, b := range [...]*batch{w.source, w.lastPoll} {
			if b == nil {
				continue
			}
			select {
			case <-b.done:
			case <-timeout:
				return
			case <-c.callerCtx.Done():
				return
			}
		}
	}
}
