package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// BenchmarkFieldcacheCalls is BenchmarkCalls for Field.Modify, compared with a WATCH transaction, and for
// SetMany and DeleteMany, compared with a pipeline.
func BenchmarkFieldcacheCalls(b *testing.B) {
	ctx, rdb := b.Context(), closeOnCleanup(b, redis.NewClient(&redis.Options{Addr: startNode(b, servers.Redis88).Addr()}))
	_, f := newCacheAndField(rdb, false)
	queueSet := func(pipe redis.Pipeliner, key, value string) {
		pipe.Do(ctx, "hsetex", key, "px", time.Hour.Milliseconds(), "fields", 1, "f", value)
	}

	assert.NoError(b, f.Set(ctx, "key", "ab"))
	rotate := func(current string, _ bool) (string, error) { return current[1:] + current[:1], nil }
	modifyInTransaction := func(tx *redis.Tx) error {
		current, err := tx.HGet(ctx, "key", "f").Result()
		if err != nil {
			return err
		}
		return assert.GetError(tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			queueSet(pipe, "key", assert.Must(rotate(current, true)))
			return nil
		}))
	}
	b.Run("Field.Modify", pair{
		rediskit: func() error { return assert.GetError(f.Modify(ctx, "key", rotate)) },
		raw:      func() error { return rdb.Watch(ctx, modifyInTransaction, "key") },
	}.run)

	for _, keyCount := range []int{10, 1000, 10_000} {
		keys, values := makeNames(keyCount), map[string]string{}
		for _, key := range keys {
			values[key] = "value"
		}
		setByPipeline := newPipelineFunc(rdb, false, func(pipe redis.Pipeliner) {
			for key, value := range values {
				queueSet(pipe, key, value)
			}
		})
		b.Run(fmt.Sprint("Field.SetMany/", keyCount), pair{rediskit: func() error { return f.SetMany(ctx, values) }, raw: setByPipeline}.run)
		b.Run(fmt.Sprint("Field.DeleteMany/", keyCount), pair{
			rediskit: func() error { return f.DeleteMany(ctx, keys) },
			raw: newPipelineFunc(rdb, false, func(pipe redis.Pipeliner) {
				for _, key := range keys {
					pipe.HDel(ctx, key, "f")
				}
			}),
			before: func() { assert.NoError(b, setByPipeline()) },
		}.run)
	}
}
