package counter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
)

const (
	// transferTimeout bounds the detached steps of a merge on a client that has no timeouts.
	transferTimeout = time.Minute
	// transferGracePeriod is how long Merge waits for its own steps after ctx has ended, and for
	// another call to delete its overflow record. Both normally take a few round trips.
	transferGracePeriod = 100 * time.Millisecond
)

// LostMergeError reports an interrupted merge that cannot be finished, because one of its records was
// deleted or evicted. Its items are either all in the destination or in neither cart, and no later
// Merge moves them. It matches ErrOutcomeUnknown and ErrNotFound.
type LostMergeError struct {
	// Destination is the destination key of the interrupted merge, and Items are its items. Both
	// are empty if the missing record is the one that contained them.
	Destination string
	Items       Items
}

// Error implements error.
func (e *LostMergeError) Error() string {
	return rediskit.ErrOutcomeUnknown.Error() + ": a record of an interrupted merge was deleted or evicted"
}

// Unwrap returns ErrOutcomeUnknown and ErrNotFound.
func (e *LostMergeError) Unwrap() []error {
	return []error{rediskit.ErrOutcomeUnknown, rediskit.ErrNotFound}
}

// Merge moves the items of the cart at from into the cart at to. It returns the overflow: the
// quantities that WithMaxQuantity and WithMaxLines discarded.
//
// If one script can write both keys, the merge is atomic. Otherwise it takes several steps, during
// which the items are in neither cart. Once begun, the steps continue even if ctx ends, and Merge
// then waits up to 100 ms for them. If they are interrupted, the next Merge of from finishes them.
// Each concurrent call that takes part in a transfer returns its overflow.
//
// It returns ErrInvalid if from equals to, ErrWrongType for a key that is not a hash, and a
// [*ValueError] for a line that is not an integer; the OpError names the cart and the item. It returns
// a [*LostMergeError], once, for an interrupted merge that it cannot finish.
//
// After ErrOutcomeUnknown, call it again from any process; the result then includes the overflow of
// the failed call. If Merge finishes an earlier merge and then fails, it returns that merge's overflow
// together with the error, because no later call will.
func (c *Cart) Merge(ctx context.Context, from, to string) (overflow Items, err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.Merge", from, "")
	defer span.End(&err)
	if from == to {
		return nil, fail.Invalid("from and to are the same key %q", rediskit.Shorten(from))
	}
	if err := cmp.Or(checkCartKeySize(from), checkCartKeySize(to)); err != nil {
		return nil, err
	}
	m := &mergeCall{cart: c, source: from, destination: to, overflow: Items{}}
	if err = m.run(ctx); err == nil {
		return m.overflow, nil
	}
	if destinationErr, ok := errors.AsType[*destinationError](err); ok {
		span.Key = destinationErr.key
	}
	span.Field = getFailedField(err)
	if len(m.overflow) == 0 {
		return nil, err
	}
	return m.overflow, err
}

// destinationError marks an error that is about the destination at key, so that the OpError names that key.
type destinationError struct {
	error
	key string
}

func (e *destinationError) Unwrap() error { return e.error }

// mergeCall is the state of one call of Merge.
type mergeCall struct {
	cart                *Cart
	source, destination string
	// ownToken is the token of the current iteration of run. A transfer with another token was
	// started by another call.
	ownToken string
	// awaitedToken is the token of the last overflow record that consumeOverflow waited for.
	awaitedToken string

	// mu guards the fields below, which Merge shares with the goroutine of runDetached.
	mu       sync.Mutex
	overflow Items
	// hasReturned is set when runDetached stops waiting. overflow does not change afterwards.
	hasReturned bool
	// isMerged is set when this call's own transfer is applied and its overflow is recorded.
	isMerged bool
}

// run finishes each transfer that another call has left at the source, and then merges the source.
func (m *mergeCall) run(ctx context.Context) error {
	for iteration := 0; ; iteration++ {
		err := m.runIteration(ctx)
		m.mu.Lock()
		isMerged := m.isMerged
		m.mu.Unlock()
		switch {
		case isMerged:
			return nil // Only a cleanup can have failed, and the next Merge of the source repeats it.
		case err != nil && iteration == 0:
			return err
		case err != nil:
			return fail.Unknown(err) // An earlier iteration may have moved items.
		}
	}
}

// runIteration finishes the source's transfer if it has one, and otherwise merges its items.
func (m *mergeCall) runIteration(ctx context.Context) error {
	m.ownToken = rand.Text()
	var found transfer
	err := m.cart.engine.CheckSameSlot(ctx, m.source, m.destination)
	if err == nil {
		found, err = m.mergeAtomically(ctx)
	}
	switch {
	case errors.Is(err, rediskit.ErrCrossSlot) && !errors.Is(err, rediskit.ErrOutcomeUnknown):
		if err := ctx.Err(); err != nil {
			return err
		}
		return m.runDetached(ctx, func(detachedCtx context.Context) error { return m.startTransfer(detachedCtx, ctx) })
	case err != nil:
		return err
	case found.state == transferNone:
		m.recordResult(nil, true)
		return nil
	}
	return m.runDetached(ctx, func(detachedCtx context.Context) error { return m.completeTransfer(detachedCtx, found) })
}

// runDetached calls runSteps on a goroutine, with a context that does not end with ctx. If ctx
// ends, it waits transferGracePeriod and then returns ErrOutcomeUnknown while runSteps continues.
func (m *mergeCall) runDetached(ctx context.Context, runSteps func(context.Context) error) error {
	done := make(chan error, 1)
	go func() {
		detachedCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transferTimeout)
		defer cancel()
		done <- runSteps(detachedCtx)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(transferGracePeriod):
		m.mu.Lock()
		defer m.mu.Unlock()
		m.hasReturned = true
		return fail.Unknown(ctx.Err())
	}
}

// recordResult adds a transfer's overflow to the result of Merge; isOwn reports that the transfer is
// this call's. It returns false, and records nothing, if Merge has already returned.
func (m *mergeCall) recordResult(overflow Items, isOwn bool) (isRecorded bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.hasReturned {
		m.overflow.addAll(overflow)
		m.isMerged = isOwn
	}
	return !m.hasReturned
}

// isCallerWaiting reports whether the caller of Merge is still waiting for the detached steps.
func (m *mergeCall) isCallerWaiting() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.hasReturned
}
