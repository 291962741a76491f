package otelrediskit

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/dbconv"

	"github.com/rediskit/rediskit"
)

var (
	// durationBuckets adds three boundaries below those of the conventions, because most calls
	// take less than 1ms.
	durationBuckets  = metric.WithExplicitBucketBoundaries(0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10)
	batchSizeBuckets = metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
)

type instruments struct {
	callDuration, queueDuration                              metric.Float64Histogram
	batchSize                                                metric.Int64Histogram
	retries, unknownOutcomes, hits, localHits, misses, loads metric.Int64Counter
}

func newInstruments(meter metric.Meter) (instruments, error) {
	callDuration, callDurationErr := dbconv.NewClientOperationDuration(meter, durationBuckets)
	queueDuration, queueDurationErr := meter.Float64Histogram("rediskit.queue.duration", durationBuckets,
		metric.WithUnit("s"), metric.WithDescription("Time that a call spent in the batch queue."))
	batchSize, batchSizeErr := meter.Int64Histogram("rediskit.batch.size", batchSizeBuckets,
		metric.WithUnit("{call}"), metric.WithDescription("Number of calls in a call's last round trip."))
	err := errors.Join(callDurationErr, queueDurationErr, batchSizeErr)
	newCounter := func(name, unit, description string) metric.Int64Counter {
		counter, counterErr := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		err = errors.Join(err, counterErr)
		return counter
	}
	created := instruments{
		callDuration: callDuration.Inst(), queueDuration: queueDuration, batchSize: batchSize,
		retries:         newCounter("rediskit.retries", "{attempt}", "Attempts after a failure or a compare-and-swap conflict."),
		unknownOutcomes: newCounter("rediskit.unknown_outcomes", "{call}", "Writes that may or may not have been applied."),
		hits:            newCounter("rediskit.cache.hits", "{field}", "Cache hits."),
		localHits:       newCounter("rediskit.cache.local_hits", "{field}", "Cache hits that the local tier served without a command."),
		misses:          newCounter("rediskit.cache.misses", "{field}", "Cache misses."),
		loads:           newCounter("rediskit.cache.loads", "{load}", "Loader calls."),
	}
	return created, err
}

func (i *instruments) recordCall(ctx context.Context, duration time.Duration, result rediskit.CallResult, attributes attribute.Set) {
	withAttributes := metric.WithAttributeSet(attributes)
	i.callDuration.Record(ctx, duration.Seconds(), withAttributes)
	if result.BatchSize > 0 {
		i.batchSize.Record(ctx, int64(result.BatchSize), withAttributes)
	}
	if result.Attempts > 0 {
		i.queueDuration.Record(ctx, result.Queued.Seconds(), withAttributes)
	}
	addCount := func(counter metric.Int64Counter, count int) {
		if count > 0 {
			counter.Add(ctx, int64(count), withAttributes)
		}
	}
	addCount(i.retries, result.Retries)
	addCount(i.hits, result.Hits)
	addCount(i.localHits, result.LocalHits)
	addCount(i.misses, result.Misses)
	addCount(i.loads, result.Loads)
	if result.Outcome == rediskit.OutcomeUnknown {
		addCount(i.unknownOutcomes, 1)
	}
}
