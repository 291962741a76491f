package fieldcache_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

var loadOnOutage = fieldcache.WithLoadOnOutage(time.Minute)

func TestField_GetOrLoad_ServerDown(t *testing.T) {
	for _, isProbed := range []bool{false, true} {
		server, rdb, c := startServer(t)
		withoutOption, withOption := newStringField(c, "f", slidingHour), newStringField(c, "f", slidingHour, loadOnOutage)
		if isProbed {
			rdb.Set(t.Context(), "string", "v", 0)
			assert.ErrorIs(t, assert.GetError(withOption.GetOrLoad(t.Context(), "string", returnValue("v"))), rediskit.ErrWrongType)
		}
		server.Close()
		err := assert.GetError(withoutOption.GetOrLoad(t.Context(), "h", returnValue("v")))
		assert.True(t, err != nil && !errors.Is(err, rediskit.ErrUnsupported), "error %v, expected a connection error", err)
		assert.Equal(t, assert.Must(withOption.GetOrLoad(t.Context(), "h", returnValue("v"))), "v")
	}
}

// assertCallersShareLoads checks that 100 concurrent calls that cannot use Redis share few loads.
func assertCallersShareLoads(t *testing.T, rdb *redis.Client, opts ...fieldcache.FieldOption) {
	var (
		recorder  eventRecorder
		loadCount atomic.Int64
	)
	f := newStringField(assert.Must(fieldcache.New(rdb, recorder.newOption())), "f", fixedHour, opts...)
	assert.RunConcurrently(t, 100, func(int) {
		assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "h", func(context.Context) (string, error) {
			loadCount.Add(1)
			assert.WaitUntil(t, "all callers have arrived", func() bool { return recorder.countKind(fieldcache.Outage) == 100 })
			time.Sleep(20 * time.Millisecond)
			return "v", nil
		})), "v")
	})
	assert.True(t, loadCount.Load() < 10, "%d loads", loadCount.Load())
}

func TestField_GetOrLoad_CallersShareLoadsDuringOutage(t *testing.T) {
	assertCallersShareLoads(t, newUnreachableClient(t), loadOnOutage)
}

func TestField_GetOrLoad_CallersShareLoadsAtMaxmemory(t *testing.T) {
	assertCallersShareLoads(t, startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if isLeaseRequest(r) {
			return respproxy.Reject(oomReply)
		}
		return respproxy.Forward()
	}))
}

func TestField_GetOrLoad_SlowKeyDelaysNoOtherDuringOutage(t *testing.T) {
	f := newStringField(assert.Must(fieldcache.New(newUnreachableClient(t))), "f", fixedHour, loadOnOutage, hourLease)
	var (
		callers              sync.WaitGroup
		slowStarted, unblock = make(chan struct{}), make(chan struct{})
	)
	assert.Must(f.GetOrLoadMany(t.Context(), []string{"slow", "fast"}, func(ctx context.Context, missing []string) (map[string]string, error) {
		callers.Go(func() {
			_, _ = f.GetOrLoad(t.Context(), "slow", func(context.Context) (string, error) { close(slowStarted); <-unblock; return "v", nil })
		})
		callers.Go(func() {
			_, _ = f.GetOrLoad(t.Context(), "fast", func(context.Context) (string, error) { <-slowStarted; return "v", nil })
		})
		time.Sleep(50 * time.Millisecond) // Both callers queue for the next load of their key.
		return echoKeys(ctx, missing)
	}))
	<-slowStarted
	err := assert.GetError(f.GetOrLoad(withDeadlockTimeout(t), "fast", returnValue("v")))
	close(unblock)
	callers.Wait()
	assert.NoError(t, err)
}

func TestField_GetOrLoadMany_OutageTimeoutAppliesToStalledPoll(t *testing.T) {
	var pollCount atomic.Int64
	unblock := make(chan struct{})
	defer close(unblock)
	rdb := startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if isLeaseRequest(r) && slices.Contains(r.Keys(), "a") && pollCount.Add(1) > 3 {
			return respproxy.ApplyThenStall(unblock)
		}
		return respproxy.Forward()
	})
	for _, key := range []string{"a", "b"} {
		rdb.HSet(t.Context(), key, leaseField, "lease:other")
	}
	f := newStringField(assert.Must(fieldcache.New(rdb)), "f", fixedHour, hourLease, fieldcache.WithLoadOnOutage(300*time.Millisecond))
	assert.Equal(t, assert.Must(f.GetOrLoadMany(withDeadlockTimeout(t), []string{"a", "b"}, echoKeys)), map[string]string{"a": "a", "b": "b"})
}

func TestField_GetOrLoad_TakesOverHungLoadDuringOutage(t *testing.T) {
	var requestCount atomic.Int64
	c := assert.Must(fieldcache.New(startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if isLeaseRequest(r) && requestCount.Add(1) > 1 {
			return respproxy.Reject(oomReply)
		}
		return respproxy.Forward()
	})))
	hung := startBlockedLoad(t.Context(), newStringField(c, "f", fixedHour, fieldcache.WithLease(200*time.Millisecond)), "h", returnValue("late"))
	v, err := newStringField(c, "f", fixedHour, hourLease, loadOnOutage).GetOrLoad(withDeadlockTimeout(t), "h", returnValue("v"))
	assert.Must(hung.finish())
	assert.NoError(t, err)
	assert.Equal(t, v, "v")
}
