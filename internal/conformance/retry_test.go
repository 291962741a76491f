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
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/redistest"
)

const loading = "LOADING Redis is loading the dataset in memory"

// assertRetries rejects the first attempt of each call with LOADING. Only Once calls must be
// retried unless enabled is true.
func assertRetries(f *proxyFixture, rdb redis.UniversalClient, enabled bool) {
	f.forEachCall(listCalls(rdb, kindWrite, kindOnce, kindRead), func(t *testing.T, c publicCall, key string) {
		sendCount := f.injectFaultOnce(key, respproxy.Reject(loading))
		err := c.run(f.Ctx, key)
		if enabled || c.kind == kindOnce {
			assert.NoError(t, err)
			return
		}
		assert.True(t, redis.IsLoadingError(err), "actual %v, expected LOADING", err)
		assert.Equal(t, sendCount.Load(), 1)
	})
}

func TestEveryCall_MaxRetriesDisabledRetriesOnlyOnceCalls(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) { assertRetries(f, f.newClient(redis.Options{MaxRetries: -1}), false) })
}

func TestEveryCall_MaxRedirectsControlsClusterRetries(t *testing.T) {
	for _, maxRedirects := range []int{0, -1} {
		t.Run(fmt.Sprint("MaxRedirects=", maxRedirects), func(t *testing.T) {
			runWithProxy(t, func(f *proxyFixture) {
				assertRetries(f, f.newClusterClient(redis.ClusterOptions{MaxRetries: -1, MaxRedirects: maxRedirects}), maxRedirects == 0)
			})
		})
	}
}

func TestEveryCall_RetriesErrTemporarilyNotAvailable(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		rdb := f.newClient(redis.Options{})
		var remainingFailures atomic.Int64
		rdb.AddHook(commandHook(func(redis.Cmder) error {
			if remainingFailures.Add(-1) >= 0 {
				return redis.ErrTemporarilyNotAvailable
			}
			return nil
		}))
		f.forEachCall(listCalls(rdb), func(t *testing.T, c publicCall, key string) {
			remainingFailures.Store(1)
			assert.NoError(t, c.run(f.Ctx, key))
			assert.Equal(t, f.readUserData(key), f.readUserData(f.getBaselineKey(c)))
		})

		field := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb)), "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour),
			fieldcache.WithLoadOnOutage(100*time.Millisecond)))
		assert.WaitUntil(f, "the feature probe completes", func() bool { return assert.GetError2(field.Get(f.Ctx, f.Key("k"))) == nil })
		remainingFailures.Store(1 << 30)
		assert.Equal(f, assert.Must(field.GetOrLoad(f.Ctx, f.Key("k"), func(context.Context) (int64, error) { return 7, nil })), 7)
	})
}

// serverError is an error reply that a hook can return.
type serverError string

func (e serverError) Error() string { return string(e) }

func (serverError) RedisError() {}

func TestRetry_TimeoutRunsFromStartOfCall(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		const retryTimeout = 5 * time.Second
		var attemptCount atomic.Int64
		rdb := redistest.StartInMemory(t).NewClient(t)
		rdb.AddHook(commandHook(func(redis.Cmder) error {
			if attemptCount.Add(1) == 1 {
				time.Sleep(retryTimeout)
			}
			return serverError(loading)
		}))
		_, err := assert.Must(counter.New(rdb)).Add(t.Context(), "k", "f", 1)
		assert.True(t, errors.Is(err, serverError(loading)) && !errors.Is(err, rediskit.ErrOutcomeUnknown), "actual %v, expected LOADING", err)
		assert.Equal(t, attemptCount.Load(), 1)
	})
}
