package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

// failFirstPipeline replaces the first pipeline with a call of fail.
func (f *fixture) failFirstPipeline(fail func(cmd redis.Cmder) error) {
	var failed atomic.Bool
	f.intercept(func(cmds []redis.Cmder, send func() error) error {
		if failed.Swap(true) {
			return send()
		}
		return fail(cmds[0])
	})
}

func TestOp_Do_ClassifiesErrors(t *testing.T) {
	const retried, failed, unknown = "retried", "failed", "unknown"
	doNothing, logArgs := func(redis.Cmder) {}, func(cmd redis.Cmder) { _ = fmt.Sprint(cmd.Args()...) }
	dialErr := &net.OpError{Op: "dial", Err: errors.New("invalid")}
	for _, c := range []struct {
		before   func(redis.Cmder)
		errs     []error
		expected string
	}{
		{marshalArgs, []error{replyError("LOADING x"), replyError("READONLY x"), replyError("TRYAGAIN x"), replyError("CLUSTERDOWN x"), replyError("MASTERDOWN x"), replyError("BUSY x")}, retried},
		{doNothing, []error{dialErr, io.EOF, redis.ErrPoolTimeout, redis.ErrTemporarilyNotAvailable}, retried},
		{logArgs, []error{dialErr, redis.ErrPoolTimeout}, retried},
		{marshalArgs, []error{replyError("OOM x"), replyError("WRONGTYPE x"), replyError("unsupported command")}, failed},
		{doNothing, []error{errors.New("circuit open"), redis.ErrClosed}, failed},
		{marshalArgs, []error{io.EOF, dialErr, errors.New("anything"), replyError("MOVED 1 a:1"), replyError("ASK 1 a:1")}, unknown},
		{marshalArgs, []error{replyError("upstream failure"), replyError("ERR Connection timed out"), replyError("ERR backend said LOADING x")}, unknown},
		// A hook that has read the arguments may have sent a copy.
		{logArgs, []error{io.EOF, errors.New("anything")}, unknown},
	} {
		for _, cause := range c.errs {
			f := newFixture(t, engine.DefaultSettings())
			f.failFirstPipeline(func(cmd redis.Cmder) error {
				c.before(cmd)
				return cause
			})
			err, actual := f.add(t.Context(), "h", 1), failed
			if err == nil {
				actual = retried
			} else if errors.Is(err, rediskit.ErrOutcomeUnknown) {
				actual = unknown
			}
			assert.True(t, actual == c.expected && (err == nil || errors.Is(err, cause)) && (f.getStored("h") == "1") == (err == nil), "%v: %s: %v", cause, actual, err)
		}
	}
}

// A cluster pipeline can keep the previous error on a command that it writes again.
func TestOp_DoEach_StaleErrorIsUnknownOutcome(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.intercept(func(cmds []redis.Cmder, _ func() error) error {
		for _, cmd := range cmds {
			cmd.SetErr(replyError("LOADING x"))
			marshalArgs(cmd)
		}
		return cmds[0].Err()
	})
	assert.Equal(t, runInOnePipeline(f, add, engine.PlainInput{Key: "a"}, engine.PlainInput{Key: "b"}), []string{"outcome unknown: LOADING x", "outcome unknown: LOADING x"})
}

func TestOp_Do_RetriesReads(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	assert.NoError(t, f.add(t.Context(), "h", 7))
	read := engine.PlainInput{Key: "h", Field: "f"}
	for _, cause := range []error{io.EOF, replyError("upstream failure")} {
		f.failFirstPipeline(func(redis.Cmder) error { return cause })
		assert.Equal(t, assert.Must(engine.HashGet.Do(t.Context(), f.Handle, read)), "7")
		f.failFirstPipeline(func(redis.Cmder) error { return cause })
		assert.Equal(t, runInOnePipeline(f, engine.HashGet, engine.PlainInput{Key: "none"}, read), []string{"<nil>", "7"})
	}
}

func TestOp_Do_RetriesFirstLostReplyAfterRetryTimeout(t *testing.T) {
	f, attemptCount := newFixture(t, engine.DefaultSettings()), 0
	synctest.Test(t, func(t *testing.T) {
		f.intercept(func([]redis.Cmder, func() error) error {
			attemptCount++
			if attemptCount == 1 {
				return replyError("LOADING x")
			}
			time.Sleep(5 * time.Second) // This is go-redis's default read timeout.
			return os.ErrDeadlineExceeded
		})
		assert.ErrorIs(t, assert.GetError(engine.HashGet.Call(context.Background(), f.Handle, "get", engine.PlainInput{Key: "h"})), os.ErrDeadlineExceeded)
	})
	assert.Equal(t, attemptCount, 3)
}

type lastResultTracer struct{ rediskit.CallResult }

func (*lastResultTracer) StartCall(ctx context.Context, _ rediskit.Call) context.Context { return ctx }

func (l *lastResultTracer) EndCall(_ context.Context, _ rediskit.Call, result rediskit.CallResult) {
	l.CallResult = result
}

func TestOp_Call_CanceledRetryIsNotTraced(t *testing.T) {
	settings, last := engine.DefaultSettings(), new(lastResultTracer)
	settings.Tracer = last
	f := newFixture(t, settings)
	ctx, cancel := context.WithCancel(t.Context())
	f.intercept(func([]redis.Cmder, func() error) error {
		cancel()
		return replyError("LOADING x")
	})
	assert.ErrorIs(t, assert.GetError(add.Call(ctx, f.Handle, "add", engine.PlainInput{Key: "h", Amount: 1})), context.Canceled)
	assert.Equal(t, []int{last.Attempts, last.Retries}, []int{1, 0})
}

func TestOp_Do_CancelDuringBackoffIsDefinite(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	ctx, cancel := context.WithCancel(t.Context())
	var attemptCount atomic.Int32
	f.intercept(func([]redis.Cmder, func() error) error {
		// The seventh backoff is over 100 ms.
		if attemptCount.Add(1) == 7 {
			time.AfterFunc(60*time.Millisecond, cancel)
		}
		return replyError("LOADING x")
	})
	assert.Equal(t, f.add(ctx, "h", 1).Error(), "context canceled, after LOADING x")
}

func TestOp_Do_CancelDuringCredentialFetchKeepsConnection(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var handshakes atomic.Int32
	rdb := redis.NewClient(&redis.Options{
		Addr: redistest.Start(t).Addr(), PoolSize: 1,
		CredentialsProviderContext: func(ctx context.Context) (user, password string, err error) {
			handshakes.Add(1)
			cancel()
			return "", "", ctx.Err()
		},
	})
	defer rdb.Close()
	h := assert.Must(engine.NewHandle(rdb, engine.DefaultSettings()))
	_, _ = add.Do(ctx, h, newAddInput("h", 1)) // The reply may or may not arrive within the grace period.
	assert.Must(add.Do(t.Context(), h, newAddInput("h", 1)))
	assert.Equal(t, handshakes.Load(), 1)
}

func TestOp_Do_HookPanicFailsWholeBatch(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.intercept(func([]redis.Cmder, func() error) error { panic("boom") })
	assert.RunConcurrently(t, 20, func(int) { assert.True(t, f.add(t.Context(), "h", 1) != nil, "a call that was not sent succeeded") })
	f.interceptor.Store(nil)
	assert.NoError(t, f.add(t.Context(), "h", 1))
}

func TestOp_Do_UnbatchedCallsInFlightAreBounded(t *testing.T) {
	settings := engine.DefaultSettings()
	settings.Unbatched = true
	f, release := newFixture(t, settings), make(chan struct{})
	defer close(release)
	var sentCount, unknownCount atomic.Int32
	f.intercept(func([]redis.Cmder, func() error) error {
		sentCount.Add(1)
		<-release
		return redis.ErrClosed
	})
	ctx, cancel := context.WithCancel(t.Context())
	assert.RunConcurrently(t, 2000, func(caller int) {
		if caller == 0 {
			assert.WaitUntil(t, "the unbatched limit is reached", func() bool { return sentCount.Load() >= 1024 })
			cancel()
		} else if errors.Is(f.add(ctx, "h", 1), rediskit.ErrOutcomeUnknown) {
			unknownCount.Add(1)
		}
	})
	assert.True(t, unknownCount.Load() >= 1024 && unknownCount.Load() <= 1024+8, "%d calls were passed to go-redis", unknownCount.Load())
}

func TestOp_Do_ErrorOmitsArguments(t *testing.T) {
	unknownCommand := &engine.Op[engine.NoArgs, any]{
		Encode: func(r *engine.Request, in engine.PlainInput) { r.Args("nosuchcommand", in.Key, "secret") },
		Decode: engine.DecodeValue[engine.NoArgs, any],
	}
	err := assert.GetError(unknownCommand.Do(t.Context(), newFixture(t, engine.DefaultSettings()).Handle, engine.PlainInput{Key: "h"}))
	assert.Equal(t, err.Error(), "unsupported operation: ERR unknown command 'nosuchcommand'")
}

func TestToMillis_RoundsUpAndRejectsMissingUnit(t *testing.T) {
	for d, expected := range map[time.Duration]int64{time.Millisecond: 1, time.Millisecond + 1: 2, math.MaxInt64: 9223372036854} {
		assert.Equal(t, assert.Must(engine.ToMillis("d", d)), expected)
	}
	assert.True(t, strings.Contains(assert.GetError(engine.ToMillis("d", 60)).Error(), "60*time.Second"), "the error suggests no unit")
}

func TestHandle_CheckSameSlot_UnknownClientTypeRequiresOneTag(t *testing.T) {
	type wrapped struct{ redis.UniversalClient }
	h := assert.Must(engine.NewHandle(wrapped{}, engine.DefaultSettings()))
	assert.NoError(t, h.CheckSameSlot(t.Context(), "{a}1", "a"))
	assert.True(t, errors.Is(h.CheckSameSlot(t.Context(), "a", "b"), rediskit.ErrCrossSlot), "untagged keys were accepted")
}
