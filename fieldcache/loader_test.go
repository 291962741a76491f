package fieldcache_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// wrappingError has methods that panic on a nil pointer.
type wrappingError struct{ cause error }

func (e *wrappingError) Error() string { return e.cause.Error() }
func (e *wrappingError) Unwrap() error { return e.cause }

// RuntimeError makes a nil *wrappingError a runtime.Error, whose text a PanicError includes.
func (*wrappingError) RuntimeError() {}

// abnormalExits lists the ways in which user code can end without returning.
var abnormalExits = map[string]func(){
	"panic":           func() { panic("user code") },
	"typed nil panic": func() { panic((*wrappingError)(nil)) },
	"Goexit":          runtime.Goexit,
}

// exitingCodec calls exit in Encode.
type exitingCodec struct{ exit func() }

func (c exitingCodec) Encode(v string) (string, error)  { c.exit(); return v, nil }
func (exitingCodec) Decode(text string) (string, error) { return text, nil }

func TestField_GetOrLoad_ReportsPanicsOfUserCode(t *testing.T) {
	_, rdb, c := startServer(t)
	f := newStringField(c, "f", fixedHour)
	assertPanicError := func(name string, f *fieldcache.Field[string], load loader) {
		assert.RunConcurrently(t, 5, func(caller int) {
			var err error
			if caller%2 == 0 {
				_, err = f.GetOrLoad(t.Context(), "h", load)
			} else {
				_, err = f.GetOrLoadMany(t.Context(), []string{"h", "other"}, func(ctx context.Context, _ []string) (map[string]string, error) {
					v, err := load(ctx)
					return map[string]string{"h": v, "other": v}, err
				})
			}
			panicErr, isPanic := errors.AsType[*fieldcache.PanicError](err)
			assert.True(t, isPanic && len(panicErr.Stack) > 0 && strings.Contains(err.Error(), "panicked"), "%s: error %v", name, err)
		})
		assert.Equal(t, rdb.DBSize(t.Context()).Val(), 0)
	}
	assertPanicError("typed nil error", f, returnError((*wrappingError)(nil)))
	for name, exit := range abnormalExits {
		assertPanicError(name+" in the loader", f, func(context.Context) (string, error) { exit(); return "", nil })
		assertPanicError(name+" in the codec", assert.Must(fieldcache.NewField(c, "f", exitingCodec{exit}, fixedHour)), returnValue("v"))
		assertPanicError(name+" in ttlOf", f.WithTTLFrom(func(string) time.Duration { exit(); return 0 }), returnValue("v"))
	}
}

func TestField_GetOrLoad_SurvivesFailingObserver(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	for name, exit := range abnormalExits {
		_, rdb, _ := startServer(t)
		c := assert.Must(fieldcache.New(rdb, fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
			_, hasValue := errors.AsType[*strconv.NumError](event.Err)
			assert.True(t, !hasValue, "the %s event contains the value", event.Kind)
			// Hit and Corrupt are reported on the caller's own goroutine, which Goexit would end.
			if name != "Goexit" || event.Kind == fieldcache.Loaded || event.Kind == fieldcache.PathChosen {
				exit()
			}
		})))
		rdb.HSet(t.Context(), "h", "f", "secret")
		rdb.HSet(t.Context(), "valid", "f", 1)
		f := assert.Must(fieldcache.NewField(c, "f", fieldcache.Int64(), slidingHour))
		results, err := f.GetMany(t.Context(), []string{"h", "valid"})
		assert.ErrorIs(t, err, rediskit.ErrCorrupt)
		assert.Equal(t, results, []fieldcache.Result[int64]{{}, newHit[int64](1)})

		// The error of this loader wraps the codec's, which quotes the value.
		assert.ErrorIs(t, assert.GetError(f.GetOrLoadMany(t.Context(), []string{"a", "b"}, func(ctx context.Context, _ []string) (map[string]int64, error) {
			return nil, assert.GetError2(f.Get(ctx, "h"))
		})), rediskit.ErrCorrupt)
		assert.Equal(t, assert.Must(f.GetOrLoad(withDeadlockTimeout(t), "h", func(context.Context) (int64, error) { return 7, nil })), 7)
		assert.Equal(t, rdb.HGetAll(t.Context(), "h").Val(), map[string]string{"f": "7"})
	}
}

func TestField_GetOrLoad_ObserverCanCallGetOrLoad(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for expected, load := range map[string]loader{"outer": returnValue("outer"), "nested": returnError(errSource)} {
			var (
				f        *fieldcache.Field[string]
				isNested atomic.Bool
				actual   string
				ctx      = withDeadlockTimeout(e.T)
			)
			f = newStringField(newCache(e, fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
				if event.Kind == fieldcache.Loaded && !isNested.Swap(true) {
					actual, _ = f.GetOrLoad(ctx, event.Key, returnValue("nested"))
				}
			})), "f", fixedHour, hourLease)
			_, _ = f.GetOrLoad(ctx, e.Key(expected), load)
			assert.NoError(e, ctx.Err())
			assert.Equal(e, actual, expected)
		}
	})
}

func TestField_GetOrLoad_DoesNotShareFailureOfCanceledCaller(t *testing.T) {
	for name, test := range map[string]struct {
		isRefresh bool
		cause     error
		getError  func(context.Context) error
	}{
		"Err":                {false, io.EOF, context.Context.Err},
		"Err during refresh": {true, nil, context.Context.Err},
		// net/http returns the cause, which in an errgroup is the error of another task.
		"Cause":             {false, io.EOF, context.Cause},
		"ErrNotFound cause": {false, rediskit.ErrNotFound, context.Cause},
		"gRPC status":       {false, nil, func(context.Context) error { return errors.New("rpc error: code = Canceled") }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, newProcess := startBubbleServer(t)
				f := newStringField(newProcess(), "f", fixedHour, hourLease, fieldcache.WithRefreshAhead(time.Minute), fieldcache.WithNotFoundTTL(time.Hour))
				if test.isRefresh {
					assert.NoError(t, f.WithTTL(time.Second).Set(t.Context(), "h", "old"))
				}
				callerCtx, cancel := context.WithCancelCause(t.Context())
				go func() {
					// This loader uses its caller's context instead of its own.
					_, _ = f.GetOrLoad(callerCtx, "h", func(context.Context) (string, error) {
						<-callerCtx.Done()
						return "", fmt.Errorf("query: %w", test.getError(callerCtx))
					})
				}()
				time.Sleep(2 * time.Second) // The old value expires.
				time.AfterFunc(time.Second, func() { cancel(test.cause) })
				var loadCount atomic.Int64
				assert.RunConcurrently(t, 50, func(int) {
					assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "h", func(context.Context) (string, error) { loadCount.Add(1); return "v", nil })), "v")
				})
				assert.Equal(t, loadCount.Load(), 1)
			})
		})
	}
}

func TestField_GetOrLoad_TracesLoaderErrorAsCallbackFailure(t *testing.T) {
	var tracer lastCallTracer
	_, rdb, _ := startServer(t)
	f := newStringField(assert.Must(fieldcache.New(rdb, fieldcache.WithTracer(&tracer))), "f", fixedHour)
	rdb.Set(t.Context(), "string", "v", 0)
	for key, expected := range map[string]bool{"h": true, "string": false} {
		_, _ = f.GetOrLoad(t.Context(), key, returnError(errSource))
		assert.Equal(t, tracer.result.Load().CallbackFailed, expected)
		_, _ = f.GetOrLoadMany(t.Context(), []string{key, "other"}, func(context.Context, []string) (map[string]string, error) { return nil, errSource })
		assert.Equal(t, tracer.result.Load().CallbackFailed, expected)
	}
}
