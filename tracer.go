package rediskit

import (
	"context"
	"time"
)

// Tracer observes the start and the end of each public call. Pass one to a package's WithTracer
// option. Its methods run on the caller's goroutine, must not block, and must be safe for
// concurrent use.
type Tracer interface {
	// StartCall returns the context for the rest of the call, which is ctx or derived from it.
	StartCall(ctx context.Context, call Call) context.Context
	// EndCall receives the context that StartCall returned.
	EndCall(ctx context.Context, call Call, result CallResult)
}

// Call identifies one call of a public method. It contains no stored value.
type Call struct {
	// Op is the method, as in [OpError]: "counter.Add", "counter.Quota.Take".
	Op string
	// Key and Field are empty if the call has none, or several. They are not redacted and may
	// contain secrets; see [Shorten].
	Key, Field string
	// Addr is the client's address. It is empty for a Cluster, Ring or Sentinel client,
	// and for a client of an unknown type.
	Addr string
	// Database is the client's database index in decimal, or empty if it is unknown.
	Database string
}

// CallResult is the outcome and the statistics of a completed call.
type CallResult struct {
	Outcome Outcome
	// Err is the error returned to the caller, or nil.
	Err error
	// CallbackFailed reports that Err comes from the caller's own function, a loader or the
	// update function of Modify, and not from Redis.
	CallbackFailed bool
	// Attempts is the number of times that the call was enqueued for sending, which includes
	// each step of a multi-step call. Retries is the number of those that followed a failure.
	Attempts, Retries int
	// BatchSize is the number of calls in the call's last round trip, including this one. It is
	// 0 if nothing was sent.
	BatchSize int
	// Queued is the total time that the call waited in a queue before being sent.
	Queued time.Duration
	// Replayed is true if a Once call found its receipt, the record of an earlier call with the
	// same request ID, and so changed nothing.
	Replayed bool
	// Hits and Misses count the call's cache hits and misses, by field. Loads counts the loader
	// invocations that it started.
	Hits, Misses, Loads int
	// LocalHits counts the Hits that a local cache tier served without a command.
	LocalHits int
}

// Outcome classifies the result of a call.
type Outcome string

// OutcomeFailed and OutcomeUnknown are failures. The others are expected results.
const (
	// OutcomeOK is a successful call.
	OutcomeOK Outcome = "ok"
	// OutcomeMiss is a read that found no value, or [ErrNotFound].
	OutcomeMiss Outcome = "miss"
	// OutcomeRefused is a write whose precondition was false: an exhausted quota,
	// [ErrOutOfRange] or [ErrExists].
	OutcomeRefused Outcome = "refused"
	// OutcomeFailed is any other error except [ErrOutcomeUnknown], or a panic in a callback.
	OutcomeFailed Outcome = "failed"
	// OutcomeUnknown is [ErrOutcomeUnknown].
	OutcomeUnknown Outcome = "unknown"
)
