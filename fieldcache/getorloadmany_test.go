package fieldcache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

func TestField_GetOrLoadMany_LoadsMissesOnceAndWaitsForOthers(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f := newStringField(newCache(e), "f", fixedHour, fieldcache.WithNotFoundTTL(time.Hour), hourLease)
		cached, leased, uncached, revoked, absent := e.KeyWithTag("a"), e.KeyWithTag("b"), e.KeyWithTag("c"), e.KeyWithTag("d"), e.KeyWithTag("e")
		assert.NoError(e, f.Set(e.Ctx, cached, "cached"))
		remote := startBlockedLoad(e.Ctx, newStringField(newCache(e), "f", fixedHour, hourLease), leased, returnValue("remote"))
		values := assert.Must(f.GetOrLoadMany(e.Ctx, []string{cached, leased, uncached, revoked, absent, uncached}, func(ctx context.Context, missing []string) (map[string]string, error) {
			assert.Equal(e, missing, []string{uncached, revoked, absent})
			return map[string]string{uncached: "new", revoked: "admin", cached: "unrequested"}, errors.Join(assert.GetError(remote.finish()), f.Delete(ctx, revoked))
		}))
		assert.Equal(e, values, map[string]string{cached: "cached", leased: "remote", uncached: "new", revoked: "admin"})
		assert.Equal(e, assert.Must(f.GetOrLoadMany(e.Ctx, []string{uncached, revoked, absent}, echoKeys)), map[string]string{uncached: "new", revoked: revoked})
		assert.ErrorIs(e, assert.GetError(f.GetOrLoadMany(e.Ctx, nil, nil)), rediskit.ErrInvalid)
	})
}

func TestField_GetOrLoadMany_OverlappingCallsLoadEachKeyOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var loadedKeyCount atomic.Int64
		caches, allKeys := []*fieldcache.Cache{newCache(e), newCache(e)}, e.Keys(12)
		assert.RunConcurrently(e, 6, func(caller int) {
			f, keys := newStringField(caches[caller%2], "f", fixedHour, hourLease), slices.Concat(allKeys[2*caller:], allKeys[:2*caller])[:8]
			assert.Equal(e, assert.Must(f.GetOrLoadMany(e.Ctx, keys, func(ctx context.Context, missing []string) (map[string]string, error) {
				loadedKeyCount.Add(int64(len(missing)))
				return echoKeys(ctx, missing)
			})), assert.Must(echoKeys(e.Ctx, keys)))
		})
		assert.Equal(e, loadedKeyCount.Load(), 12)
	})
}

func TestField_GetOrLoadMany_ReturnsAndStoresPartialResult(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f := newStringField(newCache(e), "f", fixedHour, fieldcache.WithNotFoundTTL(time.Hour))
		cached, loaded, failed, complete := e.KeyWithTag("a"), e.KeyWithTag("b"), e.KeyWithTag("c"), e.KeyWithTag("d")
		assert.NoError(e, f.Set(e.Ctx, cached, "cached"))
		failAfter := func(key string, err error) func(context.Context, []string) (map[string]string, error) {
			return func(context.Context, []string) (map[string]string, error) {
				return map[string]string{key: "loaded"}, err
			}
		}
		values, err := f.GetOrLoadMany(e.Ctx, []string{cached, loaded, failed}, failAfter(loaded, errSource))
		assert.ErrorIs(e, err, errSource)
		assert.Equal(e, values, map[string]string{cached: "cached", loaded: "loaded"})
		assert.Equal(e, mustGet(f.Get(e.Ctx, loaded)), newHit("loaded"))
		assert.Equal(e, e.Exists(failed), false)

		// The error is returned even if the map has every key.
		values, err = f.GetOrLoadMany(e.Ctx, []string{complete}, failAfter(complete, errSource))
		assert.ErrorIs(e, err, errSource)
		assert.Equal(e, values, map[string]string{complete: "loaded"})

		// ErrNotFound applies only to the omitted keys.
		assert.NoError(e, f.Delete(e.Ctx, loaded))
		assert.Equal(e, assert.Must(f.GetOrLoadMany(e.Ctx, []string{loaded, failed}, failAfter(loaded, rediskit.ErrNotFound))), map[string]string{loaded: "loaded"})
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, failed, returnValue("v"))), rediskit.ErrNotFound)
	})
}

func TestField_GetOrLoadMany_ReturnsOtherValuesWithReadError(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		e.Do("set", e.Key("string"), "v")
		values, err := newStringField(newCache(e), "f", fixedHour).GetOrLoadMany(e.Ctx, []string{e.Key("string"), e.Key("h")}, echoKeys)
		assert.ErrorIs(e, err, rediskit.ErrWrongType)
		assert.Equal(e, values, map[string]string{e.Key("h"): e.Key("h")})
	})
}

func TestField_GetOrLoadMany_ErrorTextShortensAllKeys(t *testing.T) {
	const token = "0123456789abcdefghij"
	_, _, c := startServer(t)
	err := assert.GetError(newStringField(c, "f", fixedHour).GetOrLoadMany(t.Context(), []string{"x", "session:" + token}, func(_ context.Context, missing []string) (map[string]string, error) {
		return nil, fmt.Errorf("query for %v failed", missing)
	}))
	assert.True(t, strings.Contains(err.Error(), "session:0123...") && !strings.Contains(err.Error(), token), "error text: %v", err)
}

// countingError counts the calls of its methods.
type countingError struct {
	text      string
	callCount *atomic.Int64
}

func (e countingError) Error() string { e.callCount.Add(1); return e.text }
func (e countingError) Unwrap() error { e.callCount.Add(1); return nil }

func TestField_GetOrLoadMany_FailureCostIsLinear(t *testing.T) {
	const keyCount = 200
	var methodCallCount, loggedBytes atomic.Int64
	_, rdb, _ := startServer(t)
	c := assert.Must(fieldcache.New(rdb, fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
		loggedBytes.Add(int64(len(fmt.Sprint(event.Err))))
	})))
	keys := make([]string, keyCount)
	for i := range keys {
		keys[i] = fmt.Sprintf("user:%020d:profile:%d", i, i)
	}
	err := assert.GetError(newStringField(c, "f", fixedHour).GetOrLoadMany(t.Context(), keys, func(_ context.Context, missing []string) (map[string]string, error) {
		return nil, countingError{fmt.Sprint(missing), &methodCallCount}
	}))
	assert.True(t, methodCallCount.Load() < 10, "%d method calls on the loader's error", methodCallCount.Load())
	assert.True(t, loggedBytes.Load() < 1100*keyCount, "the observer logged %d bytes", loggedBytes.Load())
	_ = assert.ErrorAs[countingError](t, err)
}

func TestField_GetOrLoad_IsNotDelayedByStalledShardOfBatch(t *testing.T) {
	for name, isStalled := range map[string]func(respproxy.Request) bool{
		"lease request": isLeaseRequest,
		"fill":          func(r respproxy.Request) bool { return slices.Contains(r[0], "fill") },
	} {
		t.Run(name, func(t *testing.T) {
			var (
				batch             sync.WaitGroup
				stalled, unblock  = make(chan struct{}, 10), make(chan struct{})
				healthyServer     = redistest.Start(t)
				stalledShardProxy = assert.Must(respproxy.Start(redistest.Start(t).Addr()))
			)
			defer stalledShardProxy.Close()
			stalledShardProxy.SetRule(func(r respproxy.Request) respproxy.Action {
				if !isStalled(r) {
					return respproxy.Forward()
				}
				stalled <- struct{}{}
				return respproxy.ApplyThenStall(unblock)
			})
			ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": healthyServer.Addr(), "b": stalledShardProxy.Addr()}, ReadTimeout: time.Minute})
			defer ring.Close()
			keysByAddr := map[string]string{}
			for i := range 50 {
				keysByAddr[assert.Must(ring.GetShardClientForKey(fmt.Sprint(i))).Options().Addr] = fmt.Sprint(i)
			}
			healthyKey, stalledKey := keysByAddr[healthyServer.Addr()], keysByAddr[stalledShardProxy.Addr()]

			f := newStringField(assert.Must(fieldcache.New(ring)), "f", fixedHour, hourLease)
			batch.Go(func() {
				assert.NoError(t, assert.GetError(f.GetOrLoadMany(t.Context(), []string{stalledKey, healthyKey}, echoKeys)))
			})
			<-stalled
			v, err := f.GetOrLoad(withDeadlockTimeout(t), healthyKey, returnValue("other"))
			close(unblock)
			batch.Wait()
			assert.NoError(t, err)
			assert.Equal(t, v, healthyKey)
		})
	}
}
