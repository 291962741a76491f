package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

// traceRecord stores the tracer events of one caller's context. It has no mutex, so that the
// race detector reports an event from another goroutine.
type traceRecord struct {
	startCount, endCount int
	rediskit.Call
	rediskit.CallResult
}

type (
	callerKey  struct{}
	startedKey struct{}
)

// recordingTracer writes to the traceRecord in a call's context, if there is one.
type recordingTracer struct{}

func (recordingTracer) StartCall(ctx context.Context, _ rediskit.Call) context.Context {
	record, ok := ctx.Value(callerKey{}).(*traceRecord)
	if !ok {
		return ctx
	}
	record.startCount++
	return context.WithValue(ctx, startedKey{}, record)
}

func (recordingTracer) EndCall(ctx context.Context, call rediskit.Call, result rediskit.CallResult) {
	if record, ok := ctx.Value(startedKey{}).(*traceRecord); ok {
		record.endCount++
		record.Call, record.CallResult = call, result
	}
}

// assertTracedOnce calls run, and checks that the tracer received one call with the expected
// outcome and the error that run returned.
func assertTracedOnce(t *testing.T, expected rediskit.Outcome, run func(context.Context) error) *traceRecord {
	t.Helper()
	record := new(traceRecord)
	err := run(context.WithValue(t.Context(), callerKey{}, record))
	assert.True(t, record.startCount == 1 && record.endCount == 1, "%s started %d times and ended %d times", record.Op, record.startCount, record.endCount)
	assert.True(t, record.Outcome == expected, "%s: outcome %q with error %v, expected %q", record.Op, record.Outcome, err, expected)
	assert.True(t, errors.Is(record.Err, err), "traced error %v, returned error %v", record.Err, err)
	if failure, ok := errors.AsType[*rediskit.OpError](err); ok {
		assert.Equal(t, record.Op, failure.Op)
	}
	return record
}

// forEachPreparedCall runs body as a subtest for each of calls. run is bound to a prepared key.
func forEachPreparedCall(t *testing.T, calls []publicCall, prefix string, body func(t *testing.T, c publicCall, run func(context.Context) error)) {
	for _, c := range calls {
		t.Run(c.name, func(t *testing.T) {
			defer assert.RecoverMust(t)
			key := c.prepareKey(t.Context(), prefix+c.name)
			body(t, c, func(ctx context.Context) error { return c.run(ctx, key) })
		})
	}
}

func TestTracer_ReportsEverySuccessOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		forEachPreparedCall(e.T, listTracedCalls(e.Redis, recordingTracer{}), e.Prefix, func(t *testing.T, c publicCall, run func(context.Context) error) {
			record := assertTracedOnce(t, rediskit.OutcomeOK, run)
			method := strings.Fields(c.name[strings.Index(c.name, ".")+1:])[0]
			assert.True(t, strings.HasSuffix(record.Op, "."+method), "Op is %s, expected the suffix %s", record.Op, method)
			assert.True(t, record.Attempts >= 1 && record.BatchSize >= 1 && record.Retries == 0 && !record.Replayed, "traced %+v", record.CallResult)
			if c.kind == kindOnce {
				assert.True(t, assertTracedOnce(t, rediskit.OutcomeOK, run).Replayed, "Replayed is false for the second call")
			}
		})
	}, suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestTracer_ReportsEveryFailureOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		forEachPreparedCall(e.T, listTracedCalls(e.Redis, recordingTracer{}), e.Prefix, func(t *testing.T, _ publicCall, run func(context.Context) error) {
			assertTracedOnce(t, rediskit.OutcomeFailed, func(ctx context.Context) error {
				ctx, cancel := context.WithCancel(ctx)
				cancel()
				return run(ctx)
			})
		})
	}, suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestTracer_RejectionsAndMissesAreNotFailures(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		stock := assert.Must(counter.New(e.Redis, counter.WithBounds(0, 1), counter.WithTracer(recordingTracer{})))
		quota := assert.Must(counter.NewQuota(e.Redis, counter.Window(time.Hour), counter.WithTracer(recordingTracer{})))
		keys := assert.Must(initkeys.New(e.Redis, initkeys.WithTracer(recordingTracer{})))
		scores := assert.Must(packed.New(e.Redis, assert.Must(packed.NewLayout[scoreRecord]()), packed.WithTracer(recordingTracer{})))
		cache := assert.Must(fieldcache.New(e.Redis, fieldcache.WithTracer(recordingTracer{})))
		field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour)))
		absent, existing := e.Key("absent"), e.Key("taken")
		assert.NoError(e, field.Set(e.Ctx, existing, 1))
		assert.Must(quota.Take(e.Ctx, e.Key("quota"), 1, 1))

		for _, rejected := range []func(context.Context) error{
			func(ctx context.Context) error { return assert.GetError(stock.Add(ctx, absent, "f", 2)) },
			func(ctx context.Context) error { return assert.GetError(quota.Take(ctx, e.Key("quota"), 1, 1)) },
			func(ctx context.Context) error {
				return assert.GetError(quota.TakeOnce(ctx, e.Key("quota"), 1, 1, "id"))
			},
			func(ctx context.Context) error { return keys.Create(ctx, initkeys.String(existing, "v")) },
			func(ctx context.Context) error { return assert.GetError(field.SetIfAbsent(ctx, existing, 2)) },
			func(ctx context.Context) error {
				return assert.GetError(cache.WriteWhile(ctx, absent, field, field.To(2)))
			},
		} {
			assertTracedOnce(e.T, rediskit.OutcomeRefused, rejected)
		}
		notFound := func(context.Context) (int64, error) { return 0, rediskit.ErrNotFound }
		for _, miss := range []func(context.Context) error{
			func(ctx context.Context) error { return assert.GetError2(scores.Get(ctx, absent)) },
			func(ctx context.Context) error { return assert.GetError2(field.Get(ctx, absent)) },
			func(ctx context.Context) error { return assert.GetError2(field.GetAndPersist(ctx, absent)) },
			func(ctx context.Context) error { return assert.GetError(field.GetOrLoad(ctx, absent, notFound)) },
		} {
			assertTracedOnce(e.T, rediskit.OutcomeMiss, miss)
		}
	}, suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestTracer_CountsHitsMissesAndLoads(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cache := assert.Must(fieldcache.New(e.Redis, fieldcache.WithTracer(recordingTracer{})))
		field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour)))
		keys := e.Keys(3)
		counts := func(run func(context.Context) error) []int {
			record := assertTracedOnce(e.T, rediskit.OutcomeOK, run)
			return []int{record.Hits, record.Misses, record.Loads}
		}
		getOrLoad := func(ctx context.Context) error {
			return assert.GetError(field.GetOrLoad(ctx, keys[0], func(context.Context) (int64, error) { return 1, nil }))
		}
		assert.Equal(e, counts(getOrLoad), []int{0, 1, 1})
		assert.Equal(e, counts(getOrLoad), []int{1, 0, 0})
		assert.Equal(e, counts(func(ctx context.Context) error { return assert.GetError(field.GetMany(ctx, keys)) }), []int{1, 2, 0})
	}, suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestTracer_ReportsCheckerCallsOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for op, run := range map[string]func(context.Context, *versioncheck.Checker) error{
			"Supports": func(ctx context.Context, c *versioncheck.Checker) error {
				return assert.GetError(c.Supports(ctx, versioncheck.Scripts))
			},
			"Report":  func(ctx context.Context, c *versioncheck.Checker) error { return assert.GetError(c.Report(ctx)) },
			"Refresh": func(ctx context.Context, c *versioncheck.Checker) error { return assert.GetError(c.Refresh(ctx)) },
			"Require": func(ctx context.Context, c *versioncheck.Checker) error { return c.Require(ctx, versioncheck.Scripts) },
		} {
			checker := assert.Must(versioncheck.New(e.Redis, versioncheck.WithTracer(recordingTracer{})))
			assert.Equal(e, assertTracedOnce(e.T, rediskit.OutcomeOK, func(ctx context.Context) error { return run(ctx, checker) }).Op, "versioncheck."+op)
		}
	})
}

func TestTracer_ReportsLostReply(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis80, redistest.Redis74} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			server := redistest.StartInMemory(t)
			server.PoseAs(version)
			rdb := newInMemoryClient(t, server, redis.Options{ReadTimeout: time.Minute}, new(atomic.Int64))
			forEachPreparedCall(t, listTracedCalls(rdb, recordingTracer{}), "{tag}", func(t *testing.T, c publicCall, run func(context.Context) error) {
				switch c.kind {
				case kindWrite:
					server.LoseNextReply()
					assert.Equal(t, assertTracedOnce(t, rediskit.OutcomeUnknown, run).Addr, server.Addr())
				case kindOnce:
					server.LoseNextReply()
					record := assertTracedOnce(t, rediskit.OutcomeOK, run)
					assert.True(t, record.Retries == 1 && record.Replayed, "traced %+v", record.CallResult)
				}
			})
		})
	}
}

// Supports returns a cached result, so its only possible allocations are those of the span that
// every public call creates.
func TestTracer_NilTracerAllocatesNothing(t *testing.T) {
	ctx, rdb := t.Context(), redistest.StartInMemory(t).NewClient(t)
	countAllocations := func(opts ...versioncheck.Option) float64 {
		checker := assert.Must(versioncheck.New(rdb, opts...))
		return testing.AllocsPerRun(1000, func() { assert.Must(checker.Supports(ctx, versioncheck.Scripts)) })
	}
	assert.Equal(t, countAllocations(), 0)
	assert.True(t, countAllocations(versioncheck.WithTracer(recordingTracer{})) > 0, "Supports is not traced")
}

func TestTracer_ReportsPanicInCallbackAsFailure(t *testing.T) {
	const panicValue = "panic in callback"
	rdb := redistest.StartInMemory(t).NewClient(t)
	hash := assert.Must(counter.New(rdb, counter.WithTracer(recordingTracer{})))
	cache := assert.Must(fieldcache.New(rdb, fieldcache.WithTracer(recordingTracer{})))
	field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour)))
	for name, run := range map[string]func(ctx context.Context, key string) error{
		"Hash.Drain": func(ctx context.Context, key string) error {
			return hash.Drain(ctx, key, func(context.Context, string, map[string]int64) error { panic(panicValue) })
		},
		"Hash.Scan": func(ctx context.Context, key string) error {
			for _, err := range hash.Scan(ctx, key) {
				assert.NoError(t, err)
				panic(panicValue)
			}
			return nil
		},
		"Field.GetOrLoad": func(ctx context.Context, key string) error {
			return assert.GetError(field.GetOrLoad(ctx, key, func(context.Context) (int64, error) { panic(panicValue) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Must(hash.Add(t.Context(), name, "count", 1))
			record := new(traceRecord)
			defer func() {
				assert.True(t, record.startCount == 1 && record.endCount == 1, "started %d times and ended %d times", record.startCount, record.endCount)
				assert.True(t, record.Outcome == rediskit.OutcomeFailed && record.Err != nil, "traced %+v", record.CallResult)
			}()
			// The panic reaches the caller, either as a panic or, from a loader, as an error.
			var err error
			defer func() {
				report := fmt.Sprint(recover(), err)
				assert.True(t, strings.Contains(report, "panic"), "the caller received %s", report)
			}()
			err = run(context.WithValue(t.Context(), callerKey{}, record), name)
		})
	}
}
