package loadgroup

import (
	"cmp"
	"context"
	"time"

	"github.com/rediskit/rediskit"
)

// completeLoad resolves the waiters that may already receive the results of l, and then
// completes each batch independently.
func (g *Group) completeLoad(l *load, output *loadOutput) {
	g.mu.Lock()
	l.hasReturned = true
	g.updateLoadLocked(l)
	offset := 0
	for _, b := range l.batches {
		for i, lease := range b.leases {
			own, shared := output.getResults(offset + i)
			if lease.leader != nil {
				g.resolveLocked(lease.leader, own, b)
			}
			lease.sharedResult = shared
			g.confirmLocked(lease, lease.lastSequence)
		}
		offset += len(b.leases)
	}
	sequence := g.lastSequence
	g.mu.Unlock()
	l.cancel()

	offset = len(l.batches[0].leases)
	for _, b := range l.batches[1:] {
		go g.completeBatch(b, output, offset, sequence)
		offset += len(b.leases)
	}
	g.completeBatch(l.batches[0], output, 0, sequence)
}

func (o *loadOutput) getValue(index int) Value {
	if o.values == nil {
		return Value{}
	}
	return o.values[index]
}

// getResults returns the results of one key for its leader and for the other waiters. shared is
// zero if they have to load for themselves.
func (o *loadOutput) getResults(index int) (own, shared Result) {
	value := o.getValue(index)
	switch {
	case value.Err != nil:
		own = Result{Kind: Failed, Err: value.Err}
	case value.IsFound:
		own = Result{Kind: OwnValue, Decoded: value.Decoded}
		if !o.isNotFound {
			own.Err = o.err
		}
		if value.IsEncoded {
			shared = Result{Kind: SharedValue, Encoded: value.Encoded}
		}
		return own, shared
	case o.isNotFound:
		own = Result{Kind: NotFound, Err: o.getKeyError(index)}
	case o.isPrivateErr:
		return Result{Kind: Failed, Err: o.err}, Result{}
	default:
		own = Result{Kind: Failed, Err: o.err}
	}
	return own, own
}

// getKeyError returns the reason why the loader produced no value for a key, or nil.
func (o *loadOutput) getKeyError(index int) error {
	switch {
	case o.getValue(index).IsFound:
		return nil
	case o.err != nil:
		return o.err
	}
	return rediskit.ErrNotFound
}

func (o *loadOutput) getCompletion(index int, l *lease) Completion {
	switch value := o.getValue(index); {
	case value.IsFound && value.FillErr == nil:
		return Completion{Lease: l.Lease, Action: Fill, Encoded: value.Encoded, TTL: value.TTL}
	case !value.IsFound && o.isNotFound:
		return Completion{Lease: l.Lease, Action: MarkNotFound, TTL: l.batch.call.NotFoundTTL}
	}
	return l.getFailureCompletion()
}

// getFailureCompletion returns the completion of a lease whose result cannot be stored.
func (l *lease) getFailureCompletion() Completion {
	if l.leader != nil {
		return Completion{Lease: l.Lease}
	}
	return Completion{Lease: l.Lease, Action: BackOff, TTL: getRefreshBackoff(l.failureCount), FailureCount: l.failureCount + 1}
}

// completeBatch stores the results of b, which start at offset in output, and reports its events.
// sequence is Group.lastSequence at a time before the results are sent.
func (g *Group) completeBatch(b *batch, output *loadOutput, offset int, sequence uint64) {
	completions := make([]Completion, len(b.leases))
	for i, l := range b.leases {
		completions[i] = output.getCompletion(offset+i, l)
	}
	if b.isAborted { // It cannot change after the loader has returned.
		b.reportEvents(output, offset, completions, make([]Confirmation, len(completions)))
		return
	}

	confirmations := b.store.Complete(context.WithoutCancel(b.call.callerCtx), completions)
	var failed []Completion
	for i, confirmation := range confirmations {
		if confirmation.Err != nil && completions[i].storesResult() {
			failed = append(failed, b.leases[i].getFailureCompletion())
		}
	}
	b.release(failed)

	g.mu.Lock()
	b.renewal.stopLocked()
	for i, l := range b.leases {
		if confirmations[i].WasHeld {
			g.confirmLocked(l, sequence)
		}
		g.endLeaseLocked(l)
	}
	g.mu.Unlock()

	b.reportEvents(output, offset, completions, confirmations)
	g.mu.Lock()
	g.finishBatchLocked(b)
	g.mu.Unlock()
}

// releaseBatch ends the leases of an aborted load.
func (g *Group) releaseBatch(b *batch) {
	completions := make([]Completion, len(b.leases))
	for i, l := range b.leases {
		completions[i].Lease = l.Lease
	}
	b.release(completions)

	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range b.leases {
		g.endLeaseLocked(l)
	}
	g.finishBatchLocked(b)
}

// release ends leases that store no result. It ignores errors and stops after the heartbeat
// timeout, when other callers can take over anyway.
func (b *batch) release(completions []Completion) {
	if len(completions) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(b.call.callerCtx), getHeartbeatTimeout(len(completions)))
	defer cancel()
	b.store.Complete(ctx, completions)
}

// endLeaseLocked removes a completed lease, and lets the remaining waiters poll at once.
func (g *Group) endLeaseLocked(l *lease) {
	e := l.entry
	g.removeLeaseLocked(l)
	// A bypassing load that was taken over must not start a third load while its successor runs.
	if !e.bypass || len(e.leases) == 0 {
		e.nextPollAt, e.pollInterval = time.Time{}, 0
		e.wakeLeader()
	}
}

func (b *batch) reportEvents(output *loadOutput, offset int, completions []Completion, confirmations []Confirmation) {
	if b.call.Observe == nil {
		return
	}
	events := make([]Event, 0, len(completions))
	for i, completion := range completions {
		key, fillErr := completion.Key, cmp.Or(output.getValue(offset+i).FillErr, confirmations[i].Err)
		events = append(events, Event{Kind: Loaded, Key: key, Duration: output.duration, Err: output.getKeyError(offset + i)})
		switch {
		case output.getValue(offset+i).FillErr == nil && (b.bypass || !completion.storesResult()):
		case fillErr != nil:
			events = append(events, Event{Kind: FillFailed, Key: key, Err: fillErr})
		case !confirmations[i].WasHeld:
			events = append(events, Event{Kind: FillRejected, Key: key})
		}
	}
	b.call.notifyObserver(events)
}

// notifyObserver passes each event to c.Observe, even if that panics or calls runtime.Goexit.
func (c *call) notifyObserver(events []Event) {
	ctx := context.WithoutCancel(c.callerCtx)
	for len(events) > 0 {
		RunIsolated(func() {
			for len(events) > 0 {
				event := events[0]
				events = events[1:]
				c.Observe(ctx, event)
			}
		})
	}
}
