package fieldcache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/versioncheck"
)

// listWriteCalls returns each call that stores value in the absent field "f".
func listWriteCalls(ctx context.Context, c *fieldcache.Cache, value string) map[string]func(key string) error {
	f := newStringField(c, "f", fixedHour)
	return map[string]func(string) error{
		"Set":         func(key string) error { return f.Set(ctx, key, value) },
		"SetMany":     func(key string) error { return f.SetMany(ctx, map[string]string{key: value}) },
		"SetIfAbsent": func(key string) error { return assert.GetError(f.SetIfAbsent(ctx, key, value)) },
		"Modify":      func(key string) error { return assert.GetError(f.Modify(ctx, key, appendText(value))) },
		"Write":       func(key string) error { return c.Write(ctx, key, f.To(value), f.Named("g").To(value)) },
	}
}

func TestField_Set_ReplacesTTL(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key := e.Key("h")
		assert.NoError(e, newStringField(c, "f", fieldcache.Fixed(time.Hour+500*time.Microsecond)).Set(e.Ctx, key, "v"))
		e.AssertTTLNear(getFieldTTL(e, key, "f"), time.Hour+time.Millisecond)
		assert.NoError(e, c.Write(e.Ctx, key, newForeverField(e, "f").To("v")))
		assert.Equal(e, []int64{getFieldTTL(e, key, "f"), e.KeyTTL(key)}, []int64{-1, -1})
	}), suite.NotOnPlainMiniredis)
}

func TestField_Set_JitterOnlyShortensTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f, distinctMinutes := newStringField(newCache(e), "f", fieldcache.Fixed(10*time.Hour), fieldcache.WithJitter(0.5)), map[int64]bool{}
		for _, key := range e.Keys(20) {
			assert.NoError(e, f.Set(e.Ctx, key, "v"))
			minutes := getFieldTTL(e, key, "f") / 60_000
			assert.True(e, minutes >= 298 && minutes <= 600, "the TTL is %d minutes, expected 300 to 600", minutes)
			distinctMinutes[minutes] = true
		}
		assert.True(e, len(distinctMinutes) > 5, "%d distinct TTLs, expected more than 5", len(distinctMinutes))
	})
}

func TestField_Writes_InvalidateLoad(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		f := newStringField(c, "f", fixedHour)
		for name, write := range listWriteCalls(e.Ctx, c, "new") {
			key := e.Key(name)
			assert.Must(f.GetOrLoad(e.Ctx, key, func(context.Context) (string, error) {
				// With the value gone, as after its expiry, only the missing lease can reject the fill.
				return "stale", errors.Join(write(key), e.Redis.HDel(e.Ctx, key, "f").Err())
			}))
			assert.Equal(e, mustGet(f.Get(e.Ctx, key)), miss)
		}
	}))
}

func TestField_Writes_InterruptedWriteAllowsNoStaleFill(t *testing.T) {
	// Requests on the key "h" fail once remainingRequests is zero. A negative count is unlimited.
	var remainingRequests atomic.Int64
	rdb := startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if !slices.Contains(r.Keys(), "h") {
			return respproxy.Forward()
		}
		if remainingRequests.Load() == 0 {
			return respproxy.Reject("ERR upstream failure")
		}
		remainingRequests.Add(-1)
		return respproxy.Forward()
	})
	ctx, f := t.Context(), newStringField(assert.Must(fieldcache.New(rdb)), "f", fixedHour)
	for _, disabled := range [][]versioncheck.Feature{nil, {versioncheck.HSetEx}, {versioncheck.HSetEx, versioncheck.Transactions}} {
		for name, write := range listWriteCalls(ctx, newCacheWithout(rdb, disabled), "new") {
			for requestCount, succeeded := int64(1), false; !succeeded && !t.Failed(); requestCount++ {
				remainingRequests.Store(-1)
				rdb.Del(ctx, "h")
				wasWritten := false
				assert.Must(f.GetOrLoad(ctx, "h", func(context.Context) (string, error) {
					remainingRequests.Store(requestCount)
					succeeded = write("h") == nil
					remainingRequests.Store(-1)
					wasWritten = rdb.HDel(ctx, "h", "f").Val() == 1
					return "stale", nil
				}))
				assert.True(t, !wasWritten || !rdb.HExists(ctx, "h", "f").Val(), "%s without %v, interrupted after %d requests, allowed the fill", name, disabled, requestCount)
				assert.True(t, requestCount < 5, "%s without %v never succeeds", name, disabled)
			}
		}
	}
}

// rejectArgument returns a rule that sends reply for each request whose first command has argument.
func rejectArgument(argument, reply string) respproxy.Rule {
	return func(r respproxy.Request) respproxy.Action {
		if slices.Contains(r[0], argument) {
			return respproxy.Reject(reply)
		}
		return respproxy.Forward()
	}
}

func TestField_Set_DeniedHDelIsOutcomeUnknown(t *testing.T) {
	rdb := startProxiedServer(t, rejectArgument("hdel", "NOPERM User app has no permissions to run the 'hdel' command"))
	err := newStringField(assert.Must(fieldcache.New(rdb)), "f", fixedHour).Set(t.Context(), "h", "v")
	assert.ErrorIs(t, err, rediskit.ErrOutcomeUnknown)
	assert.True(t, errors.Is(err, rediskit.ErrDenied), "error %v does not match ErrDenied", err)
	assert.Equal(t, rdb.HGet(t.Context(), "h", "f").Val(), "v")
}

func TestField_Writes_OutOfMemoryIsRejection(t *testing.T) {
	rdb := startProxiedServer(t, rejectArgument("too large", oomReply))
	for name, write := range listWriteCalls(t.Context(), assert.Must(fieldcache.New(rdb)), "too large") {
		rdb.HSet(t.Context(), name, fieldcache.ReservedPrefix+"f", "not found")
		err := write(name)
		assert.True(t, err != nil && !errors.Is(err, rediskit.ErrOutcomeUnknown), "%s returned %v, expected a rejection", name, err)
		assert.Equal(t, rdb.HExists(t.Context(), name, "f").Val(), false)
	}
}

func TestField_Writes_ConcurrentCallersAreIndependent(t *testing.T) {
	rdb := startProxiedServer(t, rejectArgument("too large", oomReply))
	c := assert.Must(fieldcache.New(rdb))
	f, ctx := newStringField(c, "f", fixedHour), t.Context()
	var insertCount atomic.Int64
	assert.RunConcurrently(t, 200, func(caller int) {
		switch caller % 4 {
		case 0:
			_ = f.Set(ctx, "h", "too large") // It is rejected unless it is coalesced with another Set.
		case 1:
			assert.NoError(t, f.Set(ctx, "h", "v"))
		case 2:
			assert.NoError(t, c.Write(ctx, "h", f.To("v"), f.Named(fmt.Sprint(caller)).To("v")))
		case 3:
			if assert.Must(f.SetIfAbsent(ctx, "other", "v")) {
				insertCount.Add(1)
			}
		}
	})
	assert.Equal(t, []int64{rdb.HLen(ctx, "h").Val(), insertCount.Load()}, []int64{51, 1})
}

func TestCache_Write_SetsEachTTL(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, f := e.Key("h"), newStringField(c, "a", fixedHour)
		assert.NoError(e, c.Write(e.Ctx, key, f.To("1"), f.Named("b").To("2")))
		assert.NoError(e, c.Write(e.Ctx, key, f.Named("c").To("3"), f.Named("d").WithTTL(3*time.Hour).To("4")))
		assert.Equal(e, getHash(e, key), map[string]string{"a": "1", "b": "2", "c": "3", "d": "4"})
		for name, expected := range map[string]time.Duration{"a": time.Hour, "b": time.Hour, "c": time.Hour, "d": 3 * time.Hour} {
			e.AssertTTLNear(getFieldTTL(e, key, name), expected)
		}
	}))
}

func TestCache_Write_Limits(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", fixedHour)
		values := make([]fieldcache.Value, fieldcache.MaxFields+1)
		for i := range values {
			values[i] = f.Named(fmt.Sprint(i)).To("v")
		}
		for _, invalid := range [][]fieldcache.Value{nil, {{}}, {f.To("1"), f.To("2")}, values} {
			assert.ErrorIs(e, c.Write(e.Ctx, key, invalid...), rediskit.ErrInvalid)
		}
		assert.Equal(e, e.Exists(key), false)
		for range 2 {
			assert.NoError(e, c.Write(e.Ctx, key, values[1:]...))
		}
		assert.Equal(e, len(e.Hash(key)), fieldcache.MaxFields)
	})
}

func TestField_SetIfAbsent_OneCallerWrites(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, f := e.Key("h"), newStringField(c, "f", fixedHour)
		var writeCount atomic.Int32
		assert.RunConcurrently(e, 10, func(int) {
			if assert.Must(f.SetIfAbsent(e.Ctx, key, "")) {
				writeCount.Add(1)
			}
		})
		assert.Equal(e, writeCount.Load(), 1)
		e.AssertTTLNear(getFieldTTL(e, key, "f"), time.Hour)
	}))
}

func TestCache_WriteWhile_RequiresField(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, session, theme := e.Key("h"), newStringField(c, "session", fixedHour), newStringField(c, "theme", fixedHour)
		assert.Equal(e, assert.Must(c.WriteWhile(e.Ctx, key, session, theme.To("dark"))), false)
		assert.Equal(e, e.Exists(key), false)
		assert.NoError(e, session.Set(e.Ctx, key, ""))
		assert.Equal(e, assert.Must(c.WriteWhile(e.Ctx, key, session, theme.To("dark"))), true)
		assert.NoError(e, session.Delete(e.Ctx, key))
		assert.Equal(e, assert.Must(c.WriteWhile(e.Ctx, key, session, theme.To("light"), session.To("recreated"))), false)
		assert.Equal(e, getHash(e, key), map[string]string{"theme": "dark"})
		assert.ErrorIs(e, assert.GetError(c.WriteWhile(e.Ctx, key, nil, theme.To("light"))), rediskit.ErrInvalid)
	}))
}

func TestField_GetAndDelete_OneCallerReceivesValue(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, f := e.Key("h"), newStringField(c, "f", slidingHour)
		assert.NoError(e, f.Set(e.Ctx, key, "token"))
		e.Do("hset", key, fieldcache.ReservedPrefix+"f", "not found")
		var hitCount atomic.Int64
		assert.RunConcurrently(e, 10, func(int) {
			if mustGet(f.GetAndDelete(e.Ctx, key)) == newHit("token") {
				hitCount.Add(1)
			}
		})
		assert.Equal(e, hitCount.Load(), 1)
		assert.Equal(e, e.Exists(key), false)
	}))
}

func TestCache_Clear_DeletesHash(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		e.Do("hset", key, "f", "v", fieldcache.ReservedPrefix+"g", "not found")
		for range 2 {
			assert.NoError(e, c.Clear(e.Ctx, key))
			assert.Equal(e, e.Exists(key), false)
		}
	})
}
