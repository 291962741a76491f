package counter

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// Take adds n to the count of key if the result is at most limit. A rejected take is not an
// error, and leaves the count unchanged. Even a rejected take sets the window's TTL if key has
// no TTL, or one longer than a whole window.
//
// It returns ErrInvalid if n <= 0, if limit < 0, or if the window is an [Until] that has passed,
// and a [*ValueError] if the count is not an integer.
func (q *Quota) Take(ctx context.Context, key string, n, limit int64) (usage Usage, err error) {
	ctx, span := q.engine.Start(ctx, "counter.Quota.Take", key, "")
	defer span.End(&err)
	if err := checkTake(n, limit); err != nil {
		return Usage{}, err
	}
	usage, err = q.runOp(ctx, q.takeOp, engine.Input[int64]{Key: key, Amount: n, Args: limit})
	span.MarkRejectedUnless(usage.Allowed)
	return usage, err
}

// TakeOnce is Take with a request id, and has the errors of [Hash.AddOnce]. A replay of an
// allowed take returns the same Usage and Ticket, even if limit has changed. A take that was
// rejected or refunded is evaluated again.
func (q *Quota) TakeOnce(ctx context.Context, key string, n, limit int64, id string) (usage Usage, err error) {
	ctx, span := q.engine.Start(ctx, "counter.Quota.TakeOnce", key, "")
	defer span.End(&err)
	if err := checkTake(n, limit); err != nil {
		return Usage{}, err
	}
	args := &claimsArgs{claims: []Claim{{Key: key, N: n, Limit: limit}}, once: &engine.Once{ID: id}, isTakeOnce: true}
	for {
		usages, err := q.takeClaims(ctx, args)
		if err == nil {
			span.MarkRejectedUnless(usages[0].Allowed)
			return usages[0], nil
		}
		conflict := getReceiptConflict(err)
		if conflict == nil {
			return Usage{}, err
		}
		usage, isRefunded, err := q.replayV1Receipt(ctx, args.claims[0], id, conflict)
		if !isRefunded {
			return usage, err
		}
		args.allowReceiptReplacement(conflict)
	}
}

func checkTake(n, limit int64) error {
	if n <= 0 {
		return fail.Invalid("n must be > 0, got %d", n)
	}
	return checkQuotaLimit(limit)
}

var takeScript = script.Declare(script.Definition{
	Name: "counter/take", Files: luaFiles,
	Source:         script.Source{Includes: []string{"lib/integer", "lib/expiry", "quota/window"}, File: "quota/take"},
	FastPath:       script.Source{File: "quota/take_fast"},
	Params:         []script.Param{script.Key, script.Arg, script.Arg, script.Arg},
	SharedArgCount: 3,
	ResultCount:    3,
})

// newTakeOp declares Take. Its Args is the limit.
func (q *Quota) newTakeOp() *engine.Op[int64, Usage] {
	return &engine.Op[int64, Usage]{
		Script: takeScript, Coalesce: engine.CoalesceSum,
		EncodeShared: func(r *engine.Request) {
			q.encodeWindow(r, q.expiry)
			encodeRandomPage(r)
		},
		Encode: func(r *engine.Request, in engine.Input[int64]) { r.Keys(in.Key).Args(in.Amount, r.CallCount, in.Args) },
		SucceedsUncoalesced: func(rejection engine.Reply, in engine.Input[int64]) bool {
			used, err := parseInteger(usedField, rejection.Detail(0))
			return rejection.Rejection == "bound" && err == nil && bounds{max: in.Args}.checkAdd(used, in.Amount) == nil
		},
		Decode: func(reply engine.Reply, in engine.Input[int64]) (Usage, error) {
			if reply.Rejection == "bound" {
				return decodeUsage(reply, in.Args)
			}
			if err := q.decodeRejection(reply, 0); err != nil {
				return Usage{}, err
			}
			values, _ := reply.Value.([]any)
			result, err := decodeTakeResult(values, in.Args)
			if err != nil {
				return Usage{}, err
			}
			// The result describes all coalesced takes. Select this one's count and sequence number.
			result.oldCount += reply.PrefixSum
			result.sequence -= int64(reply.Index)
			return result.toUsage(in.Amount, ""), nil
		},
	}
}

// encodeWindow adds the two arguments that lua/quota/window.lua describes.
func (q *Quota) encodeWindow(r *engine.Request, window Expiry) {
	if window.kind != kindCalendar {
		millis, _ := engine.ToMillis("", window.duration) // validate has checked the duration.
		r.Args(millis, string(window.kind))
		return
	}
	now := q.clock.now()
	current := window.calendar.getWindow(now)
	ttlMillis := current.end.UnixMilli() - now.UnixMilli()
	// A TTL <= maxPeriod may have been set by a handle with another time zone, and shortening it
	// would reset the quota early. An Until has no period; one extra second allows for clock skew.
	maxTTLMillis := window.calendar.maxPeriod.Milliseconds()
	if maxTTLMillis == 0 {
		maxTTLMillis = ttlMillis + time.Second.Milliseconds()
	}
	r.Args(maxTTLMillis, strconv.FormatInt(ttlMillis, 10)+" "+current.boundaries)
}

// encodeRandomPage adds the page at which the sequence numbers of a new window start. With 1,024
// takes in a page they stay below 2^53, which is exact in Lua. The page is above 10^8, which the
// number formatting in lua/quota/window.lua requires.
func encodeRandomPage(r *engine.Request) {
	r.Args(1<<27 + rand.Int64N(1<<42)) //nolint:gosec // It must differ between windows, but is not a secret.
}

// takeResult is a script's result for an allowed take.
type takeResult struct{ oldCount, ttlMillis, sequence, limit int64 }

// decodeTakeResult decodes the old count, the PTTL and the sequence number.
func decodeTakeResult(values []any, limit int64) (takeResult, error) {
	if len(values) == 3 {
		countText, _ := values[0].(string)
		oldCount, err := strconv.ParseInt(countText, 10, 64)
		ttlMillis, hasTTL := values[1].(int64)
		sequence, hasSequence := values[2].(int64)
		if err == nil && hasTTL && hasSequence {
			return takeResult{oldCount, ttlMillis, sequence, limit}, nil
		}
	}
	return takeResult{}, engine.NewUnexpectedReplyError(values)
}

// toUsage returns the usage after a take of amount. receiptName is empty without a request id.
func (r takeResult) toUsage(amount int64, receiptName string) Usage {
	usage := newUsage(r.oldCount+amount, max(r.ttlMillis, 1), r.limit)
	usage.Allowed, usage.Ticket = true, newTicket(r.sequence, amount, receiptName)
	return usage
}
