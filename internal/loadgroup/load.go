package loadgroup

import (
	"container/list"
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/rediskit/rediskit"
)

// maxBackgroundLoads limits the running loads without a waiter. Otherwise a hung source would
// accumulate one for every caller that times out.
const maxBackgroundLoads = 1000

// load is one call of Request.Load.
type load struct {
	call *call
	// batches does not change once the load has started.
	batches []*batch
	// cancel cancels the loader's context. It is nil until the load starts.
	cancel context.CancelFunc
	ctx    context.Context

	// awaitedLeaseCount is the number of leases whose result a waiter will receive.
	awaitedLeaseCount int
	// backgroundElement is the position in Group.backgroundLoads, or nil.
	backgroundElement      *list.Element
	isAborted, hasReturned bool
}

// loadContextKey is the key of the *load in its loader's context.
type loadContextKey struct{}

// loadOutput is what a loader returned.
type loadOutput struct {
	// values is nil, or has one element for each lease of the load.
	values   []Value
	duration time.Duration
	err      error
	// isNotFound means that the source does not have the keys without a value.
	isNotFound bool
	// isPrivateErr means that err may be due to a canceled context, so only the leader gets it.
	isPrivateErr bool
}

// startLoadLocked detaches the next load from r and returns it, or nil if there is none. The
// caller must pass it to runLoad.
func (g *Group) startLoadLocked(r *round) *load {
	l := r.nextLoad
	if l == nil {
		return nil
	}
	r.nextLoad = nil
	if r.shardTimer != nil {
		r.shardTimer.Stop()
	}
	l.ctx, l.cancel = context.WithCancel(context.WithValue(context.WithoutCancel(l.call.callerCtx), loadContextKey{}, l))
	if l.isAborted {
		l.cancel()
	}
	g.updateLoadLocked(l)
	return l
}

// runLoad calls the loader and completes the leases, even after a panic or runtime.Goexit.
func (g *Group) runLoad(l *load) {
	keys := make([]string, 0, len(l.batches[0].leases))
	for _, b := range l.batches {
		for _, lease := range b.leases {
			keys = append(keys, lease.Key)
		}
	}
	var (
		output     loadOutput
		isFinished bool
		startedAt  = time.Now()
	)
	defer func() {
		if !isFinished {
			output = loadOutput{err: &PanicError{Value: recover(), Stack: debug.Stack()}, isPrivateErr: l.ctx.Err() != nil}
		}
		output.duration = time.Since(startedAt)
		g.completeLoad(l, &output)
	}()
	output.values, output.err = l.call.Load(l.ctx, keys)
	l.classifyError(&output) // This calls methods of the error, which may panic too.
	isFinished = true
}

// classifyError sets output.isNotFound and output.isPrivateErr.
//
// A loader may use its caller's context instead of its own, and its error need not wrap that
// context's error. So any failure after the caller's context has ended is private.
func (l *load) classifyError(output *loadOutput) {
	if output.err == nil {
		output.isNotFound = true
		return
	}
	callerCtx, isCanceled := l.call.callerCtx, l.ctx.Err() != nil
	// ErrNotFound can itself be the cause of a cancellation, as in an errgroup.
	output.isNotFound = errors.Is(output.err, rediskit.ErrNotFound) && !isCanceled && !errors.Is(output.err, context.Cause(callerCtx))
	// A connection's deadline can fire just before the timer of the context that it came from.
	deadline, hasDeadline := callerCtx.Deadline()
	hasCallerEnded := callerCtx.Err() != nil || hasDeadline && !time.Now().Before(deadline)
	output.isPrivateErr = !output.isNotFound && (isCanceled || hasCallerEnded)
}

// hasQueuedWaiters reports whether another call is waiting for one of the keys of l.
func (l *load) hasQueuedWaiters() bool {
	for _, b := range l.batches {
		for _, lease := range b.leases {
			if lease.entry.waiters.Len() > 0 {
				return true
			}
		}
	}
	return false
}

// isStorable reports whether any lease of l may still be held.
func (l *load) isStorable() bool {
	for _, b := range l.batches {
		if b.renewal.isActive {
			return true
		}
	}
	return false
}

// updateLoadLocked keeps l in g.backgroundLoads while it runs without a waiter, and aborts it
// once its result has no use.
func (g *Group) updateLoadLocked(l *load) {
	isRunning := l.cancel != nil && !l.hasReturned && !l.isAborted
	switch {
	case !isRunning || l.awaitedLeaseCount > 0:
		if l.backgroundElement != nil {
			g.backgroundLoads.Remove(l.backgroundElement)
			l.backgroundElement = nil
		}
	case g.state == stateClosed || !l.isStorable():
		g.abortLoadLocked(l)
	case l.backgroundElement == nil:
		l.backgroundElement = g.backgroundLoads.PushBack(l)
		if g.backgroundLoads.Len() > maxBackgroundLoads {
			g.abortLoadLocked(g.backgroundLoads.Front().Value.(*load)) //nolint:errcheck // The list has one element type.
		}
	}
}

// abortLoadLocked cancels l and releases its leases, without waiting for a loader that may
// ignore its context.
func (g *Group) abortLoadLocked(l *load) {
	if l.isAborted || l.hasReturned {
		return
	}
	l.isAborted = true
	g.updateLoadLocked(l)
	if l.cancel != nil {
		l.cancel()
	}
	for _, b := range l.batches {
		if b.bypass {
			// There is nothing to release, and the key's next load still waits for this loader.
			delete(g.batches, b)
			continue
		}
		b.isAborted = true
		b.renewal.stopLocked()
		go g.releaseBatch(b)
	}
}
