package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
)

// Span is one call of a public method, which may run any number of operations:
//
//	ctx, span := handle.Start(ctx, "counter.Add", key, field)
//	defer span.End(&err)
type Span struct {
	// Key and Field go into the OpError. Set them to the key and field that caused the error.
	Key, Field string
	// Outcome may be set for a miss or a rejection that is not an error.
	Outcome rediskit.Outcome

	name  string
	trace *trace // nil without a tracer
}

// trace accumulates the CallResult of a span. It is a context value, because workers and loads
// update it from other goroutines.
type trace struct {
	tracer rediskit.Tracer
	ctx    context.Context
	call   rediskit.Call

	mu     sync.Mutex
	result rediskit.CallResult
	// enqueuedAt is when the current attempt was enqueued. It is valid while isQueued is set.
	enqueuedAt time.Duration
	isQueued   bool
}

type traceKey struct{}

var errPanicked = errors.New("call panicked")

// Start begins a public call. Without a tracer it allocates nothing. A nil Handle, as in a
// zero Checker, has no tracer.
func (h *Handle) Start(ctx context.Context, name, key, field string) (context.Context, Span) {
	span := Span{Key: key, Field: field, name: name}
	if h == nil || h.settings.Tracer == nil {
		return ctx, span
	}
	t := &trace{tracer: h.settings.Tracer, call: rediskit.Call{Op: name, Key: key, Field: field, Addr: h.client.Addr, Database: h.client.Database}}
	t.ctx = t.tracer.StartCall(ctx, t.call)
	span.trace = t
	return context.WithValue(t.ctx, traceKey{}, t), span
}

// End wraps a non-nil *err in an OpError, and calls the tracer. It must be deferred directly,
// so that it can report a panic in a user's callback as a failure. The panic then continues.
func (s *Span) End(err *error) {
	if *err != nil {
		*err = fail.Op(s.name, s.Key, s.Field, *err)
	}
	if s.trace == nil {
		return
	}
	if value := recover(); value != nil {
		s.endTrace(fail.Op(s.name, s.Key, s.Field, errPanicked))
		panic(value)
	}
	s.endTrace(*err)
}

func (s *Span) endTrace(err error) {
	t := s.trace
	t.mu.Lock()
	result := t.result
	t.mu.Unlock()
	result.Outcome, result.Err = s.getOutcome(err), err
	t.tracer.EndCall(t.ctx, t.call, result)
}

// MarkMissUnless sets the outcome to OutcomeMiss if found is false.
func (s *Span) MarkMissUnless(found bool) {
	if !found {
		s.Outcome = rediskit.OutcomeMiss
	}
}

// MarkRejectedUnless sets the outcome to OutcomeRefused if applied is false.
func (s *Span) MarkRejectedUnless(applied bool) {
	if !applied {
		s.Outcome = rediskit.OutcomeRefused
	}
}

func (s *Span) getOutcome(err error) rediskit.Outcome {
	switch {
	case err == nil && s.Outcome != "":
		return s.Outcome
	case err == nil:
		return rediskit.OutcomeOK
	case errors.Is(err, rediskit.ErrOutcomeUnknown):
		return rediskit.OutcomeUnknown
	case errors.Is(err, rediskit.ErrNotFound):
		return rediskit.OutcomeMiss
	case errors.Is(err, rediskit.ErrOutOfRange), errors.Is(err, rediskit.ErrExists):
		return rediskit.OutcomeRefused
	}
	return rediskit.OutcomeFailed
}

// Record calls update with the CallResult of the span in ctx. Without a tracer it does nothing.
func (h *Handle) Record(ctx context.Context, update func(*rediskit.CallResult)) {
	if t := h.getTrace(ctx); t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		update(&t.result)
	}
}

// WithoutTrace returns a copy of ctx whose operations do not count toward the span in ctx.
func WithoutTrace(ctx context.Context) context.Context {
	return context.WithValue(ctx, traceKey{}, nil)
}

func (h *Handle) getTrace(ctx context.Context) *trace {
	if h.settings.Tracer == nil {
		return nil
	}
	t, _ := ctx.Value(traceKey{}).(*trace)
	return t
}

func (t *trace) startAttempt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.Attempts++
	t.enqueuedAt, t.isQueued = getMonotonicTime(), true
}

func (t *trace) recordDispatch(batchSize int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.BatchSize = batchSize
	t.addQueueTime()
}

// endAttempt counts the queue time of an attempt that was never dispatched.
func (t *trace) endAttempt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addQueueTime()
}

func (t *trace) addQueueTime() {
	if t.isQueued {
		t.result.Queued += getMonotonicTime() - t.enqueuedAt
		t.isQueued = false
	}
}
