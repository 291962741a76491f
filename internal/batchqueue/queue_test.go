package batchqueue_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit/internal/batchqueue"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var defaultConfig = batchqueue.Config{
	MinInFlight: 2, MaxInFlight: 8, MaxExtraInFlight: 8, CallersPerPartition: 10, MaxItems: 30, MaxBytes: 1000, QueueTimeout: time.Second,
}

// fixture is a Queue whose sends block until the test releases them. synctest fails a test
// that leaks a goroutine, so every test also checks that an idle queue has none.
type fixture struct {
	queue *batchqueue.Queue[int]
	// release ends one send for each value, and all sends once it is closed.
	release chan struct{}
	callers sync.WaitGroup
	// coalesces makes each batch one request.
	coalesces bool

	mu       sync.Mutex
	batches  [][]int
	statuses map[int]batchqueue.Status
}

func runWithFixture(t *testing.T, config batchqueue.Config, body func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{release: make(chan struct{}), statuses: map[int]batchqueue.Status{}}
		f.queue = batchqueue.New(config, func(items []int) int {
			f.mu.Lock()
			f.batches = append(f.batches, slices.Clone(items))
			f.mu.Unlock()
			<-f.release
			if f.coalesces {
				return 1
			}
			return len(items)
		})
		body(t, f)
		close(f.release)
		f.callers.Wait()
	})
}

// startCallers starts one caller for each item, in order.
func (f *fixture) startCallers(ctx context.Context, size int, items ...int) {
	for _, item := range items {
		f.callers.Go(func() {
			status, _ := f.queue.Do(ctx, item, size)
			f.mu.Lock()
			defer f.mu.Unlock()
			f.statuses[item] = status
		})
		synctest.Wait()
	}
}

func (f *fixture) finishSends(count int) {
	for range count {
		f.release <- struct{}{}
		synctest.Wait()
	}
}

func (f *fixture) getBatches() [][]int {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.batches)
}

func (f *fixture) getItems(expected batchqueue.Status) (items []int) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	for item, status := range f.statuses {
		if status == expected {
			items = append(items, item)
		}
	}
	slices.Sort(items)
	return items
}

func makeRange(from, to int) (items []int) {
	for item := from; item < to; item++ {
		items = append(items, item)
	}
	return items
}

func TestQueue_Do_BatchesCallersBeyondInFlightLimitWithoutTimer(t *testing.T) {
	runWithFixture(t, defaultConfig, func(t *testing.T, f *fixture) {
		start := time.Now()
		f.startCallers(context.Background(), 0, 1)
		f.startCallers(t.Context(), 0, 2, 3, 4)
		assert.Equal(t, f.getBatches(), [][]int{{1}, {2}})
		f.finishSends(1)
		f.startCallers(t.Context(), 0, 5) // It must not join the dispatched batch.
		f.finishSends(3)
		assert.Equal(t, f.getBatches(), [][]int{{1}, {2}, {3, 4}, {5}})
		assert.Equal(t, f.getItems(batchqueue.Sent), makeRange(1, 6))
		assert.Equal(t, time.Since(start), 0)
	})
}

func TestQueue_Do_BatchesAreBoundedAndOrdered(t *testing.T) {
	config := defaultConfig
	config.CallersPerPartition = 1000
	runWithFixture(t, config, func(t *testing.T, f *fixture) {
		f.startCallers(t.Context(), 0, makeRange(0, 200)...)
		f.startCallers(t.Context(), 400, makeRange(200, 206)...)
		f.startCallers(t.Context(), 5000, 206)
		for len(f.getItems(batchqueue.Sent)) < 207 {
			f.finishSends(1)
		}
		batches := f.getBatches()
		assert.Equal(t, slices.Concat(batches...), makeRange(0, 207))
		assert.Equal(t, len(slices.MaxFunc(batches, func(a, b []int) int { return len(a) - len(b) })), config.MaxItems)
		assert.Equal(t, batches[len(batches)-3:], [][]int{{202, 203}, {204, 205}, {206}})
	})
}

func TestQueue_Do_CancelRemovesOnlyOwnItem(t *testing.T) {
	config := defaultConfig
	config.CallersPerPartition = 1000
	runWithFixture(t, config, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		f.startCallers(ctx, 0, 1)
		f.startCallers(t.Context(), 0, 2, 3)
		f.startCallers(ctx, 0, makeRange(4, 100)...)
		f.startCallers(t.Context(), 0, 100)
		cancel()
		time.Sleep(10 * time.Millisecond)
		assert.Equal(t, f.getItems(batchqueue.CanceledAfterSend), []int{1})
		assert.Equal(t, f.getItems(batchqueue.CanceledBeforeSend), makeRange(4, 100))
		f.finishSends(4)
		assert.Equal(t, slices.Sorted(slices.Values(slices.Concat(f.getBatches()...))), []int{1, 2, 3, 100})
	})
}

func TestQueue_Do_CancelReturnsWithin10msAtHighConcurrency(t *testing.T) {
	runWithFixture(t, defaultConfig, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		f.startCallers(ctx, 0, makeRange(0, 300)...)
		f.finishSends(6) // Batches with deferCancelCheck are now in flight.
		cancel()
		time.Sleep(10 * time.Millisecond)
		sent := slices.Sorted(slices.Values(slices.Concat(f.getBatches()...)))
		dispatched := slices.Concat(f.getItems(batchqueue.Sent), f.getItems(batchqueue.CanceledAfterSend))
		assert.Equal(t, slices.Sorted(slices.Values(dispatched)), sent)
		assert.Equal(t, f.getItems(batchqueue.CanceledBeforeSend), makeRange(len(sent), 300))
		assert.True(t, len(sent) > 150 && len(sent) < 300, "%d items were sent", len(sent))
	})
}

func TestQueue_Do_InFlightLimitFollowsPartitionCount(t *testing.T) {
	for _, c := range []struct {
		callerCount int
		coalesces   bool
		expected    int
	}{{300, false, 3}, {300, true, 2}, {18, false, 2}, {8, false, 1}} {
		config := defaultConfig
		config.MaxItems = min(10, c.callerCount/6)
		runWithFixture(t, config, func(t *testing.T, f *fixture) {
			f.coalesces = c.coalesces
			f.startCallers(t.Context(), 0, makeRange(0, c.callerCount)...)
			sendCount := min(c.callerCount/6, 6) + 1
			f.finishSends(sendCount)
			assert.Equal(t, len(f.getBatches())-sendCount, c.expected)
		})
	}
}

func TestQueue_Do_WaitingBurstFormsLargeBatches(t *testing.T) {
	config := batchqueue.Config{MinInFlight: 2, MaxInFlight: 2, CallersPerPartition: 10, MaxItems: 512, QueueTimeout: time.Second}
	for callerCount, expected := range map[int][]int{90: makeRange(2, 90), 500: makeRange(2, 102)} {
		runWithFixture(t, config, func(t *testing.T, f *fixture) {
			f.startCallers(t.Context(), 0, makeRange(0, callerCount)...)
			f.finishSends(1)
			assert.Equal(t, f.getBatches(), [][]int{{0}, {1}, expected})
		})
	}
}

func TestQueue_Do_PartitionCountIsAtMostMaxInFlight(t *testing.T) {
	for _, c := range []struct{ maxInFlight, callerCount int }{{1, 16}, {2, 300}} {
		synctest.Test(t, func(t *testing.T) {
			var (
				mu    sync.Mutex
				sizes []int
			)
			config := batchqueue.Config{MinInFlight: 2, MaxInFlight: c.maxInFlight, CallersPerPartition: 10, MaxItems: 512, QueueTimeout: time.Second}
			queue := batchqueue.New(config, func(items []int) int {
				time.Sleep(time.Millisecond + time.Duration(items[0])) // Real sends do not end at the same instant.
				mu.Lock()
				defer mu.Unlock()
				sizes = append(sizes, len(items))
				return len(items)
			})
			assert.RunConcurrently(t, c.callerCount, func(caller int) {
				for range 50 {
					queue.Do(t.Context(), caller, 0)
				}
			})
			// The first batches form before the concurrency is known.
			largest := slices.Max(sizes[10:])
			assert.True(t, largest > c.callerCount/(c.maxInFlight+1), "the largest batch of %d callers had %d items", c.callerCount, largest)
		})
	}
}

func TestQueue_Do_SendThatEndsInGracePeriodIsSent(t *testing.T) {
	runWithFixture(t, defaultConfig, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		f.startCallers(ctx, 0, makeRange(0, 20)...)
		f.finishSends(2)
		cancel()
		f.finishSends(1)
		assert.Equal(t, f.getItems(batchqueue.Sent), makeRange(0, 20))
	})
}

func TestQueue_Do_TimesOutAfterQueueTimeout(t *testing.T) {
	config := batchqueue.Config{MinInFlight: 1, MaxInFlight: 1, CallersPerPartition: 10, MaxItems: 30, QueueTimeout: 200 * time.Millisecond}
	runWithFixture(t, config, func(t *testing.T, f *fixture) {
		f.startCallers(t.Context(), 0, 1, 2)
		time.Sleep(150 * time.Millisecond)
		f.startCallers(context.Background(), 0, 3)
		assert.Equal(t, f.getItems(batchqueue.TimedOut), nil)
		time.Sleep(70 * time.Millisecond)
		assert.Equal(t, f.getItems(batchqueue.TimedOut), []int{2}) // Item 3 has its own timeout.
		f.finishSends(2)
		assert.Equal(t, f.getBatches(), [][]int{{1}, {3}})
	})
}

func TestQueue_Do_NoTimeoutBelowMaxInFlight(t *testing.T) {
	config := defaultConfig
	config.QueueTimeout, config.MaxItems = 10*time.Millisecond, 1
	runWithFixture(t, config, func(t *testing.T, f *fixture) {
		f.startCallers(t.Context(), 0, makeRange(0, 10)...)
		time.Sleep(30 * time.Millisecond)
		assert.Equal(t, len(f.getBatches()), config.MaxInFlight)
		assert.Equal(t, f.getItems(batchqueue.TimedOut), []int{8, 9})
	})
}

func TestQueue_Do_StalledSendsAllowBoundedExtraInFlight(t *testing.T) {
	config := defaultConfig
	config.QueueTimeout, config.MaxItems = time.Hour, 1
	runWithFixture(t, config, func(t *testing.T, f *fixture) {
		f.startCallers(t.Context(), 0, makeRange(0, 20)...)
		time.Sleep(200 * time.Millisecond)
		assert.Equal(t, len(f.getBatches()), 2)
		time.Sleep(100 * time.Millisecond)
		assert.Equal(t, len(f.getBatches()), 3)
		time.Sleep(30 * time.Second)
		assert.Equal(t, len(f.getBatches()), 10)
	})
}

func TestQueue_Do_OneStalledSendDelaysOthersByOneMonitorInterval(t *testing.T) {
	runWithFixture(t, defaultConfig, func(t *testing.T, f *fixture) {
		f.startCallers(t.Context(), 0, makeRange(0, 8)...)
		f.finishSends(2) // Eight callers get one batch in flight.
		f.startCallers(t.Context(), 0, 8)
		assert.Equal(t, len(f.getBatches()), 3)
		time.Sleep(20 * time.Millisecond)
		assert.Equal(t, len(f.getBatches()), 4)
	})
}

func TestQueue_Do_FirstSlowReplyDispatchesQueuedBatches(t *testing.T) {
	runWithFixture(t, defaultConfig, func(t *testing.T, f *fixture) {
		f.startCallers(t.Context(), 0, makeRange(0, 300)...)
		time.Sleep(10 * time.Millisecond)
		f.finishSends(1)
		assert.Equal(t, len(f.getBatches())-1, defaultConfig.MaxInFlight)
	})
}

func TestQueue_Do_InFlightLimitFollowsRTT(t *testing.T) {
	const near, distant = 50 * time.Microsecond, 10 * time.Millisecond
	for name, c := range map[string]struct {
		rtts     []time.Duration
		expected int
	}{
		"distant":             {[]time.Duration{distant}, 8},
		"brief slowdown":      {append([]time.Duration{near}, slices.Repeat([]time.Duration{distant}, 50)...), 2},
		"failover to distant": {append([]time.Duration{near}, slices.Repeat([]time.Duration{distant}, 250)...), 8},
		"failover to near":    {[]time.Duration{distant, near}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, defaultConfig, func(t *testing.T, f *fixture) {
				for _, rtt := range c.rtts {
					f.startCallers(t.Context(), 0, 0)
					time.Sleep(rtt)
					f.finishSends(1)
				}
				f.startCallers(t.Context(), 0, makeRange(1, 20)...)
				assert.Equal(t, len(f.getBatches())-len(c.rtts), c.expected)
			})
		})
	}
}

func TestQueue_Do_BatchSizeAdaptsToServiceTime(t *testing.T) {
	for itemCost, expected := range map[time.Duration]int{time.Microsecond: 32, 200 * time.Millisecond: 2} {
		synctest.Test(t, func(t *testing.T) {
			config := batchqueue.Config{MinInFlight: 1, MaxInFlight: 1, CallersPerPartition: 10, MaxItems: 32, TargetServiceTime: 100 * time.Millisecond, QueueTimeout: time.Hour}
			largest := 0
			queue := batchqueue.New(config, func(items []int) int {
				largest = max(largest, len(items))
				time.Sleep(time.Millisecond + itemCost*time.Duration(len(items)))
				return len(items)
			})
			assert.RunConcurrently(t, 200, func(caller int) {
				status, _ := queue.Do(t.Context(), caller, 0)
				assert.Equal(t, status, batchqueue.Sent)
			})
			assert.Equal(t, largest, expected)
		})
	}
}
