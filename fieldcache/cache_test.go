package fieldcache_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

func TestNew_InvalidArgument(t *testing.T) {
	_, rdb, _ := startServer(t)
	assert.ErrorIs(t, assert.GetError(fieldcache.New(nil)), rediskit.ErrInvalid)
	for _, option := range []fieldcache.Option{fieldcache.WithKeyTTL(0), fieldcache.WithChecker(nil), fieldcache.WithChecker(new(versioncheck.Checker))} {
		assert.ErrorIs(t, assert.GetError(fieldcache.New(rdb, option)), rediskit.ErrInvalid)
	}
}

func TestNewField_InvalidArgument(t *testing.T) {
	_, rdb, c := startServer(t)
	declareField := func(c *fieldcache.Cache, name string, p fieldcache.Policy, opts ...fieldcache.FieldOption) error {
		return assert.GetError(fieldcache.NewField(c, name, fieldcache.String(), p, opts...))
	}
	for _, err := range []error{
		assert.GetError(fieldcache.NewField[int](c, "f", nil, slidingHour)),
		declareField(nil, "f", slidingHour),
		declareField(c, fieldcache.ReservedPrefix, slidingHour),
		declareField(c, "f", fieldcache.Policy{}),
		declareField(c, "f", fieldcache.Fixed(0)),
		declareField(c, "f", fieldcache.Sliding(-time.Second)),
		declareField(c, "f", slidingHour, fieldcache.WithJitter(1)),
		declareField(c, "f", slidingHour, fieldcache.WithJitter(math.NaN())),
		declareField(c, "f", slidingHour, fieldcache.WithLease(0)),
		declareField(c, "f", slidingHour, fieldcache.WithLoadOnOutage(0)),
		declareField(c, "f", slidingHour, fieldcache.WithNotFoundTTL(-1)),
		declareField(c, "f", fieldcache.Forever(), fieldcache.WithJitter(0.1)),
		declareField(assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))), "f", fieldcache.Forever()),
	} {
		assert.ErrorIs(t, err, rediskit.ErrInvalid)
	}
}

func TestCache_SendsPlainCommands(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		sliding, fixed := newStringField(c, "s", slidingHour), newStringField(c, "f", fixedHour)
		set, renew, get, remove := "multi hset hpexpire hdel exec", "multi hmget hpexpire exec", "hget", "hdel"
		switch {
		case !e.HasFieldTTL:
			set, renew, get, remove = "evalsha", "evalsha", "evalsha", "evalsha"
		case e.HasHGetEx:
			set, renew = "hdel hsetex", "hgetex"
		case e.PlainMiniredis:
			set, renew = "hdel hsetex", "multi hmget hexpire exec"
		case e.NoMulti:
			set, renew = "evalsha", "evalsha"
		}
		e.AssertCommands(set, func() { assert.NoError(e, sliding.Set(e.Ctx, key, "v")) })
		e.AssertCommands(renew, func() { mustGet(sliding.Get(e.Ctx, key)) })
		e.AssertCommands(get, func() { assert.Must(getOrLoadValue(e.Ctx, fixed, key, "v")) })
		e.AssertCommands(remove, func() { assert.NoError(e, fixed.Delete(e.Ctx, key)) })
	})
}

func TestCache_WithoutFieldTTLOrKeyTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := assert.Must(fieldcache.New(e.Redis)), e.Key("h")
		f := newStringField(c, "f", slidingHour)
		for _, err := range []error{
			f.Set(e.Ctx, key, "v"),
			f.SetMany(e.Ctx, map[string]string{key: "v"}),
			assert.GetError2(f.Get(e.Ctx, key)),
			assert.GetError(f.TTL(e.Ctx, key)),
			assert.GetError(getOrLoadValue(e.Ctx, f, key, "v")),
			assert.GetError(c.Expire(e.Ctx, key, time.Hour, fieldcache.Always, "f")),
			assert.GetError(c.Audit(e.Ctx, key, 0)),
		} {
			assert.ErrorIs(e, err, rediskit.ErrUnsupported)
			for _, expected := range []string{"Redis 7.4 or Valkey 9.0", "WithKeyTTL"} {
				assert.True(e, strings.Contains(err.Error(), expected), "error %v does not contain %q", err, expected)
			}
		}
		assert.Equal(e, e.Exists(key), false)

		forever := newStringField(c, "f", fieldcache.Forever())
		assert.NoError(e, forever.Set(e.Ctx, key, "v"))
		assert.Equal(e, mustGet(forever.Get(e.Ctx, key)), newHit("v"))
		assert.Equal(e, assert.Must(forever.Named("g").SetIfAbsent(e.Ctx, key, "w")), true)
		assert.Equal(e, assert.Must(f.List(e.Ctx, key, "")), map[string]string{"f": "v", "g": "w"})
		assert.NoError(e, f.Delete(e.Ctx, key))
		assert.Equal(e, mustGet(f.Named("g").GetAndDelete(e.Ctx, key)), newHit("w"))
		assert.Equal(e, e.Exists(key), false)
	}, suite.OnlyWithoutFieldTTL)
}

func TestCache_FailoverToOlderServer(t *testing.T) {
	server, rdb, c := startServer(t)
	ctx := t.Context()
	f := newStringField(c, "f", slidingHour)
	emulable := newStringField(assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))), "f", slidingHour)
	assert.NoError(t, f.Set(ctx, "h", "8.0"))
	assert.NoError(t, emulable.Set(ctx, "other", "8.0"))

	server.PoseAs(redistest.Redis74)
	assert.NoError(t, f.Set(ctx, "h", "7.4"))
	assert.Equal(t, assert.Must(f.GetMany(ctx, []string{"h", "absent"})), []fieldcache.Result[string]{newHit("7.4"), miss})

	server.PoseAs(redistest.Redis72)
	assert.ErrorIs(t, f.Set(ctx, "h", "7.2"), rediskit.ErrUnsupported)
	assert.Equal(t, rdb.HGet(ctx, "h", "f").Val(), "7.4")
	assert.NoError(t, emulable.Set(ctx, "other", "7.2"))
	assert.Equal(t, mustGet(emulable.Get(ctx, "other")), newHit("7.2"))
	server.FastForward(time.Hour)
	assert.Equal(t, mustGet(emulable.Get(ctx, "other")), miss)
}

func TestCache_WrongTypeAffectsOnlyItsKey(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		f, stringKey, hashKey := newStringField(c, "f", slidingHour), e.Key("string"), e.Key("hash")
		e.Do("set", stringKey, "x")
		assert.NoError(e, f.Set(e.Ctx, hashKey, "v"))
		assert.RunConcurrently(e, 12, func(int) {
			assert.ErrorIs(e, f.Set(e.Ctx, stringKey, "v"), rediskit.ErrWrongType)
			assert.Equal(e, mustGet(f.Get(e.Ctx, hashKey)), newHit("v"))
			assert.ErrorIs(e, assert.GetError2(f.Get(e.Ctx, stringKey)), rediskit.ErrWrongType)
		})
		assert.ErrorIs(e, c.Clear(e.Ctx, stringKey), rediskit.ErrWrongType)
		assert.Equal(e, e.Do("get", stringKey), "x")
		assert.Equal(e, e.KeyTTL(stringKey), -1)
	}))
}

// ElastiCache Serverless accepts at most 3,999 arguments in a command.
func TestCache_MaxFieldsStaysUnderArgumentLimit(t *testing.T) {
	rdb := startProxiedServer(t, func(request respproxy.Request) respproxy.Action {
		for _, command := range request {
			assert.True(t, len(command) < 3999, "%s has %d arguments", command.Name(), len(command))
		}
		return respproxy.Forward()
	})
	c := assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour)))
	var (
		names   []string
		values  []fieldcache.Value
		targets []fieldcache.Target
	)
	for i := range fieldcache.MaxFields {
		f := newStringField(c, fmt.Sprint(i), slidingHour, fieldcache.WithJitter(0.5))
		names, values, targets = append(names, fmt.Sprint(i)), append(values, f.To("v")), append(targets, f.Into(new(fieldcache.Result[string])))
	}
	assert.NoError(t, c.Write(t.Context(), "h", values...))
	assert.NoError(t, c.Read(t.Context(), "h", targets...))
	assert.Must(c.Expire(t.Context(), "h", time.Hour, fieldcache.GT, names...))
	assert.Must(c.Persist(t.Context(), "h", names...))
	loaded, err := newStringField(c, "f", slidingHour).GetOrLoadMany(t.Context(), names, func(_ context.Context, keys []string) (map[string]string, error) {
		return newValueByKey(keys), nil
	})
	assert.NoError(t, err)
	assert.Equal(t, len(loaded), len(names))
}

func TestWithKeyTTL_OutlastsEveryField(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e, fieldcache.WithKeyTTL(30*time.Minute)), e.Key("h")
		short, long := newStringField(c, "short", fieldcache.Fixed(5*time.Minute)), newStringField(c, "long", slidingHour)
		assert.Must(getOrLoadValue(e.Ctx, short, key, "v"))
		e.AssertTTLNear(e.KeyTTL(key), 30*time.Minute)

		assert.NoError(e, long.Set(e.Ctx, key, "v"))
		assert.NoError(e, short.Set(e.Ctx, key, "v"))
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)

		e.Do("pexpire", key, 600_000)
		mustGet(long.Get(e.Ctx, key))
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)

		assert.Must(c.Expire(e.Ctx, key, 5*time.Hour, fieldcache.Always, "long"))
		e.AssertTTLNear(e.KeyTTL(key), 5*time.Hour)

		e.Do("persist", key) // The state of a key that was written before the option was enabled.
		assert.NoError(e, short.Set(e.Ctx, key, "v"))
		e.AssertTTLNear(e.KeyTTL(key), 5*time.Hour)

		assert.Must(c.Persist(e.Ctx, key, "long"))
		assert.NoError(e, short.Set(e.Ctx, key, "v"))
		assert.Equal(e, e.KeyTTL(key), -1)

		assert.NoError(e, long.Set(e.Ctx, key, "v"))
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
	})
}
