package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/otelrediskit"
	"github.com/rediskit/rediskit/versioncheck"
)

// Each server is new, so its script cache is empty and each handle must probe it.
func TestRedisotel_NoErrorSpanOnHealthyServer(t *testing.T) {
	t.Parallel()
	for _, release := range servers.AllReleases {
		t.Run(release.String(), func(t *testing.T) {
			defer assert.RecoverMust(t)
			ctx, spans := t.Context(), tracetest.NewSpanRecorder()
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
			rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{
				Addr: startNode(t, release).Addr(), ReadTimeout: time.Minute,
				// go-redis's own handshake produces error spans on a server that lacks either feature.
				MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
				DisableIdentity:          release == servers.Redis62,
			}))
			assert.NoError(t, redisotel.InstrumentTracing(rdb, redisotel.WithTracerProvider(provider)))
			tracer := assert.Must(otelrediskit.NewTracer(otelrediskit.WithTracerProvider(provider)))

			checker := assert.Must(versioncheck.New(rdb, versioncheck.WithTracer(tracer)))
			hasFieldTTL := assert.Must(checker.Supports(ctx, versioncheck.FieldTTL))
			assert.Must(checker.Refresh(ctx))

			stock := assert.Must(counter.New(rdb, counter.WithBounds(0, 1000), counter.WithTracer(tracer)))
			assert.RunConcurrently(t, 20, func(int) { assert.Must(stock.Add(ctx, "stock", "tea", 1)) })
			assert.Must(stock.AddOnce(ctx, "stock", "tea", 1, "id"))
			assert.Must(assert.Must(counter.NewQuota(rdb, counter.Daily(time.UTC), counter.WithTracer(tracer))).Take(ctx, "quota", 1, 1))
			keys := assert.Must(initkeys.New(rdb, initkeys.WithTracer(tracer)))
			assert.NoError(t, keys.Create(ctx, initkeys.String("a", "v"), initkeys.Counters("b", map[string]int64{"n": 1})))
			if hasFieldTTL {
				cache := assert.Must(fieldcache.New(rdb, fieldcache.WithTracer(tracer)))
				user := assert.Must(fieldcache.NewField(cache, "user", fieldcache.Int64(), fieldcache.Sliding(time.Hour)))
				assert.Must(user.GetOrLoad(ctx, "session", func(context.Context) (int64, error) { return 1, nil }))
				assert.NoError(t, user.Set(ctx, "session", 2))
			}

			hookSpanCount := 0
			for _, span := range spans.Ended() {
				assert.True(t, span.Status().Code != codes.Error, "%s: %s", span.Name(), span.Status().Description)
				if span.InstrumentationScope().Name != "github.com/rediskit/rediskit/otelrediskit" {
					hookSpanCount++
				}
			}
			assert.True(t, hookSpanCount > 0, "redisotel recorded no span")
		})
	}
}
