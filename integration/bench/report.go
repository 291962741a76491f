package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

type workloadResult struct {
	workload
	clients []measurement // rediskit first
}

// getPeers returns the clients that rediskit is compared with.
func (result workloadResult) getPeers() []measurement {
	return slices.DeleteFunc(slices.Clone(result.clients[1:]), func(sample measurement) bool {
		return sample.client == noClient
	})
}

func (result workloadResult) getFastestPeer() measurement {
	return slices.MaxFunc(result.getPeers(), compareThroughput)
}

func (result workloadResult) getRatio(peer measurement) float64 {
	return result.clients[0].perSecond / peer.perSecond
}

func (result workloadResult) findMeasurement(client string) (measurement, bool) {
	for _, sample := range result.clients {
		if sample.client == client {
			return sample, true
		}
	}
	return measurement{}, false
}

func printSummary(results []workloadResult) {
	fmt.Println("| Workload | Ratio | Target | Compared with | Calls/s | p50, µs | p99, µs | Allocations | Server commands |")
	fmt.Println("|---|--:|--:|---|--:|--:|--:|--:|--:|")
	for _, result := range results {
		if len(result.getPeers()) == 0 {
			sample := result.clients[0]
			fmt.Printf("| %s | - | - | - | %.1fk | %d | %d | %.1f | %.2f |\n",
				result.getTitle(), sample.perSecond/1000, sample.p50.Microseconds(), sample.p99.Microseconds(), sample.allocs, sample.commands)
			continue
		}
		if !result.onlyPlainGoRedis {
			printComparison(result, result.getFastestPeer(), result.target)
		}
		if plain, isFound := result.findMeasurement(plainGoRedis); isFound && (result.plainTarget != "" || len(result.mix.jobs) > 1) {
			printComparison(result, plain, result.plainTarget)
		}
	}
}

func printComparison(result workloadResult, peer measurement, target string) {
	sample := result.clients[0]
	fmt.Printf("| %s | **%.2fx** | %s | %s | %.1fk / %.1fk | %d / %d | %d / %d | %.1f / %.1f | %.2f / %.2f |\n",
		result.getTitle(), result.getRatio(peer), cmp.Or(target, "-"), peer.client, sample.perSecond/1000, peer.perSecond/1000,
		sample.p50.Microseconds(), peer.p50.Microseconds(), sample.p99.Microseconds(), peer.p99.Microseconds(),
		sample.allocs, peer.allocs, sample.commands, peer.commands)
}

func printDetails(results []workloadResult) {
	for _, result := range results {
		fmt.Printf("\n%s\n", result.getTitle())
		for _, sample := range result.clients {
			fmt.Printf("  %-28s %8.0f calls/s  p50 %5d µs  p99 %5d µs  %4.1f allocations  %.2f commands  CPU %.2f µs client, %.2f µs server\n",
				sample.client, sample.perSecond, sample.p50.Microseconds(), sample.p99.Microseconds(), sample.allocs, sample.commands,
				toMicroseconds(sample.clientCPU), toMicroseconds(sample.serverCPU))
		}
	}
	fmt.Println()
}

func printSteadyResults(results []workloadResult) {
	for _, result := range results {
		fmt.Printf("%s. Target: %s.\n\n", result.getTitle(), result.target)
		fmt.Println("| Client | CPU for each call, µs | In the client | In the server | p50, µs | p99, µs | Calls/s | Allocations |")
		fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|")
		for _, sample := range result.clients {
			fmt.Printf("| %s | **%.1f** | %.1f | %.1f | %d | %d | %.1fk | %.1f |\n",
				sample.client, toMicroseconds(sample.cpu), toMicroseconds(sample.clientCPU), toMicroseconds(sample.serverCPU),
				sample.p50.Microseconds(), sample.p99.Microseconds(), sample.perSecond/1000, sample.allocs)
		}
		fmt.Println()
	}
}

func toMicroseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
