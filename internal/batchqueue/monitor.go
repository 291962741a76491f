package batchqueue

import "time"

const (
	monitorInterval = 20 * time.Millisecond
	// When batches are queued and no send returns for stallTimeout, one more batch may be in
	// flight: the server may be healthy and only the connections in use dead.
	stallTimeout = 250 * time.Millisecond
)

// monitor is the state of the timer that runs while batches wait for the in-flight limit.
type monitor struct {
	// timer is nil while the monitor is stopped.
	timer *time.Timer
	// extraInFlight is added to the in-flight limit.
	extraInFlight int
	// stalledFor is how long batches have been queued without any send returning.
	stalledFor time.Duration
}

func (q *Queue[T]) startMonitor() {
	if q.monitor.timer == nil {
		q.monitor.timer = time.AfterFunc(monitorInterval, q.checkQueue)
	}
}

func (m *monitor) stop() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer, m.stalledFor = nil, 0
	}
}

// recordProgress records that a send has returned. A stalled one takes back the
// extraInFlight that it caused.
func (m *monitor) recordProgress(duration time.Duration) {
	m.stalledFor = 0
	if duration > stallTimeout && m.extraInFlight > 0 {
		m.extraInFlight--
	}
}

// checkQueue runs on the monitor's timer.
func (q *Queue[T]) checkQueue() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.monitor.timer == nil {
		return // stop ran after the timer had fired.
	}
	q.raiseInFlightLimit()
	q.expireBatches()
	if len(q.batches) == 0 {
		q.monitor.stop()
	} else {
		q.monitor.timer.Reset(monitorInterval)
	}
}

func (q *Queue[T]) raiseInFlightLimit() {
	m := &q.monitor
	m.stalledFor += monitorInterval
	if m.stalledFor >= stallTimeout {
		m.stalledFor = 0
		if m.extraInFlight < q.config.MaxExtraInFlight {
			m.extraInFlight++
		}
	}
	q.startWorkers()
	// A batch must not time out while the limit is below MaxInFlight.
	for q.pendingWorkers < len(q.batches) && q.getInFlightLimit() < q.config.MaxInFlight &&
		time.Since(q.batches[q.pendingWorkers].createdAt) >= q.config.QueueTimeout/2 {
		m.extraInFlight++
		q.startWorkers()
	}
}

// expireBatches fails the batches older than QueueTimeout that no worker is about to dequeue.
func (q *Queue[T]) expireBatches() {
	for _, b := range q.batches[min(q.pendingWorkers, len(q.batches)):] {
		if time.Since(b.createdAt) < q.config.QueueTimeout {
			break
		}
		if !b.expired {
			q.callerCount -= len(b.items)
			q.queuedCount -= len(b.items)
			b.expired, b.sealed, b.items = true, true, nil
			b.finish()
		}
	}
	for len(q.batches) > 0 && len(q.batches[0].items) == 0 {
		q.popBatch()
	}
	// A batch expires as a whole. Sealing it early leaves each item 90% of QueueTimeout.
	if count := len(q.batches); count > 0 && time.Since(q.batches[count-1].createdAt) >= q.config.QueueTimeout/10 {
		q.batches[count-1].sealed = true
	}
}
