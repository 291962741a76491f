package conformance_test

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func listQuotaCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	q := assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour), counter.WithTracer(tracer)))
	buildClaims := func(key string) []counter.Claim {
		return []counter.Claim{{Key: key, N: 1, Limit: 1000}, {Key: appendSuffix(key, ":day"), N: 1, Limit: 1000}}
	}
	var tickets sync.Map
	take := func(ctx context.Context, key string) {
		tickets.Store(key, assert.Must(q.Take(ctx, key, 3, 1000)).Ticket)
	}
	return []publicCall{
		{"Quota.Take", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(q.Take(ctx, key, 1, 1000)) }, nil},
		{"Quota.Refund", kindWrite, func(ctx context.Context, key string) error {
			stored, _ := tickets.Load(key)
			ticket, _ := stored.(counter.Ticket)
			return assert.GetError(q.Refund(ctx, key, ticket))
		}, take},
		{"Quota.Settle", kindWrite, func(ctx context.Context, key string) error {
			stored, _ := tickets.Load(key)
			ticket, _ := stored.(counter.Ticket)
			return assert.GetError(q.Settle(ctx, key, ticket, 7))
		}, take},
		{"Quota.TakeAll", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(q.TakeAll(ctx, buildClaims(key)...))
		}, nil},
		{"Quota.TakeAllOnce", kindOnce, func(ctx context.Context, key string) error {
			return assert.GetError(q.TakeAllOnce(ctx, "id", buildClaims(key)...))
		}, nil},
		{"Quota.Reset", kindWrite, q.Reset, take},
		{"Quota.TakeOnce", kindOnce, func(ctx context.Context, key string) error {
			return assert.GetError(q.TakeOnce(ctx, key, 1, 1000, "id"))
		}, nil},
		{"Quota.Peek", kindRead, func(ctx context.Context, key string) error { return assert.GetError(q.Peek(ctx, key, 1000)) }, take},
	}
}
