package counter

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// This file decodes the quota tickets and TakeOnce receipts of storage format 1; see docs/formats.md.

// v1TicketPattern matches "<window id>.<take id>.<amount>".
var v1TicketPattern = regexp.MustCompile(`^(\d{1,19})\.(\w{1,32})\.([1-9]\d{0,18})$`)

type v1Ticket struct{ windowID, takeID string }

var settleV1Script = script.Declare(script.Definition{
	Name: "counter/legacy_v1_settle", Files: luaFiles,
	Source: script.Source{Includes: []string{"lib/integer", "quota/adjust"}, File: "quota/legacy_v1_settle"},
	Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg},
})

// newSettleV1Op declares the settlement of a format 1 ticket. Input.Amount is added to the count.
func (q *Quota) newSettleV1Op() *engine.Op[v1Ticket, bool] {
	return &engine.Op[v1Ticket, bool]{
		Script: settleV1Script,
		Encode: func(r *engine.Request, in engine.Input[v1Ticket]) {
			r.Keys(in.Key).Args(in.Args.windowID, in.Args.takeID, in.Amount, -in.Amount)
		},
		Decode: q.decodeSettlement[v1Ticket],
	}
}

// settleV1Ticket returns ErrInvalid if ticket is not of format 1.
func (q *Quota) settleV1Ticket(ctx context.Context, key string, ticket Ticket, actual int64) (bool, error) {
	match := v1TicketPattern.FindStringSubmatch(string(ticket))
	if match == nil {
		return false, newInvalidTicketError(ticket)
	}
	amount, err := strconv.ParseInt(match[3], 10, 64)
	if err != nil {
		return false, newInvalidTicketError(ticket)
	}
	return q.settleV1Op.Do(ctx, q.engine, engine.Input[v1Ticket]{Key: key, Amount: actual - amount, Args: v1Ticket{match[1], match[2]}})
}

// replayV1Receipt returns the take that a format 1 receipt records, or reports that it has been
// refunded. Such a receipt has the limit in its fingerprint, and its refund is recorded only in the
// quota. For any other receipt it returns conflict as the error.
func (q *Quota) replayV1Receipt(ctx context.Context, claim Claim, id string, conflict *engine.ReceiptError) (usage Usage, isRefunded bool, err error) {
	result, isV1 := strings.CutPrefix(conflict.Stored, engine.ComputeDigest("take", fmt.Sprint(claim.N, claim.Limit)))
	var oldCount, ttlMillis, windowID int64
	if _, err := fmt.Sscan(result, &oldCount, &ttlMillis, &windowID); !isV1 || err != nil {
		return Usage{}, false, conflict
	}
	takeID := engine.ComputeDigest(id, result)
	refundAmount, err := getOp.Do(ctx, q.engine, engine.PlainInput{Key: claim.Key, Field: "refund:" + takeID})
	if err != nil || refundAmount == claim.N {
		return Usage{}, err == nil, err
	}
	q.engine.Record(ctx, func(r *rediskit.CallResult) { r.Replayed = true })
	usage = newUsage(oldCount+claim.N, ttlMillis, claim.Limit)
	usage.Allowed, usage.Ticket = true, Ticket(fmt.Sprintf("%d.%s.%d", windowID, takeID, claim.N))
	return usage, false, nil
}
