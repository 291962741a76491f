package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/redistest"
)

// forEachContextTimeoutMode runs body with and without ContextTimeoutEnabled, which makes
// go-redis close a connection when a context deadline expires.
func forEachContextTimeoutMode(t *testing.T, body func(f *proxyFixture, options redis.Options)) {
	t.Parallel()
	for _, enabled := range []bool{false, true} {
		t.Run(fmt.Sprint("ContextTimeoutEnabled=", enabled), func(t *testing.T) {
			runWithProxy(t, func(f *proxyFixture) { body(f, redis.Options{ContextTimeoutEnabled: enabled}) })
		})
	}
}

func TestEveryCall_DeadlineClosesNoConnection(t *testing.T) {
	forEachContextTimeoutMode(t, func(f *proxyFixture, options redis.Options) {
		f.forEachCall(listCalls(f.newClient(options), kindWrite, kindOnce, kindRead), func(t *testing.T, c publicCall, key string) {
			released, release := f.newBarrier()
			sendCount := f.injectFaultOnce(key, respproxy.ApplyThenStall(released))
			ctx, cancel := context.WithTimeout(f.Ctx, 5*time.Millisecond)
			defer cancel()
			err := c.run(ctx, key)
			assert.True(t, errors.Is(err, context.DeadlineExceeded), "actual %v, expected the context's error", err)
			if c.kind != kindRead && sendCount.Load() > 0 {
				assert.ErrorIs(t, err, rediskit.ErrOutcomeUnknown)
			}
			release()
		})
		assert.Equal(f, f.closeCount.Load(), 0)
	})
}

func TestEveryCall_CancelInFlightClosesNoConnection(t *testing.T) {
	forEachContextTimeoutMode(t, func(f *proxyFixture, options redis.Options) {
		f.forEachCall(listCalls(f.newClient(options), kindWrite, kindOnce, kindRead), func(t *testing.T, c publicCall, key string) {
			released, release := f.newBarrier()
			defer release()
			ctx, cancel := context.WithCancel(f.Ctx)
			defer cancel()
			f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
				if !isFaultTarget(request, key) {
					return respproxy.Forward()
				}
				cancel()
				return respproxy.ApplyThenStall(released)
			})
			err := c.run(ctx, key)
			assert.True(t, errors.Is(err, context.Canceled), "actual %v, expected the context's error", err)
			assert.Equal(t, errors.Is(err, rediskit.ErrOutcomeUnknown), c.kind != kindRead)
		})
		assert.Equal(f, f.closeCount.Load(), 0)
	})
}

func TestCancellation_DoesNotAffectOtherCallers(t *testing.T) {
	const callerCount, callsPerCaller = 64, 10
	for _, enabled := range []bool{false, true} {
		runInBubble(t, func(t *testing.T) {
			var closeCount, acknowledgedCount, unknownCount atomic.Int64
			server := redistest.StartInMemory(t)
			server.SetLatency(20 * time.Millisecond)
			rdb := newInMemoryClient(t, server, redis.Options{ContextTimeoutEnabled: enabled, PoolSize: 2, PipelinePoolSize: -1}, &closeCount)
			var hashes []*counter.Hash
			for range 4 {
				hashes = append(hashes, assert.Must(counter.New(rdb)))
			}
			assert.RunConcurrently(t, callerCount, func(caller int) {
				for i := range callsPerCaller {
					hasShortTimeout, timeout := (caller+i)%10 == 0, time.Minute
					if hasShortTimeout {
						timeout = time.Duration(1+caller) * time.Millisecond
					}
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					_, err := hashes[caller%len(hashes)].Add(ctx, "k", "f", 1)
					cancel()
					switch {
					case err == nil:
						acknowledgedCount.Add(1)
					case !hasShortTimeout:
						t.Errorf("a call with a timeout of %v failed: %v", timeout, err)
					case errors.Is(err, rediskit.ErrOutcomeUnknown):
						unknownCount.Add(1)
					}
				}
			})
			time.Sleep(time.Second) // Round trips whose callers have returned complete.
			assert.Equal(t, closeCount.Load(), 0)
			stored, acknowledged, unknown := assert.Must(hashes[0].Get(t.Context(), "k", "f")), acknowledgedCount.Load(), unknownCount.Load()
			assert.True(t, unknown > 0, "no timeout expired in flight")
			assert.True(t, stored >= acknowledged && stored <= acknowledged+unknown, "%d adds stored, %d acknowledged, %d unknown", stored, acknowledged, unknown)
		})
	}
}

func TestCancellation_TimeoutShorterThanHandshakeKeepsConnection(t *testing.T) {
	for _, enabled := range []bool{false, true} {
		runInBubble(t, func(t *testing.T) {
			var closeCount atomic.Int64
			server := redistest.StartInMemory(t)
			server.SetLatency(30 * time.Millisecond) // The handshake takes at least one more round trip.
			hash := assert.Must(counter.New(newInMemoryClient(t, server, redis.Options{ContextTimeoutEnabled: enabled}, &closeCount)))
			successCount := 0
			for range 40 {
				ctx, cancel := context.WithTimeout(t.Context(), 35*time.Millisecond)
				if _, err := hash.Add(ctx, "k", "f", 1); err == nil {
					successCount++
				}
				cancel()
			}
			time.Sleep(time.Second)
			assert.True(t, successCount > 0 && successCount < 40, "%d of 40 calls succeeded", successCount)
			assert.Equal(t, closeCount.Load(), 0)
		})
	}
}
