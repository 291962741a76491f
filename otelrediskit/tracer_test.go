package otelrediskit_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/otelrediskit"
)

// recorder is a Tracer that stores its spans and metrics in memory.
type recorder struct {
	rediskit.Tracer
	provider *sdktrace.TracerProvider
	spans    *tracetest.SpanRecorder
	reader   *sdkmetric.ManualReader
}

func newRecorder(opts ...otelrediskit.Option) *recorder {
	r := &recorder{spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.provider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.Tracer = assert.Must(otelrediskit.NewTracer(append(opts,
		otelrediskit.WithTracerProvider(r.provider),
		otelrediskit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))...))
	return r
}

// traceCall passes one call through the Tracer, and returns its span.
func (r *recorder) traceCall(ctx context.Context, call rediskit.Call, result rediskit.CallResult) sdktrace.ReadOnlySpan {
	r.EndCall(r.StartCall(ctx, call), call, result)
	ended := r.spans.Ended()
	return ended[len(ended)-1]
}

func (r *recorder) collectMetrics(t *testing.T) []metricdata.Metrics {
	var collected metricdata.ResourceMetrics
	assert.NoError(t, r.reader.Collect(t.Context(), &collected))
	return collected.ScopeMetrics[0].Metrics
}

// sumMetrics returns the sum of each metric. For a duration histogram it returns the count.
func (r *recorder) sumMetrics(t *testing.T) map[string]int64 {
	totals := map[string]int64{}
	for _, m := range r.collectMetrics(t) {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				totals[m.Name] += point.Value
			}
		case metricdata.Histogram[int64]:
			for _, point := range data.DataPoints {
				totals[m.Name] += point.Sum
			}
		case metricdata.Histogram[float64]:
			assert.Equal(t, m.Unit, "s")
			for _, point := range data.DataPoints {
				totals[m.Name] += int64(point.Count)
			}
		}
	}
	return totals
}

// formatExports returns all exported metrics and spans as text.
func (r *recorder) formatExports(t *testing.T) string {
	text := fmt.Sprintf("%+v", r.collectMetrics(t))
	for _, span := range r.spans.Ended() {
		text += fmt.Sprintf("%s %v %+v %+v", span.Name(), getAttributes(span), span.Status(), span.Events())
	}
	return text
}

func getAttributes(span sdktrace.ReadOnlySpan) map[attribute.Key]string {
	attributes := map[attribute.Key]string{}
	for _, a := range span.Attributes() {
		attributes[a.Key] = fmt.Sprint(a.Value.AsInterface())
	}
	return attributes
}

func TestTracer_Span_FollowsDatabaseConventions(t *testing.T) {
	r := newRecorder()
	ctx, parent := r.provider.Tracer("test").Start(t.Context(), "request")
	span := r.traceCall(ctx, rediskit.Call{Op: "counter.AddOnce", Key: "k", Field: "f", Addr: "[::1]:6380", Database: "3"}, rediskit.CallResult{
		Outcome: rediskit.OutcomeOK, Attempts: 3, Retries: 1, BatchSize: 7, Queued: 250 * time.Millisecond, Replayed: true,
	})
	assert.Equal(t, span.Name(), "counter.AddOnce")
	assert.Equal(t, span.SpanKind(), trace.SpanKindClient)
	assert.Equal(t, span.Parent().SpanID(), parent.SpanContext().SpanID())
	assert.True(t, parent.IsRecording(), "the parent was ended")
	assert.Equal(t, getAttributes(span), map[attribute.Key]string{
		"db.system.name": "redis", "db.namespace": "3", "db.operation.name": "counter.AddOnce", "server.address": "::1", "server.port": "6380",
		"rediskit.outcome": "ok", "rediskit.attempts": "3", "rediskit.retries": "1", "rediskit.batch.size": "7",
		"rediskit.queue.duration": "0.25", "rediskit.replayed": "true",
	})
	for _, addr := range []string{"/run/redis.sock", ""} {
		attributes := getAttributes(r.traceCall(ctx, rediskit.Call{Addr: addr}, rediskit.CallResult{}))
		assert.Equal(t, []string{attributes["server.address"], attributes["server.port"]}, []string{addr, ""})
	}
}

type serverError string

func (e serverError) Error() string { return string(e) }
func (serverError) RedisError()     {}

func TestTracer_EndCall_ClassifiesErrorsWithoutExportingText(t *testing.T) {
	r := newRecorder()
	for _, test := range []struct {
		outcome               rediskit.Outcome
		err                   error
		errorType, statusCode string
	}{
		{rediskit.OutcomeMiss, rediskit.ErrNotFound, "", ""},
		{rediskit.OutcomeRefused, rediskit.ErrExists, "", ""},
		{rediskit.OutcomeUnknown, errors.Join(rediskit.ErrOutcomeUnknown, context.Canceled), "outcome_unknown", ""},
		{rediskit.OutcomeFailed, fmt.Errorf("%w: secret", rediskit.ErrCrossSlot), "cross_slot", ""},
		{rediskit.OutcomeFailed, context.DeadlineExceeded, "timeout", ""},
		{rediskit.OutcomeFailed, &net.OpError{Op: "dial", Err: errors.New("refused")}, "network", ""},
		{rediskit.OutcomeFailed, serverError("OOM secret"), "OOM", "OOM"},
		{rediskit.OutcomeFailed, serverError("SECRET secret"), "_OTHER", ""},
		{rediskit.OutcomeFailed, errors.New("a codec's secret"), "_OTHER", ""},
	} {
		span := r.traceCall(t.Context(), rediskit.Call{Op: "op", Key: "secret", Field: "secret"}, rediskit.CallResult{
			Outcome: test.outcome, Err: &rediskit.OpError{Op: "op", Key: "secret", Field: "secret", Err: test.err},
		})
		attributes := getAttributes(span)
		assert.Equal(t, []string{attributes["error.type"], attributes["db.response.status_code"]}, []string{test.errorType, test.statusCode})
		assert.Equal(t, span.Status().Code == codes.Error, test.errorType != "")
	}
	assert.True(t, !strings.Contains(strings.ToLower(r.formatExports(t)), "secret"), "a secret was exported: %s", r.formatExports(t))
}

func TestWithKeys_RecordsNamesOnSpansOnly(t *testing.T) {
	r := newRecorder(otelrediskit.WithKeys(rediskit.Shorten))
	call := rediskit.Call{Op: "op", Key: "session:0123456789abcdefghij", Field: "a\xff"}
	attributes := getAttributes(r.traceCall(t.Context(), call, rediskit.CallResult{Outcome: rediskit.OutcomeOK}))
	assert.Equal(t, []string{attributes["rediskit.key"], attributes["rediskit.field"]}, []string{"session:0123...", "a\uFFFD"})
	assert.True(t, strings.Count(r.formatExports(t), "session") == 1, "expected the key once, on the span: %s", r.formatExports(t))
}

func TestTracer_EndCall_RecordsMetrics(t *testing.T) {
	r := newRecorder()
	for _, result := range []rediskit.CallResult{
		{Outcome: rediskit.OutcomeOK, Attempts: 1, BatchSize: 5, Hits: 4, LocalHits: 2, Misses: 3, Loads: 1},
		{Outcome: rediskit.OutcomeUnknown, Err: rediskit.ErrOutcomeUnknown, Attempts: 3, Retries: 2, BatchSize: 1},
		{Outcome: rediskit.OutcomeFailed, Err: rediskit.ErrInvalid},
	} {
		r.traceCall(t.Context(), rediskit.Call{Op: "op"}, result)
	}
	assert.Equal(t, r.sumMetrics(t), map[string]int64{
		"db.client.operation.duration": 3, "rediskit.queue.duration": 2, "rediskit.batch.size": 6, "rediskit.retries": 2,
		"rediskit.unknown_outcomes": 1, "rediskit.cache.hits": 4, "rediskit.cache.local_hits": 2, "rediskit.cache.misses": 3, "rediskit.cache.loads": 1,
	})
}

func TestNewTracer_DefaultsToGlobalProviders(t *testing.T) {
	r := &recorder{spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)))
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)))
	r.Tracer = assert.Must(otelrediskit.NewTracer())
	assert.Equal(t, r.traceCall(t.Context(), rediskit.Call{Op: "op"}, rediskit.CallResult{}).Name(), "op")
	assert.Equal(t, r.sumMetrics(t), map[string]int64{"db.client.operation.duration": 1})
}

func TestNewTracer_RejectsNilProvider(t *testing.T) {
	for _, opt := range []otelrediskit.Option{otelrediskit.WithTracerProvider(nil), otelrediskit.WithMeterProvider(nil)} {
		assert.ErrorIs(t, assert.GetError(otelrediskit.NewTracer(opt)), rediskit.ErrInvalid)
	}
}

func TestNewTracer_IgnoresNilOption(t *testing.T) {
	assert.NoError(t, assert.GetError(otelrediskit.NewTracer(nil)))
}
