package model

import (
	cryptorand "crypto/rand"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// historiesPerRound histories run concurrently on one client, so that calls on different keys are
// batched together.
const historiesPerRound = 4

// modelSpec is a set of operations that share a model. H contains their handles. S is the model's
// state; its zero value means that no key exists. The checker copies and compares the state at
// every step, so S uses arrays in place of maps.
type modelSpec[H any, S comparable] struct {
	// newHandles creates the handles on rdb. The direct client has no injected faults, and simulates
	// other code that uses the same keys.
	newHandles func(rdb, direct redis.UniversalClient) H
	// operations are named "Type.Method", or without a dot if they simulate other code.
	operations map[string]func(h H, gen generator) call[S]
	// coalescedOperation optionally names an operation whose calls the library coalesces. One history
	// per round consists mostly of that operation on one key; otherwise coalescing would be rare.
	coalescedOperation string
	// useHashTag gives a history's keys one hash tag, for multi-key writes. Without it, the keys are
	// distributed over the shards.
	useHashTag bool
	// initialCall optionally returns the first call of each history.
	initialCall func(h H, gen generator) call[S]
	// finalReads returns calls that read the whole state after fault injection has stopped.
	finalReads func(h H, gen generator) []call[S]
}

// runnableSpec is a modelSpec with any type arguments.
type runnableSpec interface {
	listOperations() []string
	run(t *testing.T, newClient target)
}

func (spec modelSpec[H, S]) listOperations() []string {
	return slices.Sorted(maps.Keys(spec.operations))
}

// modelRun is the run of one modelSpec on one target.
type modelRun[H any, S comparable] struct {
	*testing.T
	modelSpec[H, S]
	handles H
	proxies proxies

	mu                                       sync.Mutex
	successCounts                            map[string]int // by operation
	eventCount, unknownCount, undecidedCount int
}

func (spec modelSpec[H, S]) run(t *testing.T, newClient target) {
	defer assert.RecoverMust(t)
	rdb, proxies := newClient(t)
	direct, _ := newClient(t)
	r := &modelRun[H, S]{T: t, modelSpec: spec, handles: spec.newHandles(rdb, direct), proxies: proxies, successCounts: map[string]int{}}
	for round := 0; round < *rounds && !t.Failed(); round++ {
		r.runRound(*seed<<32 + uint64(round*historiesPerRound))
	}
	if t.Failed() {
		return
	}
	// A history in which every call fails is legal, but tests nothing.
	for _, name := range spec.listOperations() {
		assert.True(t, r.successCounts[name] > 0, "%s never succeeded", name)
	}
	historyCount := *rounds * historiesPerRound
	assert.True(t, r.unknownCount > 0, "no outcome was unknown: fault injection had no effect")
	// The number of checker timeouts depends on the machine's load, so the bound is loose.
	assert.True(t, r.undecidedCount <= historyCount/2, "the checker timed out on %d of %d histories", r.undecidedCount, historyCount)
	t.Logf("%d histories (%d undecided) of %d steps (%d unknown)", historyCount, r.undecidedCount, r.eventCount, r.unknownCount)
}

// runRound records and checks historiesPerRound histories, with consecutive seeds from firstSeed.
func (r *modelRun[H, S]) runRound(firstSeed uint64) {
	var (
		histories  [historiesPerRound]history[S]
		generators [historiesPerRound]generator
	)
	for i := range histories {
		seed := firstSeed + uint64(i)
		prefix := cryptorand.Text()[:12]
		if r.useHashTag {
			prefix = "{" + prefix + "}"
		}
		histories[i].startTime = time.Now()
		generators[i] = generator{Rand: rand.New(rand.NewPCG(seed, 0)), prefix: "model:" + prefix + ":", seed: seed}
		if r.initialCall != nil {
			assert.NoError(r, histories[i].record(r.Context(), "initial call", r.initialCall(r.handles, generators[i])))
		}
	}

	r.proxies.setRule(newFaultRule(firstSeed))
	assert.RunConcurrently(r, historiesPerRound*callerCount, func(n int) { r.runCaller(&histories[n/callerCount], generators[n/callerCount], n%callerCount) })
	r.proxies.setRule(nil)
	r.proxies.deliverDelayed()

	for i := range histories {
		for _, c := range r.finalReads(r.handles, generators[i]) {
			assert.NoError(r, histories[i].record(r.Context(), "final read", c))
		}
		r.checkHistory(&histories[i], generators[i].seed)
	}
}

// runCaller makes one caller's calls, and records them in h.
func (r *modelRun[H, S]) runCaller(h *history[S], gen generator, caller int) {
	names := r.listOperations()
	for i := range callsPerCaller {
		gen.serial = 1 + caller*callsPerCaller + i
		gen.Rand = rand.New(rand.NewPCG(gen.seed, uint64(gen.serial)))
		name := names[gen.IntN(len(names))]
		gen.singleKey = r.coalescedOperation != "" && gen.seed%historiesPerRound == 0
		if gen.singleKey && !gen.sampleOneIn(5) {
			name = r.coalescedOperation
		}
		if gen.sampleOneIn(20) {
			r.proxies.deliverDelayed()
		}
		ctx, cancel := withRandomCancellation(r.Context(), gen)
		err := h.record(ctx, fmt.Sprint("caller ", caller, ": ", name), r.operations[name](r.handles, gen))
		cancel()
		assert.True(r, err == nil || findRejection(err) != nil || isInjectedFault(err), "error not caused by an injected fault: %v", err)
		if err == nil {
			r.mu.Lock()
			r.successCounts[name]++
			r.mu.Unlock()
		}
	}
}

func (r *modelRun[H, S]) checkHistory(h *history[S], seed uint64) {
	switch h.check() {
	case porcupine.Illegal:
		r.Errorf("history %#x is not linearizable:\n%v", seed, h)
	case porcupine.Unknown:
		r.undecidedCount++
	}
	r.eventCount += len(h.events)
	for _, e := range h.events {
		if e.hasUnknownOutcome() {
			r.unknownCount++
		}
	}
}
