package conformance_test

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

type scoreRecord struct {
	Points uint8 `packed:"u4"`
}

func listPackedCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	layout := assert.Must(packed.NewLayout[scoreRecord]())
	points := assert.Must(packed.NewField[uint8](layout, "Points"))
	s, expiring := assert.Must(packed.New(rdb, layout, packed.WithTracer(tracer))), assert.Must(packed.New(rdb, layout, packed.WithTTL(time.Hour), packed.WithTracer(tracer)))
	a := assert.Must(packed.NewArray[uint8](rdb, "u4", 8, packed.WithTracer(tracer)))
	populate := func(ctx context.Context, key string) { assert.Must(s.Update(ctx, key, points.Add(1))) }
	return []publicCall{
		{"Store.Set", kindWrite, func(ctx context.Context, key string) error { return s.Set(ctx, key, scoreRecord{1}) }, nil},
		{"Store.Update", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(s.Update(ctx, key, points.Add(1))) }, nil},
		{"Store.Update TTL", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(expiring.Update(ctx, key, points.Add(1)))
		}, nil},
		{"Store.Modify", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(s.Modify(ctx, key, func(record *scoreRecord) error {
				record.Points = 1
				return nil
			}))
		}, nil},
		{"Array.Set", kindWrite, func(ctx context.Context, key string) error { return a.Set(ctx, key, 0, 1) }, nil},
		{"Array.Add", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(a.Add(ctx, key, 0, 1)) }, nil},
		{"Store.Delete", kindWrite, s.Delete, populate},
		{"Array.Delete", kindWrite, a.Delete, populate},
		{"Store.UpdateOnce", kindOnce, func(ctx context.Context, key string) error {
			return assert.GetError(s.UpdateOnce(ctx, key, "id", points.Add(1)))
		}, nil},
		{"Array.AddOnce", kindOnce, func(ctx context.Context, key string) error { return assert.GetError(a.AddOnce(ctx, key, 0, 1, "id")) }, nil},
		{"Store.Get", kindRead, func(ctx context.Context, key string) error { return assert.GetError2(s.Get(ctx, key)) }, populate},
		{"Store.GetFields", kindRead, func(ctx context.Context, key string) error { return assert.GetError2(s.GetFields(ctx, key, points)) }, populate},
		{"Store.GetMany", kindRead, func(ctx context.Context, key string) error { return assert.GetError(s.GetMany(ctx, []string{key})) }, populate},
		{"Array.Get", kindRead, func(ctx context.Context, key string) error { return assert.GetError(a.Get(ctx, key, 0)) }, populate},
		{"Array.Range", kindRead, func(ctx context.Context, key string) error { return assert.GetError(a.Range(ctx, key, 0, 8)) }, populate},
	}
}
