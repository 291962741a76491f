package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/rediskit/rediskit"
)

// logTracer logs a line for each call. For OpenTelemetry, use otelrediskit.
type logTracer struct{ logger *slog.Logger }

type startKey struct{}

func (logTracer) StartCall(ctx context.Context, _ rediskit.Call) context.Context {
	return context.WithValue(ctx, startKey{}, time.Now())
}

func (t logTracer) EndCall(ctx context.Context, call rediskit.Call, result rediskit.CallResult) {
	start, _ := ctx.Value(startKey{}).(time.Time)
	t.logger.InfoContext(ctx, call.Op, "outcome", result.Outcome, "retries", result.Retries,
		"replayed", result.Replayed, "batch", result.BatchSize, "duration", time.Since(start))
}
