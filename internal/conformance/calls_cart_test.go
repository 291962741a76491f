package conformance_test

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func listCartCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	c := assert.Must(counter.NewCart(rdb, counter.WithTracer(tracer)))
	populate := func(ctx context.Context, key string) { assert.Must(c.Add(ctx, key, secret, 3)) }
	populateGuest := func(ctx context.Context, key string) { populate(ctx, appendSuffix(key, ":guest")) }
	openCheckout := func(ctx context.Context, key string) {
		populate(ctx, key)
		assert.Must(c.Checkout(ctx, key, "order"))
		populate(ctx, key)
	}
	return []publicCall{
		{"Cart.Add", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(c.Add(ctx, key, secret, 1)) }, nil},
		{"Cart.Set", kindWrite, func(ctx context.Context, key string) error { return c.Set(ctx, key, secret, 1) }, nil},
		{"Cart.Remove", kindWrite, func(ctx context.Context, key string) error { return c.Remove(ctx, key, secret) }, populate},
		{"Cart.Clear", kindWrite, c.Clear, populate},
		{"Cart.AddOnce", kindOnce, func(ctx context.Context, key string) error {
			return assert.GetError(c.AddOnce(ctx, key, secret, 1, "id"))
		}, nil},
		{"Cart.Items", kindRead, func(ctx context.Context, key string) error { return assert.GetError(c.Items(ctx, key)) }, populate},
		{"Cart.Merge", kindResumable, func(ctx context.Context, key string) error {
			return assert.GetError(c.Merge(ctx, appendSuffix(key, ":guest"), key))
		}, populateGuest},
		{"Cart.Checkout", kindResumable, func(ctx context.Context, key string) error { return assert.GetError(c.Checkout(ctx, key, "order")) }, populate},
		{"Cart.CompleteCheckout", kindResumable, func(ctx context.Context, key string) error { return c.CompleteCheckout(ctx, key, "order") }, openCheckout},
	}
}
