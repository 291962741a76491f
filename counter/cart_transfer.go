package counter

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// A transfer merges two carts that one script cannot write. Each step is one script:
//
//	prepare  destination  Stores a pending receipt.
//	extract  source       Moves the lines into a transfer record.
//	apply    destination  Adds the lines, and stores their overflow in the receipt.
//	delete   source       Deletes the transfer record.
//	cleanup  destination  Sets the receipt's TTL.
//
// Any call that finds a transfer record runs the last three steps. They rely on these invariants:
//
//   - Lines are added only while their receipt is pending, so they are never added twice, even if the
//     receipt is evicted. A missing receipt cannot show whether they were added: that is a LostMergeError.
//   - The record has the only copy of the lines, and only the receipt shows whether they were added.
//     Neither has a TTL until the record is deleted, so a volatile-* policy cannot evict them.
//   - Lines never return to the source, where they could undo a concurrent Set or Remove.

var errReceiptEvicted = errors.New("a concurrent call finished the transfer, and its receipt was evicted")

// startTransfer runs the prepare and extract steps, and completes the transfer that the extract step
// creates or finds. ctx is detached from callerCtx, the context of Merge; if callerCtx has ended,
// the extract step is skipped.
func (m *mergeCall) startTransfer(ctx, callerCtx context.Context) error {
	own := transfer{token: m.ownToken, destination: m.destination}
	invalidLines, err := m.prepareTransfer(ctx, own)
	if err != nil {
		if errors.Is(err, rediskit.ErrOutcomeUnknown) {
			m.cart.cleanUpReceipt(ctx, own, deleteReceipt)
		}
		return err
	}
	var found transfer
	if err = callerCtx.Err(); err == nil {
		found, err = m.extractItems(ctx, own, invalidLines)
	}
	if found.token != own.token && !errors.Is(err, rediskit.ErrOutcomeUnknown) {
		m.cart.cleanUpReceipt(ctx, own, deleteReceipt)
	}
	if err != nil {
		return err
	}
	return m.completeTransfer(ctx, found)
}

// completeTransfer runs the steps that remain for t. Items may have moved, so every error is ErrOutcomeUnknown.
func (m *mergeCall) completeTransfer(ctx context.Context, t transfer) (err error) {
	switch t.state {
	case transferNone:
		m.recordResult(nil, true) // The source is empty.
	case transferPending:
		err = m.applyAndFinishTransfer(ctx, t)
	case transferOverflow:
		err = m.consumeOverflow(ctx, t)
	case transferOrphaned:
		err = m.discardTransfer(ctx, t)
	case transferLost:
		err = m.abortTransfer(ctx, t, &LostMergeError{})
	case transferLegacy:
		err = m.completeLegacyTransfer(ctx, t)
	default:
		return errMalformedCartRecord
	}
	if err != nil {
		return fail.Unknown(err)
	}
	return nil
}

// applyAndFinishTransfer runs the apply step and acts on the result in the receipt, which is the same for every caller.
func (m *mergeCall) applyAndFinishTransfer(ctx context.Context, t transfer) error {
	lines, err := newRecordDecoder(t.body).readLines()
	if err != nil {
		return err
	}
	result, err := m.applyTransfer(ctx, t, lines)
	isInvalidDestination := errors.Is(err, rediskit.ErrNotInteger) || errors.Is(err, rediskit.ErrWrongType)
	if isInvalidDestination && t.destination != m.destination {
		// An invalid destination must not block a merge into another cart.
		result, err = m.cancelTransfer(ctx, t)
	}
	switch {
	case err != nil:
		return err
	case result == receiptCancelled:
		return m.redirectTransfer(ctx, t)
	case result == receiptLost:
		return m.handleMissingReceipt(ctx, t)
	}
	return m.finishAppliedTransfer(ctx, t, result, m.replaceTransfer)
}

// finishAppliedTransfer records the overflow of t, and runs the delete and cleanup steps.
// replaceRecord performs the delete step.
func (m *mergeCall) finishAppliedTransfer(ctx context.Context, t transfer, encodedOverflow string, replaceRecord func(ctx context.Context, t, replacement transfer) error) error {
	overflow, err := decodeOverflow(encodedOverflow)
	if err != nil {
		return err
	}
	isRecorded := m.recordResult(overflow, t.token == m.ownToken)
	var replacement transfer
	if !isRecorded && len(overflow) > 0 {
		replacement = transfer{state: transferOverflow, token: t.token, destination: t.destination, body: encodedOverflow}
	}
	err = replaceRecord(ctx, t, replacement)
	if err == nil {
		m.cart.cleanUpReceipt(ctx, t, expireReceipt)
	} else if isRecorded && len(overflow) > 0 {
		m.cart.cleanUpReceipt(ctx, t, clearReceiptOverflow)
	}
	return err
}

// consumeOverflow records the overflow in t and deletes the record. The server cannot detect a lost
// reply, so it keeps the overflow until a caller that has received it deletes it.
func (m *mergeCall) consumeOverflow(ctx context.Context, t transfer) error {
	isOwn, age := t.token == m.ownToken, recordTTL-t.ttl
	// The call that created a recent record is probably about to delete it, so wait once and read it
	// again. Waiting for an older record too would starve callers with short deadlines.
	if !isOwn && age <= transferGracePeriod && m.awaitedToken != t.token {
		m.awaitedToken = t.token
		return engine.Sleep(ctx, transferGracePeriod)
	}
	overflow, err := decodeOverflow(t.body)
	if err != nil || !m.recordResult(overflow, isOwn) {
		return err
	}
	return m.replaceTransfer(ctx, t, transfer{})
}

// redirectTransfer sends the lines of a cancelled transfer to m.destination, under a new token.
func (m *mergeCall) redirectTransfer(ctx context.Context, cancelled transfer) error {
	redirected := transfer{state: transferPending, token: rand.Text(), destination: m.destination, body: cancelled.body}
	if _, err := m.prepareTransfer(ctx, redirected); err != nil {
		return err
	}
	if err := m.replaceTransfer(ctx, cancelled, redirected); err != nil {
		return err
	}
	m.cart.cleanUpReceipt(ctx, cancelled, expireReceipt)
	// A concurrent call may have replaced the record first, or may have finished the new transfer.
	current, err := m.findTransfer(ctx)
	if err != nil {
		return err
	}
	if current.token != redirected.token || current.state != transferPending {
		m.cart.cleanUpReceipt(ctx, redirected, expireReceipt)
		return nil
	}
	return m.applyAndFinishTransfer(ctx, current)
}

// handleMissingReceipt aborts t if its record is still pending. Otherwise a concurrent call has deleted
// the record and made the receipt evictable, which is not a lost transfer.
func (m *mergeCall) handleMissingReceipt(ctx context.Context, t transfer) error {
	current, err := m.findTransfer(ctx)
	if err != nil {
		return err
	}
	if isUnfinished := current.state == transferLost || current.state == transferPending && current.token == t.token; !isUnfinished {
		return errReceiptEvicted
	}
	items, err := newRecordDecoder(t.body).readItems()
	if err != nil {
		return err
	}
	return m.abortTransfer(ctx, t, &LostMergeError{Destination: t.destination, Items: items})
}

// abortTransfer returns lostErr. It discards t only if the caller will receive that error; otherwise,
// or if discarding fails, the next Merge of the source reports it.
func (m *mergeCall) abortTransfer(ctx context.Context, t transfer, lostErr *LostMergeError) error {
	if m.isCallerWaiting() {
		_ = m.discardTransfer(ctx, t)
	}
	return lostErr
}

// discardTransfer runs the delete and cleanup steps for a transfer whose lines will not be applied.
func (m *mergeCall) discardTransfer(ctx context.Context, t transfer) error {
	err := m.replaceTransfer(ctx, t, transfer{})
	if err == nil && t.state != transferLost {
		m.cart.cleanUpReceipt(ctx, t, expireReceipt)
	}
	return err
}
