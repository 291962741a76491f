package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// stepFunc makes call number n of a workload's traffic.
type stepFunc func(n int) error

// run interleaves the clients' samples, so that noise affects them equally.
func (w workload) run(rounds int) workloadResult {
	var cleanup cleanup
	defer cleanup.run()
	servers := startDeployment(w, &cleanup)
	traffic := newTraffic(w.mix, w.keys, w.getKeysPerJob())
	servers.reset(w.mix, traffic)
	clients := connector{w, w.getClientAddr(servers, &cleanup), &cleanup}.openClients()
	needsFlush := slices.ContainsFunc(w.mix.jobs, func(j weightedJob) bool { return j.needsFlush })
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	samples := make([][]measurement, len(clients))
	for round := -1; round < rounds; round++ { // Round -1 is the warm-up.
		if round == 0 && *profilePath != "" {
			cleanup.add(startProfile())
		}
		for n := range clients {
			i := (n + round + 1) % len(clients)
			if needsFlush {
				servers.reset(w.mix, traffic)
			}
			sample, err := measureSample(servers, w.newLoad(round+1, len(traffic.steps), w.newStepFunc(ctx, clients[i], traffic)))
			if err != nil {
				assert.Must(0, fmt.Errorf("%s: %s: %w", w.getTitle(), clients[i].name, err))
			}
			if round >= 0 {
				sample.client = clients[i].name
				samples[i] = append(samples[i], sample)
			}
		}
	}
	result := workloadResult{workload: w}
	for _, clientSamples := range samples {
		if w.rate > 0 {
			result.clients = append(result.clients, getMedianDurations(clientSamples))
		} else {
			result.clients = append(result.clients, getMedianSample(clientSamples))
		}
	}
	return result
}

func (w workload) newLoad(round, steps int, do stepFunc) loadFunc {
	if w.rate > 0 {
		return newSteadyLoad(w.rate, w.callers, round, do)
	}
	return newPeakLoad(w.callers, steps, do)
}

func (w workload) newStepFunc(cancellable context.Context, c benchClient, t *traffic) stepFunc {
	if w.contexts == perCallContext {
		return func(n int) error {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			job, key := t.getStep(n)
			return c.calls[job](ctx, key)
		}
	}
	ctx := context.Background()
	if w.contexts == sharedContext {
		ctx = cancellable
	}
	return func(n int) error {
		job, key := t.getStep(n)
		return c.calls[job](ctx, key)
	}
}

// cleanup closes a workload's resources in reverse order, also after a failure.
type cleanup []func() error

func (c *cleanup) add(closeResource func() error) { *c = append(*c, closeResource) }

func (c *cleanup) run() {
	for _, closeResource := range slices.Backward(*c) {
		if err := closeResource(); err != nil {
			log.Print("cleaning up: ", err)
		}
	}
}
