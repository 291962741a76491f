package batchqueue

import "time"

const (
	// From highConcurrency callers, a cost per batch matters less than a cost per item.
	highConcurrency = 100
	// Each rttPerInFlight of round-trip time allows one batch in flight, so that calls to a
	// distant server do not wait for each other's round trips.
	rttPerInFlight = 150 * time.Microsecond
	// rttWindow is how long sends must stay slow for the round-trip time estimate to rise.
	rttWindow = time.Second
	// maxItemServiceTime bounds the part of a send's duration that each concurrent item explains.
	maxItemServiceTime = 20 * time.Microsecond
)

// limits holds the measurements from which batch sizes and the in-flight limit are derived.
type limits struct {
	// concurrency is Queue.callerCount at the end of the latest send.
	concurrency int
	// isCoalescing is set if over a fifth of the latest large batch was coalesced.
	isCoalescing bool
	// minRTT is the round-trip time estimate, or zero before the first reply.
	minRTT time.Duration
	// windowRTT is the least lower bound on the round-trip time since windowStart.
	windowRTT   time.Duration
	windowStart time.Time
	// adaptiveSize is the batch size limit under Config.TargetServiceTime.
	adaptiveSize int
}

func (q *Queue[T]) getConcurrency() int { return max(q.limits.concurrency, q.callerCount) }

// getPartitionCount returns the number of batches that the callers are split into.
func (q *Queue[T]) getPartitionCount() int {
	// With two, the server runs one batch while the client encodes the other. A third overlaps
	// more, which is outweighed if larger batches would coalesce more items.
	maxCount := 3
	if q.limits.isCoalescing {
		maxCount = 2
	}
	return min(1+max(q.getConcurrency()-1, 0)/q.config.CallersPerPartition, maxCount, q.config.MaxInFlight)
}

// getTargetSize returns the number of items at which a batch is ready for dispatch.
func (q *Queue[T]) getTargetSize() int {
	partitionCount := q.getPartitionCount()
	return min((q.getConcurrency()+partitionCount-1)/partitionCount, q.config.MaxItems)
}

func (q *Queue[T]) getInFlightLimit() int {
	limit := max(int(q.limits.minRTT/rttPerInFlight), q.getPartitionCount())
	if q.limits.concurrency <= 2*q.config.MinInFlight || q.monitor.stalledFor > 0 {
		limit = max(limit, q.config.MinInFlight)
	}
	return min(limit, q.config.MaxInFlight) + q.monitor.extraInFlight
}

// isSaturated reports whether recently there were more callers than batches allowed in flight.
func (q *Queue[T]) isSaturated() bool { return q.limits.concurrency > q.getInFlightLimit() }

// recordSend updates the measurements after a send of itemCount items.
func (q *Queue[T]) recordSend(itemCount int, start time.Time, duration time.Duration, replyCount int) {
	q.limits.concurrency = q.callerCount
	q.callerCount -= itemCount
	if itemCount >= q.config.CallersPerPartition {
		q.limits.isCoalescing = 5*replyCount < 4*itemCount
	}
	if replyCount > 0 {
		q.limits.recordRTT(start, duration)
	}
	if q.config.TargetServiceTime > 0 {
		q.adaptSize(itemCount, duration-q.limits.minRTT)
	}
	q.monitor.recordProgress(duration)
}

// recordRTT lowers minRTT at once. It raises minRTT, as after a failover to a distant server,
// only if no send in rttWindow was faster and the load does not explain the difference.
func (l *limits) recordRTT(start time.Time, duration time.Duration) {
	lowerBound := duration - time.Duration(l.concurrency)*maxItemServiceTime
	l.windowRTT = min(l.windowRTT, lowerBound)
	if start.Sub(l.windowStart) >= rttWindow {
		l.minRTT = max(l.minRTT, l.windowRTT)
		l.windowStart, l.windowRTT = start, lowerBound
	}
	if l.minRTT == 0 || duration < l.minRTT {
		l.minRTT = duration
	}
}

// adaptSize scales adaptiveSize down after a slow send, and doubles it after a fast, full one.
// It never far exceeds the concurrency, so that a sudden burst starts with small batches.
func (q *Queue[T]) adaptSize(itemCount int, serviceTime time.Duration) {
	size := max(q.limits.adaptiveSize, 2*itemCount)
	if serviceTime > q.config.TargetServiceTime {
		size = int(time.Duration(itemCount) * q.config.TargetServiceTime / serviceTime)
	}
	q.limits.adaptiveSize = max(min(size, q.limits.concurrency, q.config.MaxItems), 1)
}
