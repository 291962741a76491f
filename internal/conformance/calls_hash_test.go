package conformance_test

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func listHashCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	h, bounded := assert.Must(counter.New(rdb, counter.WithTracer(tracer))), assert.Must(counter.New(rdb, counter.WithBounds(0, 1000), counter.WithTracer(tracer)))
	expiring := assert.Must(counter.New(rdb, counter.WithFieldExpiry(counter.Window(time.Hour)), counter.WithTracer(tracer)))
	deltas := map[string]int64{secret: 1, "other": 2}
	populate := func(ctx context.Context, key string) { assert.Must(h.AddAll(ctx, key, deltas)) }
	storeNonInteger := func(ctx context.Context, key string) { assert.Must(rdb.HSet(ctx, key, secret, "bad").Result()) }
	scan := func(ctx context.Context, key string) error {
		for _, err := range h.Scan(ctx, key) {
			if err != nil {
				return err
			}
		}
		return nil
	}
	return []publicCall{
		{"Hash.Add", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(h.Add(ctx, key, secret, 1)) }, nil},
		{"Hash.Add bounded", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(bounded.Add(ctx, key, secret, 1)) }, nil},
		{"Hash.Add with field expiry", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(expiring.Add(ctx, key, secret, 1)) }, nil},
		{"Hash.AddChecked", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(h.AddChecked(ctx, key, secret, 1)) }, nil},
		{"Hash.AddAll", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(h.AddAll(ctx, key, deltas)) }, nil},
		{"Hash.Set", kindWrite, func(ctx context.Context, key string) error { return h.Set(ctx, key, secret, 1) }, nil},
		{"Hash.Delete", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(h.Delete(ctx, key, secret)) }, populate},
		{"Hash.Repair", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(h.Repair(ctx, key, counter.ValueError{Field: secret, Value: "bad"}, 1))
		}, storeNonInteger},
		{"Hash.AddOnce", kindOnce, func(ctx context.Context, key string) error {
			return assert.GetError(h.AddOnce(ctx, key, secret, 1, "id"))
		}, nil},
		{"Hash.AddAllOnce", kindOnce, func(ctx context.Context, key string) error {
			return assert.GetError(h.AddAllOnce(ctx, key, deltas, "id"))
		}, nil},
		{"Hash.Drain", kindResumable, func(ctx context.Context, key string) error {
			return h.Drain(ctx, key, func(context.Context, string, map[string]int64) error { return nil })
		}, populate},
		{"Hash.Get", kindRead, func(ctx context.Context, key string) error { return assert.GetError(h.Get(ctx, key, secret)) }, populate},
		{"Hash.GetMany", kindRead, func(ctx context.Context, key string) error {
			return assert.GetError(h.GetMany(ctx, []string{key}, secret))
		}, populate},
		{"Hash.GetStruct", kindRead, func(ctx context.Context, key string) error {
			return assert.GetError(h.GetStruct[struct {
				Other int `redis:"other"`
			}](ctx, key))
		}, populate},
		{"Hash.Has", kindRead, func(ctx context.Context, key string) error { return assert.GetError(h.Has(ctx, key, secret)) }, populate},
		{"Hash.Len", kindRead, func(ctx context.Context, key string) error { return assert.GetError(h.Len(ctx, key)) }, populate},
		{"Hash.All", kindRead, func(ctx context.Context, key string) error { return assert.GetError(h.All(ctx, key)) }, populate},
		{"Hash.Scan", kindRead, scan, populate},
		{"Hash.Validate", kindRead, func(ctx context.Context, key string) error { return assert.GetError(h.Validate(ctx, key)) }, populate},
	}
}
