package fieldcache_test

import (
	"context"
	"fmt"
	"time"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func ExampleField_GetOrLoad() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	cache, _ := fieldcache.New(rdb)
	plan, _ := fieldcache.NewField(cache, "plan", fieldcache.String(), fieldcache.Fixed(time.Hour),
		fieldcache.WithNotFoundTTL(time.Minute))

	value, err := plan.GetOrLoad(ctx, "user:42", func(context.Context) (string, error) {
		return "basic", nil // Query your database with the loader's context.
	})
	fmt.Println(value, err)
	// Output: basic <nil>
}

func ExampleCache_Shutdown() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()
	cache, _ := fieldcache.New(rdb)
	plan, _ := fieldcache.NewField(cache, "plan", fieldcache.String(), fieldcache.Fixed(time.Hour), fieldcache.WithRefreshAhead(time.Minute))
	_ = plan.WithTTL(30*time.Second).Set(ctx, "user:42", "basic")

	// This hit starts a refresh in the background.
	fmt.Println(plan.GetOrLoad(ctx, "user:42", func(context.Context) (string, error) { return "premium", nil }))

	shutdownCtx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	err := cache.Shutdown(shutdownCtx)

	fmt.Println(err)
	fmt.Println(plan.Get(ctx, "user:42"))
	// Output:
	// basic <nil>
	// <nil>
	// premium true <nil>
}
