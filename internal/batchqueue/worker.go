package batchqueue

import (
	"runtime"
	"time"
)

const (
	// maxYields bounds how often a worker yields to callers that are about to enqueue.
	maxYields = 4
	// workerStackBytes makes the runtime allocate a stack that go-redis does not outgrow.
	workerStackBytes = 8 << 10
)

// startWorkers starts a worker for each batch that has none, up to the in-flight limit.
// The caller holds mu.
func (q *Queue[T]) startWorkers() {
	for q.pendingWorkers < len(q.batches) && q.inFlight < q.getInFlightLimit() {
		q.inFlight++
		q.pendingWorkers++
		go q.runWorker()
	}
}

func (q *Queue[T]) runWorker() {
	growStack(0)
	for hasMore := true; hasMore; {
		hasMore = q.sendNextBatch()
	}
}

// growStack grows the stack while it is nearly empty. Growing it inside go-redis would copy
// deep stacks several times.
//
//go:noinline
func growStack(index int) byte {
	var frame [workerStackBytes]byte
	return frame[index]
}

// sendNextBatch sends the oldest batch, and reports whether the worker should continue.
func (q *Queue[T]) sendNextBatch() (hasMore bool) {
	b := q.dequeueBatch()
	if b == nil {
		return false
	}
	start := time.Now()
	replyCount := q.send(b.items)
	duration := time.Since(start)

	q.mu.Lock()
	q.recordSend(len(b.items), start, duration, replyCount)
	limit := q.getInFlightLimit()
	// The callers of a large batch are likely to call again at once.
	expectsCallers := q.pendingWorkers == 0 && len(b.items) > limit
	hasMore = (q.pendingWorkers < len(q.batches) || expectsCallers) && q.inFlight <= limit
	if hasMore {
		q.pendingWorkers++
	} else {
		q.releaseInFlight()
	}
	q.startWorkers() // recordSend may have raised the limit.
	q.mu.Unlock()
	b.finish()
	return hasMore
}

// dequeueBatch returns the oldest batch that has items. If there is none, it releases the
// worker's share of inFlight and returns nil.
func (q *Queue[T]) dequeueBatch() *batch[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.yieldToCallers()
	q.pendingWorkers--
	for len(q.batches) > 0 {
		b := q.popBatch()
		if len(b.items) > 0 {
			b.dispatched = true
			q.combineBatches(b)
			return b
		}
	}
	q.releaseInFlight()
	return nil
}

// yieldToCallers lets runnable callers enqueue, while they keep arriving and the batch is
// below its target size. It unlocks mu meanwhile.
func (q *Queue[T]) yieldToCallers() {
	previousCount := -1
	for range maxYields {
		if !q.isSaturated() || q.queuedCount >= q.getTargetSize() || q.queuedCount <= previousCount {
			return
		}
		previousCount = q.queuedCount
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
}

// combineBatches adds the following batches to b, up to limits.adaptiveSize. That is 1 without
// Config.TargetServiceTime.
func (q *Queue[T]) combineBatches(b *batch[T]) {
	for len(b.items) < q.limits.adaptiveSize && len(q.batches) > 0 && b.bytes+q.batches[0].bytes <= q.config.MaxBytes {
		other := q.popBatch()
		if len(other.items) > 0 {
			other.dispatched, other.next, b.next = true, b.next, other
			b.items, b.bytes = append(b.items, other.items...), b.bytes+other.bytes
		}
	}
}

func (q *Queue[T]) releaseInFlight() {
	q.inFlight--
	if q.inFlight == 0 {
		q.monitor.extraInFlight = 0
		if len(q.batches) == 0 {
			q.monitor.stop()
		}
	}
}
