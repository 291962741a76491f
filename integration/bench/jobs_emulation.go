package main

import (
	"context"

	"github.com/rediskit/rediskit/integration/internal/servers"
)

// seedEmulatedField stores a field with an emulated TTL for rediskit, and a string key for the peers.
var seedEmulatedField = []string{
	"hset $key f \xffrk:ttl:09999999999999:" + value,
	"pexpire $key 3600000",
	"set $key:string " + value + " px 3600000",
}

// listEmulationWorkloads compares emulated field TTLs on Redis 7.2 with plain string keys.
func listEmulationWorkloads() (workloads []workload) {
	for _, j := range []job{
		{
			name: "emulated Field.Get", peers: sendCommands(newCommand(stringReply, "get $key:string")),
			rediskit: func(ctx context.Context, h *handles, key string) error {
				return requireFound(h.fixedWithKeyTTL.Get(ctx, key))
			},
		},
		{
			name: "emulated sliding Field.Get", peers: sendCommands(newCommand(stringReply, "getex $key:string px 3600000")),
			rediskit: func(ctx context.Context, h *handles, key string) error {
				return requireFound(h.slidingWithKeyTTL.Get(ctx, key))
			},
		},
		{
			name: "emulated Field.Set", peers: sendCommands(newCommand(stringReply, "set $key:string "+value+" px 3600000")),
			rediskit: func(ctx context.Context, h *handles, key string) error { return h.fixedWithKeyTTL.Set(ctx, key, value) },
		},
	} {
		for _, keys := range []keyDistribution{zipf, uniform} {
			workloads = append(workloads, workload{
				mix: newSingleJobMix(j.withSeed(seedEmulatedField)), keys: keys, callers: 200, contexts: perCallContext,
				release: servers.Redis72, target: "1x",
			})
		}
	}
	return workloads
}
