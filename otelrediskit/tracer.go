// Package otelrediskit exports rediskit's calls to OpenTelemetry as client spans and metrics,
// following the semantic conventions for database clients.
//
// It records no stored value, no error text, and no key without [WithKeys]. A miss, a rejected
// take, a conflict, and an error from the caller's own loader or update function are not errors
// of the span.
package otelrediskit

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rediskit/rediskit"
)

const scopeName = "github.com/rediskit/rediskit/otelrediskit"

// The conventions define no equivalent of these attributes. db.operation.batch.size counts the
// queries in one call, whereas batchSizeKey counts the calls in one round trip.
const (
	outcomeKey       = attribute.Key("rediskit.outcome")
	attemptsKey      = attribute.Key("rediskit.attempts")
	retriesKey       = attribute.Key("rediskit.retries")
	batchSizeKey     = attribute.Key("rediskit.batch.size")
	queueDurationKey = attribute.Key("rediskit.queue.duration")
	replayedKey      = attribute.Key("rediskit.replayed")
	hitsKey          = attribute.Key("rediskit.cache.hits")
	localHitsKey     = attribute.Key("rediskit.cache.local_hits")
	missesKey        = attribute.Key("rediskit.cache.misses")
	loadsKey         = attribute.Key("rediskit.cache.loads")
	keyNameKey       = attribute.Key("rediskit.key")
	fieldNameKey     = attribute.Key("rediskit.field")
)

// outcomeCallbackFailed replaces a failure outcome if CallResult.CallbackFailed is set.
const outcomeCallbackFailed rediskit.Outcome = "callback_failed"

type tracer struct {
	otelTracer  trace.Tracer
	instruments instruments
	formatName  func(string) string // nil without WithKeys
}

// NewTracer returns a Tracer for the WithTracer option of any package. It uses the global
// providers by default. It returns rediskit.ErrInvalid for a nil provider, and the
// MeterProvider's error if an instrument cannot be created.
func NewTracer(opts ...Option) (rediskit.Tracer, error) {
	c := config{tracerProvider: otel.GetTracerProvider(), meterProvider: otel.GetMeterProvider()}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if c.tracerProvider == nil {
		return nil, newOpError(fmt.Errorf("%w: WithTracerProvider: provider is nil", rediskit.ErrInvalid))
	}
	if c.meterProvider == nil {
		return nil, newOpError(fmt.Errorf("%w: WithMeterProvider: provider is nil", rediskit.ErrInvalid))
	}
	instruments, err := newInstruments(c.meterProvider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL)))
	if err != nil {
		return nil, newOpError(err)
	}
	return &tracer{c.tracerProvider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)), instruments, c.formatName}, nil
}

func newOpError(err error) error { return &rediskit.OpError{Op: "otelrediskit.NewTracer", Err: err} }

// callState passes data from StartCall to EndCall. It contains the span, because a Tracer that
// wraps this one may replace the context's current span.
type callState struct {
	span           trace.Span
	startTime      time.Time
	callAttributes []attribute.KeyValue
}

type callStateKey struct{ owner *tracer }

func (t *tracer) StartCall(ctx context.Context, call rediskit.Call) context.Context {
	state := &callState{startTime: time.Now(), callAttributes: buildCallAttributes(call)}
	ctx, state.span = t.otelTracer.Start(ctx, call.Op, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(state.callAttributes...))
	if t.formatName != nil && state.span.IsRecording() {
		t.recordName(state.span, keyNameKey, call.Key)
		t.recordName(state.span, fieldNameKey, call.Field)
	}
	return context.WithValue(ctx, callStateKey{t}, state)
}

func (t *tracer) EndCall(ctx context.Context, _ rediskit.Call, result rediskit.CallResult) {
	state, ok := ctx.Value(callStateKey{t}).(*callState)
	if !ok {
		return
	}
	duration := time.Since(state.startTime)
	if result.CallbackFailed && isFailure(result.Outcome) {
		result.Outcome = outcomeCallbackFailed
	}
	outcomeAttributes := []attribute.KeyValue{outcomeKey.String(string(result.Outcome))}
	if isFailure(result.Outcome) {
		class := classifyError(result.Err)
		outcomeAttributes = class.appendAttributes(outcomeAttributes)
		state.span.SetStatus(codes.Error, class.description)
	}
	if state.span.IsRecording() {
		state.span.SetAttributes(append(buildStatsAttributes(result), outcomeAttributes...)...)
	}
	state.span.End()
	t.instruments.recordCall(ctx, duration, result, attribute.NewSet(slices.Concat(state.callAttributes, outcomeAttributes)...))
}

func isFailure(outcome rediskit.Outcome) bool {
	return outcome == rediskit.OutcomeFailed || outcome == rediskit.OutcomeUnknown
}

// buildCallAttributes returns the attributes that are known when a call starts.
func buildCallAttributes(call rediskit.Call) []attribute.KeyValue {
	attributes := append(make([]attribute.KeyValue, 0, 5), semconv.DBSystemNameRedis, semconv.DBOperationName(call.Op))
	if call.Database != "" {
		attributes = append(attributes, semconv.DBNamespace(call.Database))
	}
	if call.Addr == "" {
		return attributes
	}
	host, portText, _ := net.SplitHostPort(call.Addr)
	port, err := strconv.Atoi(portText)
	if err != nil { // Addr is the path of a Unix socket.
		return append(attributes, semconv.ServerAddress(call.Addr))
	}
	return append(attributes, semconv.ServerAddress(host), semconv.ServerPort(port))
}

func (t *tracer) recordName(span trace.Span, key attribute.Key, name string) {
	if name != "" {
		// A name can contain any bytes, and one invalid UTF-8 string fails a whole OTLP export.
		span.SetAttributes(key.String(strings.ToValidUTF8(t.formatName(name), "\uFFFD")))
	}
}

func buildStatsAttributes(result rediskit.CallResult) []attribute.KeyValue {
	attributes := []attribute.KeyValue{
		attemptsKey.Int(result.Attempts),
		retriesKey.Int(result.Retries),
		batchSizeKey.Int(result.BatchSize),
		queueDurationKey.Float64(result.Queued.Seconds()),
		replayedKey.Bool(result.Replayed),
	}
	if result.Hits+result.Misses+result.Loads > 0 {
		attributes = append(attributes, hitsKey.Int(result.Hits), missesKey.Int(result.Misses), loadsKey.Int(result.Loads))
	}
	if result.LocalHits > 0 {
		attributes = append(attributes, localHitsKey.Int(result.LocalHits))
	}
	return attributes
}
