package engine

import (
	"context"

	"github.com/rediskit/rediskit/internal/fail"
)

// Call is Do for a public method that consists of one operation. It traces the call under
// name, and wraps any error in an OpError.
func (op *Op[A, R]) Call(ctx context.Context, h *Handle, name string, in Input[A]) (result R, err error) {
	ctx, span := h.Start(ctx, name, in.Key, in.Field)
	defer span.End(&err)
	return op.Do(ctx, h, in)
}

// Do runs one call. An error other than ErrOutcomeUnknown means that a Write changed
// nothing. A request that is too large is ErrInvalid.
func (op *Op[A, R]) Do(ctx context.Context, h *Handle, in Input[A]) (result R, err error) {
	c, _ := op.callPool.Get().(*typedCall[A, R])
	if c == nil {
		c = new(typedCall[A, R])
	}
	if err = c.prepare(h, op, in); err != nil {
		return result, err
	}
	h.runCall(ctx, &c.call)
	result, err = c.decode(ctx)
	if !c.retry.canceledAfterSend {
		c.releaseRequest()
		*c = typedCall[A, R]{}
		op.callPool.Put(c)
	}
	return result, err
}

// MaxCalls is the largest count that DoEach accepts.
const MaxCalls = 100_000

// DoEach runs count independent calls, in one round trip to each server for every
// maxPipelineCalls calls or maxPipelineBytes. It passes each result to visit, in order, and
// stops at the first error that visit returns. A count above MaxCalls is ErrInvalid.
func (op *Op[A, R]) DoEach(ctx context.Context, h *Handle, count int, getInput func(i int) Input[A], visit func(i int, result R, err error) error) error {
	if err := fail.CheckLimit("keys", count, MaxCalls); err != nil || count == 0 {
		return err
	}
	typedCalls, calls := make([]typedCall[A, R], count), make([]*call, count)
	for i := range typedCalls {
		if err := typedCalls[i].prepare(h, op, getInput(i)); err != nil {
			return err
		}
		calls[i] = &typedCalls[i].call
	}
	h.runWithRetries(ctx, &attempt{calls: calls})
	for i := range typedCalls {
		result, err := typedCalls[i].decode(ctx)
		if err = visit(i, result, err); err != nil {
			return err
		}
	}
	return nil
}
