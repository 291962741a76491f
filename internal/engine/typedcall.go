package engine

import (
	"context"
	"errors"
	"hash/maphash"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// typedCall is a call with its Op and Input. It implements typedOp.
type typedCall[A, R any] struct {
	call
	op *Op[A, R]
	in Input[A]

	attempt      attempt
	attemptCalls [1]*call
}

// prepare builds c.request. It returns ErrInvalid for an oversized request or an empty request ID.
func (c *typedCall[A, R]) prepare(h *Handle, op *Op[A, R], in Input[A]) error {
	c.op, c.in = op, in
	r := &c.request
	r.handle, r.typed, r.key, r.amount = h, c, in.Key, in.Amount
	r.script, r.kind, r.atomic, r.bulk = op.Script, op.Kind, op.Atomic, op.Bulk
	if in.Once != nil {
		r.variant = script.Once
	}
	// The size is checked before the key is hashed, so that an oversized key fails quickly.
	if err := r.setSize(len(in.Key) + len(in.Field)); err != nil {
		return err
	}
	if op.Coalesce != CoalesceNone && in.Once == nil && (op.Coalesce != CoalesceOverwrite || in.Field != "") {
		r.coalesce = op.Coalesce
		r.hash = maphash.String(hashSeed, in.Key)*31 + maphash.String(hashSeed, in.Field)
	}
	switch r.coalesce {
	case CoalesceSum:
		return nil
	case CoalesceIdentical:
		return r.setSize(r.size + h.replySizes.estimate(r.hash))
	}
	r.encoded = newRequest()
	return c.encodeInput(in)
}

// encodeInput appends in to the request. It runs on the caller's goroutine, so that the
// worker never reads the caller's maps and slices after the caller has returned.
func (c *typedCall[A, R]) encodeInput(in Input[A]) error {
	r := &c.request
	r.encoded.CallCount = 1
	c.op.Encode(r.encoded, in)
	size := r.encoded.estimateSize()
	if in.Once == nil {
		return r.setSize(size)
	}
	// The receipt's key may contain in.Key twice. Check the size before hashing or copying it.
	if err := r.setSize(size + 2*len(in.Key)); err != nil {
		return err
	}
	fingerprint := newDigest()
	c.op.Fingerprint(fingerprint, in)
	return r.addReceipt(in.Key, in.Once, fingerprint.finish())
}

func (c *call) releaseRequest() {
	if c.request.encoded != nil {
		c.request.encoded.release()
	}
}

// decode returns the result of a finished call.
func (c *typedCall[A, R]) decode(ctx context.Context) (result R, err error) {
	if c.retry.finalErr != nil {
		return result, c.retry.finalErr
	}
	reply := &c.result.reply
	if reply.Replayed {
		c.request.handle.Record(ctx, func(r *rediskit.CallResult) { r.Replayed = true })
	}
	switch reply.Rejection {
	case rejectionReceiptMissing:
		err = errReceiptMissing
	case rejectionReceiptReused:
		err = &ReceiptError{Stored: reply.Detail(0)}
	default:
		result, err = c.op.Decode(*reply, c.in)
	}
	switch {
	case c.retry.maybeApplied && reply.Rejection != "":
		// A rejection stores no receipt, so an earlier attempt that is still in the network
		// can be applied when it arrives.
		var zero R
		if err == nil {
			err = errRetryRejected
		}
		return zero, fail.Unknown(err)
	case err != nil && c.request.kind == Write && errors.Is(err, errUnexpectedReply):
		err = fail.Unknown(err)
	}
	return result, err
}

func (c *typedCall[A, R]) hasSameOp(other typedOp) bool {
	typed, ok := other.(*typedCall[A, R])
	return ok && typed.op == c.op
}

func (c *typedCall[A, R]) canCoalesce(other typedOp) bool {
	typed, ok := other.(*typedCall[A, R])
	return ok && typed.op == c.op && typed.in.Key == c.in.Key && typed.in.Field == c.in.Field &&
		(c.request.coalesce == CoalesceOverwrite || any(typed.in.Args) == any(c.in.Args))
}

func (c *typedCall[A, R]) encodeShared(r *Request) {
	if c.op.EncodeShared != nil {
		c.op.EncodeShared(r)
	}
}

func (c *typedCall[A, R]) encodeSum(r *Request, amount int64) {
	in := c.in
	in.Amount = amount
	c.op.Encode(r, in)
}

func (c *typedCall[A, R]) isRejection(value any) bool {
	return c.op.IsRejection != nil && c.op.IsRejection(value)
}

func (c *typedCall[A, R]) succeedsUncoalesced() bool {
	return c.op.SucceedsUncoalesced == nil || c.op.SucceedsUncoalesced(c.result.reply, c.in)
}

func (c *typedCall[A, R]) getParser() goredis.Parser { return c.op.parser }

func (c *typedCall[A, R]) getAttempt() *attempt {
	c.attemptCalls[0] = &c.call
	c.attempt.calls = c.attemptCalls[:]
	return &c.attempt
}
