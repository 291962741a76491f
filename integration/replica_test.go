package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/versioncheck"
)

type stats struct {
	Level uint8 `packed:"u3"`
	Coins int16 `packed:"i13"`
}

var (
	statsLayout = assert.Must(packed.NewLayout[stats]())
	statsCoins  = assert.Must(packed.NewField[int16](statsLayout, "Coins"))
)

func TestReplica_ServesReads(t *testing.T) {
	t.Parallel()
	primary := startNode(t, servers.Redis88)
	assert.NoError(t, assert.Must(packed.New(primary.admin, statsLayout)).Set(t.Context(), "full", stats{5, -7}))
	assert.NoError(t, assert.Must(packed.New(primary.admin, statsLayout)).Set(t.Context(), "zero", stats{}))
	assert.NoError(t, newStringField(primary.admin, fieldcache.Fixed(time.Hour)).Set(t.Context(), "h", "v"))
	rdb := startReplica(t, servers.Redis88, primary).admin
	store := assert.Must(packed.New(rdb, statsLayout))
	expected := []packed.Result[stats]{{Value: stats{5, -7}, Found: true}, {Found: true}, {}}
	for i, key := range []string{"full", "zero", "absent"} {
		value, found, err := store.Get(t.Context(), key)
		assert.Equal(t, assert.Must(packed.Result[stats]{Value: value, Found: found}, err), expected[i])
	}
	assert.Equal(t, assert.Must(store.GetMany(t.Context(), []string{"full", "zero", "absent"})), expected)
	assert.Equal(t, assert.Must(newStringField(rdb, fieldcache.Fixed(time.Hour)).GetMany(t.Context(), []string{"h"}))[0].Value, "v")
	assert.Equal(t, assert.Must(assert.Must(versioncheck.New(rdb)).Report(t.Context())).Nodes[0].Role, "replica")
}

func TestCluster_ReadOnlyClientUsesReplicas(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, servers.Redis88, true)
	rdb := nodes.newClusterClient(t, time.Minute, true)
	h, sliding := assert.Must(counter.New(rdb)), newStringField(rdb, fieldcache.Sliding(time.Hour))
	assert.RunConcurrently(t, 30, func(caller int) {
		key := fmt.Sprint("key", caller)
		assert.Equal(t, assert.Must(h.AddOnce(t.Context(), key, "n", 7, "id")), 7)
		assert.NoError(t, sliding.Set(t.Context(), key, "v"))
		assert.Equal(t, assert.Must(sliding.GetMany(t.Context(), []string{key}))[0].Value, "v")
		assert.WaitUntil(t, "a replica has the write", func() bool { return assert.Must(h.Get(t.Context(), key, "n")) == 7 })
	})
	for _, replica := range nodes[3:] {
		assert.True(t, replica.replyContains("cmdstat_hget:", "info", "commandstats")(), "a replica served no read")
	}
	largeHash := map[string]int64{}
	for i := range 5000 {
		largeHash[fmt.Sprint(i)] = 1
	}
	assert.Must(h.AddAll(t.Context(), "large", largeHash))
	scanned := map[string]int64{}
	for entry, err := range h.Scan(t.Context(), "large") {
		scanned[entry.Field] += assert.Must(entry, err).Value
	}
	assert.Equal(t, scanned, largeHash)
	assert.Equal(t, len(assert.Must(assert.Must(versioncheck.New(rdb)).Report(t.Context())).Nodes), 6)
}

func TestHash_Get_BypassesClientSideCache(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis88)
	rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}))
	h := assert.Must(counter.New(rdb))
	for range 200 {
		written := assert.Must(h.Add(t.Context(), "h", "n", 1))
		assert.Equal(t, assert.Must(h.Get(t.Context(), "h", "n")), written)
	}
	assert.NoError(t, newStringField(rdb, fieldcache.Fixed(time.Hour)).Set(t.Context(), "h", "v"))
}
