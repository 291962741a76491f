package conformance_test

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func listFieldCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	c := assert.Must(fieldcache.New(rdb, fieldcache.WithTracer(tracer)))
	f := assert.Must(fieldcache.NewField(c, secret, fieldcache.Int64(), fieldcache.Sliding(time.Hour)))
	other := assert.Must(fieldcache.NewField(c, "other", fieldcache.Int64(), fieldcache.Fixed(2*time.Hour)))
	populate := func(ctx context.Context, key string) { assert.Must(true, f.Set(ctx, key, 1)) }
	load := func(context.Context) (int64, error) { return 1, nil }
	return []publicCall{
		{"Field.Set", kindWrite, func(ctx context.Context, key string) error { return f.Set(ctx, key, 1) }, nil},
		{"Field.SetIfAbsent", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(f.SetIfAbsent(ctx, key, 1)) }, nil},
		{"Field.SetMany", kindWrite, func(ctx context.Context, key string) error { return f.SetMany(ctx, map[string]int64{key: 1}) }, nil},
		{"Field.DeleteMany", kindWrite, func(ctx context.Context, key string) error { return f.DeleteMany(ctx, []string{key}) }, populate},
		{"Field.Modify", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(f.Modify(ctx, key, func(current int64, _ bool) (int64, error) { return current + 1, nil }))
		}, populate},
		{"Field.Delete", kindWrite, f.Delete, populate},
		{"Field.GetAndDelete", kindWrite, func(ctx context.Context, key string) error { return assert.GetError2(f.GetAndDelete(ctx, key)) }, populate},
		{"Cache.Clear", kindWrite, c.Clear, populate},
		{"Field.Peek", kindRead, func(ctx context.Context, key string) error { return assert.GetError2(f.Peek(ctx, key)) }, populate},
		{"Field.List", kindRead, func(ctx context.Context, key string) error { return assert.GetError(f.List(ctx, key, "")) }, populate},
		{"Field.GetAndPersist", kindWrite, func(ctx context.Context, key string) error { return assert.GetError2(f.GetAndPersist(ctx, key)) }, populate},
		{"Cache.Write", kindWrite, func(ctx context.Context, key string) error { return c.Write(ctx, key, f.To(1), other.To(2)) }, nil},
		{"Cache.WriteWhile", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(c.WriteWhile(ctx, key, f, other.To(2)))
		}, populate},
		{"Cache.Expire", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(c.Expire(ctx, key, time.Hour, fieldcache.Always, secret))
		}, populate},
		{"Cache.ExpireAt", kindWrite, func(ctx context.Context, key string) error {
			return assert.GetError(c.ExpireAt(ctx, key, time.Now().Add(time.Hour), fieldcache.Always, secret))
		}, populate},
		{"Cache.Persist", kindWrite, func(ctx context.Context, key string) error { return assert.GetError(c.Persist(ctx, key, secret)) }, populate},
		{"Field.Get", kindRead, func(ctx context.Context, key string) error { return assert.GetError2(f.Get(ctx, key)) }, populate},
		{"Field.GetMany", kindRead, func(ctx context.Context, key string) error { return assert.GetError(f.GetMany(ctx, []string{key})) }, populate},
		{"Field.TTL", kindRead, func(ctx context.Context, key string) error { return assert.GetError(f.TTL(ctx, key)) }, populate},
		{"Cache.Read", kindRead, func(ctx context.Context, key string) error {
			return c.Read(ctx, key, f.Into(new(fieldcache.Result[int64])), other.Into(new(fieldcache.Result[int64])))
		}, populate},
		{"Cache.Audit", kindRead, func(ctx context.Context, key string) error { return assert.GetError(c.Audit(ctx, key, time.Minute)) }, populate},
		{"Field.GetOrLoad", kindResumable, func(ctx context.Context, key string) error { return assert.GetError(f.GetOrLoad(ctx, key, load)) }, nil},
	}
}
