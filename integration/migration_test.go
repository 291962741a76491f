package integration_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// Concurrent calls on one key share a script run. After the first has deleted the key, the server
// considers it migrated, and rejects the others' commands as accessing a "non local key".
func TestSharedScriptRun_DeletesKeyOnMigratingSlot(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis74, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			nodes, ctx := startCluster(t, release, false), t.Context()
			rdb := nodes.newClusterClient(t, time.Minute, false)
			cache := assert.Must(fieldcache.New(rdb))
			field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Forever()))
			var foundCount atomic.Int64
			calls := map[string]func(key string) error{
				"Cache.Clear": func(key string) error { return cache.Clear(ctx, key) },
				"Field.GetAndDelete": func(key string) error {
					_, found, err := field.GetAndDelete(ctx, key)
					if found {
						foundCount.Add(1)
					}
					return err
				},
			}
			const keyCount = 10
			for name, call := range calls {
				for i := range keyCount {
					assert.Must(rdb.HSet(ctx, fmt.Sprint("{tag}", name, i), "f", 1).Result())
				}
				assert.NoError(t, call("{tag}absent"))
			}
			startSlotMigration(nodes, "{tag}Cache.Clear0")
			for name, call := range calls {
				for i := range keyCount {
					key := fmt.Sprint("{tag}", name, i)
					assert.RunConcurrently(t, 32, func(int) {
						err := call(key)
						assert.True(t, err == nil, "%s: %v", name, err)
					})
					assert.Equal(t, assert.Must(rdb.Exists(ctx, key).Result()), 0)
				}
			}
			assert.Equal(t, foundCount.Load(), keyCount)
		})
	}
}
