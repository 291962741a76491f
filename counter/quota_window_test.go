package counter_test

import (
	"crypto/rand"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

func TestExpiry_MonthlyAndUntilEndAtDeadline(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		zone := time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600) // Local time is about noon, far from a window boundary.
		year, month, _ := time.Now().In(zone).Date()
		deadline := time.Now().Add(100 * time.Hour)
		q := newQuota(e, time.Minute)
		for expiry, end := range map[counter.Expiry]time.Time{
			counter.Monthly(zone): time.Date(year, month+1, 1, 0, 0, 0, 0, zone), counter.Until(deadline): deadline,
		} {
			quota, hash, expected := e.Key(end.String()), e.Key(end.String()+"h"), time.Until(end)+30*time.Second
			decision := assert.Must(q.TakeAll(e.Ctx, counter.Claim{Key: quota, N: 1, Limit: 1, Window: expiry}))
			assert.Must(newHash(e, counter.WithExpiry(expiry)).Add(e.Ctx, hash, "f", 1))
			for _, millis := range []int64{decision.Usages[0].ResetsIn.Milliseconds(), e.KeyTTL(quota), e.KeyTTL(hash)} {
				e.AssertTTLNear(millis, expected)
			}
		}
		past := counter.Until(time.Now().Add(-time.Hour))
		assert.ErrorIs(e, assert.GetError(assert.Must(counter.NewQuota(e.Redis, past)).Take(e.Ctx, e.Key("late"), 1, 1)), rediskit.ErrInvalid)
		assert.ErrorIs(e, assert.GetError(newHash(e, counter.WithExpiry(past)).Add(e.Ctx, e.Key("late"), "f", 1)), rediskit.ErrInvalid)
		assert.Equal(e, e.Exists(e.Key("late")), false)
		for _, invalid := range []counter.Expiry{counter.Monthly(nil), counter.Until(time.Time{}), counter.Until(time.Now().AddDate(400, 0, 0))} {
			assert.ErrorIs(e, assert.GetError(counter.NewQuota(e.Redis, invalid)), rediskit.ErrInvalid)
		}
	})
}

// This test uses only redistest, because a real server's clock cannot be set.
func TestExpiry_CalendarUsesServerClock(t *testing.T) {
	server := redistest.StartInMemory(t)
	rdb := server.NewClient(t)
	newYork := assert.Must(time.LoadLocation("America/New_York"))
	daily, monthly := assert.Must(counter.NewQuota(rdb, counter.Daily(newYork))), assert.Must(counter.NewQuota(rdb, counter.Monthly(newYork)))
	for at, expected := range map[string][2]time.Duration{
		"2020-02-28 23:00:00": {time.Hour, 25 * time.Hour},
		"2031-03-09 00:00:00": {23 * time.Hour, (23*24 - 1) * time.Hour},
		"2031-12-31 23:59:59": {time.Second, time.Second},
		"2032-01-01 00:00:00": {24 * time.Hour, 31 * 24 * time.Hour},
	} {
		server.SetTime(assert.Must(time.ParseInLocation(time.DateTime, at, newYork)))
		day := assert.Must(daily.Take(t.Context(), "day "+at, 1, 1))
		month := assert.Must(monthly.TakeAll(t.Context(), counter.Claim{Key: "month " + at, N: 1, Limit: 1})).Usages[0]
		assert.Equal(t, [2]time.Duration{day.ResetsIn, month.ResetsIn}, expected)
		server.FastForward(day.ResetsIn)
		assert.Equal(t, assert.Must(daily.Take(t.Context(), "day "+at, 1, 1)).Allowed, true)
	}
}

func TestExpiry_RejectionSetsMissingTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		expiry := counter.Window(time.Hour)
		q, h := newQuota(e, time.Hour), newHash(e, counter.WithBounds(0, 5), counter.WithExpiry(expiry))
		for name, isRejected := range map[string]func(key string) bool{
			"Take":     func(key string) bool { return assert.Must(q.Take(e.Ctx, key, 1, 5)).ResetsIn > 0 },
			"TakeOnce": func(key string) bool { return !assert.Must(q.TakeOnce(e.Ctx, key, 1, 5, "id")).Allowed },
			"TakeAll": func(key string) bool {
				return assert.Must(q.TakeAll(e.Ctx, counter.Claim{Key: key, N: 1, Limit: 5})).RetryAfter > 0
			},
			"Add":     func(key string) bool { return assert.GetError(h.Add(e.Ctx, key, "used", 1)) != nil },
			"AddOnce": func(key string) bool { return assert.GetError(h.AddOnce(e.Ctx, key, "used", 1, "id")) != nil },
			"AddAll": func(key string) bool {
				return assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"used": 1})) != nil
			},
		} {
			e.Do("hset", e.Key(name), "used", 5)
			assert.True(e, isRejected(e.Key(name)), "%s was not rejected", name)
			e.AssertTTLNear(e.KeyTTL(e.Key(name)), time.Hour)
			assert.Equal(e, e.Hash(e.Key(name)), map[string]string{"used": "5"})
		}
	})
}

func TestQuota_Take_ShortensTTLLongerThanWindow(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for _, shorter := range []counter.Expiry{counter.Window(time.Hour), counter.Idle(time.Hour), counter.Until(time.Now().Add(time.Hour - time.Second))} {
			for _, limit := range []int64{1, 2} {
				key := e.Key("q")
				e.Do("del", key)
				assert.Must(newQuota(e, 24*time.Hour).Take(e.Ctx, key, 1, limit))
				usage := assert.Must(assert.Must(counter.NewQuota(e.Redis, shorter)).Take(e.Ctx, key, 1, limit))
				assert.Equal(e, []any{usage.Allowed, usage.Used}, []any{limit == 2, limit})
				e.AssertTTLNear(usage.ResetsIn.Milliseconds(), time.Hour+30*time.Second)
				e.AssertTTLNear(e.KeyTTL(key), time.Hour+30*time.Second)
			}
		}
	})
}

func TestQuota_Take_IsAllowedAfterResetsIn(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, 3*time.Millisecond), e.Key("q")
		for range 40 {
			usage := assert.Must(q.Take(e.Ctx, key, 1, 1))
			assert.True(e, usage.ResetsIn > 0, "unexpected result %+v", usage)
			if !usage.Allowed {
				e.AdvanceTime(usage.ResetsIn)
				assert.Equal(e, assert.Must(q.Take(e.Ctx, key, 1, 1)).Allowed, true)
			}
		}
	})
}

func TestQuota_Take_AcceptsMaxDuration(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, math.MaxInt64), e.Key("q")
		for _, usage := range []counter.Usage{assert.Must(q.Take(e.Ctx, key, 1, 1)), assert.Must(q.Take(e.Ctx, key, 1, 1)), assert.Must(q.Peek(e.Ctx, key, 1))} {
			assert.True(e, usage.Used == 1 && usage.ResetsIn > 200*365*24*time.Hour, "unexpected result %+v", usage)
		}
	})
}

func TestQuota_Take_AcceptsHashWrittenByOtherCode(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q := newQuota(e, time.Hour)
		for _, takes := range []string{"-5", "3", "1700000000000", "9007199254740993"} {
			key := e.Key(takes)
			e.Do("hset", key, "used", 3, "window", "one hour", "takes", takes)
			usage := assert.Must(q.Take(e.Ctx, key, 1, 5))
			assert.Equal(e, []any{formatUsage(usage), assert.Must(q.Refund(e.Ctx, key, usage.Ticket))}, []any{"true 4 1", true})
		}
	})
}

func TestQuota_Take_PreservesCalendarTTLWithinOnePeriod(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		// Local time in lateZone is between 22:00 and 23:00.
		lateZone := time.FixedZone("late", (22-time.Now().UTC().Hour())*3600)
		for name, c := range map[string]struct {
			window               counter.Expiry
			validTTL, invalidTTL time.Duration
		}{
			"daily":   {counter.Daily(lateZone), 25 * time.Hour, 26 * time.Hour},
			"monthly": {counter.Monthly(lateZone), (31*24 + 1) * time.Hour, 32 * 24 * time.Hour},
		} {
			q, key := assert.Must(counter.NewQuota(e.Redis, c.window)), e.Key(name)
			for _, limit := range []int64{5, 100} {
				for _, take := range listTakeCalls(e, q) {
					e.Do("hset", key, "used", 5)
					e.Do("pexpire", key, c.validTTL.Milliseconds())
					e.AssertTTLNear(take(key, 1, limit).ResetsIn.Milliseconds(), c.validTTL)
					e.AssertTTLNear(e.KeyTTL(key), c.validTTL)
					e.Do("pexpire", key, c.invalidTTL.Milliseconds())
					resetsIn := take(key, 1, limit).ResetsIn
					assert.True(e, resetsIn < c.validTTL, "%s: ResetsIn is %v, expected less than %v", name, resetsIn, c.validTTL)
				}
			}
		}
	})
}

// listTakeCalls returns each method that takes from a quota, adapted to one claim.
func listTakeCalls(e *suite.Env, q *counter.Quota) []func(key string, n, limit int64) counter.Usage {
	return []func(key string, n, limit int64) counter.Usage{
		func(key string, n, limit int64) counter.Usage { return assert.Must(q.Take(e.Ctx, key, n, limit)) },
		func(key string, n, limit int64) counter.Usage {
			return assert.Must(q.TakeOnce(e.Ctx, key, n, limit, rand.Text()))
		},
		func(key string, n, limit int64) counter.Usage {
			return assert.Must(q.TakeAll(e.Ctx, counter.Claim{Key: key, N: n, Limit: limit})).Usages[0]
		},
		func(key string, n, limit int64) counter.Usage {
			return assert.Must(q.TakeAllOnce(e.Ctx, rand.Text(), counter.Claim{Key: key, N: n, Limit: limit})).Usages[0]
		},
	}
}

// A key that expires in less than 1 ms has a PTTL of 0, which only miniredis can produce on demand.
func TestQuota_Take_ReplacesWindowInItsLastMillisecond(t *testing.T) {
	server := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	q := assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour)))
	oldTicket := assert.Must(q.Take(t.Context(), "q", 5, 5)).Ticket
	rdb.HSet(t.Context(), "q", "settled:1", "x", "window", 7)
	server.FastForward(time.Hour - time.Microsecond)
	assert.Equal(t, assert.Must(rdb.Do(t.Context(), "pttl", "q").Int64()), 0)

	usage := assert.Must(q.Take(t.Context(), "q", 2, 5))
	assert.Equal(t, []any{formatUsage(usage), usage.ResetsIn}, []any{"true 2 3", time.Hour})
	assert.Equal(t, slices.Sorted(maps.Keys(rdb.HGetAll(t.Context(), "q").Val())), []string{"oldest", "takes", "used"})
	assert.Equal(t, assert.Must(q.Refund(t.Context(), "q", oldTicket)), false)
}
