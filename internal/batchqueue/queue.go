// Package batchqueue groups concurrent items into batches, and limits the number of
// batches in flight. It does not depend on Redis.
//
// These invariants hold whenever Queue.mu is unlocked:
//
//   - An item is sent at most once, and never after Do has returned CanceledBeforeSend
//     or TimedOut for it.
//   - Batches are dispatched in FIFO order, and only the newest accepts items.
//   - While a batch is queued, either a worker is about to dequeue it or the in-flight
//     limit is reached. No batch waits for a timer.
//   - A queue with no item queued or in flight has no goroutine and no timer.
package batchqueue

import (
	"context"
	"slices"
	"sync"
	"time"
)

// cancelGracePeriod is how long a caller whose context has ended still waits for a batch in
// flight, since a definite result is more useful than CanceledAfterSend.
const cancelGracePeriod = 5 * time.Millisecond

// Config sets the limits of a Queue.
type Config struct {
	// The limit on batches in flight follows the round-trip time and the concurrency, up to
	// MaxInFlight. It is at least MinInFlight while there are too few callers to form batches,
	// and after a batch has waited for monitorInterval.
	MinInFlight, MaxInFlight int
	// MaxExtraInFlight is the number of batches allowed beyond that limit while no send returns.
	MaxExtraInFlight int
	// Concurrent callers are split into one batch for every CallersPerPartition, up to three.
	CallersPerPartition int
	// A batch has at most MaxItems items, and at most MaxBytes unless it has one item.
	MaxItems, MaxBytes int
	// TargetServiceTime, if not zero, is for items of unknown cost. The batch size then adapts
	// so that a send takes at most this much longer than the round-trip time.
	TargetServiceTime time.Duration
	// QueueTimeout is how long an item may wait to be dispatched.
	QueueTimeout time.Duration
}

// Status is the result of [Queue.Do].
type Status uint8

const (
	// Sent means that the send function has returned for the item's batch.
	Sent Status = iota
	// CanceledBeforeSend means that the context ended, and the item was not sent.
	CanceledBeforeSend
	// TimedOut means that QueueTimeout elapsed, and the item was not sent.
	TimedOut
	// CanceledAfterSend means that the context ended after dispatch. The send function may
	// still be using the item.
	CanceledAfterSend
)

// Queue is a queue of batches in front of a send function. It is safe for concurrent use.
type Queue[T comparable] struct {
	config Config
	// send returns the number of replies, which is less than len(items) if it coalesced them.
	// If that is zero, its duration is not a round-trip time.
	send func(items []T) (replyCount int)

	mu      sync.Mutex
	batches []*batch[T]
	// queuedCount is the number of items in batches. callerCount adds those in flight.
	queuedCount, callerCount int
	// inFlight counts workers and callers in sendInline. pendingWorkers counts the workers
	// among them that have not yet dequeued a batch.
	inFlight, pendingWorkers int
	// inlineBuffer avoids an allocation in sendInline. It belongs to the caller that raised
	// inFlight from zero.
	inlineBuffer [1]T
	limits       limits
	monitor      monitor
}

// batch is a set of items that are sent together. Queue.mu guards it until it is dequeued.
type batch[T comparable] struct {
	items     []T
	bytes     int
	createdAt time.Time
	// sealed is set when no more items may be added, dispatched when a worker dequeues the
	// batch, and expired when the monitor does.
	sealed, dispatched, expired bool
	// next links the batches that a worker has combined into one send.
	next *batch[T]
	// done is closed when the batch has been sent or has expired.
	done chan struct{}
	// deferCancelCheck, if not nil, is closed with done or after cancelGracePeriod. Callers
	// do not select on their contexts until then.
	deferCancelCheck <-chan struct{}
	stopDeferring    context.CancelFunc
}

// New returns an empty Queue.
func New[T comparable](config Config, send func(items []T) (replyCount int)) *Queue[T] {
	return &Queue[T]{config: config, send: send, limits: limits{adaptiveSize: 1}}
}

// Do sends item in a batch, and waits until that is done or ctx ends. size is in bytes.
// It also returns the batch's creation time, which saves each caller a clock read.
func (q *Queue[T]) Do(ctx context.Context, item T, size int) (Status, time.Time) {
	q.mu.Lock()
	q.callerCount++
	// A caller that cannot be canceled needs no worker, unless a batch is likely to form.
	if len(q.batches) == 0 && q.inFlight < q.getInFlightLimit() && !q.isSaturated() && ctx.Done() == nil {
		return Sent, q.sendInline(item)
	}
	b := q.enqueue(item, size)
	q.mu.Unlock()

	switch {
	case !b.wait(ctx):
		return q.cancel(b, item, size), b.createdAt
	case b.expired:
		return TimedOut, b.createdAt
	}
	return Sent, b.createdAt
}

// sendInline sends item on the caller's goroutine. It is called with mu locked, and unlocks it.
func (q *Queue[T]) sendInline(item T) (start time.Time) {
	items := q.inlineBuffer[:]
	if q.inFlight > 0 {
		items = make([]T, 1)
	}
	q.inFlight++
	q.mu.Unlock()

	items[0] = item
	start = time.Now()
	replyCount := q.send(items)
	duration := time.Since(start)
	clear(items)

	q.mu.Lock()
	defer q.mu.Unlock()
	q.recordSend(1, start, duration, replyCount)
	q.releaseInFlight()
	q.startWorkers()
	return start
}

// enqueue adds item to the newest batch, or to a new one.
func (q *Queue[T]) enqueue(item T, size int) *batch[T] {
	if !q.canAppend(size) {
		q.addBatch()
	}
	b := q.batches[len(q.batches)-1]
	b.items = append(b.items, item)
	b.bytes += size
	q.queuedCount++
	return b
}

// canAppend reports whether the newest batch accepts an item of size bytes.
func (q *Queue[T]) canAppend(size int) bool {
	// With TargetServiceTime, the worker decides how many one-item batches to combine.
	if len(q.batches) == 0 || q.config.TargetServiceTime > 0 {
		return false
	}
	b, limit := q.batches[len(q.batches)-1], q.getTargetSize()
	if q.pendingWorkers < len(q.batches) {
		// The batch has to wait anyway, so it grows instead of splitting a burst into small ones.
		limit = min(max(limit, highConcurrency), q.config.MaxItems)
	}
	return !b.sealed && len(b.items) < limit && b.bytes+size <= q.config.MaxBytes
}

func (q *Queue[T]) addBatch() {
	b := &batch[T]{createdAt: time.Now(), done: make(chan struct{})}
	if q.config.TargetServiceTime == 0 {
		b.items = make([]T, 0, q.getTargetSize())
		if q.getConcurrency() >= highConcurrency {
			ctx, cancel := context.WithTimeout(context.Background(), cancelGracePeriod) //nolint:gosec // finish calls cancel.
			b.deferCancelCheck, b.stopDeferring = ctx.Done(), cancel
		}
	}
	q.batches = append(q.batches, b)
	q.startWorkers()
	if q.pendingWorkers < len(q.batches) {
		q.startMonitor()
	}
}

// popBatch removes and returns the oldest batch.
func (q *Queue[T]) popBatch() *batch[T] {
	b := q.batches[0]
	q.batches[0] = nil
	if len(q.batches) == 1 {
		q.batches = q.batches[:0] // Keep the array.
	} else {
		q.batches = q.batches[1:]
	}
	q.queuedCount -= len(b.items)
	return b
}

// cancel finishes Do for a caller whose context has ended.
func (q *Queue[T]) cancel(b *batch[T], item T, size int) Status {
	if q.removeItem(b, item, size) {
		return CanceledBeforeSend
	}
	if b.expired {
		return TimedOut
	}
	select {
	case <-b.done:
		return Sent
	case <-time.After(cancelGracePeriod):
		return CanceledAfterSend
	}
}

// removeItem removes item from b, and returns false if b is no longer queued.
func (q *Queue[T]) removeItem(b *batch[T], item T, size int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if b.dispatched || b.expired {
		return false
	}
	index := slices.Index(b.items, item)
	b.items = slices.Delete(b.items, index, index+1)
	b.bytes -= size
	q.queuedCount--
	q.callerCount--
	return true
}

// wait reports whether b was done before ctx ended.
func (b *batch[T]) wait(ctx context.Context) bool {
	if b.deferCancelCheck != nil {
		// A select on ctx.Done() costs a tenth of a call, and most batches are done first.
		<-b.deferCancelCheck
		select {
		case <-b.done:
			return true
		default:
		}
	}
	if ctx.Done() == nil {
		<-b.done
		return true
	}
	select {
	case <-b.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// finish wakes the callers of b and of the batches combined with it.
func (b *batch[T]) finish() {
	for ; b != nil; b = b.next {
		close(b.done)
		if b.deferCancelCheck != nil {
			b.stopDeferring()
		}
	}
}
