package versioncheck

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// retryInterval is the maximum age of a snapshot after a probe failed on any node.
	retryInterval = time.Second
	// minRecheckInterval limits the rate of the probes that Recheck causes.
	minRecheckInterval = 100 * time.Millisecond
)

// probeCall is one in-flight probe. snapshot and err are written before done is closed.
type probeCall struct {
	done     chan struct{}
	snapshot *snapshot
	err      error
}

func (p *probeCall) wait(ctx context.Context) (*snapshot, error) {
	select {
	case <-p.done:
		return p.snapshot, p.err
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the probe: %w", ctx.Err())
	}
}

// loadCachedSnapshot returns c.snapshot, which may be nil, and starts a background probe if it
// is stale. It never blocks.
func (c *Checker) loadCachedSnapshot() *snapshot {
	cached := c.snapshot.Load()
	staleAt, now := c.staleAt.Load(), int64(time.Since(c.createdAt))
	hasProbed := cached != nil || c.probeErr.Load() != nil
	// The compare-and-swap elects one caller. startProbe locks c.mu, so it runs on a new goroutine.
	if hasProbed && now >= staleAt && c.staleAt.CompareAndSwap(staleAt, now+int64(probeTimeout)) {
		go c.startProbe(cached)
	}
	return cached
}

// getSnapshot returns a snapshot with a status for each of commands, which must be in c.commands.
func (c *Checker) getSnapshot(ctx context.Context, commands []string) (current *snapshot, err error) {
	current = c.loadCachedSnapshot()
	for err == nil && !current.hasCommands(commands) {
		current, err = c.waitForNewerSnapshot(ctx, current)
	}
	return current, err
}

// waitForNewerSnapshot returns a snapshot that replaced previous, probing if there is none yet.
func (c *Checker) waitForNewerSnapshot(ctx context.Context, previous *snapshot) (*snapshot, error) {
	if c.handle == nil {
		return nil, errZeroChecker
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if call := c.startProbe(previous); call != nil {
		return call.wait(ctx)
	}
	return c.snapshot.Load(), nil
}

// startProbe returns the probe that will replace previous, or nil if it is already replaced.
// The probe uses no caller's context, so one caller's cancellation does not affect the others.
func (c *Checker) startProbe(previous *snapshot) *probeCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.snapshot.Load() != previous {
		return nil
	}
	if c.inFlight == nil {
		call, commands := &probeCall{done: make(chan struct{})}, slices.Clone(c.commands)
		c.inFlight = call
		go func() {
			defer close(call.done)
			call.snapshot, call.err = c.probeAllNodes(commands, previous)
			c.storeProbeResult(call.snapshot, call.err)
		}()
	}
	return c.inFlight
}

func (c *Checker) storeProbeResult(result *snapshot, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maxAge := c.maxAge
	switch {
	case err != nil || result.report.hasNodeError():
		maxAge = min(maxAge, retryInterval)
	case result.hasInferredStatus():
		// The unrecognized error may be transient, so verify it with exponential backoff.
		maxAge = min(maxAge, c.inferredMaxAge)
		c.inferredMaxAge = 2 * maxAge
	default:
		c.inferredMaxAge = retryInterval
	}
	c.inFlight, c.lastProbeEnd = nil, time.Since(c.createdAt)
	c.staleAt.Store(int64(c.lastProbeEnd + maxAge))
	if err != nil {
		c.probeErr.Store(&err)
		return
	}
	c.snapshot.Store(result)
	c.probeErr.Store(nil)
}
