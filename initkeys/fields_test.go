package initkeys_test

import (
	"context"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestEntry_WithFieldTTL_SetsFieldTTLs(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, key, other := newInitializer(e), e.Key("h"), initkeys.String(e.Key("s"), "v")
		plain := initkeys.Hash(key, map[string]string{"name": "n", "token": "t", "code": "c", "hint": "h"})
		withTTLs := plain.WithFieldTTL(10*time.Minute, "token", "code").WithFieldTTL(time.Hour, "hint")
		for _, invalid := range []initkeys.Entry{plain.WithFieldTTL(600, "token"), plain.WithFieldTTL(time.Hour, "tokn"), other.WithFieldTTL(time.Hour, "")} {
			assert.ErrorIs(e, initializer.Create(e.Ctx, invalid), rediskit.ErrInvalid)
		}
		err := initializer.CreateOnce(e.Ctx, "id", other, withTTLs)
		if !e.HasFieldTTL {
			assert.ErrorIs(e, err, rediskit.ErrUnsupported)
			assert.Equal(e, []bool{e.Exists(key), e.Exists(e.Key("s"))}, []bool{false, false})
			return
		}
		assert.NoError(e, err)
		assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", withTTLs, other))
		assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "id", plain, other), rediskit.ErrInvalid)
		e.AssertTTLNear(e.FieldTTL(key, "token"), 10*time.Minute)
		e.AssertTTLNear(e.FieldTTL(key, "code"), 10*time.Minute)
		e.AssertTTLNear(e.FieldTTL(key, "hint"), time.Hour)
		assert.Equal(e, e.FieldTTL(key, "name"), -1)
	})
}

func TestInitializer_Create_ReplacesKeyWithOnlyMarkers(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, cache := newInitializer(e), assert.Must(fieldcache.New(e.Redis))
		plan := assert.Must(fieldcache.NewField(cache, "plan", fieldcache.String(), fieldcache.Forever(), fieldcache.WithNotFoundTTL(time.Hour)))
		getPlan := func(key string) (string, error) {
			return plan.GetOrLoad(e.Ctx, key, func(context.Context) (string, error) { return "", rediskit.ErrNotFound })
		}
		keys := e.Keys(4)
		for _, key := range keys {
			assert.ErrorIs(e, assert.GetError(getPlan(key)), rediskit.ErrNotFound)
		}
		e.Do("hset", keys[2], "name", "n")
		err := initializer.Create(e.Ctx, newStringEntries(keys[:3], "v", 0)...)
		assert.Equal(e, assert.ErrorAs[*initkeys.ConflictError](e, err).Existing, keys[2:3])
		assert.Equal(e, len(e.Hash(keys[0])), 1)

		assert.NoError(e, initializer.Create(e.Ctx, initkeys.Hash(keys[0], map[string]string{"plan": "basic"})))
		assert.Equal(e, e.Hash(keys[0]), map[string]string{"plan": "basic"})
		assert.Equal(e, assert.Must(getPlan(keys[0])), "basic")
		assert.NoError(e, initializer.Create(e.Ctx, initkeys.String(keys[1], "v")))
		assert.Equal(e, e.Do("get", keys[1]), "v")
		assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", initkeys.String(keys[3], "v"), initkeys.String(e.Key("new"), "w")))
		assert.Equal(e, e.Do("mget", keys[3], e.Key("new")), any([]any{"v", "w"}))
	}, suite.NeedsFieldTTL)
}

// Field names can be user input, such as the page names in a hash of view counts.
func TestInitializer_Create_PreservesDataWithReservedFieldName(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key, field := e.Key("views"), fieldcache.ReservedPrefix+"home"
		for _, value := range []string{"7", "0", ""} {
			e.Do("hset", key, field, value)
			assert.ErrorIs(e, newInitializer(e).Create(e.Ctx, initkeys.Counters(key, map[string]int64{"home": 0})), rediskit.ErrExists)
			assert.Equal(e, e.Hash(key), map[string]string{field: value})
		}
	})
}

func TestInitializer_Create_SucceedsAfterMarkerIsInvalidated(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key := e.Key("account")
		plan := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(e.Redis)), "plan", fieldcache.String(), fieldcache.Forever()))
		e.Do("hset", key, fieldcache.ReservedPrefix+"plan", "not found")
		assert.NoError(e, plan.Set(e.Ctx, key, "basic"))
		e.Do("hdel", key, "plan")
		assert.NoError(e, newInitializer(e).Create(e.Ctx, initkeys.String(key, "v")))
	}, suite.NeedsFieldTTL)
}

func TestInitializer_Create_SucceedsDuringLoad(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key := e.Key("account")
		plan := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(e.Redis)), "plan", fieldcache.String(), fieldcache.Forever()))
		assert.Must(plan.GetOrLoad(e.Ctx, key, func(ctx context.Context) (string, error) {
			return "loaded", newInitializer(e).Create(ctx, initkeys.Hash(key, map[string]string{"plan": "basic"}))
		}))
		assert.Equal(e, e.Hash(key), map[string]string{"plan": "basic"})
	}, suite.NeedsFieldTTL)
}
