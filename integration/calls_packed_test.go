package integration_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

// BenchmarkPackedCalls is BenchmarkCalls for Store.Modify, compared with a WATCH transaction.
func BenchmarkPackedCalls(b *testing.B) {
	const key = "player"
	ctx, rdb := b.Context(), closeOnCleanup(b, redis.NewClient(&redis.Options{Addr: startNode(b, servers.Redis88).Addr()}))
	store := assert.Must(packed.New(rdb, statsLayout))
	assert.NoError(b, store.Set(ctx, key, stats{}))
	advanceLevel := func(record *stats) error {
		record.Level = (record.Level + 1) % 8
		return nil
	}
	modifyInTransaction := func(tx *redis.Tx) error {
		data, err := tx.Get(ctx, key).Bytes()
		if err != nil {
			return err
		}
		data[0] += 1 << 5 // Level is the three most significant bits.
		return assert.GetError(tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, key, data, redis.KeepTTL).Err() }))
	}
	b.Run("Store.Modify", pair{
		rediskit: func() error { return assert.GetError(store.Modify(ctx, key, advanceLevel)) },
		raw:      func() error { return rdb.Watch(ctx, modifyInTransaction, key) },
	}.run)
}
