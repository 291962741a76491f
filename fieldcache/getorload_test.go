package fieldcache_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestField_GetOrLoad_OneLoadServesAllCallersAndCaches(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var (
			fields    []*fieldcache.Field[[]byte]
			loadCount atomic.Int32
		)
		for range 4 {
			fields = append(fields, assert.Must(fieldcache.NewField(newCache(e), "f", fieldcache.Bytes(), fixedHour, hourLease)))
		}
		assert.RunConcurrently(e, 100, func(caller int) {
			v := assert.Must(fields[caller%4].GetOrLoad(e.Ctx, e.Key("h"), func(context.Context) ([]byte, error) {
				loadCount.Add(1)
				time.Sleep(20 * time.Millisecond)
				return []byte("v"), nil
			}))
			assert.Equal(e, string(v), "v")
			v[0] = 'x' // A shared slice would fail the assertion above, and the race detector.
		})
		assert.Equal(e, loadCount.Load(), 1)
		assert.Equal(e, listStoredFields(e, e.Key("h")), []string{"f"})
		assert.Equal(e, mustGet(fields[0].Get(e.Ctx, e.Key("h"))), newHit([]byte("v")))
		e.AssertTTLNear(assert.Must(fields[0].TTL(e.Ctx, e.Key("h"))).Remaining.Milliseconds(), time.Hour)
	})
}

func TestField_GetOrLoad_InvalidatedLoadIsNotStored(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, other *fieldcache.Cache) {
		remote := newStringField(other, "f", fixedHour)
		for name, invalidate := range map[string]func(key string){
			"Set":    func(key string) { assert.NoError(e, remote.Set(e.Ctx, key, "new")) },
			"Delete": func(key string) { assert.NoError(e, remote.Delete(e.Ctx, key)) },
			"DEL":    func(key string) { e.Do("del", key) },
			"expired Set": func(key string) {
				assert.NoError(e, remote.WithTTL(suite.ShortTTL).Set(e.Ctx, key, "new"))
				e.ExpireShortTTL()
			},
		} {
			for _, loadAgain := range []bool{false, true} {
				var recorder eventRecorder
				f, key := newStringField(newCache(e, recorder.newOption()), "f", fixedHour), e.Key(name)
				e.Do("del", key)
				stale := startBlockedLoad(e.Ctx, f, key, returnValue("old"))
				invalidate(key)
				if loadAgain {
					assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("new"))), "new")
				}
				assert.Equal(e, assert.Must(stale.finish()), "old")
				assert.True(e, mustGet(f.Get(e.Ctx, key)).Value != "old", "%s: the stale value was stored", name)
				assert.True(e, recorder.countKind(fieldcache.FillRejected) == 1, "%s: events %v", name, recorder.listKinds())
			}
		}
	}))
}

func TestField_GetOrLoad_MissReturnsTheDecodedValue(t *testing.T) {
	type user struct {
		Name   string
		Secret string `json:"-"`
	}
	suite.Run(t, func(e *suite.Env) {
		f := assert.Must(fieldcache.NewField(newCache(e), "f", fieldcache.JSON[user](), fixedHour))
		actual := assert.Must(f.GetOrLoad(e.Ctx, e.Key("h"), func(context.Context) (user, error) { return user{"a", "b"}, nil }))
		assert.Equal(e, actual, user{Name: "a"})
	})
}

func TestField_GetOrLoad_StoresForeverField(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		assert.Must(newStringField(newCache(e), "f", fieldcache.Forever()).GetOrLoad(e.Ctx, e.Key("h"), returnValue(suite.BinaryText)))
		assert.Equal(e, e.Hash(e.Key("h")), map[string]string{"f": suite.BinaryText})
		assert.Equal(e, e.FieldTTL(e.Key("h"), "f"), -1)
	}, suite.NeedsFieldTTL)
}

func TestField_GetOrLoad_EachCallerObeysItsOwnContext(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f, key := newStringField(newCache(e), "f", slidingHour, hourLease), e.Key("h")
		firstCtx, cancelFirst := context.WithCancel(e.Ctx)
		first := startBlockedLoad(firstCtx, f, key, func(ctx context.Context) (string, error) { return "v", ctx.Err() })
		shortCtx, cancel := context.WithTimeout(e.Ctx, 20*time.Millisecond)
		defer cancel()
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(shortCtx, key, returnValue("other"))), context.DeadlineExceeded)
		e.AssertTTLNear(getFieldTTL(e, key, leaseField), time.Hour)
		assert.RunConcurrently(e, 5, func(caller int) {
			if caller > 0 {
				assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("other"))), "v")
				return
			}
			cancelFirst()
			first.caller.Wait()
			assert.ErrorIs(e, assert.GetError(first.finish()), context.Canceled)
		})
	})
}

func TestField_GetOrLoad_ErrorsAreNotCached(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f, key := newStringField(newCache(e), "f", fixedHour), e.Key("h")
		for _, expected := range []error{errSource, rediskit.ErrNotFound} {
			assert.RunConcurrently(e, 10, func(int) {
				assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, key, returnError(expected))), expected)
			})
			assert.Equal(e, e.Exists(key), false)
		}
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, key, nil)), rediskit.ErrInvalid)
	})
}

func TestField_GetOrLoad_WithNotFoundTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", slidingHour, fieldcache.WithNotFoundTTL(10*time.Minute))
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, key, returnError(rediskit.ErrNotFound))), rediskit.ErrNotFound)
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, key, returnValue("v"))), rediskit.ErrNotFound)
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), miss)
		e.AssertTTLNear(getFieldTTL(e, key, leaseField), 10*time.Minute)
		assert.NoError(e, f.Delete(e.Ctx, key))

		f = newStringField(c, "f", fixedHour, fieldcache.WithNotFoundTTL(suite.ShortTTL))
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, key, returnError(rediskit.ErrNotFound))), rediskit.ErrNotFound)
		e.ExpireShortTTL()
		assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("v"))), "v")
	})
}

func TestField_GetOrLoad_ReloadsCorruptValue(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var recorder eventRecorder
		f, key := assert.Must(fieldcache.NewField(newCache(e, recorder.newOption()), "f", fieldcache.Int64(), fixedHour)), e.Key("h")
		e.Do("hset", key, "f", "")
		for range 2 {
			assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, func(context.Context) (int64, error) { return 7, nil })), 7)
		}
		assert.Equal(e, recorder.listKinds(), []fieldcache.EventKind{fieldcache.PathChosen, fieldcache.Corrupt, fieldcache.Loaded, fieldcache.Hit})
	})
}

// marshalOnly is an integer that encodes as a string, and has no method to decode that.
type marshalOnly int

func (marshalOnly) MarshalText() ([]byte, error) { return []byte("text"), nil }

func TestField_GetOrLoad_KeepsCorruptValueUntilALoadSucceeds(t *testing.T) {
	// A report with a Cause encodes, but does not decode.
	type report struct{ Cause *marshalOnly }
	suite.Run(t, func(e *suite.Env) {
		f, key := assert.Must(fieldcache.NewField(newCache(e), "f", fieldcache.JSON[report](), fixedHour)), e.Key("h")
		e.Do("hset", key, "f", "null")
		assert.ErrorIs(e, assert.GetError2(f.Get(e.Ctx, key)), rediskit.ErrCorrupt)
		assert.ErrorIs(e, assert.GetError(f.GetOrLoad(e.Ctx, key, func(context.Context) (report, error) { return report{}, errSource })), errSource)
		assert.RunConcurrently(e, 5, func(int) {
			err := assert.GetError(f.GetOrLoad(e.Ctx, key, func(context.Context) (report, error) { return report{new(marshalOnly)}, nil }))
			assert.ErrorIs(e, err, rediskit.ErrCorrupt)
		})
		assert.Equal(e, e.Hash(key), map[string]string{"f": "null"})
	})
}

func TestField_GetOrLoad_ReturnsValueThatCannotBeStored(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var recorder eventRecorder
		c, key := newCache(e, recorder.newOption()), e.Key("h")
		load := startBlockedLoad(e.Ctx, newStringField(c, "f", fixedHour), key, returnValue("v"))
		e.Do("set", key, "another type")
		assert.Equal(e, assert.Must(load.finish()), "v")
		assert.Equal(e, recorder.listKinds(), []fieldcache.EventKind{fieldcache.PathChosen, fieldcache.Miss, fieldcache.Loaded, fieldcache.FillFailed})

		unencodable := assert.Must(fieldcache.NewField(c, "f", fieldcache.JSON[func() int](), fixedHour))
		assert.RunConcurrently(e, 3, func(int) {
			v := assert.Must(unencodable.GetOrLoad(e.Ctx, e.Key("other"), func(context.Context) (func() int, error) { return func() int { return 1 }, nil }))
			assert.Equal(e, v(), 1)
		})
	})
}

func TestField_WithTTLFrom_AppliesToLoadsAndWrites(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", fixedHour).WithTTLFrom(func(v string) time.Duration { return assert.Must(time.ParseDuration(v)) })
		assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("0s"))), "0s")
		assert.Equal(e, e.Exists(key), false)
		assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("5m")))
		e.AssertTTLNear(assert.Must(f.TTL(e.Ctx, key)).Remaining.Milliseconds(), 5*time.Minute)
		assert.NoError(e, f.WithTTL(3*time.Hour).Set(e.Ctx, key, "v"))
		e.AssertTTLNear(assert.Must(f.TTL(e.Ctx, key)).Remaining.Milliseconds(), 3*time.Hour)
		assert.ErrorIs(e, f.Set(e.Ctx, key, "-1s"), rediskit.ErrInvalid)
		assert.ErrorIs(e, newStringField(c, "f", slidingHour).WithTTL(time.Minute).Set(e.Ctx, key, "v"), rediskit.ErrInvalid)
	})
}

func TestField_GetOrLoad_RejectsRecursiveLoad(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		ctx, f := withDeadlockTimeout(e.T), newStringField(newCache(e), "f", fixedHour, hourLease)
		a, b, other := e.Key("a"), e.Key("b"), e.Key("other")
		var loaderCtx context.Context
		assert.Must(f.GetOrLoadMany(ctx, []string{a, b}, func(ctx context.Context, missing []string) (map[string]string, error) {
			loaderCtx = context.WithoutCancel(ctx)
			assert.ErrorIs(e, assert.GetError(f.GetOrLoad(ctx, b, returnValue("v"))), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError(f.GetOrLoad(ctx, other, func(ctx context.Context) (string, error) {
				return "", assert.GetError(f.GetOrLoadMany(ctx, []string{a}, echoKeys))
			})), rediskit.ErrInvalid)
			assert.Equal(e, assert.Must(f.Named("g").GetOrLoad(ctx, a, returnValue("v"))), "v")
			return echoKeys(ctx, missing)
		}))
		assert.NoError(e, f.Delete(ctx, a))
		assert.Equal(e, assert.Must(f.GetOrLoad(loaderCtx, a, returnValue("later"))), "later")
	})
}

func TestField_GetOrLoad_WaitersShareOnePoll(t *testing.T) {
	var pollCount atomic.Int64
	rdb := startProxiedServer(t, countLeaseRequests(&pollCount))
	rdb.HSet(t.Context(), "h", leaseField, "lease:other")
	f := newStringField(assert.Must(fieldcache.New(rdb)), "f", fixedHour)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	assert.RunConcurrently(t, 200, func(int) {
		assert.ErrorIs(t, assert.GetError(f.GetOrLoad(ctx, "h", returnValue("v"))), context.DeadlineExceeded)
	})
	assert.True(t, pollCount.Load() < 20, "%d polls", pollCount.Load())
}

func TestField_GetOrLoad_LeavesNothingRunningInSynctestBubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, newProcess := startBubbleServer(t)
		var loadCount atomic.Int64
		fields := []*fieldcache.Field[string]{newStringField(newProcess(), "f", fixedHour), newStringField(newProcess(), "f", fixedHour)}
		assert.RunConcurrently(t, 10, func(caller int) {
			assert.Equal(t, assert.Must(fields[caller%2].GetOrLoad(t.Context(), "h", func(context.Context) (string, error) {
				loadCount.Add(1)
				time.Sleep(9 * time.Second)
				return "v", nil
			})), "v")
		})
		assert.Equal(t, loadCount.Load(), 1)
	})
}

func TestField_GetOrLoad_LimitsLoadsWithoutWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, newProcess := startBubbleServer(t)
		c := newProcess()
		f := newStringField(c, "f", fixedHour)
		var runningCount atomic.Int64
		assert.RunConcurrently(t, 110, func(caller int) {
			for i := range 10 {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
				assert.ErrorIs(t, assert.GetError(f.GetOrLoad(ctx, fmt.Sprint(caller, "/", i), func(ctx context.Context) (string, error) {
					runningCount.Add(1)
					defer runningCount.Add(-1)
					<-ctx.Done()
					return "", ctx.Err()
				})), context.DeadlineExceeded)
				cancel()
			}
		})
		synctest.Wait()
		assert.Equal(t, runningCount.Load(), 1000)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, c.Shutdown(ctx), context.Canceled)
	})
}
