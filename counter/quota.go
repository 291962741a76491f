package counter

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// usedField contains a quota's count.
const usedField = "used"

// Quota counts usage against a limit in fixed windows. Each key is one quota, and a take is one
// attempt to add to its count. It is safe for concurrent use.
type Quota struct {
	handle
	takeOp   *engine.Op[int64, Usage]
	claimsOp *engine.Op[*claimsArgs, []Usage]
	settleOp *engine.Op[settleArgs, bool]
	// settleV1Op settles format 1 tickets.
	settleV1Op *engine.Op[v1Ticket, bool]
}

// Usage is the state of a quota after a call.
type Usage struct {
	// Allowed reports whether the amount was taken or, for Peek, whether Used is below the limit.
	Allowed bool
	// Used exceeds the limit if a settlement raised it or the limit was lowered.
	// Remaining is never negative.
	Used, Remaining int64
	// ResetsIn is the time until the window ends, or zero if no window is open. After this
	// duration the window has ended.
	ResetsIn time.Duration
	// Ticket is set if a take was allowed.
	Ticket Ticket
}

// NewQuota returns a Quota whose windows end as window specifies. It does no I/O, and returns
// ErrInvalid for a nil client, an invalid window or an invalid option.
func NewQuota(rdb redis.UniversalClient, window Expiry, opts ...Option) (*Quota, error) {
	withWindow := func(c *config) { c.setExpiry("window", window) }
	base, c, err := newHandle("counter.NewQuota", rdb, append(slices.Clip(opts), withWindow), "WithTicketLife")
	if err != nil {
		return nil, err
	}
	q := &Quota{handle: base}
	q.takeOp, q.claimsOp, q.settleOp = q.newTakeOp(), q.newClaimsOp(), q.newSettleOp(c.maxTicketAge)
	q.settleV1Op = q.newSettleV1Op()
	return q, nil
}

func checkQuotaLimit(limit int64) error {
	if limit < 0 {
		return fail.Invalid("limit must be >= 0, got %d", limit)
	}
	return nil
}

func newUsage(used, ttlMillis, limit int64) Usage {
	usage := Usage{Used: used, Remaining: limit - min(max(used, 0), limit), ResetsIn: math.MaxInt64}
	if ttlMillis <= int64(math.MaxInt64/time.Millisecond) {
		usage.ResetsIn = time.Duration(max(ttlMillis, 0)) * time.Millisecond
	}
	return usage
}

// decodeUsage decodes a reply whose first two details are the count and the PTTL.
func decodeUsage(reply engine.Reply, limit int64) (Usage, error) {
	used, err := parseInteger(usedField, reply.Detail(0))
	if err != nil {
		return Usage{}, err
	}
	ttlMillis, err := strconv.ParseInt(reply.Detail(1), 10, 64)
	if err != nil {
		return Usage{}, engine.NewUnexpectedReplyError(reply.Value)
	}
	return newUsage(used, ttlMillis, limit), nil
}

// peekOp takes the limit as its Args. It uses two plain commands, because EVAL requires write
// permission on its keys.
var peekOp = &engine.Op[int64, Usage]{
	Kind: engine.Read, Coalesce: engine.CoalesceIdentical,
	Encode: func(r *engine.Request, in engine.Input[int64]) {
		r.Args("hget", in.Key, usedField).Then("pttl", in.Key)
	},
	Decode: func(reply engine.Reply, in engine.Input[int64]) (Usage, error) {
		replies, err := engine.AsList(reply.Value, 2)
		if err != nil {
			return Usage{}, err
		}
		// If either command found no open window, the other's reply is from a different window.
		if replies[0] == nil || replies[1] == int64(0) || replies[1] == int64(-2) {
			return newUsage(0, 0, in.Args), nil
		}
		return decodeUsage(reply, in.Args)
	},
}

// Peek returns the usage of key without changing it, and needs only read permission.
// It returns ErrInvalid for a negative limit, and a [*ValueError] if the count is not an integer.
func (q *Quota) Peek(ctx context.Context, key string, limit int64) (usage Usage, err error) {
	ctx, span := q.engine.Start(ctx, "counter.Quota.Peek", key, "")
	defer span.End(&err)
	if err := checkQuotaLimit(limit); err != nil {
		return Usage{}, err
	}
	usage, err = peekOp.Do(ctx, q.engine, engine.Input[int64]{Key: key, Args: limit})
	usage.Allowed = err == nil && usage.Used < limit
	return usage, err
}

var resetOp = &engine.Op[engine.NoArgs, any]{
	Script: script.Declare(script.Definition{
		Name: "counter/reset", Files: luaFiles,
		Source: script.Source{File: "quota/reset"},
		Params: []script.Param{script.Key},
	}),
	Bulk:   true,
	Encode: func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key) },
	Decode: engine.DecodeValue[engine.NoArgs, any],
}

// Reset ends the window of key now, which invalidates its tickets.
// It returns ErrWrongType if key is not a hash.
func (q *Quota) Reset(ctx context.Context, key string) error {
	_, err := resetOp.Call(ctx, q.engine, "counter.Quota.Reset", engine.PlainInput{Key: key})
	return err
}
