package engine

import (
	"runtime"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestEngine_GetServer_FreesQueuesOfRemovedShard(t *testing.T) {
	removedAddr, newAddr := redistest.Start(t).Addr(), redistest.Start(t).Addr()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": removedAddr}})
	defer ring.Close()
	h := assert.Must(NewHandle(ring, DefaultSettings()))
	hasQueues := func(addr string) bool {
		_, found := h.shards.Load(addr)
		return found
	}
	assert.Must(HashGet.Do(t.Context(), h, PlainInput{Key: "k"}))
	assert.True(t, hasQueues(removedAddr), "the first shard has no queues")

	ring.SetAddrs(map[string]string{"a": newAddr})
	assert.Must(HashGet.Do(t.Context(), h, PlainInput{Key: "k"}))
	assert.WaitUntil(t, "the removed shard's queues are freed", func() bool {
		runtime.GC()
		return !hasQueues(removedAddr)
	})
	assert.True(t, hasQueues(newAddr), "the current shard's queues were freed")
}
