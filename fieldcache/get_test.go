package fieldcache_test

import (
	"context"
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

func TestField_Get_ConcurrentCallersReceiveOwnValues(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		f, keys := newStringField(c, "0", slidingHour), []string{e.KeyWithTag("a"), e.KeyWithTag("b"), e.KeyWithTag("c")}
		for _, key := range keys {
			assert.NoError(e, c.Write(e.Ctx, key, f.To(key+"0"), f.Named("1").To(key+"1")))
		}
		assert.RunConcurrently(e, 60, func(caller int) {
			key, name := keys[caller%3], fmt.Sprint(caller%2)
			assert.Equal(e, mustGet(f.Named(name).Get(e.Ctx, key)), newHit(key+name))
			assert.Equal(e, mustGet(f.Named(name).Peek(e.Ctx, key)), newHit(key+name))
			assert.Equal(e, assert.Must(f.Named(fmt.Sprint(caller)).TTL(e.Ctx, key)).State == fieldcache.Expiring, caller < 2)
		})
	}))
}

func TestField_GetMany_ReturnsKeyOrderAndRenews(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		f, first, second := newStringField(c, "f", slidingHour), e.KeyWithTag("a"), e.KeyWithTag("b")
		assert.NoError(e, f.SetMany(e.Ctx, map[string]string{first: "1", second: "2"}))
		setFieldTTL(e, second, "f", 10*time.Minute)
		assert.Equal(e, assert.Must(f.GetMany(e.Ctx, []string{first, e.Key("absent"), second, first})),
			[]fieldcache.Result[string]{newHit("1"), miss, newHit("2"), newHit("1")})
		e.AssertTTLNear(getFieldTTL(e, second, "f"), time.Hour)
	}))
}

func TestField_Peek_DoesNotRenew(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f, key := newStringField(newCache(e), "f", slidingHour), e.Key("h")
		assert.NoError(e, f.Set(e.Ctx, key, "v"))
		setFieldTTL(e, key, "f", 10*time.Minute)
		assert.Equal(e, mustGet(f.Peek(e.Ctx, key)), newHit("v"))
		e.AssertTTLNear(getFieldTTL(e, key, "f"), 10*time.Minute)
	})
}

func TestCache_Read_RenewsOnlySlidingFields(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key := e.Key("h")
		a, b, fixed := newStringField(c, "a", slidingHour), newStringField(c, "b", fieldcache.Sliding(2*time.Hour)), newStringField(c, "fixed", fixedHour)
		assert.NoError(e, c.Write(e.Ctx, key, a.To("1"), b.To("2"), fixed.To("3")))
		for _, name := range []string{"a", "b", "fixed"} {
			setFieldTTL(e, key, name, 10*time.Minute)
		}
		results := make([]fieldcache.Result[string], 5)
		assert.NoError(e, c.Read(e.Ctx, key,
			a.Into(&results[0]), b.Into(&results[1]), fixed.Into(&results[2]), a.Into(&results[3]), a.Named("absent").Into(&results[4])))
		assert.Equal(e, results, []fieldcache.Result[string]{newHit("1"), newHit("2"), newHit("3"), newHit("1"), miss})
		for name, expected := range map[string]time.Duration{"a": time.Hour, "b": 2 * time.Hour, "fixed": 10 * time.Minute} {
			e.AssertTTLNear(getFieldTTL(e, key, name), expected)
		}

		assert.NoError(e, c.Read(e.Ctx, key, fixed.Named("absent").Into(&results[0]), fixed.Into(&results[1])))
		assert.Equal(e, results[:2], []fieldcache.Result[string]{miss, newHit("3")})
		assert.ErrorIs(e, c.Read(e.Ctx, key, a.Into(nil)), rediskit.ErrInvalid)
		assert.ErrorIs(e, c.Read(e.Ctx, key), rediskit.ErrInvalid)
	}))
}

func TestField_Get_OutOfMemoryReadsWithoutRenewal(t *testing.T) {
	var isOutOfMemory atomic.Bool
	rdb := startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if isOutOfMemory.Load() && slices.Contains(r.Keys(), "h") && r.Name() != "hget" && r.Name() != "hmget" {
			return respproxy.Reject(oomReply)
		}
		return respproxy.Forward()
	})
	ctx := t.Context()
	rdb.HSet(ctx, "h", "f", "v")
	isOutOfMemory.Store(true)
	for _, disabled := range [][]versioncheck.Feature{nil, {versioncheck.HGetEx}, {versioncheck.HGetEx, versioncheck.Transactions}} {
		var (
			eventKinds []fieldcache.EventKind
			result     fieldcache.Result[string]
		)
		c := newCacheWithout(rdb, disabled, fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
			eventKinds = append(eventKinds, event.Kind)
		}))
		f := newStringField(c, "f", slidingHour)
		assert.Equal(t, mustGet(f.Get(ctx, "h")), newHit("v"))
		assert.Equal(t, assert.Must(getOrLoadValue(ctx, f, "h", "loaded")), "v")
		assert.Equal(t, assert.Must(f.GetMany(ctx, []string{"h"}))[0], newHit("v"))
		assert.NoError(t, c.Read(ctx, "h", f.Into(&result)))
		assert.Equal(t, result, newHit("v"))
		assert.Equal(t, mustGet(f.Named("absent").Get(ctx, "h")), miss)
		hitKinds := slices.Repeat([]fieldcache.EventKind{fieldcache.RenewalFailed, fieldcache.Hit}, 4)
		assert.Equal(t, eventKinds[1:], append(hitKinds, fieldcache.Miss))
	}
}

func TestField_List_MatchesPrefixLiterally(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", slidingHour)
		assert.NoError(e, c.Write(e.Ctx, key, f.To("0"), f.Named("a*1").To("1"), f.Named("ab").To("2")))
		e.Do("hset", key, fieldcache.ReservedPrefix+"x", "not found")
		setFieldTTL(e, key, "f", 10*time.Minute)
		assert.Equal(e, assert.Must(f.List(e.Ctx, key, "a*")), map[string]string{"a*1": "1"})
		assert.Equal(e, assert.Must(f.List(e.Ctx, key, "")), map[string]string{"f": "0", "a*1": "1", "ab": "2"})
		e.AssertTTLNear(getFieldTTL(e, key, "f"), 10*time.Minute)
	})
}

func TestField_List_CorruptValue(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		e.Do("hset", e.Key("h"), "valid", "1", "corrupt", "x")
		values, err := assert.Must(fieldcache.NewField(newCache(e), "f", fieldcache.Int64(), fixedHour)).List(e.Ctx, e.Key("h"), "")
		assert.ErrorIs(e, err, rediskit.ErrCorrupt)
		assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, "corrupt")
		assert.Equal(e, values, map[string]int64{"valid": 1})
	})
}
