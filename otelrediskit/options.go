package otelrediskit

import (
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Option configures [NewTracer].
type Option func(*config)

type config struct {
	tracerProvider trace.TracerProvider
	meterProvider  metric.MeterProvider
	formatName     func(string) string
}

// WithTracerProvider uses provider instead of the global TracerProvider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracerProvider = provider }
}

// WithMeterProvider uses provider instead of the global MeterProvider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meterProvider = provider }
}

// WithKeys records format(key) and format(field) on each call's span, and never on metrics. Pass
// rediskit.Shorten to truncate the segments that may be tokens. A nil format, the default, records
// neither.
func WithKeys(format func(name string) string) Option {
	return func(c *config) { c.formatName = format }
}
