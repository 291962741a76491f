package fieldcache_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

// newEmulatingCache returns a Cache that emulates field TTLs, even on a server that has them.
func newEmulatingCache(e *suite.Env, keyTTL time.Duration) *fieldcache.Cache {
	return newCacheWithout(e.Redis, []versioncheck.Feature{versioncheck.FieldTTL}, fieldcache.WithKeyTTL(keyTTL))
}

// startEmulatingServer returns a redistest server as Redis 7.2, and a Cache with a key TTL of one minute.
func startEmulatingServer(t *testing.T, opts ...fieldcache.Option) (*redistest.Server, *redis.Client, *fieldcache.Cache) {
	server, rdb, _ := startServer(t)
	server.PoseAs(redistest.Redis72)
	return server, rdb, assert.Must(fieldcache.New(rdb, append(opts, fieldcache.WithKeyTTL(time.Minute))...))
}

func TestEmulation_StoredFormat(t *testing.T) {
	var path string
	server, rdb, c := startEmulatingServer(t, fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) { path += event.Path }))
	server.SetTime(time.UnixMilli(1_800_000_000_000))
	assert.NoError(t, newStringField(c, "f", fixedHour).Set(t.Context(), "h", "v"))
	assert.Equal(t, rdb.HGetAll(t.Context(), "h").Val(), map[string]string{"f": "\xffrk:ttl:01800003600000:v"})
	assert.Equal(t, rdb.Keys(t.Context(), "*").Val(), []string{"h"})
	assert.Equal(t, path, "emulated field TTL, script")
	assert.Equal(t, assert.Must(assert.Must(versioncheck.New(rdb)).Supports(t.Context(), versioncheck.FieldTTL)), false)
}

func TestEmulation_ExpiresAtDeadlineByServerClock(t *testing.T) {
	server, rdb, c := startEmulatingServer(t)
	ctx, f := t.Context(), newStringField(c, "f", fixedHour)
	server.SetTime(time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC))
	assert.NoError(t, c.Write(ctx, "h", f.To("v"), f.Named("later").WithTTL(2*time.Hour).To("v")))
	server.FastForward(time.Hour - time.Millisecond)
	assert.Equal(t, assert.Must(f.TTL(ctx, "h")), fieldcache.TTL{State: fieldcache.Expiring, Remaining: time.Millisecond})
	server.FastForward(time.Millisecond)
	assert.Equal(t, mustGet(f.Get(ctx, "h")), miss)
	server.FastForward(time.Hour)
	assert.Equal(t, rdb.Exists(ctx, "h").Val(), 0)
}

func TestEmulation_ValueThatResemblesHeaderRoundTrips(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key := e.Key("h")
		values := []string{"\xff", "\xffrk:ttl:", addHeader("v", 0), addHeader("v", 1), addHeader("v", 99999999999999), addHeader(addHeader("v", 1), 0)}
		for _, c := range []*fieldcache.Cache{newCache(e), newEmulatingCache(e, time.Hour)} {
			f := newStringField(c, "f", slidingHour)
			for _, value := range values {
				assert.Equal(e, assert.Must(getOrLoadValue(e.Ctx, f, key, value)), value)
				assert.Equal(e, mustGet(f.Get(e.Ctx, key)), newHit(value))
				assert.Equal(e, assert.Must(f.Modify(e.Ctx, key, appendText(""))), value)
				assert.Equal(e, assert.Must(f.List(e.Ctx, key, "")), map[string]string{"f": value})
				assert.Equal(e, mustGet(f.GetAndPersist(e.Ctx, key)), newHit(value))
				assert.Equal(e, assert.Must(f.TTL(e.Ctx, key)).State, fieldcache.Persistent)
				assert.Equal(e, mustGet(f.GetAndDelete(e.Ctx, key)), newHit(value))
			}
		}
	}, suite.NotOnPlainMiniredis)
}

func TestEmulation_FieldWithoutTTLKeepsKey(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f := newStringField(newEmulatingCache(e, time.Minute), "f", fixedHour)
		hash := assert.Must(counter.New(e.Redis))
		counterFirst, cacheFirst := e.Key("a"), e.Key("b")
		assert.NoError(e, f.Set(e.Ctx, cacheFirst, "v"))
		e.AssertTTLNear(e.KeyTTL(cacheFirst), time.Hour)
		for _, key := range []string{counterFirst, cacheFirst} {
			assert.Must(hash.Add(e.Ctx, key, "count", 1))
			assert.NoError(e, f.Set(e.Ctx, key, "v"))
			assert.Equal(e, e.KeyTTL(key), -1)
			assert.Equal(e, assert.Must(hash.Add(e.Ctx, key, "count", 1)), 2)
			assert.Equal(e, mustGet(f.Named("count").Get(e.Ctx, key)), newHit("2"))

			e.Do("hdel", key, "count")
			assert.NoError(e, f.Set(e.Ctx, key, "v"))
			e.AssertTTLNear(e.KeyTTL(key), time.Hour)
		}
	})
}

// writeFields writes the fields numbered from first to first+count-1, in calls of fieldsPerCall.
func writeFields(e *suite.Env, c *fieldcache.Cache, key string, ttl time.Duration, first, count, fieldsPerCall int) {
	f := newStringField(c, "", fieldcache.Fixed(ttl))
	values := make([]fieldcache.Value, count)
	for i := range values {
		values[i] = f.Named(fmt.Sprint(first + i)).To("v")
	}
	for chunk := range slices.Chunk(values, fieldsPerCall) {
		assert.NoError(e, c.Write(e.Ctx, key, chunk...))
	}
}

func TestEmulation_WritesReclaimExpiredFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c := newEmulatingCache(e, time.Hour)
		// HRANDFIELD on miniredis takes time proportional to the size of the hash.
		fieldCount := 20_000
		if e.Server != "redis" || strings.HasPrefix(e.Label, "redistest") || e.Sharded {
			fieldCount = 400
		}
		for _, fieldsPerCall := range []int{1, fieldCount / 20} {
			key := e.Key(fmt.Sprint(fieldsPerCall))
			for first := 0; first < fieldCount; first += fieldCount / 20 {
				writeFields(e, c, key, suite.ShortTTL, first, fieldCount/20, fieldsPerCall)
				e.ExpireShortTTL()
			}
			remaining := len(e.Hash(key))
			assert.True(e, remaining <= fieldCount/10, "%d of %d fields remain with %d per call", remaining, fieldCount, fieldsPerCall)
		}
	}, suite.OnlyWithoutFieldTTL)
}

func TestEmulation_ReclaimIsBoundedAndKeepsLiveFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newEmulatingCache(e, time.Hour), e.Key("h")
		f := newStringField(c, "live", fixedHour)
		assert.NoError(e, f.Set(e.Ctx, key, "v"))
		writeFields(e, c, key, suite.ShortTTL, 0, 300, 300)
		e.ExpireShortTTL()
		assert.NoError(e, f.Named("other").Set(e.Ctx, key, "v"))
		remaining := len(e.Hash(key))
		assert.True(e, remaining >= 302-210 && remaining < 302, "%d of 302 fields remain after one write", remaining)
		assert.NoError(e, f.Named("other").Set(e.Ctx, key, "v"))
		assert.Equal(e, e.Hash(key), map[string]string{"live": e.Hash(key)["live"], "other": e.Hash(key)["other"]})
		assert.Equal(e, getHash(e, key), map[string]string{"live": "v", "other": "v"})
	}, suite.OnlyWithoutFieldTTL)
}

// The next tests run on servers with field TTLs, where emulated values are the state after an upgrade.

func TestUpgrade_ExpiredEmulatedFieldIsAbsentInEveryCall(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		assertExpiredFieldsAreAbsent(e, c, func(key string, names []string) {
			now := getServerTime(e, key)
			e.Do("hset", key, "live", addHeader("v", now+time.Hour.Milliseconds()))
			for _, name := range names {
				e.Do("hset", key, name, addHeader("v", now))
			}
		})
	}), suite.NeedsFieldTTL)
}

func TestUpgrade_EmulatedFieldIsReadUnchanged(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, nativeKey, f := e.Key("emulated"), e.Key("native"), newStringField(c, "f", fieldcache.Fixed(2*time.Hour))
		assert.NoError(e, newStringField(newEmulatingCache(e, time.Hour), "f", fixedHour).Set(e.Ctx, key, "v"))
		assert.NoError(e, f.Set(e.Ctx, nativeKey, "native"))
		stored := e.Hash(key)

		var result fieldcache.Result[string]
		assert.NoError(e, c.Read(e.Ctx, key, f.Into(&result)))
		assert.Equal(e, result, newHit("v"))
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), newHit("v"))
		assert.Equal(e, assert.Must(f.GetMany(e.Ctx, []string{nativeKey, key})), []fieldcache.Result[string]{newHit("native"), newHit("v")})
		assert.Equal(e, assert.Must(getOrLoadValue(e.Ctx, f, key, "reloaded")), "v")
		assert.Equal(e, assert.Must(f.List(e.Ctx, key, "")), map[string]string{"f": "v"})
		assert.Equal(e, assert.Must(f.SetIfAbsent(e.Ctx, key, "new")), false)
		e.AssertTTLNear(assert.Must(f.TTL(e.Ctx, key)).Remaining.Milliseconds(), time.Hour)
		e.AssertTTLNear(assert.Must(c.Audit(e.Ctx, key, 0)).Fields["f"].Remaining.Milliseconds(), time.Hour)
		assert.Equal(e, e.Hash(key), stored)
		assert.Equal(e, mustGet(f.GetAndDelete(e.Ctx, key)), newHit("v"))
	}), suite.NeedsFieldTTL)
}

func TestUpgrade_WriteConvertsToNativeTTL(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		const ttl = 2 * time.Hour
		emulated, f := newStringField(newEmulatingCache(e, 5*time.Hour), "f", fixedHour), newStringField(c, "f", fieldcache.Sliding(ttl))
		for name, write := range map[string]func(key string) error{
			"Set":           func(key string) error { return f.Set(e.Ctx, key, "v") },
			"Modify":        func(key string) error { return assert.GetError(f.Modify(e.Ctx, key, appendText(""))) },
			"Get":           func(key string) error { return assert.GetError2(f.Get(e.Ctx, key)) },
			"Read":          func(key string) error { return c.Read(e.Ctx, key, f.Into(new(fieldcache.Result[string]))) },
			"Expire":        func(key string) error { return assert.GetError(c.Expire(e.Ctx, key, ttl, fieldcache.GT, "f")) },
			"Persist":       func(key string) error { return assert.GetError(c.Persist(e.Ctx, key, "f")) },
			"GetAndPersist": func(key string) error { return assert.GetError2(f.GetAndPersist(e.Ctx, key)) },
		} {
			key := e.Key(name)
			assert.NoError(e, emulated.Set(e.Ctx, key, "v"))
			assert.NoError(e, write(key))
			assert.Equal(e, e.Hash(key), map[string]string{"f": "v"})
			if strings.HasSuffix(name, "Persist") {
				assert.Equal(e, e.FieldTTL(key, "f"), -1)
			} else {
				e.AssertTTLNear(e.FieldTTL(key, "f"), ttl)
			}
		}
	}), suite.NeedsFieldTTL)
}

// Until its next probe, a Cache keeps emulating while others already write native TTLs.
func TestUpgrade_EmulatingCacheReadsNativeTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newEmulatingCache(e, time.Hour), e.Key("h")
		f := newStringField(c, "f", fixedHour)
		assert.NoError(e, newStringField(newCache(e), "f", fixedHour).Set(e.Ctx, key, "v"))
		e.AssertTTLNear(assert.Must(f.TTL(e.Ctx, key)).Remaining.Milliseconds(), time.Hour)
		assert.Equal(e, assert.Must(c.Persist(e.Ctx, key, "f"))["f"], fieldcache.Changed)
		assert.Equal(e, e.FieldTTL(key, "f"), -1)
	}, suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestUpgrade_SameCacheAcrossFailover(t *testing.T) {
	server, rdb, _ := startServer(t)
	server.PoseAs(redistest.Redis72)
	ctx, checker := t.Context(), assert.Must(versioncheck.New(rdb))
	c := assert.Must(fieldcache.New(rdb, fieldcache.WithChecker(checker), fieldcache.WithKeyTTL(time.Minute)))
	f := newStringField(c, "f", fixedHour, fieldcache.WithNotFoundTTL(time.Hour))
	assert.NoError(t, f.Set(ctx, "h", "v"))
	_, err := f.Named("absent").GetOrLoad(ctx, "h", func(context.Context) (string, error) { return "", rediskit.ErrNotFound })
	assert.ErrorIs(t, err, rediskit.ErrNotFound)

	// The lease is acquired before the upgrade, and the value is stored after it.
	assert.Must(f.Named("loaded").WithTTL(2*time.Hour).GetOrLoad(ctx, "h", func(context.Context) (string, error) {
		server.PoseAs(redistest.Redis88)
		return "native", assert.GetError(checker.Refresh(ctx))
	}))
	assert.Equal(t, rdb.HGet(ctx, "h", "loaded").Val(), "native")
	assert.Equal(t, mustGet(f.Get(ctx, "h")), newHit("v"))
	assert.ErrorIs(t, assert.GetError(getOrLoadValue(ctx, f.Named("absent"), "h", "v")), rediskit.ErrNotFound)

	server.FastForward(time.Hour)
	assert.Equal(t, assert.Must(f.List(ctx, "h", "")), map[string]string{"loaded": "native"})
	assert.Equal(t, assert.Must(getOrLoadValue(ctx, f.Named("absent"), "h", "v")), "v")
}

func TestUpgrade_RenewalWithoutKeyTTLOutlivesEmulatedKeyTTL(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, emulating := e.Key("session"), newEmulatingCache(e, time.Hour)
		emulated := newStringField(emulating, "user", slidingHour)
		assert.NoError(e, emulating.Write(e.Ctx, key, emulated.To("42"), emulated.Named("theme").To("dark")))
		e.Do("hset", key, "expired", addHeader("v", 1))
		setFieldTTL(e, key, "theme", 5*time.Minute)

		assert.Equal(e, mustGet(newStringField(c, "user", fieldcache.Sliding(2*time.Hour)).Get(e.Ctx, key)), newHit("42"))
		assert.Equal(e, e.KeyTTL(key), -1)
		assert.Equal(e, e.Hash(key), map[string]string{"user": "42", "theme": "dark"})
		e.AssertTTLNear(e.FieldTTL(key, "user"), 2*time.Hour)
		e.AssertTTLNear(e.FieldTTL(key, "theme"), 5*time.Minute)
	}), suite.NeedsFieldTTL)
}

// Without a key TTL, the other emulated fields would stay in memory after their deadlines.
func TestEmulation_DeleteOfLastPersistentFieldRestoresKeyTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c := newEmulatingCache(e, time.Minute)
		f := newStringField(c, "f", fixedHour)
		for name, deleteField := range map[string]func(f *fieldcache.Field[string], key string) error{
			"Delete": func(f *fieldcache.Field[string], key string) error { return f.Delete(e.Ctx, key) },
			"GetAndDelete": func(f *fieldcache.Field[string], key string) error {
				return assert.GetError2(f.GetAndDelete(e.Ctx, key))
			},
			"DeleteMany": func(f *fieldcache.Field[string], key string) error {
				return f.DeleteMany(e.Ctx, []string{key, e.Key("missing")})
			},
		} {
			key := e.Key(name)
			assert.NoError(e, c.Write(e.Ctx, key, f.To("v"), f.Named("first").To("v"), f.Named("second").To("v")))
			assert.Must(c.Persist(e.Ctx, key, "first", "second"))
			assert.NoError(e, deleteField(f.Named("first"), key))
			assert.Equal(e, e.KeyTTL(key), -1)
			assert.NoError(e, deleteField(f.Named("second"), key))
			e.AssertTTLNear(e.KeyTTL(key), time.Hour)

			assert.Must(c.Persist(e.Ctx, key, "f"))
			assert.NoError(e, deleteField(f, key))
			assert.Equal(e, e.KeyTTL(key), -2)
		}
	})
}
