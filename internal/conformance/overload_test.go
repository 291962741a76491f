package conformance_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestOverload_QueuedCallsFailAtPoolTimeout(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		const callCount = 2000
		server := redistest.StartInMemory(t)
		// The pool is larger than callCount, so only the batch queue can time out.
		options := redis.Options{PoolSize: 2 * callCount, PoolTimeout: 50 * time.Millisecond, ReadTimeout: time.Hour}
		hash := assert.Must(counter.New(newInMemoryClient(t, server, options, new(atomic.Int64))))
		server.SetLatency(time.Minute)
		var (
			calls                      sync.WaitGroup
			successCount, timeoutCount atomic.Int64
		)
		for range callCount {
			time.Sleep(time.Millisecond)
			calls.Go(func() {
				switch _, err := hash.Add(t.Context(), "k", "f", 1); {
				case err == nil:
					successCount.Add(1)
				case errors.Is(err, redis.ErrPoolTimeout) && !errors.Is(err, rediskit.ErrOutcomeUnknown):
					timeoutCount.Add(1)
				}
			})
		}
		time.Sleep(2 * options.PoolTimeout)
		timelyCount := timeoutCount.Load()
		calls.Wait()
		assert.True(t, timelyCount > 0, "no call timed out")
		assert.Equal(t, successCount.Load()+timelyCount, callCount)
		assert.Equal(t, assert.Must(hash.Get(t.Context(), "k", "f")), successCount.Load())
	})
}

func TestOverload_TimeoutsBoundCallsWithoutRetries(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		server := redistest.StartInMemory(t)
		options := redis.Options{ReadTimeout: 200 * time.Millisecond, PoolTimeout: 400 * time.Millisecond, MaxRetries: -1}
		rdb := newInMemoryClient(t, server, options, new(atomic.Int64))
		calls := selectCalls(rdb, "Hash.Add", "Hash.Add bounded", "Hash.Get", "Quota.Take", "Create strings", "Store.Update")
		server.SetLatency(time.Hour)
		assert.RunConcurrently(t, 600, func(i int) {
			start, c := time.Now(), calls[i%len(calls)]
			err := c.run(t.Context(), fmt.Sprint("{", i, "}"))
			// Retries would take more than 5 s.
			assert.True(t, err != nil && time.Since(start) < 2*time.Second, "%s returned %v after %v", c.name, err, time.Since(start))
		})
		time.Sleep(time.Minute) // The topology probe completes.
	})
}

func TestHandles_ShareBatchesOfOneClient(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		const handleCount = 200
		var closeCount atomic.Int64
		server := redistest.StartInMemory(t)
		server.SetLatency(50 * time.Millisecond) // No connection is released before every call has started.
		rdb := newInMemoryClient(t, server, redis.Options{PoolSize: handleCount}, &closeCount)
		assert.RunConcurrently(t, handleCount, func(int) { assert.Must(assert.Must(counter.New(rdb)).Add(t.Context(), "k", "f", 1)) })
		assert.Equal(t, assert.Must(rdb.HGet(t.Context(), "k", "f").Int()), handleCount)
		assert.NoError(t, rdb.Close())
		assert.True(t, closeCount.Load() <= handleCount/4, "%d handles opened %d connections", handleCount, closeCount.Load())
	})
}

func TestClient_GarbageCollectedWhenUnreferenced(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		use := func() weak.Pointer[redis.Client] {
			rdb := redis.NewClient(&redis.Options{Addr: f.proxy.Addr(), ReadTimeout: time.Minute})
			defer rdb.Close()
			f.runAcrossTags("", selectCalls(rdb, "Hash.Add", "Cart.Add", "Field.Set", "CreateOnce", "Store.Update"))
			return weak.Make(rdb)
		}
		client := use()
		assert.WaitUntil(f, "the client is collected", func() bool {
			runtime.GC()
			return client.Value() == nil
		})
	})
}
