package counter_test

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func newQuota(e *suite.Env, window time.Duration) *counter.Quota {
	return assert.Must(counter.NewQuota(e.Redis, counter.Window(window)))
}

func formatUsage(u counter.Usage) string { return fmt.Sprint(u.Allowed, u.Used, u.Remaining) }

func TestQuota_Take_RejectionLeavesCountUnchanged(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		assert.Equal(e, assert.Must(q.Peek(e.Ctx, key, 10)), counter.Usage{Allowed: true, Remaining: 10})
		assert.Equal(e, assert.Must(q.Take(e.Ctx, key, 11, 10)), counter.Usage{Remaining: 10})
		assert.Equal(e, e.Exists(key), false)
		for _, step := range []struct {
			n, limit int64
			expected string
		}{{8, 10, "true 8 2"}, {5, 10, "false 8 2"}, {1, 10, "true 9 1"}, {1, 5, "false 9 0"}, {math.MaxInt64, math.MaxInt64, "false 9 9223372036854775798"}, {3, 12, "true 12 0"}} {
			usage := assert.Must(q.Take(e.Ctx, key, step.n, step.limit))
			assert.Equal(e, formatUsage(usage), step.expected)
			assert.Equal(e, usage.Ticket != "", usage.Allowed)
			e.AssertTTLNear(usage.ResetsIn.Milliseconds(), time.Hour)
		}
		assert.Equal(e, formatUsage(assert.Must(q.Peek(e.Ctx, key, 12))), "false 12 0")
		assert.ErrorIs(e, assert.GetError(q.Take(e.Ctx, key, 0, 10)), rediskit.ErrInvalid)
		assert.ErrorIs(e, assert.GetError(q.Take(e.Ctx, key, 1, -1)), rediskit.ErrInvalid)
		assert.NoError(e, q.Reset(e.Ctx, key))
		assert.Equal(e, formatUsage(assert.Must(q.Peek(e.Ctx, key, 12))), "true 0 12")
		e.Do("hset", key, "used", "many")
		assert.ErrorIs(e, assert.GetError(q.Take(e.Ctx, key, 1, 10)), rediskit.ErrNotInteger)
		assert.ErrorIs(e, assert.GetError(q.Peek(e.Ctx, key, 10)), rediskit.ErrNotInteger)
	})
}

func TestQuota_Take_ConcurrentCallsReachExactLimit(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		var allowed, sum atomic.Int64
		tickets := make([]counter.Ticket, 100)
		assert.RunConcurrently(e, 100, func(caller int) {
			if usage := assert.Must(q.Take(e.Ctx, key, 1, 37)); usage.Allowed {
				allowed.Add(1)
				sum.Add(usage.Used)
				tickets[caller] = usage.Ticket
			}
		})
		assert.Equal(e, []int64{allowed.Load(), sum.Load()}, []int64{37, 37 * 38 / 2})
		assert.RunConcurrently(e, 200, func(caller int) {
			if ticket := tickets[caller/2]; ticket != "" && assert.Must(q.Refund(e.Ctx, key, ticket)) {
				allowed.Add(-1)
			}
		})
		assert.Equal(e, []int64{allowed.Load(), assert.Must(q.Peek(e.Ctx, key, 37)).Used}, []int64{0, 0})
	})
}

func TestQuota_Refund_AppliesOnlyInOriginalWindow(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		old := assert.Must(newQuota(e, suite.ShortTTL).Take(e.Ctx, key, 5, 10)).Ticket
		e.ExpireShortTTL()
		assert.Equal(e, []bool{assert.Must(q.Refund(e.Ctx, key, old)), e.Exists(key)}, []bool{false, false})
		ticket := assert.Must(q.Take(e.Ctx, key, 7, 10)).Ticket
		assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, old)), false)
		e.Do("hset", key, "used", 3)
		assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, ticket)), true)
		assert.Equal(e, e.Hash(key)["used"], "0")
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
		assert.ErrorIs(e, assert.GetError(q.Refund(e.Ctx, key, "")), rediskit.ErrInvalid)
	})
}

func TestQuota_TakeOnce_ReplaysUsageAndTicket(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		first := assert.Must(q.TakeOnce(e.Ctx, key, 4, 10, "id"))
		assert.Equal(e, formatUsage(first), "true 4 6")
		assert.Equal(e, assert.Must(q.TakeOnce(e.Ctx, key, 4, 10, "id")), first)
		assert.Equal(e, formatUsage(assert.Must(q.TakeOnce(e.Ctx, key, 7, 10, "other"))), "false 4 6")
		assert.ErrorIs(e, assert.GetError(q.TakeOnce(e.Ctx, key, 5, 10, "id")), rediskit.ErrInvalid)
		assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, first.Ticket)), true)
	})
}

func TestQuota_MatchesModel(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, run := newQuota(e, time.Hour), 0
		rapid.Check(e.T, func(t *rapid.T) {
			run++
			key, used := e.Key(fmt.Sprint(run)), int64(0)
			tickets, refundable := []counter.Ticket{"0.0.1"}, map[counter.Ticket]int64{}
			for range 12 {
				switch rapid.IntRange(0, 6).Draw(t, "op") {
				case 0:
					assert.NoError(t, q.Reset(e.Ctx, key))
					used, refundable = 0, map[counter.Ticket]int64{}
				case 1, 2:
					ticket := tickets[rapid.IntRange(0, 99).Draw(t, "ticket")%len(tickets)]
					assert.Equal(t, assert.Must(q.Refund(e.Ctx, key, ticket)), refundable[ticket] > 0)
					used, refundable[ticket] = used-refundable[ticket], 0
				default:
					n, limit := rapid.Int64Range(1, 6).Draw(t, "n"), rapid.Int64Range(0, 15).Draw(t, "limit")
					usage, allowed := assert.Must(q.Take(e.Ctx, key, n, limit)), used+n <= limit
					if allowed {
						used, tickets, refundable[usage.Ticket] = used+n, append(tickets, usage.Ticket), n
					}
					assert.Equal(t, formatUsage(usage), fmt.Sprint(allowed, used, max(limit-used, 0)))
				}
			}
		})
	})
}
