package conformance_test

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func listInitCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	i := assert.Must(initkeys.New(rdb, initkeys.WithTracer(tracer)))
	return []publicCall{
		{"Create strings", kindWrite, func(ctx context.Context, key string) error {
			return i.Create(ctx, initkeys.String(key, "v"), initkeys.String(appendSuffix(key, ":second"), "v"))
		}, nil},
		{"Create hash", kindWrite, func(ctx context.Context, key string) error {
			return i.Create(ctx, initkeys.Counters(key, map[string]int64{secret: 1}))
		}, nil},
		{"CreateOnce", kindOnce, func(ctx context.Context, key string) error { return i.CreateOnce(ctx, "id", initkeys.String(key, "v")) }, nil},
		{"Inspect", kindRead, func(ctx context.Context, key string) error {
			return assert.GetError(i.Inspect(ctx, key, appendSuffix(key, ":second")))
		}, nil},
	}
}
