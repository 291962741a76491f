// Command bench compares rediskit with other Go clients on real servers, and
// prints the tables of docs/performance.md. Run it through "make bench".
//
// -run selects workloads by group or title:
//
//	headline  a service's mix of calls, and each of its writes
//	variants  the mix on a cluster and with added latency, a second mix, and a cache miss
//	basic     the simplest calls, one per workload
//	emulation emulated field TTLs on Redis 7.2
//	calls     every other public call, with fewer rounds and peers
//	steady    the mix at a steady rate: CPU time and latency
//
// To profile only rediskit on one workload:
//
//	-run 'headline/Mix, Zipf, 200' -clients none -sample 1s -rounds 5 -cpuprofile cpu.out
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var (
	runFilter, clientFilter regexp.Regexp

	roundsFlag           = flag.Int("rounds", 0, "samples for each client; the median is reported (default: set by the group)")
	sampleDuration       = flag.Duration("sample", 60*time.Millisecond, "duration of one sample")
	steadySampleDuration = flag.Duration("steady-sample", 400*time.Millisecond, "duration of one sample at a steady rate")
	keyCountFlag         = flag.Int("keys", 0, "keys for each job (default: each workload's own, mostly 100000)")
	chartPath            = flag.String("chart", "", "write an SVG chart of the headline rows here")
	profilePath          = flag.String("cpuprofile", "", "write a CPU profile of each workload's timed samples here")
)

func main() {
	if len(os.Args) == 4 && os.Args[1] == proxyCommand {
		serveProxy(os.Args[2], os.Args[3])
		return
	}
	parseFlags()
	logging.Disable()
	hasResults := false
	for _, g := range listGroups() {
		rounds := cmp.Or(*roundsFlag, g.rounds)
		results := runGroup(g, rounds)
		if len(results) == 0 {
			continue
		}
		hasResults = true
		fmt.Printf("## %s\n\n%s, %d cores, ", g.name, runtime.Version(), runtime.NumCPU())
		if results[0].rate > 0 {
			fmt.Printf("median of %d interleaved samples of %v.\n\n", rounds, *steadySampleDuration)
			printSteadyResults(results)
			continue
		}
		fmt.Printf("median of %d interleaved samples of %v.\n\n", rounds, *sampleDuration)
		printSummary(results)
		printDetails(results)
		if g.name == headline && *chartPath != "" {
			assert.Must(0, os.WriteFile(*chartPath, drawChart(results), 0o600))
		}
	}
	if !hasResults {
		log.Fatal("no workload matches -run")
	}
}

func parseFlags() {
	matchAll := regexp.MustCompile("")
	flag.TextVar(&runFilter, "run", matchAll,
		"run only the workloads whose title, or group/title, matches this `expression`; the groups are headline, variants, basic, emulation, calls and steady")
	flag.TextVar(&clientFilter, "clients", matchAll,
		"besides rediskit, run only the clients that match this `expression`; none runs only rediskit")
	flag.Parse()
	if *roundsFlag < 0 {
		log.Fatalf("-rounds must be > 0, got %d", *roundsFlag)
	}
	if *keyCountFlag != 0 && (*keyCountFlag < batchSize || *keyCountFlag > maxKeyCount) {
		log.Fatalf("-keys must be from %d to %d, got %d", batchSize, maxKeyCount, *keyCountFlag)
	}
}

func runGroup(g group, rounds int) []workloadResult {
	var results []workloadResult
	for _, w := range g.workloads {
		path := g.name + "/" + w.getTitle()
		if !runFilter.MatchString(w.getTitle()) && !runFilter.MatchString(path) {
			continue
		}
		if w.rate > 0 && !hasExactClocks {
			fmt.Fprintln(os.Stderr, "skipped, as it needs Linux:", path)
			continue
		}
		fmt.Fprintln(os.Stderr, "running:", path)
		results = append(results, w.run(rounds))
	}
	return results
}
