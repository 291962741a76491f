package conformance_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

func TestWithSingleServer_AppliesOnlyToItsHandle(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		f.setHelloAction(respproxy.Reject("unsupported command"))
		rdb := f.newClient(redis.Options{})
		entries := []initkeys.Entry{initkeys.String(f.KeyWithTag("a"), "v"), initkeys.String(f.KeyWithTag("b"), "v")}
		declared, undeclared := assert.Must(initkeys.New(rdb, initkeys.WithSingleServer())), assert.Must(initkeys.New(rdb))

		assert.NoError(f, declared.Create(f.Ctx, entries...))
		assert.Equal(f, f.Exists(f.KeyWithTag("b")), true)
		assert.ErrorIs(f, undeclared.Create(f.Ctx, entries...), rediskit.ErrCrossSlot)
	})
}

func TestWithSingleServer_SharesScriptRunAcrossTags(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		var crossTagCount atomic.Int64
		f.rejectHelloAndCountCrossTag(&crossTagCount)
		h := assert.Must(counter.New(f.newClient(redis.Options{}), counter.WithBounds(0, 1000), counter.WithSingleServer()))
		assert.WaitUntil(f, "adds to different keys share a script", func() bool {
			assert.RunConcurrently(f, 64, func(i int) { assert.Must(h.Add(f.Ctx, f.KeyWithTag(fmt.Sprint(i)), "f", 0)) })
			return crossTagCount.Load() > 0
		})
	})
}

func TestWithSingleServer_InvalidOnShardedClient(t *testing.T) {
	cluster, ring := redis.NewClusterClient(&redis.ClusterOptions{}), redis.NewRing(&redis.RingOptions{})
	defer cluster.Close()
	defer ring.Close()
	for _, rdb := range []redis.UniversalClient{cluster, ring} {
		assert.ErrorIs(t, assert.GetError(counter.New(rdb, counter.WithSingleServer())), rediskit.ErrInvalid)
		assert.ErrorIs(t, assert.GetError(counter.NewCart(rdb, counter.WithSingleServer())), rediskit.ErrInvalid)
		assert.ErrorIs(t, assert.GetError(initkeys.New(rdb, initkeys.WithSingleServer())), rediskit.ErrInvalid)
	}
}
