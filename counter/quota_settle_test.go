package counter_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestQuota_Settle_ReplacesAmountOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		reserve := func(n int64) counter.Ticket { return assert.Must(q.Take(e.Ctx, key, n, 100)).Ticket }
		down, same, up, huge := reserve(30), reserve(20), reserve(10), reserve(1)
		for _, step := range []struct {
			ticket   counter.Ticket
			actual   int64
			expected string
		}{{down, 5, "true 36 64"}, {same, 20, "true 36 64"}, {up, 200, "false 226 0"}} {
			assert.Equal(e, assert.Must(q.Settle(e.Ctx, key, step.ticket, step.actual)), true)
			assert.Equal(e, []bool{assert.Must(q.Settle(e.Ctx, key, step.ticket, 1)), assert.Must(q.Refund(e.Ctx, key, step.ticket))}, []bool{false, false})
			assert.Equal(e, formatUsage(assert.Must(q.Peek(e.Ctx, key, 100))), step.expected)
		}
		assert.ErrorIs(e, assert.GetError(q.Settle(e.Ctx, key, huge, math.MaxInt64)), rediskit.ErrOutOfRange)
		assert.ErrorIs(e, assert.GetError(q.Settle(e.Ctx, key, huge, -1)), rediskit.ErrInvalid)
		assert.Equal(e, assert.Must(q.Settle(e.Ctx, key, huge, math.MaxInt64-225)), true)
		assert.Equal(e, assert.Must(q.Peek(e.Ctx, key, 100)).Used, math.MaxInt64)
		const number = "70000000000"
		for _, invalid := range []counter.Ticket{
			"", "0:2", number, number + ":0", number + ":-3", number + ":3:x", "a.b.1", number + ":9999999999999999999", " " + number + ":3",
		} {
			assert.ErrorIs(e, assert.GetError(q.Settle(e.Ctx, key, invalid, 1)), rediskit.ErrInvalid)
		}
	})
}

func TestQuota_TakeOnce_ReevaluatesRefundedTake(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		first := assert.Must(q.TakeOnce(e.Ctx, key, 1, 1, "id"))
		assert.Must(q.Refund(e.Ctx, key, first.Ticket))
		second := assert.Must(q.TakeOnce(e.Ctx, key, 1, 1, "id"))
		assert.Equal(e, []bool{second.Allowed, second.Ticket == first.Ticket, assert.Must(q.Take(e.Ctx, key, 1, 1)).Allowed}, []bool{true, false, false})
		assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, first.Ticket)), false)
		assert.Equal(e, assert.Must(q.TakeOnce(e.Ctx, key, 1, 1, "id")), second)

		// The receipt stays marked as refunded after the window has ended.
		assert.Must(q.Refund(e.Ctx, key, second.Ticket))
		assert.NoError(e, q.Reset(e.Ctx, key))
		assert.Must(q.Take(e.Ctx, key, 1, 1))
		assert.Equal(e, assert.Must(q.TakeOnce(e.Ctx, key, 1, 1, "id")).Allowed, false)

		// A take that was settled at a nonzero cost keeps its receipt.
		completed := assert.Must(q.TakeOnce(e.Ctx, key, 5, 10, "completed"))
		assert.Must(q.Settle(e.Ctx, key, completed.Ticket, 2))
		assert.Equal(e, assert.Must(q.TakeOnce(e.Ctx, key, 5, 10, "completed")), completed)
		assert.Equal(e, assert.Must(q.Peek(e.Ctx, key, 10)).Used, 3)
	})
}

func TestQuota_TakeOnce_ReplayIgnoresChangedLimit(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		first := assert.Must(q.TakeOnce(e.Ctx, key, 4, 10, "id"))
		assert.Equal(e, []counter.Usage{assert.Must(q.TakeOnce(e.Ctx, key, 4, 500, "id")), assert.Must(q.TakeOnce(e.Ctx, key, 4, 0, "id"))}, []counter.Usage{first, first})
	})
}

func TestQuota_Settle_StorageIsBoundedByTicketLife(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := assert.Must(counter.NewQuota(e.Redis, counter.Idle(time.Hour), counter.WithTicketLife(3000))), e.Key("q")
		take := func() counter.Ticket { return assert.Must(q.Take(e.Ctx, key, 1, math.MaxInt64)).Ticket }
		skip := func(takes int) { e.Do("hincrby", key, "takes", takes) }
		kept, settled, expired := take(), take(), take()
		assert.Must(q.Refund(e.Ctx, key, settled))
		skip(2998)
		assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, kept)), true)
		for range 30 {
			skip(1000)
			assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, take())), true)
		}
		assert.True(e, len(e.Hash(key)) <= 8, "the quota has %d fields", len(e.Hash(key)))
		// A larger WithTicketLife must not revalidate tickets whose pages were deleted.
		for _, q := range []*counter.Quota{q, newQuota(e, time.Hour)} {
			assert.Equal(e, []bool{assert.Must(q.Refund(e.Ctx, key, settled)), assert.Must(q.Refund(e.Ctx, key, expired))}, []bool{false, false})
		}
		assert.Equal(e, e.Hash(key)["used"], "1")
	})
}

func TestQuota_Refund_UsesOneBitPerTake(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, key := newQuota(e, time.Hour), e.Key("q")
		assert.Must(q.Refund(e.Ctx, key, assert.Must(q.Take(e.Ctx, key, 1, 1000)).Ticket))
		e.Do("hincrby", key, "takes", 1000) // The following takes span two pages.
		tickets := make([]counter.Ticket, 60)
		assert.RunConcurrently(e, len(tickets), func(i int) { tickets[i] = assert.Must(q.Take(e.Ctx, key, int64(1+i%3), 1000)).Ticket })
		for _, expected := range []bool{true, false} {
			assert.RunConcurrently(e, len(tickets), func(i int) { assert.Equal(e, assert.Must(q.Refund(e.Ctx, key, tickets[i])), expected) })
		}
		assert.Equal(e, fmt.Sprint(e.Hash(key)["used"], " ", len(e.Hash(key))), "0 5")
	})
}
