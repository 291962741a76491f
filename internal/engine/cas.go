package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rediskit/rediskit"
)

// The backoff after a conflict is uniform in [0, limit). limit starts at the duration of the
// conflicting attempt, which is how long each competitor keeps the value contended, and doubles.
const (
	minConflictBackoff = time.Millisecond
	maxConflictBackoff = 500 * time.Millisecond
)

// CompareAndSwap performs an optimistic read-modify-write. read returns a snapshot of the
// stored state, update computes the new value from it, and swap stores that value only if the
// stored state still equals the snapshot. All three run on the caller's goroutine.
//
// If swap returns false and no error, the sequence repeats after a jittered backoff until ctx
// ends. Any error ends the call, so a swap with ErrOutcomeUnknown is never repeated. update's
// error is returned unchanged, and is traced as [rediskit.CallResult.CallbackFailed].
func (h *Handle) CompareAndSwap[S, V any](
	ctx context.Context,
	read func() (snapshot S, err error),
	update func(snapshot S) (V, error),
	swap func(snapshot S, value V) (swapped bool, err error),
) (V, error) {
	var (
		zero         V
		backoffLimit time.Duration
	)
	for conflictCount := 1; ; conflictCount++ {
		start := time.Now()
		snapshot, err := read()
		if err != nil {
			return zero, err
		}
		value, err := update(snapshot)
		if err != nil {
			h.Record(ctx, func(result *rediskit.CallResult) { result.CallbackFailed = true })
			return zero, err
		}
		swapped, err := swap(snapshot, value)
		if err != nil {
			return zero, err
		}
		if swapped {
			return value, nil
		}
		backoffLimit = min(max(2*backoffLimit, time.Since(start), minConflictBackoff), maxConflictBackoff)
		if err := Sleep(ctx, rand.N(backoffLimit)); err != nil { //nolint:gosec // Jitter needs no cryptographic randomness.
			return zero, fmt.Errorf("not written after %d compare-and-swap conflicts: %w", conflictCount, err)
		}
		h.Record(ctx, func(result *rediskit.CallResult) { result.Retries++ })
	}
}
