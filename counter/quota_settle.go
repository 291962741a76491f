package counter

import (
	"context"
	"regexp"
	"strconv"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// Ticket identifies one take for [Quota.Settle] and [Quota.Refund]. It can be stored and used by
// another process. It is not signed, so do not accept it from untrusted clients.
type Ticket string

// ticketPattern matches "<sequence>:<amount>", followed by ":<receipt name>" for a Once take.
var ticketPattern = regexp.MustCompile(`^([1-9]\d{10,15}):([1-9]\d{0,18})(?::([0-9a-f]{32}))?$`)

func newTicket(sequence, amount int64, receiptName string) Ticket {
	text := strconv.AppendInt(make([]byte, 0, 80), sequence, 10)
	text = strconv.AppendInt(append(text, ':'), amount, 10)
	if receiptName != "" {
		text = append(append(text, ':'), receiptName...)
	}
	return Ticket(text)
}

func newInvalidTicketError(ticket Ticket) error {
	return fail.Invalid("ticket %q is not from an allowed take", rediskit.Shorten(string(ticket)))
}

// Settle replaces the amount of a take by its actual cost, which may be lower or higher. The count
// may then exceed the limit, but is never negative.
//
// It returns false if the ticket is already settled or refunded, its window has ended, or it is
// older than [WithTicketLife], so it is safe to repeat after ErrOutcomeUnknown. It returns
// ErrInvalid for a malformed ticket or a negative cost, ErrOutOfRange if the count would overflow
// int64, and a [*ValueError] if the count is not an integer.
func (q *Quota) Settle(ctx context.Context, key string, ticket Ticket, actual int64) (bool, error) {
	return q.settleTicket(ctx, "counter.Quota.Settle", key, ticket, actual)
}

// Refund is Settle with a cost of zero, and has the same errors. The request id of a refunded take
// can be used again.
func (q *Quota) Refund(ctx context.Context, key string, ticket Ticket) (bool, error) {
	return q.settleTicket(ctx, "counter.Quota.Refund", key, ticket, 0)
}

func (q *Quota) settleTicket(ctx context.Context, name, key string, ticket Ticket, actual int64) (isSettled bool, err error) {
	ctx, span := q.engine.Start(ctx, name, key, "")
	defer span.End(&err)
	if actual < 0 {
		return false, fail.Invalid("actual must be >= 0, got %d", actual)
	}
	if match := ticketPattern.FindStringSubmatch(string(ticket)); match != nil {
		isSettled, err = q.settleTake(ctx, key, match, actual)
	} else {
		isSettled, err = q.settleV1Ticket(ctx, key, ticket, actual)
	}
	span.MarkRejectedUnless(isSettled)
	return isSettled, err
}

// settleTake settles the ticket whose submatches of ticketPattern are match.
func (q *Quota) settleTake(ctx context.Context, key string, match []string, actual int64) (bool, error) {
	ticket, sequence, amountText, receiptName := match[0], match[1], match[2], match[3]
	amount, err := strconv.ParseInt(amountText, 10, 64)
	if err != nil {
		return false, newInvalidTicketError(Ticket(ticket))
	}
	args := settleArgs{sequence: sequence}
	if receiptName != "" && actual == 0 {
		if err := engine.CheckSize(key, key, key); err != nil { // The receipt key contains key up to twice.
			return false, err
		}
		args.receiptKeys = []string{getReceiptKey(key, receiptName)}
	}
	return q.settleOp.Do(ctx, q.engine, engine.Input[settleArgs]{Key: key, Amount: actual - amount, Args: args})
}

// settleArgs contains parameters of lua/quota/settle.lua. Input.Amount is its delta.
type settleArgs struct {
	sequence    string
	receiptKeys []string
}

var settleScript = script.Declare(script.Definition{
	Name: "counter/settle", Files: luaFiles,
	Source:         script.Source{Includes: []string{"lib/integer", "quota/adjust"}, File: "quota/settle"},
	Params:         []script.Param{script.Key, script.KeyList, script.Arg, script.Arg},
	SharedArgCount: 1,
})

func (q *Quota) newSettleOp(maxTicketAge int64) *engine.Op[settleArgs, bool] {
	const takesPerPage = 1024 // It must match lua/quota/settle.lua.
	return &engine.Op[settleArgs, bool]{
		Script:       settleScript,
		EncodeShared: func(r *engine.Request) { r.Args((maxTicketAge-1)/takesPerPage + 1) },
		Encode: func(r *engine.Request, in engine.Input[settleArgs]) {
			r.Keys(in.Key).KeyList(in.Args.receiptKeys).Args(in.Args.sequence, in.Amount)
		},
		Decode: q.decodeSettlement[settleArgs],
	}
}

// decodeSettlement reports whether a settle script applied the settlement.
func (q *Quota) decodeSettlement[A any](reply engine.Reply, in engine.Input[A]) (bool, error) {
	if reply.Rejection == "not settleable" {
		return false, nil
	}
	return reply.Rejection == "", q.decodeRejection(reply, in.Amount)
}
