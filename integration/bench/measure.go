package main

import (
	"cmp"
	"runtime"
	"slices"
	"time"
)

// loadFunc makes the calls of one sample. It returns their count, and each caller's measured latencies.
type loadFunc func() (calls int, latencies [][]time.Duration, err error)

// measurement is one client's results.
type measurement struct {
	client    string
	perSecond float64
	p50, p99  time.Duration
	// These are per call. cpu is clientCPU plus serverCPU.
	allocs, commands          float64
	cpu, clientCPU, serverCPU time.Duration
}

func measureSample(servers deployment, run loadFunc) (measurement, error) {
	var before, after runtime.MemStats
	commandsBefore, serverBefore := servers.readUsage()
	runtime.ReadMemStats(&before)
	clientBefore, start := getProcessCPU(), time.Now()
	calls, latencies, err := run()
	elapsed, client := time.Since(start), getProcessCPU()-clientBefore
	if err != nil {
		return measurement{}, err
	}
	runtime.ReadMemStats(&after)
	commandsAfter, serverAfter := servers.readUsage()
	server, count := serverAfter-serverBefore, float64(calls)
	allLatencies := slices.Concat(latencies...)
	slices.Sort(allLatencies)
	return measurement{
		perSecond: count / elapsed.Seconds(), p50: allLatencies[len(allLatencies)/2], p99: allLatencies[len(allLatencies)*99/100],
		allocs: float64(after.Mallocs-before.Mallocs) / count, commands: (commandsAfter - commandsBefore) / count,
		cpu:       (client + server) / time.Duration(calls),
		clientCPU: client / time.Duration(calls), serverCPU: server / time.Duration(calls),
	}, nil
}

func compareThroughput(a, b measurement) int { return cmp.Compare(a.perSecond, b.perSecond) }

// getMedianSample returns the sample with the median throughput.
func getMedianSample(samples []measurement) measurement {
	return slices.SortedFunc(slices.Values(samples), compareThroughput)[len(samples)/2]
}

// getMedianDurations returns the median of each duration, since at a steady rate all samples have
// the same throughput.
func getMedianDurations(samples []measurement) measurement {
	getMedian := func(getDuration func(measurement) time.Duration) time.Duration {
		var values []time.Duration
		for _, sample := range samples {
			values = append(values, getDuration(sample))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	result := getMedianSample(samples)
	result.p50 = getMedian(func(m measurement) time.Duration { return m.p50 })
	result.p99 = getMedian(func(m measurement) time.Duration { return m.p99 })
	result.cpu = getMedian(func(m measurement) time.Duration { return m.cpu })
	result.clientCPU = getMedian(func(m measurement) time.Duration { return m.clientCPU })
	result.serverCPU = getMedian(func(m measurement) time.Duration { return m.serverCPU })
	return result
}

// collectGarbage keeps one client's garbage out of another's sample. It is skipped while
// profiling, so that the profile has only the collections that the calls cause.
func collectGarbage() {
	if *profilePath == "" {
		runtime.GC()
	}
}
