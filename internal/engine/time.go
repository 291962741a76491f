package engine

import (
	"context"
	"math"
	"time"

	"github.com/rediskit/rediskit/internal/fail"
)

// ToMillis rounds d up to milliseconds. Less than 1 ms is ErrInvalid, with parameterName in
// the message, because it is nearly always a number without its unit.
func ToMillis(parameterName string, d time.Duration) (int64, error) {
	switch {
	case d <= 0:
		return 0, fail.Invalid("%s must be >= 1ms, got %v", parameterName, d)
	case d < time.Millisecond:
		return 0, fail.Invalid("%s must be >= 1ms, got %v; is a unit missing, as in %d*time.Second?", parameterName, d, d)
	}
	// The largest Duration is rounded down, so that the result still converts to a Duration.
	return int64(min((d-1)/time.Millisecond+1, math.MaxInt64/time.Millisecond)), nil
}

// Sleep waits for d or until ctx ends, and returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

var processStart = time.Now()

// getMonotonicTime returns the time since processStart. It reads only the monotonic clock, which
// is twice as fast as time.Now.
func getMonotonicTime() time.Duration { return time.Since(processStart) }
