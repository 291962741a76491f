package otelrediskit_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/redistest"
)

func startServer(t *testing.T) (*redistest.Server, *redis.Client) {
	server := redistest.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = rdb.Close() })
	return server, rdb
}

func TestTracer_Span_IsChildOfEachBatchedCaller(t *testing.T) {
	const callerCount = 100
	r := newRecorder()
	server, rdb := startServer(t)
	server.SetLatency(20 * time.Millisecond) // Calls are batched while the first round trips are in flight.
	views := assert.Must(counter.New(rdb, counter.WithTracer(r)))
	requests := make([]trace.SpanID, callerCount)
	assert.RunConcurrently(t, callerCount, func(caller int) {
		ctx, request := r.provider.Tracer("test").Start(t.Context(), "request")
		requests[caller] = request.SpanContext().SpanID()
		assert.Must(views.Add(ctx, "views", "home", 1))
	})

	assert.Equal(t, len(r.spans.Ended()), callerCount)
	childCounts := map[trace.SpanID]int{}
	for _, span := range r.spans.Ended() {
		childCounts[span.Parent().SpanID()]++
	}
	for _, request := range requests {
		assert.Equal(t, childCounts[request], 1)
	}
	totals := r.sumMetrics(t)
	assert.Equal(t, totals["db.client.operation.duration"], callerCount)
	assert.True(t, totals["rediskit.batch.size"] > callerCount, "no calls shared a batch")
}

func TestTracer_EndCall_ExportsNoKeyFromRealErrors(t *testing.T) {
	ctx, r := t.Context(), newRecorder()
	server, rdb := startServer(t)
	views, keys := assert.Must(counter.New(rdb, counter.WithTracer(r))), assert.Must(initkeys.New(rdb, initkeys.WithTracer(r)))
	assert.NoError(t, rdb.Set(ctx, "secret", "secret", 0).Err())
	assert.ErrorIs(t, keys.Create(ctx, initkeys.String("secret", "secret")), rediskit.ErrExists)
	assert.ErrorIs(t, assert.GetError(views.Add(ctx, "secret", "secret", 1)), rediskit.ErrWrongType)
	server.LoseNextReply()
	assert.ErrorIs(t, assert.GetError(views.Add(ctx, "secrets", "secret", 1)), rediskit.ErrOutcomeUnknown)

	var statuses []codes.Code
	for _, span := range r.spans.Ended() {
		statuses = append(statuses, span.Status().Code)
	}
	assert.Equal(t, statuses, []codes.Code{codes.Unset, codes.Error, codes.Error})
	assert.Equal(t, r.sumMetrics(t)["rediskit.unknown_outcomes"], 1)
	assert.True(t, !strings.Contains(r.formatExports(t), "secret"), "a secret was exported: %s", r.formatExports(t))
}

func TestTracer_Span_IdentifiesServerAndDatabase(t *testing.T) {
	addr := redistest.Start(t).Addr()
	host, _, _ := strings.Cut(addr, ":")
	for name, test := range map[string]struct {
		rdb                            redis.UniversalClient
		expectedHost, expectedDatabase string
	}{
		"Client":   {redis.NewClient(&redis.Options{Addr: addr, DB: 2}), host, "2"},
		"Sentinel": {redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{addr}, DB: 3}), "", "3"},
		"Ring":     {redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addr}, DB: 4}), "", "4"},
		"Cluster":  {redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}}), "", "0"},
	} {
		t.Run(name, func(t *testing.T) {
			defer test.rdb.Close()
			r := newRecorder()
			// A call without entries is traced, and sends nothing.
			assert.ErrorIs(t, assert.Must(initkeys.New(test.rdb, initkeys.WithTracer(r))).Create(t.Context()), rediskit.ErrInvalid)
			attributes := getAttributes(r.spans.Ended()[0])
			assert.Equal(t, []string{attributes["server.address"], attributes["db.namespace"]}, []string{test.expectedHost, test.expectedDatabase})
		})
	}
}

func TestTracer_EndCall_CallbackErrorIsNotRedisFailure(t *testing.T) {
	ctx, r := t.Context(), newRecorder()
	_, rdb := startServer(t)
	cache := assert.Must(fieldcache.New(rdb, fieldcache.WithTracer(r)))
	field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour)))
	type record struct {
		Level uint8 `packed:"u8"`
	}
	store := assert.Must(packed.New(rdb, assert.Must(packed.NewLayout[record]()), packed.WithTracer(r)))
	for _, cause := range []error{errors.New("database failure"), io.EOF, rediskit.ErrOutcomeUnknown} {
		_, loadErr := field.GetOrLoad(ctx, "key", func(context.Context) (string, error) { return "", cause })
		_, modifyErr := store.Modify(ctx, "record", func(*record) error { return cause })
		assert.True(t, errors.Is(loadErr, cause) && errors.Is(modifyErr, cause), "expected %v, actual %v and %v", cause, loadErr, modifyErr)
	}
	assert.Equal(t, len(r.spans.Ended()), 6)
	for _, span := range r.spans.Ended() {
		assert.Equal(t, span.Status().Code, codes.Unset)
		assert.Equal(t, getAttributes(span)["rediskit.outcome"], "callback_failed")
	}
	assert.Equal(t, r.sumMetrics(t)["rediskit.unknown_outcomes"], 0)
	assert.True(t, !strings.Contains(r.formatExports(t), "error.type"), "error.type was exported: %s", r.formatExports(t))
}
