package fieldcache_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

var localHour = fieldcache.WithLocalTTL(time.Hour)

func TestLocalOptions_RejectInvalidArguments(t *testing.T) {
	_, rdb, cache := startServer(t)
	for expected, err := range map[string]error{
		"got Sliding":        assert.GetError(fieldcache.NewField(cache, "f", fieldcache.String(), slidingHour, localHour)),
		"WithLocalTTL: d":    assert.GetError(fieldcache.NewField(cache, "f", fieldcache.String(), fixedHour, fieldcache.WithLocalTTL(30))),
		"maxBytes must be >": assert.GetError(fieldcache.New(rdb, fieldcache.WithLocalCacheSize(64))),
		"keyPrefixes":        assert.GetError(fieldcache.New(rdb, fieldcache.WithInvalidation(make([]string, 1001)...))),
	} {
		assert.ErrorIs(t, err, rediskit.ErrInvalid)
		assert.True(t, strings.Contains(err.Error(), expected), "error %q lacks %q", err, expected)
	}
}

func TestWithLocalTTL_HitsSendNoCommand(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f := newStringField(newCache(e), "f", fixedHour, localHour)
		keys := []string{e.KeyWithTag("a"), e.KeyWithTag("b"), e.KeyWithTag("a")}
		expected := assert.Must(f.GetOrLoadMany(e.Ctx, keys, echoKeys))
		e.AssertCommands("", func() {
			assert.Equal(e, assert.Must(f.GetMany(e.Ctx, keys)), []fieldcache.Result[string]{newHit(keys[0]), newHit(keys[1]), newHit(keys[0])})
			assert.Equal(e, mustGet(f.Get(e.Ctx, keys[0])), newHit(keys[0]))
			assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, keys[1], returnError(errSource))), keys[1])
			assert.Equal(e, assert.Must(f.GetOrLoadMany(e.Ctx, keys, echoKeys)), expected)
		})

		e.Do("del", keys[0])
		assert.Equal(e, mustGet(f.Peek(e.Ctx, keys[0])), miss)
		assert.Equal(e, mustGet(f.Named("g").Get(e.Ctx, keys[1])), miss)
		e.Do("hset", keys[1], "g", "a miss is not cached")
		assert.Equal(e, mustGet(f.Named("g").Get(e.Ctx, keys[1])), newHit("a miss is not cached"))

		canceledCtx, cancel := context.WithCancel(e.Ctx)
		cancel()
		assert.ErrorIs(e, assert.GetError2(f.Get(canceledCtx, keys[0])), context.Canceled)
		assert.ErrorIs(e, assert.GetError2(f.Named(leaseField).Get(e.Ctx, keys[0])), rediskit.ErrInvalid)
	})
}

func TestWithLocalTTL_ForeverFieldWorksOnEveryServer(t *testing.T) {
	suite.RunOnAllVersions(t, func(e *suite.Env) {
		f := newStringField(assert.Must(fieldcache.New(e.Redis)), "f", fieldcache.Forever(), localHour)
		assert.NoError(e, f.Set(e.Ctx, e.Key("k"), "v"))
		e.AssertCommands("", func() { assert.Equal(e, mustGet(f.Get(e.Ctx, e.Key("k"))), newHit("v")) })
	})
}

func TestWithLocalTTL_ChangeOnAnotherCacheOfClientInvalidates(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var events eventRecorder
		local, cache := newStringField(newCache(e, events.newOption()), "f", fixedHour, localHour), newCache(e)
		f, sliding := newStringField(cache, "f", fixedHour), newStringField(cache, "f", slidingHour)
		for name, change := range map[string]func(key string) error{
			"Set":          func(key string) error { return f.Set(e.Ctx, key, "new") },
			"Write":        func(key string) error { return cache.Write(e.Ctx, key, f.Named("g").To("new"), f.To("new")) },
			"WriteWhile":   func(key string) error { return assert.GetError(cache.WriteWhile(e.Ctx, key, f, f.To("new"))) },
			"Delete":       func(key string) error { return f.Delete(e.Ctx, key) },
			"GetAndDelete": func(key string) error { return assert.GetError2(f.GetAndDelete(e.Ctx, key)) },
			"Clear":        func(key string) error { return cache.Clear(e.Ctx, key) },
			"sliding Get":  func(key string) error { return assert.GetError2(sliding.Get(e.Ctx, key)) },
			"Expire": func(key string) error {
				return assert.GetError(cache.Expire(e.Ctx, key, time.Minute, fieldcache.Always, "f"))
			},
			"SetMany":    func(key string) error { return f.SetMany(e.Ctx, map[string]string{key: "new", e.Key("other"): "new"}) },
			"DeleteMany": func(key string) error { return f.DeleteMany(e.Ctx, []string{e.Key("other"), key}) },
			"Modify": func(key string) error {
				return assert.GetError(f.Modify(e.Ctx, key, func(string, bool) (string, error) { return "new", nil }))
			},
		} {
			key := e.Key(name)
			assert.NoError(e, f.Set(e.Ctx, key, "old"))
			assert.Equal(e, mustGet(local.Get(e.Ctx, key)), newHit("old"))
			assert.NoError(e, change(key))
			assert.Equal(e, mustGet(local.Get(e.Ctx, key)), mustGet(f.Peek(e.Ctx, key)))
			assert.True(e, events.countKind(fieldcache.LocalHit) == 0, "Get after %s was a local hit", name)
		}
	})
}

func TestWithLocalTTL_RenewalOfSiblingFieldKeepsEntry(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cache, key := newCache(e), e.Key("session")
		theme, user := newStringField(cache, "theme", fixedHour, localHour), newStringField(cache, "user", slidingHour)
		assert.NoError(e, cache.Write(e.Ctx, key, theme.To("dark"), user.To("42")))
		mustGet(theme.Get(e.Ctx, key))
		mustGet(user.Get(e.Ctx, key))
		e.AssertCommandsOnce("", func() { assert.Equal(e, mustGet(theme.Get(e.Ctx, key)), newHit("dark")) })
	})
}

func TestWithLocalTTL_WriteWithUnknownOutcomeIsSeenWhenAppliedLate(t *testing.T) {
	server, _, _ := startServer(t)
	proxy := assert.Must(respproxy.Start(server.Addr()))
	t.Cleanup(proxy.Close)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = rdb.Close() })
	f := newStringField(assert.Must(fieldcache.New(rdb)), "f", fixedHour, localHour)
	for key, write := range map[string]func(key string) error{
		"Set":        func(key string) error { return f.Set(t.Context(), key, "new") },
		"Delete":     func(key string) error { return f.Delete(t.Context(), key) },
		"SetMany":    func(key string) error { return f.SetMany(t.Context(), map[string]string{key: "new", "other": "new"}) },
		"DeleteMany": func(key string) error { return f.DeleteMany(t.Context(), []string{"other", key}) },
	} {
		assert.NoError(t, f.Set(t.Context(), key, "old"))
		assert.Equal(t, mustGet(f.Get(t.Context(), key)), newHit("old"))
		proxy.SetRule(respproxy.WithKeys(respproxy.DelayThenFail("upstream failure")))
		assert.ErrorIs(t, write(key), rediskit.ErrOutcomeUnknown)
		proxy.SetRule(nil)
		assert.Equal(t, mustGet(f.Get(t.Context(), key)), newHit("old"))
		assert.Must(proxy.DeliverDelayed())
		assert.True(t, mustGet(f.Get(t.Context(), key)).Value != "old", "Get returned the value from before %s", key)
	}
}

func TestWithLocalTTL_ReadInFlightDuringWriteIsNotKept(t *testing.T) {
	var isFirstRead atomic.Bool
	readSent, release := make(chan struct{}), make(chan struct{})
	rdb := startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if r.Name() == "hpttl" && isFirstRead.Swap(false) { // HGET has run.
			close(readSent)
			<-release
		}
		return respproxy.Forward()
	})
	f := newStringField(assert.Must(fieldcache.New(rdb, fieldcache.WithoutBatching())), "f", fixedHour, localHour)
	assert.NoError(t, f.Set(t.Context(), "k", "old"))
	isFirstRead.Store(true)
	assert.RunConcurrently(t, 2, func(caller int) {
		if caller == 0 {
			mustGet(f.Get(t.Context(), "k"))
			return
		}
		defer close(release)
		<-readSent
		assert.NoError(t, f.Set(t.Context(), "k", "new"))
		assert.Equal(t, mustGet(f.Get(withDeadlockTimeout(t), "k")), newHit("new"))
	})
	assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("new"))
}

func TestWithLocalTTL_RejectedFillIsNotKept(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f, key := newStringField(newCache(e), "f", fixedHour, localHour), e.Key("k")
		load := startBlockedLoad(e.Ctx, f, key, returnValue("outdated"))
		e.Do("del", key)
		assert.Equal(e, assert.Must(load.finish()), "outdated")
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), miss)
	})
}

// runLocalInBubble runs test with native and with emulated field TTLs. Each Cache from newProcess
// has a client of its own. No Cache is shut down, so a goroutine of the local tier would fail the test.
func runLocalInBubble(t *testing.T, test func(t *testing.T, server *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache)) {
	for name, version := range map[string]redistest.Version{"native": redistest.Redis88, "emulated": redistest.Redis72} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := redistest.StartInMemory(t)
				server.PoseAs(version)
				server.FollowRealTime()
				test(t, server, func(opts ...fieldcache.Option) *fieldcache.Cache {
					return assert.Must(fieldcache.New(server.NewClient(t), append(opts, fieldcache.WithKeyTTL(time.Hour))...))
				})
			})
		})
	}
}

func TestWithLocalTTL_EndsAtLocalTTLOrFieldDeadline(t *testing.T) {
	runLocalInBubble(t, func(t *testing.T, _ *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
		cache, writer := newProcess(), newStringField(newProcess(), "f", fixedHour)
		f, strict := newStringField(cache, "f", fixedHour, fieldcache.WithLocalTTL(time.Minute)), newStringField(cache, "f", fixedHour, fieldcache.WithLocalTTL(time.Second))
		assert.NoError(t, writer.Set(t.Context(), "k", "first"))
		mustGet(f.Get(t.Context(), "k"))
		assert.NoError(t, writer.Set(t.Context(), "k", "second"))
		time.Sleep(time.Minute - 1)
		assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("first"))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("second"))

		assert.NoError(t, writer.WithTTL(10*time.Second).Set(t.Context(), "k", "third"))
		time.Sleep(time.Second)
		assert.Equal(t, mustGet(strict.Get(t.Context(), "k")), newHit("third"))
		time.Sleep(9*time.Second + time.Millisecond)
		assert.Equal(t, mustGet(f.Get(t.Context(), "k")), miss)
	})
}

func TestWithLocalTTL_HitStartsDueRefresh(t *testing.T) {
	runLocalInBubble(t, func(t *testing.T, _ *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
		f := newStringField(newProcess(), "f", fixedHour, localHour, fieldcache.WithRefreshAhead(time.Minute))
		assert.NoError(t, f.Set(t.Context(), "k", "old"))
		assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "k", returnError(errSource))), "old")
		time.Sleep(time.Hour - time.Minute)
		assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "k", returnValue("new"))), "old")
		time.Sleep(time.Second)
		assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("new"))
	})
}

func TestWithLocalTTL_CachesNotFoundMarkerUntilItsDeadline(t *testing.T) {
	runLocalInBubble(t, func(t *testing.T, server *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
		f := newStringField(newProcess(), "f", fixedHour, localHour, fieldcache.WithNotFoundTTL(time.Minute))
		for range 2 {
			for _, key := range []string{"expires", "written"} {
				assert.ErrorIs(t, assert.GetError(f.GetOrLoad(t.Context(), key, returnError(rediskit.ErrNotFound))), rediskit.ErrNotFound)
			}
		}
		server.SetLatency(time.Second)
		startedAt := time.Now()
		assert.ErrorIs(t, assert.GetError(f.GetOrLoad(t.Context(), "expires", returnValue("v"))), rediskit.ErrNotFound)
		assert.Equal(t, len(assert.Must(f.GetOrLoadMany(t.Context(), []string{"expires", "written"}, echoKeys))), 0)
		assert.Equal(t, mustGet(f.Get(t.Context(), "expires")), miss)
		assert.Equal(t, time.Since(startedAt), 0)
		server.SetLatency(0)

		assert.NoError(t, f.Set(t.Context(), "written", "v"))
		assert.Equal(t, mustGet(f.Get(t.Context(), "written")), newHit("v"))
		time.Sleep(time.Minute + time.Millisecond)
		assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "expires", returnValue("v"))), "v")
	})
}

func TestWithLocalTTL_ConcurrentMissesShareOneRead(t *testing.T) {
	runLocalInBubble(t, func(t *testing.T, server *redistest.Server, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
		codec := &countingCodec[string]{Codec: fieldcache.String()}
		f := assert.Must(fieldcache.NewField(newProcess(fieldcache.WithoutBatching()), "f", codec, fixedHour, localHour))
		assert.NoError(t, f.Set(t.Context(), "k", "v"))
		server.SetLatency(100 * time.Millisecond)
		assert.RunConcurrently(t, 50, func(caller int) {
			time.Sleep(time.Duration(caller) * time.Millisecond)
			assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit("v"))
		})
		assert.Equal(t, codec.decodeCount.Load(), 1)
	})
}

type countingCodec[V any] struct {
	fieldcache.Codec[V]
	decodeCount atomic.Int64
}

func (c *countingCodec[V]) Decode(text string) (V, error) {
	c.decodeCount.Add(1)
	return c.Codec.Decode(text)
}

// countDecodes stores v, and returns the number of Decode calls in three Gets. It passes each result to mutate.
func countDecodes[V any](t *testing.T, cache *fieldcache.Cache, newValue func() V, mutate func(*V)) int64 {
	codec := &countingCodec[V]{Codec: fieldcache.JSON[V]()}
	f := assert.Must(fieldcache.NewField(cache, "f", codec, fixedHour, localHour))
	assert.NoError(t, f.Set(t.Context(), "k", newValue()))
	for range 3 {
		actual := mustGet(f.Get(t.Context(), "k"))
		assert.Equal(t, actual, newHit(newValue()))
		mutate(&actual.Value)
	}
	return codec.decodeCount.Load()
}

func TestWithLocalTTL_ReturnsCallersOwnCopy(t *testing.T) {
	type flat struct {
		Name   string
		Scores [2]int
	}
	type nested struct{ Groups [1]struct{ Tags []string } }
	_, _, cache := startServer(t)
	assert.Equal(t, countDecodes(t, cache, func() flat { return flat{"a", [2]int{1, 2}} }, func(v *flat) { v.Scores[0]++ }), 1)
	assert.Equal(t, countDecodes(t, cache, func() *flat { return &flat{Name: "a"} }, func(v **flat) { (*v).Name = "b" }), 3)
	assert.Equal(t, countDecodes(t, cache, func() map[string]int { return map[string]int{"a": 1} }, func(v *map[string]int) { clear(*v) }), 3)
	assert.Equal(t, countDecodes(t, cache, func() (v nested) { v.Groups[0].Tags = []string{"a"}; return v }, func(v *nested) { v.Groups[0].Tags[0] = "b" }), 3)
}

func TestWithLocalTTL_DeclarationsOfOneNameUseTheirOwnCodecs(t *testing.T) {
	_, _, cache := startServer(t)
	quoted, raw := assert.Must(fieldcache.NewField(cache, "f", fieldcache.JSON[string](), fixedHour, localHour)), newStringField(cache, "f", fixedHour, localHour)
	number := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fixedHour, localHour))
	assert.NoError(t, quoted.Set(t.Context(), "k", "v"))
	assert.Equal(t, mustGet(quoted.Get(t.Context(), "k")), newHit("v"))
	assert.Equal(t, mustGet(raw.Get(t.Context(), "k")), newHit(`"v"`))
	assert.ErrorIs(t, assert.GetError2(number.Get(t.Context(), "k")), rediskit.ErrCorrupt)
	assert.Equal(t, assert.Must(number.GetOrLoad(t.Context(), "k", func(context.Context) (int64, error) { return 7, nil })), 7)
	assert.Equal(t, mustGet(raw.Get(t.Context(), "k")), newHit("7"))
}

func TestWithLocalTTL_StringHitDoesNotAllocate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, newProcess := startBubbleServer(t)
		for _, option := range []fieldcache.Option{nil, fieldcache.WithObserver(func(context.Context, fieldcache.Event) {})} {
			f, ctx, load := newStringField(newProcess(option), "f", fixedHour, localHour), t.Context(), returnError(errSource)
			assert.NoError(t, f.Set(ctx, "k", "value"))
			assert.Equal(t, testing.AllocsPerRun(1000, func() {
				mustGet(f.Get(ctx, "k"))
				assert.Must(f.GetOrLoad(ctx, "k", load))
			}), 0)
		}
	})
}

func TestWithLocalTTL_ReportsLocalHits(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var (
			tracer lastCallTracer
			events eventRecorder
		)
		f, keys := newStringField(newCache(e, fieldcache.WithTracer(&tracer), events.newOption()), "f", fixedHour, localHour), e.Keys(3)
		assert.NoError(e, errors.Join(f.Set(e.Ctx, keys[0], "v"), f.Set(e.Ctx, keys[1], "v")))
		mustGet(f.Get(e.Ctx, keys[0]))
		mustGet(f.Get(e.Ctx, keys[0]))
		assert.Equal(e, *tracer.result.Load(), rediskit.CallResult{Outcome: rediskit.OutcomeOK, Hits: 1, LocalHits: 1})
		assert.Must(f.GetMany(e.Ctx, keys))
		result := tracer.result.Load()
		assert.Equal(e, []int{result.Hits, result.LocalHits, result.Misses}, []int{2, 1, 1})
		assert.Equal(e, []int{events.countKind(fieldcache.Hit), events.countKind(fieldcache.LocalHit)}, []int{2, 2})
	})
}

func TestWithLocalCacheSize_BoundsStoredBytes(t *testing.T) {
	_, rdb, _ := startServer(t)
	f := newStringField(assert.Must(fieldcache.New(rdb, fieldcache.WithLocalCacheSize(100_000))), "f", fixedHour, localHour)
	keys := make([]string, 100)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
		assert.NoError(t, f.Set(t.Context(), keys[i], strings.Repeat("v", 10_000)))
	}
	assert.Must(f.GetMany(t.Context(), keys))
	assert.NoError(t, rdb.FlushAll(t.Context()).Err())
	hitCount := 0
	for _, result := range assert.Must(f.GetMany(t.Context(), keys)) {
		if result.Found {
			hitCount++
		}
	}
	assert.True(t, hitCount >= 5 && hitCount <= 10, "%d values of 10 kB are cached, expected 5 to 10", hitCount)
}

func TestWithInvalidation_ReadsRedisWhereTrackingIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events eventRecorder
		rdb, newProcess := startBubbleServer(t)
		cache := newProcess(fieldcache.WithInvalidation(), events.newOption())
		f := newStringField(cache, "f", fixedHour, localHour)
		for _, value := range []string{"first", "second"} {
			assert.NoError(t, rdb.HSet(t.Context(), "k", "f", value).Err())
			assert.Equal(t, mustGet(f.Get(t.Context(), "k")), newHit(value))
		}
		assert.NoError(t, cache.Shutdown(t.Context()))
		assert.Equal(t, events.countKind(fieldcache.InvalidationFailed), 1)
	})
}
