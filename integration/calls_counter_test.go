package integration_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// BenchmarkCounterCalls is BenchmarkCalls for GetStruct and WithFieldExpiry.
func BenchmarkCounterCalls(b *testing.B) {
	type stats struct {
		Wins   int64 `redis:"wins"`
		Losses int64 `redis:"losses"`
		Level  uint8 `redis:"level"`
	}
	ctx, rdb := b.Context(), closeOnCleanup(b, redis.NewClient(&redis.Options{Addr: startNode(b, servers.Redis88).Addr()}))
	h := assert.Must(counter.New(rdb, counter.WithFieldExpiry(counter.Window(time.Hour))))
	assert.Must(h.AddAll(ctx, "h", map[string]int64{"wins": 1, "losses": 2, "level": 3}))

	b.Run("Hash.GetStruct", pair{
		rediskit: func() error { return assert.GetError(h.GetStruct[stats](ctx, "h")) },
		raw:      func() error { return rdb.HMGet(ctx, "h", "wins", "losses", "level").Scan(new(stats)) },
	}.run)
	b.Run("Hash.Add, WithFieldExpiry", pair{
		rediskit: func() error { return assert.GetError(h.Add(ctx, "h", "wins", 1)) },
		raw: func() error {
			tx := rdb.TxPipeline()
			tx.HIncrBy(ctx, "h", "wins", 1)
			tx.HPExpireWithArgs(ctx, "h", time.Hour, redis.HExpireArgs{NX: true}, "wins")
			return assert.GetError(tx.Exec(ctx))
		},
	}.run)
}
