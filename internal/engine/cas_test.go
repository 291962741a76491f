package engine_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// casFixture increments an in-memory value by compare-and-swap, and is the call's tracer.
type casFixture struct {
	handle                      *engine.Handle
	stored                      int
	conflictCount               int // swaps that a concurrent +100 precedes
	readErr, updateErr, swapErr error

	swapTimes []time.Time
	result    rediskit.CallResult
}

func newCASFixture(t *testing.T) *casFixture {
	client := redis.NewClient(&redis.Options{Addr: "unused.invalid:1"}) // It is never dialed.
	t.Cleanup(func() { _ = client.Close() })
	f, settings := new(casFixture), engine.DefaultSettings()
	settings.Tracer = f
	f.handle = assert.Must(engine.NewHandle(client, settings))
	return f
}

func (*casFixture) StartCall(ctx context.Context, _ rediskit.Call) context.Context { return ctx }

func (f *casFixture) EndCall(_ context.Context, _ rediskit.Call, result rediskit.CallResult) {
	f.result = result
}

func (f *casFixture) increment(ctx context.Context) (value int, err error) {
	ctx, span := f.handle.Start(ctx, "test.Modify", "key", "")
	defer span.End(&err)
	return f.handle.CompareAndSwap(ctx,
		func() (int, error) { return f.stored, f.readErr },
		func(snapshot int) (int, error) { return snapshot + 1, f.updateErr },
		func(snapshot, value int) (bool, error) {
			if f.swapTimes = append(f.swapTimes, time.Now()); len(f.swapTimes) <= f.conflictCount {
				f.stored += 100
			}
			if f.swapErr != nil || f.stored != snapshot {
				return false, f.swapErr
			}
			f.stored = value
			return true, nil
		})
}

func TestHandle_CompareAndSwap_RereadsAfterConflict(t *testing.T) {
	f := newCASFixture(t)
	synctest.Test(t, func(t *testing.T) {
		f.conflictCount = 3
		assert.Equal(t, assert.Must(f.increment(t.Context())), 301)
		assert.Equal(t, f.stored, 301)
		assert.Equal(t, f.result.Retries, 3)
	})
}

func TestHandle_CompareAndSwap_BacksOffWithJitterUntilContextEnds(t *testing.T) {
	f := newCASFixture(t)
	synctest.Test(t, func(t *testing.T) {
		f.conflictCount = 1 << 30
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		assert.ErrorIs(t, assert.GetError(f.increment(ctx)), context.DeadlineExceeded)
		assert.Equal(t, time.Since(start), time.Minute)

		var backoffs []time.Duration
		for i := 1; i < len(f.swapTimes); i++ {
			backoffs = append(backoffs, f.swapTimes[i].Sub(f.swapTimes[i-1]))
		}
		assert.True(t, backoffs[0] < time.Millisecond, "first backoff is %v", backoffs[0])
		shortest, longest := slices.Min(backoffs[10:]), slices.Max(backoffs)
		assert.True(t, shortest < 250*time.Millisecond && 250*time.Millisecond < longest && longest < 500*time.Millisecond,
			"backoffs at the limit range from %v to %v", shortest, longest)
	})
}

func TestHandle_CompareAndSwap_StopsAtFirstError(t *testing.T) {
	errUpdate := errors.New("update failed")
	for name, test := range map[string]struct {
		readErr, updateErr, swapErr, expectedErr error
		expectedSwapCount                        int
	}{
		"read":            {readErr: io.EOF, expectedErr: io.EOF},
		"update":          {updateErr: errUpdate, expectedErr: errUpdate},
		"unknown outcome": {swapErr: fail.Unknown(io.EOF), expectedErr: rediskit.ErrOutcomeUnknown, expectedSwapCount: 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newCASFixture(t)
			f.readErr, f.updateErr, f.swapErr = test.readErr, test.updateErr, test.swapErr
			value, err := f.increment(t.Context())
			assert.ErrorIs(t, err, test.expectedErr)
			assert.Equal(t, value, 0)
			assert.Equal(t, len(f.swapTimes), test.expectedSwapCount)
			assert.Equal(t, f.result.CallbackFailed, test.updateErr != nil)
		})
	}
}
