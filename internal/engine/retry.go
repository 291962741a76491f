package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/batchqueue"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
)

const (
	minBackoff, maxBackoff = 4 * time.Millisecond, 250 * time.Millisecond
	// retryTimeout is how long after its start a call may be retried. It covers a restart or a failover.
	retryTimeout = 5 * time.Second
	// maxReadRetries is go-redis's default. A caller can repeat a read, or use another source.
	maxReadRetries = 3
)

// retryAction is what follows an attempt that ended in an error or a rejection.
type retryAction uint8

const (
	// returnResult ends the call with the error or rejection of the attempt.
	returnResult retryAction = iota
	retryUncoalesced
	retryWithSource
	retryAfterBackoff
)

// decideRetry returns the action of the first case that matches. age is the time from the start
// of the call to the end of the backoff. recordFailure has already counted the attempt.
func (h *Handle) decideRetry(c *call, age time.Duration) retryAction {
	request, state, result := &c.request, &c.retry, &c.result
	err, rejected := result.err, result.delivery == goredis.Rejected
	switch {
	case result.reply.Rejection == rejectionDeferred:
		return retryUncoalesced
	case err == nil && result.coalesced && request.coalesce == CoalesceSum && request.typed.succeedsUncoalesced():
		return retryUncoalesced // The sum was rejected, but this call's amount may be within bounds.
	case err == nil:
		return returnResult
	case rejected && goredis.IsNoScript(err) && !state.sendSource:
		return retryWithSource
	case rejected && !goredis.IsRetryable(err) && (result.sharedErr || result.coalesced && request.coalesce != CoalesceIdentical):
		return retryUncoalesced // Another call's overflow, value or key may have caused err.
	case !goredis.IsRetryable(err), errors.Is(err, errPartialWrite):
		return returnResult
	case state.maybeApplied && age >= request.receiptWindow/2:
		return returnResult // There is no receipt, or it may expire before the retry arrives.
	case !h.client.RetriesEnabled && request.receiptWindow == 0 && !h.settings.alwaysRetries:
		return returnResult
	case state.failureCount > maxReadRetries && (request.kind != Write || result.isHandshakeError()):
		return returnResult
	case age < retryTimeout:
		return retryAfterBackoff
	case result.isLostReply() && state.lostReplyCount == 1:
		return retryAfterBackoff // One unresponsive connection uses all of retryTimeout at the default ReadTimeout.
	}
	return returnResult
}

// isLostReply reports whether the attempt may have reached the server, and got no reply.
// The delivery of a failed read is Unknown even if it was not sent, so ErrPoolTimeout is excluded explicitly.
func (r *attemptResult) isLostReply() bool {
	return r.delivery == goredis.Unknown && !errors.Is(r.err, redis.ErrPoolTimeout)
}

// isHandshakeError reports an unrecognized error reply to the connection handshake, which is
// more often a configuration error than an outage.
func (r *attemptResult) isHandshakeError() bool {
	return r.delivery == goredis.NotSent && goredis.IsReply(r.err) && !goredis.IsTransientRejection(r.err)
}

func (h *Handle) runCall(ctx context.Context, c *call) {
	h.runWithRetries(ctx, c.request.typed.getAttempt())
}

// runWithRetries sends a.calls until each has a reply or a finalErr. It overwrites a.calls.
func (h *Handle) runWithRetries(ctx context.Context, a *attempt) {
	a.ctx = ctx
	// time.Now would add 5% to a coalesced call's CPU time, so start is its first batch's creation time.
	start, sent := h.sendAttempt(a)
	for sent {
		var backoff time.Duration
		pending, hasError := a.calls[:0], false
		for _, c := range a.calls {
			if c.result.err == nil && c.result.reply.Rejection == "" {
				continue
			}
			if delay, retry := h.prepareRetry(ctx, c, start); retry {
				pending, backoff, hasError = append(pending, c), max(backoff, delay), hasError || c.result.err != nil
			}
		}
		if len(pending) == 0 {
			return
		}
		a.calls = pending
		// If ctx ends here, sendAttempt reports that. Resending after a rejection is not traced as a retry.
		if Sleep(ctx, backoff) == nil && hasError {
			h.Record(ctx, func(r *rediskit.CallResult) { r.Retries++ })
		}
		_, sent = h.sendAttempt(a)
	}
}

// prepareRetry applies decideRetry to c.retry, and returns whether and when to send c again.
func (h *Handle) prepareRetry(ctx context.Context, c *call, start time.Time) (backoff time.Duration, retry bool) {
	state := &c.retry
	backoff = c.recordFailure()
	switch h.decideRetry(c, time.Since(start)+backoff) {
	case retryUncoalesced:
		state.noCoalesce = true
		return 0, true
	case retryWithSource:
		state.sendSource = true
		return 0, true
	case retryAfterBackoff:
		if state.maybeApplied {
			// sendDeadline stops a whole command, so the retry needs its own.
			state.sendDeadline, state.noCoalesce = new(start.Add(c.request.receiptWindow/2)), true
		}
		h.client.ReloadTopology(ctx)
		return backoff, true
	}
	if c.result.err != nil {
		state.setFinalErr(c.result.err)
	}
	return 0, false
}

// recordFailure counts an attempt that failed with a retryable error, and returns the backoff.
func (c *call) recordFailure() time.Duration {
	state, result := &c.retry, &c.result
	state.maybeApplied = state.maybeApplied || c.request.kind == Write && result.delivery == goredis.Unknown
	if result.err == nil || !goredis.IsRetryable(result.err) {
		return 0
	}
	state.failureCount++
	if result.isLostReply() {
		state.lostReplyCount++
	}
	backoff := min(minBackoff<<min(state.failureCount-1, 10), maxBackoff)
	return backoff - rand.N(backoff/2) //nolint:gosec // Jitter need not be unpredictable.
}

// sendAttempt enqueues a, waits for its results, and returns the creation time of its batch.
// If the queue times out or a.ctx ends first, it sets each call's finalErr and returns false.
func (h *Handle) sendAttempt(a *attempt) (createdAt time.Time, sent bool) {
	// After CanceledAfterSend, the worker may still write this field.
	previousErr := a.calls[0].result.err
	status := batchqueue.CanceledBeforeSend
	if a.ctx.Err() == nil {
		status, createdAt = h.enqueue(a)
	}
	if status == batchqueue.Sent {
		return createdAt, true
	}
	err := a.ctx.Err()
	if status == batchqueue.TimedOut {
		err = fmt.Errorf("not sent: queue wait exceeded PoolTimeout (%v): %w", h.client.PoolTimeout, redis.ErrPoolTimeout)
	}
	if previousErr != nil && goredis.IsRetryable(previousErr) && !errors.Is(previousErr, err) {
		err = fmt.Errorf("%w, after %w", err, previousErr)
	}
	for _, c := range a.calls {
		if status == batchqueue.CanceledAfterSend {
			c.retry.canceledAfterSend, c.retry.maybeApplied = true, c.request.kind == Write
		}
		c.retry.setFinalErr(err)
	}
	return createdAt, false
}

func (s *retryState) setFinalErr(err error) {
	if s.maybeApplied {
		err = fail.Unknown(err)
	}
	s.finalErr = err
}
