package main

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"
)

// newSteadyLoad generates Poisson arrivals at rate for one sample. All
// clients get the same arrivals in a round. Latency is measured from the scheduled
// arrival, which avoids coordinated omission.
func newSteadyLoad(rate, callers, round int, do stepFunc) loadFunc {
	random := rand.New(rand.NewPCG(uint64(round), 5))
	arrivalTimes := make([]time.Duration, max(int(steadySampleDuration.Seconds()*float64(rate)), 1))
	for i := 1; i < len(arrivalTimes); i++ {
		arrivalTimes[i] = arrivalTimes[i-1] + time.Duration(random.ExpFloat64()*float64(time.Second)/float64(rate))
	}
	latencies, errs := make([]time.Duration, len(arrivalTimes)), make([]error, callers)
	arrivals := make(chan int, len(arrivalTimes))
	collectGarbage()

	// The callers wait in a pool, because a goroutine for each arrival would add
	// the cost of growing its stack, and more so for some clients than others.
	var (
		start        time.Time // written before the first arrival
		ready, group sync.WaitGroup
	)
	ready.Add(callers)
	for caller := range callers {
		group.Go(func() {
			growStack(caller)
			ready.Done()
			for i := range arrivals {
				errs[caller] = cmp.Or(errs[caller], do(round*len(arrivalTimes)+i))
				latencies[i] = time.Since(start) - arrivalTimes[i]
			}
		})
	}
	ready.Wait()
	return func() (int, [][]time.Duration, error) {
		timer := newPreciseTimer()
		defer timer.close()
		start = time.Now()
		for i := range arrivalTimes {
			if remaining := arrivalTimes[i] - time.Since(start); remaining > 0 {
				timer.sleep(remaining)
			}
			arrivals <- i
		}
		close(arrivals)
		group.Wait()
		return len(arrivalTimes), [][]time.Duration{latencies}, cmp.Or(errs...)
	}
}

// growStack makes its goroutine's stack large enough for any client's call.
//
//go:noinline
func growStack(index int) byte {
	var frame [16 << 10]byte
	frame[index%len(frame)] = 1
	return frame[0]
}
