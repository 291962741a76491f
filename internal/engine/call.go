package engine

import (
	"context"
	"time"

	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// call is one invocation of an Op, without its type parameters. The caller's goroutine and
// the worker that sends its batch use it alternately.
type call struct {
	request callRequest
	retry   retryState
	result  attemptResult
	links   batchLinks
}

// callRequest is immutable once the call has been enqueued.
type callRequest struct {
	handle *Handle
	typed  typedOp
	key    string
	amount int64
	// hash covers the key and the field. It is set unless coalesce is CoalesceNone.
	hash uint64
	// size estimates the bytes of the request and its reply.
	size int
	// encoded is nil for CoalesceSum and CoalesceIdentical, which are encoded after coalescing.
	encoded *Request
	script  *script.Operation
	// receiptWindow is zero for a call without a receipt.
	receiptWindow time.Duration
	variant       script.Variant
	kind          Kind
	coalesce      Coalesce
	atomic, bulk  bool
}

// retryState is written by the caller between attempts.
type retryState struct {
	// server is the destination of the current attempt. It may be nil for a plain command.
	server *server
	// sendDeadline is set for the retry of a Once call, which must not be sent after it.
	sendDeadline *time.Time
	// finalErr is the error that ended the call. If it is nil, call.result has the reply.
	finalErr error
	// failureCount counts the attempts that ended in a retryable error, and lostReplyCount
	// those after which the server may have run the call.
	failureCount, lostReplyCount int32
	// noCoalesce gives the call its own command. sendSource selects EVAL over EVALSHA.
	noCoalesce, sendSource bool
	// maybeApplied is set once an attempt of a Write has had an unknown outcome.
	maybeApplied bool
	// canceledAfterSend is set if the caller returned while the worker may still use the call.
	// The caller must then neither read call.result nor reuse the call.
	canceledAfterSend bool
}

// attemptResult is written by the worker, and read by the caller after the batch is done.
type attemptResult struct {
	reply    Reply
	err      error
	delivery goredis.Delivery
	// coalesced is set if other calls were coalesced with this one. sharedErr is set if err
	// failed a script run or a transaction that contained other calls.
	coalesced, sharedErr bool
}

// batchLinks is private to the worker.
type batchLinks struct {
	// nextCoalesced links the calls that share this call's command and reply. nextInScript
	// links the heads of such lists within one script run.
	nextCoalesced, nextInScript *call
	// totalAmount is the sum of the amounts in the nextCoalesced list.
	totalAmount int64
	// runArgCount and runBytes are the totals of the nextInScript list.
	runArgCount, runBytes int32
	// sentScript is the script that was sent for the nextInScript list.
	sentScript *script.Script
}

// attempt is an item of a batch queue: the pending calls of one caller.
type attempt struct {
	ctx   context.Context
	calls []*call
}

// typedOp gives untyped code access to the Op and Input of a typedCall.
type typedOp interface {
	hasSameOp(other typedOp) bool
	canCoalesce(other typedOp) bool
	encodeShared(r *Request)
	encodeSum(r *Request, amount int64)
	isRejection(value any) bool
	succeedsUncoalesced() bool
	getParser() goredis.Parser
	// getAttempt returns a preallocated attempt that contains only this call.
	getAttempt() *attempt
}
