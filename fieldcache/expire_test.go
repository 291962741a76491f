package fieldcache_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/versioncheck"
)

type outcomeByField = map[string]fieldcache.Outcome

func TestCache_ExpiredFieldIsAbsentInEveryCall(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		assertExpiredFieldsAreAbsent(e, c, func(key string, names []string) {
			short := newStringField(c, "", fieldcache.Fixed(suite.ShortTTL))
			values := []fieldcache.Value{newForeverField(e, "live").To("v")}
			for _, name := range names {
				values = append(values, short.Named(name).To("v"))
			}
			assert.NoError(e, c.Write(e.Ctx, key, values...))
			e.ExpireShortTTL()
		})
	}))
}

// assertExpiredFieldsAreAbsent makes each call on an expired field that no other call has touched.
// storeExpired must create those fields, and a field "live" with the value "v".
func assertExpiredFieldsAreAbsent(e *suite.Env, c *fieldcache.Cache, storeExpired func(key string, names []string)) {
	key := e.Key("h")
	storeExpired(key, strings.Fields("get renew many read sliding-read ttl expire persist get-persist get-delete required absent"))
	fixed, sliding := newStringField(c, "", fixedHour), newStringField(c, "", slidingHour)

	assert.Equal(e, assert.Must(fixed.List(e.Ctx, key, "")), map[string]string{"live": "v"})
	assert.Equal(e, slices.Collect(maps.Keys(assert.Must(c.Audit(e.Ctx, key, 0)).Fields)), []string{"live"})
	assert.Equal(e, mustGet(fixed.Named("get").Get(e.Ctx, key)), miss)
	assert.Equal(e, mustGet(sliding.Named("renew").Get(e.Ctx, key)), miss)
	assert.Equal(e, assert.Must(sliding.Named("many").GetMany(e.Ctx, []string{key, key})), []fieldcache.Result[string]{miss, miss})
	for _, f := range []*fieldcache.Field[string]{fixed.Named("read"), sliding.Named("sliding-read")} {
		result := newHit("not overwritten")
		assert.NoError(e, c.Read(e.Ctx, key, f.Into(&result)))
		assert.Equal(e, result, miss)
	}
	assert.Equal(e, assert.Must(fixed.Named("ttl").TTL(e.Ctx, key)).State, fieldcache.Missing)
	assert.Equal(e, assert.Must(c.Expire(e.Ctx, key, time.Hour, fieldcache.XX, "expire"))["expire"], fieldcache.Absent)
	assert.Equal(e, assert.Must(c.Persist(e.Ctx, key, "persist"))["persist"], fieldcache.Absent)
	assert.Equal(e, mustGet(fixed.Named("get-persist").GetAndPersist(e.Ctx, key)), miss)
	assert.Equal(e, mustGet(fixed.Named("get-delete").GetAndDelete(e.Ctx, key)), miss)
	assert.Equal(e, assert.Must(c.WriteWhile(e.Ctx, key, fixed.Named("required"), fixed.Named("new").To("v"))), false)
	assert.Equal(e, getHash(e, key), map[string]string{"live": "v"})
	assert.Equal(e, assert.Must(fixed.Named("absent").SetIfAbsent(e.Ctx, key, "new")), true)
	assert.Equal(e, assert.Must(fixed.List(e.Ctx, key, "")), map[string]string{"live": "v", "absent": "new"})
}

func TestCache_Expire_Conditions(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const changed, unchanged = fieldcache.Changed, fieldcache.Unchanged
		c, key := newCache(e), e.Key("h")
		for _, test := range []struct {
			condition            fieldcache.Condition
			ttl                  time.Duration
			expiring, persistent fieldcache.Outcome
		}{
			{fieldcache.Always, 2 * time.Hour, changed, changed},
			{fieldcache.NX, 2 * time.Hour, unchanged, changed},
			{" XX ", 2 * time.Hour, changed, unchanged},
			{fieldcache.GT, 2 * time.Hour, changed, unchanged},
			{fieldcache.GT, 10 * time.Minute, unchanged, unchanged},
			{fieldcache.LT, 2 * time.Hour, unchanged, changed},
			{fieldcache.LT, 10 * time.Minute, changed, changed},
		} {
			e.Do("del", key)
			assert.NoError(e, c.Write(e.Ctx, key, newStringField(c, "expiring", fixedHour).To("v"), newForeverField(e, "persistent").To("v")))
			assert.Equal(e, assert.Must(c.Expire(e.Ctx, key, test.ttl, test.condition, "expiring", "persistent", "expiring", "absent")),
				outcomeByField{"expiring": test.expiring, "persistent": test.persistent, "absent": fieldcache.Absent})
			expectedTTL := time.Hour
			if test.expiring == changed {
				expectedTTL = test.ttl
			}
			e.AssertTTLNear(getFieldTTL(e, key, "expiring"), expectedTTL)
			assert.Equal(e, getFieldTTL(e, key, "persistent") > 0, test.persistent == changed)
		}
	})
}

func TestCache_Expire_InvalidArgument(t *testing.T) {
	_, _, c := startServer(t)
	ctx := t.Context()
	for _, err := range []error{
		assert.GetError(c.Expire(ctx, "h", 0, fieldcache.Always, "f")),
		assert.GetError(c.Expire(ctx, "h", time.Hour, "sooner", "f")),
		assert.GetError(c.Expire(ctx, "h", time.Hour, fieldcache.Always)),
		assert.GetError(c.Expire(ctx, "h", time.Hour, fieldcache.Always, fieldcache.ReservedPrefix+"f")),
		assert.GetError(c.ExpireAt(ctx, "h", time.Time{}, fieldcache.Always, "f")),
		assert.GetError(c.ExpireAt(ctx, "h", time.Now().AddDate(300, 0, 0), fieldcache.Always, "f")),
	} {
		assert.ErrorIs(t, err, rediskit.ErrInvalid)
	}
}

func TestCache_Expire_LongestDuration(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const ttl = 200 * 365 * 24 * time.Hour
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", fixedHour)
		assert.NoError(e, f.Set(e.Ctx, key, "v"))
		assert.Must(c.Expire(e.Ctx, key, ttl, fieldcache.Always, "f"))
		e.AssertTTLNear(assert.Must(f.TTL(e.Ctx, key)).Remaining.Milliseconds(), ttl)
	})
}

func TestCache_ExpireAt_SetsDeadline(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		assert.NoError(e, newStringField(c, "f", fixedHour).Set(e.Ctx, key, "v"))
		now := time.UnixMilli(getServerTime(e, key))
		assert.ErrorIs(e, assert.GetError(c.ExpireAt(e.Ctx, key, now, fieldcache.Always, "f")), rediskit.ErrInvalid)
		assert.Equal(e, assert.Must(c.ExpireAt(e.Ctx, key, now.Add(3*time.Hour), fieldcache.Always, "f")), outcomeByField{"f": fieldcache.Changed})
		e.AssertTTLNear(getFieldTTL(e, key, "f"), 3*time.Hour+time.Second)
	})
}

func TestCache_ExpireAt_UsesServerClock(t *testing.T) {
	server, rdb, _ := startServer(t)
	for _, disabled := range [][]versioncheck.Feature{nil, {versioncheck.FieldTTLMillis}, {versioncheck.FieldTTL}} {
		c := newCacheWithout(rdb, disabled, fieldcache.WithKeyTTL(time.Hour))
		for _, year := range []int{2001, 2101} {
			now, f := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), newStringField(c, "f", fixedHour)
			server.SetTime(now)
			assert.NoError(t, f.Set(t.Context(), "h", "v"))
			assert.ErrorIs(t, assert.GetError(c.ExpireAt(t.Context(), "h", now, fieldcache.Always, "f")), rediskit.ErrInvalid)
			assert.Equal(t, assert.Must(c.ExpireAt(t.Context(), "h", now.Add(time.Minute), fieldcache.Always, "f"))["f"], fieldcache.Changed)
			assert.Equal(t, assert.Must(f.TTL(t.Context(), "h")).Remaining, time.Minute)
		}
	}
}

func TestCache_Persist_RemovesTTL(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key, f := e.Key("h"), newStringField(c, "f", fixedHour)
		assert.NoError(e, c.Write(e.Ctx, key, f.To("1"), f.Named("g").To("2")))
		assert.Equal(e, mustGet(f.GetAndPersist(e.Ctx, key)), newHit("1"))
		assert.Equal(e, assert.Must(c.Persist(e.Ctx, key, "f", "g")), outcomeByField{"f": fieldcache.Unchanged, "g": fieldcache.Changed})
		assert.Equal(e, []int64{getFieldTTL(e, key, "f"), getFieldTTL(e, key, "g"), e.KeyTTL(key)}, []int64{-1, -1, -1})
		assert.Equal(e, e.Hash(key), map[string]string{"f": "1", "g": "2"})
	}))
}

func TestCache_Audit_GroupsByTTLAndSkipsReservedFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		assert.NoError(e, c.Write(e.Ctx, key, newForeverField(e, "forever").To("v"),
			newStringField(c, "soon", fieldcache.Fixed(5*time.Minute)).To("v"), newStringField(c, "later", slidingHour).To("v")))
		_, err := newStringField(c, "absent", fixedHour, fieldcache.WithNotFoundTTL(time.Minute)).GetOrLoad(e.Ctx, key,
			func(context.Context) (string, error) { return "", rediskit.ErrNotFound })
		assert.ErrorIs(e, err, rediskit.ErrNotFound)
		audit := assert.Must(c.Audit(e.Ctx, key, 10*time.Minute))
		assert.Equal(e, [][]string{audit.NoTTL, audit.ExpiringSoon}, [][]string{{"forever"}, {"soon"}})
		assert.Equal(e, []int{len(audit.Fields), len(e.Hash(key))}, []int{3, 4})
	})
}
