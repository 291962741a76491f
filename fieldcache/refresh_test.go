package fieldcache_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestField_GetOrLoad_RefreshReplacesOnlyAnUnchangedValue(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c := newCache(e)
		writer := newStringField(c, "f", fixedHour)
		for name, test := range map[string]struct {
			change   func(key string)
			loadErr  error
			expected fieldcache.Result[string]
		}{
			"unchanged":    {func(string) {}, nil, newHit("reloaded")},
			"source error": {func(string) {}, errSource, newHit("old")},
			"not found":    {func(string) {}, rediskit.ErrNotFound, miss},
			"same bytes":   {func(key string) { assert.NoError(e, writer.Set(e.Ctx, key, "old")) }, nil, newHit("old")},
			"raw HSET":     {func(key string) { e.Do("hset", key, "f", "old") }, nil, newHit("old")},
			"raw HDEL":     {func(key string) { e.Do("hdel", key, "f") }, nil, miss},
			"Expire":       {func(key string) { assert.Must(c.Expire(e.Ctx, key, time.Hour, fieldcache.Always, "f")) }, nil, newHit("old")},
			"Delete":       {func(key string) { assert.NoError(e, writer.Delete(e.Ctx, key)) }, nil, miss},
			"GetAndDelete": {func(key string) { mustGet(writer.GetAndDelete(e.Ctx, key)) }, nil, miss},
			"Clear":        {func(key string) { assert.NoError(e, c.Clear(e.Ctx, key)) }, nil, miss},
		} {
			var (
				recorder  eventRecorder
				loadCount atomic.Int64
			)
			key, unblock, refresher := e.Key(name), make(chan struct{}), newCache(e, recorder.newOption())
			load := func(context.Context) (string, error) {
				loadCount.Add(1)
				<-unblock
				return "reloaded", test.loadErr
			}
			assert.NoError(e, writer.WithTTL(5*time.Minute).Set(e.Ctx, key, "old"))
			f := newStringField(refresher, "f", fixedHour, fieldcache.WithRefreshAhead(10*time.Minute))
			assert.RunConcurrently(e, 3, func(int) { assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, load)), "old") })
			assert.WaitUntil(e, "the refresh starts", func() bool { return loadCount.Load() == 1 })
			test.change(key)
			close(unblock)
			assert.NoError(e, refresher.Shutdown(e.Ctx))

			actual := mustGet(writer.Get(e.Ctx, key))
			assert.True(e, actual == test.expected && !hasLease(e, key), "%s: value %v, expected %v and no lease", name, actual, test.expected)
			isRejected := test.loadErr == nil && name != "unchanged"
			assert.True(e, isRejected == (recorder.countKind(fieldcache.FillRejected) == 1), "%s: events %v", name, recorder.listKinds())
		}
	})
}

// readRepeatedly calls GetOrLoad for the key "h" on each of fields every 50 ms.
func readRepeatedly(t *testing.T, duration time.Duration, load loader, fields ...*fieldcache.Field[string]) {
	for range duration / (50 * time.Millisecond) {
		for _, f := range fields {
			assert.Must(f.GetOrLoad(t.Context(), "h", load))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func TestField_GetOrLoad_RefreshWindowIsAtMostHalfTheTTL(t *testing.T) {
	const ttl = 45 * time.Second
	type field = *fieldcache.Field[string]
	window := fieldcache.WithRefreshAhead(time.Minute)
	for name, getFields := range map[string]func(c *fieldcache.Cache) (loading, reading field){
		"policy": func(c *fieldcache.Cache) (field, field) {
			f := newStringField(c, "f", fieldcache.Fixed(ttl), fieldcache.WithRefreshAhead(ttl-time.Second))
			return f, f
		},
		"WithTTL": func(c *fieldcache.Cache) (field, field) {
			f := newStringField(c, "f", fixedHour, window).WithTTL(ttl)
			return f, f
		},
		"WithTTL only for the load": func(c *fieldcache.Cache) (field, field) {
			f := newStringField(c, "f", fixedHour, window)
			return f.WithTTL(ttl), f
		},
		"WithTTLFrom": func(c *fieldcache.Cache) (field, field) {
			f := newStringField(c, "f", fixedHour, window).WithTTLFrom(func(string) time.Duration { return ttl })
			return f, f
		},
		"WithTTLFrom and a deadline": func(c *fieldcache.Cache) (field, field) {
			f := newStringField(c, "f", fixedHour, window).WithTTLFrom(func(v string) time.Duration { return time.Until(assert.Must(time.Parse(time.RFC3339Nano, v))) })
			return f, f
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, newProcess := startBubbleServer(t)
				var loadCount atomic.Int64
				load := func(context.Context) (string, error) {
					loadCount.Add(1)
					return time.Now().Add(ttl).Format(time.RFC3339Nano), nil
				}
				loading, _ := getFields(newProcess())
				_, reading := getFields(newProcess())
				assert.Must(loading.GetOrLoad(t.Context(), "h", load))
				readRepeatedly(t, time.Second, load, reading)
				time.Sleep(ttl/2 - 1500*time.Millisecond)
				readRepeatedly(t, 400*time.Millisecond, load, reading)
				assert.Equal(t, loadCount.Load(), 1)
				readRepeatedly(t, time.Second, load, reading)
				assert.Equal(t, loadCount.Load(), 2)
			})
		})
	}
}

func TestField_GetOrLoad_FailingRefreshBacksOffAcrossProcesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rdb, newProcess := startBubbleServer(t)
		var (
			fields    []*fieldcache.Field[string]
			loadCount atomic.Int64
		)
		for range 4 {
			fields = append(fields, newStringField(newProcess(), "f", fixedHour, fieldcache.WithRefreshAhead(time.Minute)))
		}
		assert.NoError(t, fields[0].WithTTL(time.Minute).Set(t.Context(), "h", "old"))
		readRepeatedly(t, 2*time.Second, func(context.Context) (string, error) { loadCount.Add(1); return "", errSource }, fields...)
		assert.True(t, 3 <= loadCount.Load() && loadCount.Load() <= 5, "%d loads in 2s, expected 3 to 5", loadCount.Load())

		time.Sleep(5 * time.Second)
		readRepeatedly(t, 50*time.Millisecond, returnValue("new"), fields...)
		assert.Equal(t, rdb.HGetAll(t.Context(), "h").Val(), map[string]string{"f": "new"})
	})
}

func TestField_GetOrLoad_RefreshBackoffDoesNotDelayAMiss(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", fixedHour, fieldcache.WithRefreshAhead(10*time.Minute))
		assert.NoError(e, f.WithTTL(5*time.Minute).Set(e.Ctx, key, "old"))
		assert.Must(f.GetOrLoad(e.Ctx, key, returnError(errSource)))
		assert.NoError(e, c.Shutdown(e.Ctx))
		assert.True(e, strings.Contains(e.Hash(key)[leaseField], "refresh:1:"), "stored fields: %q", e.Hash(key))
		assert.Equal(e, assert.Must(f.List(e.Ctx, key, "")), map[string]string{"f": "old"})

		e.Do("hdel", key, "f")
		assert.Equal(e, assert.Must(f.GetOrLoad(withDeadlockTimeout(e.T), key, returnValue("new"))), "new")
		assert.Equal(e, listStoredFields(e, key), []string{"f"})
	})
}

func TestField_GetOrLoad_RefreshTakesOverOnlyFromDeadProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rdb, newProcess := startBubbleServer(t)
		newField := func(c *fieldcache.Cache) *fieldcache.Field[string] {
			return newStringField(c, "f", fixedHour, fieldcache.WithRefreshAhead(time.Minute), fieldcache.WithLease(5*time.Second))
		}
		first, second := newField(assert.Must(fieldcache.New(rdb))), newField(newProcess())
		assert.NoError(t, first.WithTTL(time.Minute).Set(t.Context(), "h", "old"))
		hung := startBlockedLoad(t.Context(), first, "h", returnValue("hung"))
		time.Sleep(6 * time.Second)
		readRepeatedly(t, 200*time.Millisecond, returnValue("new"), second)
		assert.Equal(t, mustGet(second.Get(t.Context(), "h")), newHit("old"))

		assert.NoError(t, rdb.Close())
		readRepeatedly(t, 2200*time.Millisecond, returnValue("new"), second)
		assert.Equal(t, mustGet(second.Get(t.Context(), "h")), newHit("new"))
		_, _ = hung.finish()
		time.Sleep(time.Minute)
	})
}

// lastCallTracer counts calls, and keeps the result of the latest.
type lastCallTracer struct {
	callCount atomic.Int64
	result    atomic.Pointer[rediskit.CallResult]
}

func (*lastCallTracer) StartCall(ctx context.Context, _ rediskit.Call) context.Context { return ctx }

func (t *lastCallTracer) EndCall(_ context.Context, _ rediskit.Call, result rediskit.CallResult) {
	t.callCount.Add(1)
	t.result.Store(&result)
}

func TestField_GetOrLoad_RefreshIsNotTracedWithItsCaller(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var tracer lastCallTracer
		f := newStringField(newCache(e, fieldcache.WithTracer(&tracer)), "f", fixedHour, fieldcache.WithRefreshAhead(10*time.Minute))
		untraced := newStringField(newCache(e), "f", fieldcache.Fixed(5*time.Minute))
		due, alsoDue, missing := e.Key("due"), e.Key("also due"), e.Key("missing")
		for _, key := range []string{due, alsoDue} {
			assert.NoError(e, untraced.Set(e.Ctx, key, "old"))
		}
		waitForRefresh := func(key string) {
			assert.WaitUntil(e, "the refresh is stored", func() bool { return mustGet(untraced.Get(e.Ctx, key)).Value == key })
		}
		getCounts := func() []int {
			result := tracer.result.Load()
			return []int{result.Hits, result.Misses, result.Loads}
		}
		assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, due, returnValue(due))), "old")
		waitForRefresh(due)
		assert.Equal(e, getCounts(), []int{1, 0, 0})

		// This call is still running when its refresh ends.
		assert.Must(f.GetOrLoadMany(e.Ctx, []string{alsoDue, missing}, func(ctx context.Context, keys []string) (map[string]string, error) {
			if keys[0] == missing {
				waitForRefresh(alsoDue)
			}
			return echoKeys(ctx, keys)
		}))
		assert.Equal(e, getCounts(), []int{1, 1, 1})
		assert.Equal(e, tracer.callCount.Load(), 2)
	})
}
