package main

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// newPeakLoad runs the callers in a closed loop for one sample. Each starts at
// its own index in the traffic.
func newPeakLoad(callers, steps int, do stepFunc) loadFunc {
	// Only one call in timingInterval is timed, because time.Now takes 10% of a coalesced call's time.
	timingInterval := max(callers/16, 1)
	latencies, errs := make([][]time.Duration, callers), make([]error, callers)
	for i := range latencies {
		latencies[i] = make([]time.Duration, 0, 1<<17/callers)
	}
	collectGarbage()
	return func() (int, [][]time.Duration, error) {
		var (
			stop  atomic.Bool
			total atomic.Int64
			group sync.WaitGroup
		)
		for caller := range callers {
			group.Go(func() {
				var err error
				n, first := 0, caller*steps/callers
				// Each caller makes at least one call, so that no sample is empty.
				for ; err == nil && (n == 0 || !stop.Load()); n++ {
					if (n+caller)%timingInterval != 0 {
						err = do(first + n)
						continue
					}
					start := time.Now()
					err = do(first + n)
					latencies[caller] = append(latencies[caller], time.Since(start))
				}
				errs[caller] = err
				total.Add(int64(n))
			})
		}
		time.Sleep(*sampleDuration)
		stop.Store(true)
		group.Wait()
		return int(total.Load()), latencies, cmp.Or(errs...)
	}
}
