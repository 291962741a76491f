package counter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// This file declares the operation behind TakeAll, TakeAllOnce and TakeOnce. Each claim has its
// own receipt, so that a refund can mark the receipt of one claim.

var claimsScript = script.Declare(script.Definition{
	Name: "counter/claims", Files: luaFiles,
	Source:          script.Source{Includes: []string{"lib/integer", "lib/expiry", "quota/window", "quota/receipt"}, File: "quota/claims"},
	FastPath:        script.Source{Includes: []string{"quota/receipt"}, File: "quota/claims_fast"},
	Params:          []script.Param{script.KeyList, script.List, script.KeyList, script.List},
	SharedArgCount:  1,
	ManagesReceipts: true,
})

// claimsArgs is the state of one call. Only the caller's goroutine accesses it.
type claimsArgs struct {
	claims []Claim
	// once is nil without a request id.
	once *engine.Once
	// isTakeOnce selects the fingerprint of TakeOnce.
	isTakeOnce bool
	// receiptNames contains the digest in each claim's receipt key and ticket, if once is set.
	receiptNames []string
	// replacedReceipts is nil, or contains for each claim "" or a refunded receipt to replace.
	replacedReceipts []string

	// Decode sets failedKey if an error concerns one claim, and isReplayed if any was replayed.
	failedKey  string
	isReplayed bool
}

// allowReceiptReplacement lets the next attempt overwrite the receipt of the claim that failed.
func (a *claimsArgs) allowReceiptReplacement(conflict *engine.ReceiptError) {
	if a.replacedReceipts == nil {
		a.replacedReceipts = make([]string, len(a.claims))
	}
	a.replacedReceipts[slices.IndexFunc(a.claims, func(c Claim) bool { return c.Key == a.failedKey })] = conflict.Stored
}

// takeClaims runs claimsOp, and repeats it for each claim whose receipt is marked as refunded. The
// script replaces only a receipt in args.replacedReceipts, so that a delayed attempt of the
// refunded take cannot be applied again.
func (q *Quota) takeClaims(ctx context.Context, args *claimsArgs) ([]Usage, error) {
	if args.once != nil {
		// A key is sent once, and up to twice in its receipt key. Check the size before hashing it.
		texts := make([]string, 0, 3*len(args.claims))
		for _, claim := range args.claims {
			texts = append(texts, claim.Key, claim.Key, claim.Key)
		}
		if err := engine.CheckSize(texts...); err != nil {
			return nil, err
		}
		args.receiptNames = make([]string, len(args.claims))
		for i, claim := range args.claims {
			args.receiptNames[i] = engine.ComputeDigest(claim.Key, args.once.ID)
		}
	}
	for {
		args.failedKey = ""
		usages, err := q.runOp(ctx, q.claimsOp, engine.Input[*claimsArgs]{Key: args.claims[0].Key, Args: args, Once: args.once})
		if conflict := getReceiptConflict(err); conflict != nil && strings.HasPrefix(conflict.Stored, "refunded ") {
			args.allowReceiptReplacement(conflict)
			continue
		}
		if args.isReplayed {
			q.engine.Record(ctx, func(r *rediskit.CallResult) { r.Replayed = true })
		}
		return usages, err
	}
}

// getReceiptConflict returns the receipt that caused a rejection, or nil. It also returns nil
// after an attempt with an unknown outcome, because the receipt may be that attempt's.
func getReceiptConflict(err error) *engine.ReceiptError {
	if err == nil || errors.Is(err, rediskit.ErrOutcomeUnknown) {
		return nil
	}
	conflict, _ := errors.AsType[*engine.ReceiptError](err)
	return conflict
}

func getReceiptKey(key, receiptName string) string {
	return engine.ColocatedKey(key, "once", receiptName)
}

func (q *Quota) newClaimsOp() *engine.Op[*claimsArgs, []Usage] {
	return &engine.Op[*claimsArgs, []Usage]{
		Script: claimsScript, EncodeShared: encodeRandomPage,
		Encode: q.encodeClaims, Fingerprint: addClaimsFingerprint, Decode: q.decodeClaims,
	}
}

// encodeClaims adds the parameters of lua/quota/claims.lua. The engine adds the first receipt key.
func (q *Quota) encodeClaims(r *engine.Request, in engine.Input[*claimsArgs]) {
	args := in.Args
	r.Args(len(args.claims), 4*len(args.claims))
	for _, claim := range args.claims {
		r.Keys(claim.Key).Args(claim.N, claim.Limit)
		q.encodeWindow(r, cmp.Or(claim.Window, q.expiry))
	}
	r.Args(max(len(args.receiptNames)-1, 0))
	for i := 1; i < len(args.receiptNames); i++ {
		r.Keys(getReceiptKey(args.claims[i].Key, args.receiptNames[i]))
	}
	r.Args(len(args.replacedReceipts)).Strings(args.replacedReceipts)
}

// addClaimsFingerprint is part of the stored format. It omits limits, windows and the claims' order.
func addClaimsFingerprint(d *engine.Digest, in engine.Input[*claimsArgs]) {
	claims := in.Args.claims
	if in.Args.isTakeOnce {
		d.Text("take").Int(claims[0].N)
		return
	}
	texts := make([]string, 0, 2*len(claims))
	for _, claim := range slices.SortedFunc(slices.Values(claims), func(a, b Claim) int { return cmp.Compare(a.Key, b.Key) }) {
		texts = append(texts, claim.Key, strconv.FormatInt(claim.N, 10))
	}
	d.Text("take all", engine.ComputeDigest(texts...))
}

func (q *Quota) decodeClaims(reply engine.Reply, in engine.Input[*claimsArgs]) ([]Usage, error) {
	args, value := in.Args, reply.Value
	switch details, _ := reply.Value.([]any); {
	case reply.Rejection == "bound" && len(details) == 1:
		value = details[0]
	case reply.Rejection != "":
		return nil, q.decodeClaimRejection(reply, args)
	}
	values, err := engine.AsList(value, 3*len(args.claims))
	if err != nil {
		return nil, err
	}
	usages := make([]Usage, len(args.claims))
	for i := range usages {
		if usages[i], err = args.decodeClaim(i, values[3*i:3*i+3]); err != nil {
			return nil, err
		}
	}
	return usages, nil
}

// decodeClaim decodes the three values of the claim at index.
func (a *claimsArgs) decodeClaim(index int, values []any) (Usage, error) {
	claim, receiptName := a.claims[index], ""
	if a.once != nil {
		receiptName = a.receiptNames[index]
	}
	switch {
	case values[1] == nil: // Replayed. The receipt has the limit of the first call.
		var r takeResult
		text, _ := values[0].(string)
		if _, err := fmt.Sscanf(text, "%d %d %d %d", &r.oldCount, &r.ttlMillis, &r.sequence, &r.limit); err != nil {
			return Usage{}, engine.NewUnexpectedReplyError(values[0])
		}
		a.isReplayed = true
		return r.toUsage(claim.N, receiptName), nil
	case values[2] == nil: // Not taken.
		return decodeUsage(engine.Reply{Value: values}, claim.Limit)
	}
	result, err := decodeTakeResult(values, claim.Limit)
	return result.toUsage(claim.N, receiptName), err
}

// decodeClaimRejection converts a "claim" rejection, whose details are the claim's index from 1,
// and the tag and details of the underlying rejection.
func (q *Quota) decodeClaimRejection(reply engine.Reply, args *claimsArgs) error {
	details, _ := reply.Value.([]any)
	index, _ := strconv.Atoi(reply.Detail(0))
	if reply.Rejection != "claim" || len(details) < 2 || index < 1 || index > len(args.claims) {
		return engine.NewUnexpectedReplyError(reply.Value)
	}
	args.failedKey = args.claims[index-1].Key
	cause := engine.Reply{Rejection: reply.Detail(1), Value: details[2:]}
	switch cause.Rejection {
	case "reused":
		return &engine.ReceiptError{Stored: cause.Detail(0)}
	case "error":
		return goredis.TranslateScriptError(cause.Detail(0))
	}
	return q.decodeRejection(cause, 0)
}
