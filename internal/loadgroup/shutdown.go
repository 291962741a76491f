package loadgroup

import (
	"context"
	"maps"
	"slices"
	"time"
)

// shutdownReleaseTimeout is how long Shutdown waits for leases to be released after its
// context has ended.
const shutdownReleaseTimeout = time.Second

// Shutdown waits until the loads that are in progress, and any that lose their waiters
// meanwhile, have been stored. If ctx ends first, it aborts all loads, waits up to
// shutdownReleaseTimeout for their leases to be released, and returns ctx.Err().
//
// Afterwards Load still works, but a load is aborted as soon as it has no waiter.
func (g *Group) Shutdown(ctx context.Context) error {
	g.mu.Lock()
	g.state = max(g.state, stateDraining)
	pending := slices.Collect(maps.Keys(g.batches))
	for len(pending) > 0 {
		g.mu.Unlock()
		if !waitForBatches(ctx, pending) {
			g.abortAll(context.WithoutCancel(ctx))
			return ctx.Err()
		}
		g.mu.Lock()
		pending = slices.DeleteFunc(slices.Collect(maps.Keys(g.batches)), func(b *batch) bool { return !b.call.isCanceled })
	}
	g.state = stateClosed
	g.mu.Unlock()
	return nil
}

func (g *Group) abortAll(ctx context.Context) {
	g.mu.Lock()
	g.state = stateClosed
	for b := range g.batches {
		if b.load != nil {
			g.abortLoadLocked(b.load)
			continue
		}
		b.isAborted = true
		if b.call.isRefresh() {
			b.call.cancelRefresh()
		}
	}
	pending := slices.Collect(maps.Keys(g.batches))
	g.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, shutdownReleaseTimeout)
	defer cancel()
	waitForBatches(ctx, pending)
}

// waitForBatches reports whether all batches finished before ctx ended.
func waitForBatches(ctx context.Context, batches []*batch) bool {
	for _, b := range batches {
		select {
		case <-b.done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
