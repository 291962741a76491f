package fieldcache_test

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func ExampleWithLocalTTL() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	cache, _ := fieldcache.New(rdb, fieldcache.WithLocalCacheSize(16<<20))
	plan, _ := fieldcache.NewField(cache, "plan", fieldcache.String(), fieldcache.Fixed(time.Hour),
		fieldcache.WithLocalTTL(5*time.Second))

	_ = plan.Set(ctx, "user:42", "basic")
	fmt.Println(plan.Get(ctx, "user:42")) // Reads Redis.
	fmt.Println(plan.Get(ctx, "user:42")) // A local hit.
	_ = plan.Set(ctx, "user:42", "pro")
	fmt.Println(plan.Get(ctx, "user:42")) // "pro": the write invalidated the local copy.
	// Output:
	// basic true <nil>
	// basic true <nil>
	// pro true <nil>
}

// Configuration that every request reads, and that an operator changes with redis-cli.
func ExampleWithInvalidation() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	type Limits struct {
		RequestsPerMinute int
		ReadOnly          bool
	}
	cache, _ := fieldcache.New(rdb, fieldcache.WithInvalidation("config:"),
		fieldcache.WithObserver(func(ctx context.Context, event fieldcache.Event) {
			if event.Kind == fieldcache.InvalidationFailed {
				slog.WarnContext(ctx, "reading configuration from Redis", "error", event.Err)
			}
		}))
	defer func() { _ = cache.Shutdown(ctx) }()
	limits, _ := fieldcache.NewField(cache, "limits", fieldcache.JSON[Limits](), fieldcache.Forever(),
		fieldcache.WithLocalTTL(10*time.Minute))
	_, _ = limits.SetIfAbsent(ctx, "config:api", Limits{RequestsPerMinute: 600})

	// In each request:
	current, found, err := limits.Get(ctx, "config:api")

	fmt.Println(current, found, err)
	// Output: {600 false} true <nil>
}
