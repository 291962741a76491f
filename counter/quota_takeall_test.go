package counter_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func formatUsages(d counter.Decision) (texts []string) {
	for _, usage := range d.Usages {
		texts = append(texts, formatUsage(usage))
	}
	return texts
}

func TestQuota_TakeAll_IsAtomic(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q := newQuota(e, 10*time.Minute)
		user := counter.Claim{Key: e.Key("user"), N: 1, Limit: 5}
		org := counter.Claim{Key: e.Key("org"), N: 2, Limit: 3, Window: counter.Window(time.Hour)}
		allowed := assert.Must(q.TakeAll(e.Ctx, user, org))
		assert.Equal(e, allowed, counter.Decision{Allowed: true, Usages: allowed.Usages})
		assert.Equal(e, formatUsages(allowed), []string{"true 1 4", "true 2 1"})
		e.AssertTTLNear(e.KeyTTL(user.Key), 10*time.Minute)

		unused := counter.Claim{Key: e.Key("unused"), N: 1, Limit: 1}
		e.AssertCommandsOnce("evalsha", func() {
			rejected := assert.Must(q.TakeAll(e.Ctx, user, unused, org))
			assert.Equal(e, rejected, counter.Decision{Refused: []int{2}, RetryAfter: rejected.Usages[2].ResetsIn, Usages: rejected.Usages})
			assert.Equal(e, formatUsages(rejected), []string{"false 1 4", "false 0 1", "false 2 1"})
			e.AssertTTLNear(rejected.RetryAfter.Milliseconds(), time.Hour)
		})
		unused.N = 2
		overLimit := assert.Must(q.TakeAll(e.Ctx, unused, org))
		assert.Equal(e, overLimit, counter.Decision{ExceedsLimit: true, Refused: []int{0, 1}, Usages: overLimit.Usages})
		assert.Equal(e, []any{e.Exists(unused.Key), e.Hash(user.Key)["used"]}, []any{false, "1"})

		assert.Equal(e, assert.Must(q.Settle(e.Ctx, org.Key, allowed.Usages[1].Ticket, 1)), true)
		assert.Equal(e, assert.Must(q.TakeAll(e.Ctx, org)).Allowed, true)
	})
}

func TestQuota_TakeAll_RejectsInvalidClaims(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, good := newQuota(e, time.Hour), counter.Claim{Key: e.Key("good"), N: 1, Limit: 1}
		for _, claims := range [][]counter.Claim{
			nil, {good, good}, {good, {Key: e.Key("b"), Limit: 1}}, {good, {Key: e.Key("b"), N: 1, Limit: -1}},
			{good, {Key: e.Key("b"), N: 1, Limit: 1, Window: counter.Window(60)}}, slices.Repeat([]counter.Claim{good}, counter.MaxClaims+1),
			{good, {Key: e.Key("b"), N: 1, Limit: 1, Window: counter.Until(time.Now().Add(-time.Hour))}},
		} {
			assert.ErrorIs(e, assert.GetError(q.TakeAll(e.Ctx, claims...)), rediskit.ErrInvalid)
		}
		assert.ErrorIs(e, assert.GetError(q.TakeAllOnce(e.Ctx, "", good)), rediskit.ErrInvalid)
		e.Do("set", e.Key("string"), "x")
		e.Do("hset", e.Key("invalid"), "used", "many")
		for key, expected := range map[string]error{e.Key("string"): rediskit.ErrWrongType, e.Key("invalid"): rediskit.ErrNotInteger} {
			err := assert.GetError(q.TakeAll(e.Ctx, good, counter.Claim{Key: key, N: 1, Limit: 1}))
			assert.ErrorIs(e, err, expected)
			assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Key, key)
		}
		assert.Equal(e, e.Exists(good.Key), false)

		err := assert.GetError(q.TakeAll(e.Ctx, good, counter.Claim{Key: e.KeyWithTag("far"), N: 1, Limit: 1}))
		if e.Sharded {
			assert.ErrorIs(e, err, rediskit.ErrCrossSlot)
		}
		assert.Equal(e, e.Exists(good.Key), !e.Sharded)
	})
}

func TestQuota_TakeAll_RestartsCorruptSequence(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q := newQuota(e, time.Hour)
		for _, corrupt := range []string{"many", "7", "9223372036854775807"} {
			first, second := e.Key("first"+corrupt), e.Key("second"+corrupt)
			e.Do("hset", second, "takes", corrupt)
			d := assert.Must(q.TakeAll(e.Ctx, counter.Claim{Key: first, N: 1, Limit: 5}, counter.Claim{Key: second, N: 2, Limit: 5}))
			assert.Equal(e, formatUsages(d), []string{"true 1 4", "true 2 3"})
			assert.Equal(e, assert.Must(q.Refund(e.Ctx, second, d.Usages[1].Ticket)), true)
		}
	})
}

func TestQuota_TakeAll_ConcurrentRejectionDoesNotAffectOtherCalls(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q := newQuota(e, time.Hour)
		var completed atomic.Int64
		assert.RunConcurrently(e, 40, func(caller int) {
			// All callers but two use the same key, and exceed its limit.
			user := counter.Claim{Key: e.Keys(3)[max(2-caller, 0)], N: 1, Limit: 1}
			if assert.Must(q.TakeAll(e.Ctx, counter.Claim{Key: e.Key("org"), N: 1, Limit: 3}, user)).Allowed {
				completed.Add(1)
			}
		})
		assert.Equal(e, []int64{completed.Load(), assert.Must(q.Peek(e.Ctx, e.Key("org"), 3)).Used}, []int64{3, 3})
	})
}

func TestQuota_TakeAllOnce_RetakesOnlyRefundedClaims(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q := newQuota(e, time.Hour)
		a, b := counter.Claim{Key: e.Key("a"), N: 1, Limit: 1}, counter.Claim{Key: e.Key("b"), N: 2, Limit: 9}
		first := assert.Must(q.TakeAllOnce(e.Ctx, "id", a, b))
		raised := b
		raised.Limit = 99
		assert.Equal(e, assert.Must(q.TakeAllOnce(e.Ctx, "id", raised, a)).Usages, []counter.Usage{first.Usages[1], first.Usages[0]})
		assert.ErrorIs(e, assert.GetError(q.TakeAllOnce(e.Ctx, "id", a)), rediskit.ErrInvalid)
		assert.ErrorIs(e, assert.GetError(q.TakeOnce(e.Ctx, a.Key, 1, 1, "id")), rediskit.ErrInvalid)

		assert.Must(q.Refund(e.Ctx, a.Key, first.Usages[0].Ticket))
		other := assert.Must(q.Take(e.Ctx, a.Key, 1, 1))
		assert.Equal(e, assert.Must(q.TakeAllOnce(e.Ctx, "id", a, b)).Refused, []int{0})
		assert.Must(q.Refund(e.Ctx, a.Key, other.Ticket))
		assert.Equal(e, assert.Must(q.TakeAllOnce(e.Ctx, "id", a, b)).Allowed, true)
		assert.Equal(e, []string{e.Hash(a.Key)["used"], e.Hash(b.Key)["used"]}, []string{"1", "2"})
	})
}

func TestQuota_Refund_RejectsTicketOfAnotherKey(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, keys := newQuota(e, time.Hour), e.Keys(2)
		d := assert.Must(q.TakeAll(e.Ctx, counter.Claim{Key: keys[0], N: 1, Limit: 9}, counter.Claim{Key: keys[1], N: 5, Limit: 9}))
		assert.Equal(e, []bool{assert.Must(q.Refund(e.Ctx, keys[1], d.Usages[0].Ticket)), assert.Must(q.Refund(e.Ctx, keys[1], d.Usages[1].Ticket))}, []bool{false, true})
	})
}

func TestQuota_TakeAllOnce_AcceptsMaxClaims(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		q, claims := newQuota(e, time.Hour), make([]counter.Claim, counter.MaxClaims)
		for i, key := range e.Keys(len(claims)) {
			claims[i] = counter.Claim{Key: key, N: 1, Limit: 2}
		}
		assert.Equal(e, assert.Must(q.TakeAll(e.Ctx, claims...)).Allowed, true)
		first := assert.Must(q.TakeAllOnce(e.Ctx, "id", claims...))
		assert.Equal(e, formatUsages(first), slices.Repeat([]string{"true 2 0"}, len(claims)))
		assert.Equal(e, assert.Must(q.TakeAllOnce(e.Ctx, "id", claims...)), first)
		assert.Equal(e, len(assert.Must(q.TakeAll(e.Ctx, claims...)).Refused), len(claims))
	})
}
