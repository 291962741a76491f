package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rediskit/rediskit/integration/internal/servers"
)

// group is the workloads of one table.
type group struct {
	name      string
	rounds    int
	workloads []workload
}

const headline = "headline"

// listGroups returns all groups. A complete run takes about ten minutes.
func listGroups() []group {
	return []group{
		{headline, 15, listHeadlineWorkloads()},
		{"variants", 11, listVariantWorkloads()},
		{"basic", 15, listBasicWorkloads()},
		{"emulation", 11, listEmulationWorkloads()},
		{"calls", 3, listCallWorkloads()},
		{"steady", 5, listSteadyWorkloads()},
	}
}

// contextKind selects the context of each call.
type contextKind int

const (
	backgroundContext contextKind = iota
	sharedContext                 // one cancellable context for all calls
	perCallContext                // a new cancellable context for each call, as in a service
)

type workload struct {
	mix      jobMix
	keys     keyDistribution
	keyCount int // for each job; zero means defaultKeyCount
	callers  int
	// rate is the arrival rate per second. Zero means a closed loop.
	rate     int
	contexts contextKind
	// target is the goal against the fastest peer, and plainTarget against plain go-redis.
	target, plainTarget string
	// onlyPlainGoRedis runs no other peer, and onlyFastestPeers only the two that are most often fastest.
	onlyPlainGoRedis, onlyFastestPeers bool
	release                            servers.Release
	cluster                            bool
	delay                              time.Duration
}

func (w workload) getKeysPerJob() int { return cmp.Or(*keyCountFlag, w.keyCount, defaultKeyCount) }

func (w workload) getTitle() string {
	title := fmt.Sprintf("%s, %s", w.mix.name, w.keys)
	for _, part := range []struct {
		isPresent bool
		text      string
	}{
		{w.getKeysPerJob() != defaultKeyCount && w.keys != singleKey, fmt.Sprintf("%d keys", w.getKeysPerJob())},
		{w.rate > 0, fmt.Sprintf("%d a second", w.rate)},
		{w.rate == 0 && w.callers == 1, "1 caller"},
		{w.rate == 0 && w.callers > 1, fmt.Sprintf("%d callers", w.callers)},
		{w.release == servers.Redis74, "Redis 7.4"},
		{w.cluster, "3-node cluster"},
		{w.delay > 0, fmt.Sprint(w.delay, " away")},
		{w.contexts != backgroundContext, "cancellable"},
	} {
		if part.isPresent {
			title += ", " + part.text
		}
	}
	return title
}

func listHeadlineWorkloads() []workload {
	workloads := []workload{
		{mix: serviceMix, keys: zipf, callers: 200, contexts: perCallContext, target: "1.6x, then 2x"},
		{mix: serviceMix, keys: uniform, callers: 200, contexts: perCallContext, target: "1.35x"},
		{mix: serviceMix, keys: zipf, callers: 32, contexts: perCallContext, target: "1.05x"},
		{mix: serviceMix, keys: zipf, callers: 8, contexts: perCallContext, target: "0.75x"},
		{mix: serviceMix, keys: zipf, callers: 1, contexts: perCallContext, plainTarget: "0.65x", onlyPlainGoRedis: true},
		{mix: serviceMix, keys: zipf, callers: 1, contexts: perCallContext, plainTarget: "0.95x", onlyPlainGoRedis: true, delay: 500 * time.Microsecond},
	}
	for _, single := range []struct {
		job           job
		zipf, uniform string
	}{
		{takeHourly, "2x", "1.3x"}, {takeDaily, "2x", "1.3x"}, {cartAdd, "2x", "1.3x"},
		{addOnce, "1.4x", "1.2x"}, {fieldSet, "1.4x", "1.2x"}, {update, "1.4x", "1.2x"},
	} {
		workloads = append(workloads,
			workload{mix: newSingleJobMix(single.job), keys: zipf, callers: 200, contexts: perCallContext, target: single.zipf},
			workload{mix: newSingleJobMix(single.job), keys: uniform, callers: 200, contexts: perCallContext, target: single.uniform})
	}
	return workloads
}

func listVariantWorkloads() []workload {
	return []workload{
		{mix: serviceMix, keys: zipf, callers: 200, contexts: perCallContext, cluster: true, target: "1.25x"},
		{mix: serviceMix, keys: zipf, callers: 32, contexts: perCallContext, delay: time.Millisecond},
		{mix: newSingleJobMix(loadMiss), keys: zipf, keyCount: batchSize, callers: 200, contexts: perCallContext, target: "1x"},
		{mix: readMix, keys: zipf, keyCount: 5000, callers: 200, contexts: perCallContext},
		{mix: newSingleJobMix(cartAddOwnItem), keys: zipf, callers: 200, contexts: perCallContext},
		{mix: newSingleJobMix(addOnceOwnField), keys: zipf, callers: 200, contexts: perCallContext},
	}
}

// listBasicWorkloads returns the simplest calls, one per workload.
func listBasicWorkloads() []workload {
	workloads := []workload{
		{mix: newSingleJobMix(add), keys: singleKey, callers: 50, target: "2x"},
		{mix: newSingleJobMix(add), keys: singleKey, callers: 300, target: "4.5x"},
		{mix: newSingleJobMix(add), keys: zipf, callers: 256, target: "2.2x"},
		{mix: newSingleJobMix(add), keys: uniform, callers: 50, target: "1.3x"},
		{mix: newSingleJobMix(add), keys: uniform, callers: 256, target: "1.5x"},
		{mix: newSingleJobMix(add), keys: zipf, callers: 256, contexts: sharedContext},
		{mix: newSingleJobMix(add), keys: zipf, callers: 256, delay: time.Millisecond},
		{mix: newSingleJobMix(boundedAdd), keys: singleKey, callers: 256, target: "4x"},
		{mix: newSingleJobMix(boundedAdd), keys: zipf, callers: 256, target: "2x"},
		{mix: newSingleJobMix(boundedAdd), keys: uniform, callers: 256, target: "1.2x"},
		{mix: newSingleJobMix(slidingGet), keys: zipf, callers: 256, target: "2x"},
		{mix: newSingleJobMix(slidingGet), keys: zipf, callers: 256, target: "2x", release: servers.Redis74},
		{mix: newSingleJobMix(loadHit), keys: zipf, callers: 256, target: "2x"},
		{mix: newSingleJobMix(packedGet), keys: uniform, callers: 256, target: "2x"},
		{mix: newSingleJobMix(create), keys: uniform, callers: 256, target: "1.2x"},
		{mix: newSingleJobMix(add), keys: uniform, callers: 1, plainTarget: "0.95x", onlyPlainGoRedis: true},
		{mix: newSingleJobMix(add), keys: uniform, callers: 1, plainTarget: "0.95x", onlyPlainGoRedis: true, contexts: sharedContext},
		{mix: newSingleJobMix(slidingGet), keys: uniform, callers: 1, plainTarget: "0.95x", onlyPlainGoRedis: true},
		{mix: newSingleJobMix(packedGet), keys: uniform, callers: 1, plainTarget: "0.95x", onlyPlainGoRedis: true},
		{mix: newSingleJobMix(create), keys: uniform, callers: 1, plainTarget: "0.95x", onlyPlainGoRedis: true},
	}
	for _, callers := range []int{2, 4, 16} {
		workloads = append(workloads, workload{mix: newSingleJobMix(add), keys: uniform, callers: callers, plainTarget: "0.95x", onlyPlainGoRedis: true, delay: time.Millisecond})
	}
	return append(workloads, workload{mix: newSingleJobMix(add), keys: uniform, callers: 1, plainTarget: "0.95x", onlyPlainGoRedis: true, delay: time.Millisecond, contexts: sharedContext})
}

// listCallWorkloads returns a workload for each public call that is in no other group.
func listCallWorkloads() []workload {
	var workloads []workload
	for _, j := range slices.Concat(counterCalls, fieldcacheCalls, packedCalls, initkeysCalls, versioncheckCalls) {
		workloads = append(workloads, workload{mix: newSingleJobMix(j), keys: zipf, callers: 200, contexts: perCallContext, onlyFastestPeers: true})
	}
	return workloads
}

func listSteadyWorkloads() []workload {
	newWorkload := func(rate int, target string) workload {
		return workload{
			mix: serviceMix, keys: zipf, rate: rate, callers: 200, contexts: perCallContext,
			delay: 500 * time.Microsecond, target: target,
		}
	}
	return []workload{
		newWorkload(5000, "CPU and p50 within 1.15x of go-redis"),
		newWorkload(20_000, "CPU at most rueidis's; p50 and p99 at most the AutoPipeliner's"),
	}
}
