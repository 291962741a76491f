package goredis

import (
	"context"
	"runtime"
)

// AddShardCleanup arranges for cleanup to run after go-redis has dropped the Cluster or Ring
// shard that now owns key. cleanup must not keep the go-redis client reachable.
func (c *Client) AddShardCleanup(ctx context.Context, key string, cleanup func()) {
	if shard := c.getShard(ctx, key); shard != nil {
		runtime.AddCleanup(shard, func(cleanup func()) { cleanup() }, cleanup)
	}
}
