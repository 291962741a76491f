package model

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/redistest"
)

var (
	seed   = flag.Uint64("model.seed", 1, "random seed for the calls and the faults")
	rounds = flag.Int("model.rounds", 6, "number of rounds of histories for each spec and target")
)

var specs = map[string]runnableSpec{
	"hash": newHashSpec(false), "hash with expiry": newHashSpec(true), "hash with field expiry": fieldExpirySpec,
	"quota": quotaSpec, "fieldcache": fieldSpec, "loader": loaderSpec,
	"initkeys": initSpec, "store": storeSpec, "array": arraySpec, "drain": drainSpec,
	"cart": newCartSpec(false), "cart across shards": newCartSpec(true),
	"local cache": localSpec{localTTL: 5 * time.Millisecond}, "local cache with a long TTL": localSpec{localTTL: time.Hour},
}

func TestMain(m *testing.M) {
	logging.Disable()
	m.Run()
}

func runSpecs(t *testing.T, newClient target) {
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			specs[name].run(t, newClient)
		})
	}
}

func TestModel(t *testing.T) {
	t.Run("redistest", func(t *testing.T) { runSpecs(t, newProxyTarget(redistest.Start(t).Addr())) })

	t.Run("redistest 7.4 in two shards", func(t *testing.T) {
		first, second := redistest.Start(t), redistest.Start(t)
		first.PoseAs(redistest.Redis74)
		second.PoseAs(redistest.Redis74)
		runSpecs(t, newProxyTarget(first.Addr(), second.Addr()))
	})

	for _, release := range []servers.Release{servers.Redis88, servers.Redis74, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			runSpecs(t, newProxyTarget(startServer(t, servers.Network{}, release).Addr()))
		})
	}

	t.Run("cluster of "+servers.Redis88.String(), func(t *testing.T) { runSpecs(t, startCluster(t, servers.Redis88)) })
}
