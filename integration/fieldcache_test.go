package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/slot"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// newCacheAndField returns a Cache and its Fixed field "f". It uses WithKeyTTL if hasKeyTTL is set.
func newCacheAndField(rdb redis.UniversalClient, hasKeyTTL bool) (*fieldcache.Cache, *fieldcache.Field[string]) {
	var opts []fieldcache.Option
	if hasKeyTTL {
		opts = append(opts, fieldcache.WithKeyTTL(time.Hour))
	}
	cache := assert.Must(fieldcache.New(rdb, opts...))
	return cache, assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour)))
}

func TestFieldcache_OnMigratingSlot_ConcurrentDeletesSucceed(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis72, servers.Redis74} {
		t.Run(release.String(), func(t *testing.T) {
			defer assert.RecoverMust(t)
			const tag, roundCount, callerCount = "{fields}", 10, 30
			nodes, ctx := startCluster(t, release, false), t.Context()
			cache, f := newCacheAndField(nodes.newClusterClient(t, time.Minute, false), true)
			for i := range 2 * roundCount {
				assert.NoError(t, f.Set(ctx, fmt.Sprint(tag, i), "v"))
			}
			slotNumber := slot.Of(tag)
			ownerIndex := min(slotNumber*3/16384, 2)
			source, target := nodes[ownerIndex], nodes[(ownerIndex+1)%3]
			target.mustDo("cluster", "setslot", slotNumber, "importing", source.mustDo("cluster", "myid"))
			source.mustDo("cluster", "setslot", slotNumber, "migrating", target.mustDo("cluster", "myid"))

			for i := range roundCount {
				var hitCount atomic.Int64
				assert.RunConcurrently(t, callerCount, func(int) {
					_, found, err := f.GetAndDelete(ctx, fmt.Sprint(tag, i))
					assert.True(t, err == nil, "GetAndDelete: %v", err)
					if found {
						hitCount.Add(1)
					}
				})
				assert.Equal(t, hitCount.Load(), 1)
				assert.RunConcurrently(t, callerCount, func(int) {
					err := cache.Clear(ctx, fmt.Sprint(tag, roundCount+i))
					assert.True(t, err == nil, "Clear: %v", err)
				})
			}
			assert.Equal(t, source.mustDo("cluster", "countkeysinslot", slotNumber), any(int64(0)))
		})
	}
}

func TestFieldcache_AtMaxmemory_RejectsOnlyCallsThatGrowData(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis72, servers.Redis74, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			defer assert.RecoverMust(t)
			n, ctx := startNode(t, release), t.Context()
			for _, hasKeyTTL := range []bool{true, false} {
				if !hasKeyTTL && release.Version < "7.4" {
					continue
				}
				n.mustDo("config", "set", "maxmemory", 0)
				n.mustDo("flushall")
				cache, f := newCacheAndField(deployment{n}.newClient(t, time.Minute), hasKeyTTL)
				sliding := assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Sliding(time.Hour)))
				added := f.Named("added")
				calls := []func(key string) error{
					func(key string) error { return added.Set(ctx, key, "v") },
					func(key string) error { return added.SetMany(ctx, map[string]string{key: "v"}) },
					func(key string) error { return assert.GetError(added.SetIfAbsent(ctx, key, "v")) },
					func(key string) error { return cache.Write(ctx, key, added.To("v"), f.To("v")) },
					func(key string) error { return assert.GetError(cache.WriteWhile(ctx, key, f, added.To("v"))) },
					func(key string) error {
						return assert.GetError(added.Modify(ctx, key, func(string, bool) (string, error) { return "v", nil }))
					},
				}
				const callerCount = 60
				for i := range callerCount {
					key := fmt.Sprint(i)
					assert.NoError(t, f.Set(ctx, key, "v"))
					// The write has a marker to delete, and under emulation an expired field to reclaim.
					n.mustDo("hset", key, fieldcache.ReservedPrefix+"added", "not found", "expired", "\xffrk:ttl:00000000000001:v")
				}
				n.mustDo("config", "set", "maxmemory", 1)

				assert.RunConcurrently(t, callerCount, func(caller int) {
					key := fmt.Sprint(caller)
					err := calls[caller%len(calls)](key)
					assert.True(t, strings.Contains(fmt.Sprint(err), "OOM") && !errors.Is(err, rediskit.ErrOutcomeUnknown), "call %d returned %v", caller%len(calls), err)
					assert.Equal(t, n.admin.HExists(ctx, key, "added").Val(), false)
					value, _, err := sliding.Get(ctx, key)
					assert.True(t, err == nil && value == "v", "the sliding Get returned %q, %v", value, err)
					switch caller % 3 {
					case 0:
						err = f.Delete(ctx, key)
					case 1:
						err = assert.GetError2(f.GetAndDelete(ctx, key))
					case 2:
						err = cache.Clear(ctx, key)
					}
					assert.True(t, err == nil && !n.admin.HExists(ctx, key, "f").Val(), "delete %d returned %v", caller%3, err)
				})
			}
		})
	}
}

func TestFieldcache_FailoverFromRedis72_KeepsEmulatedValues(t *testing.T) {
	defer assert.RecoverMust(t)
	ctx := t.Context()
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis72)
	replica := startReplica(t, servers.Redis88, primary)
	cache, f := newCacheAndField(deployment{primary}.newClient(t, time.Minute), true)
	assert.NoError(t, cache.Write(ctx, "session", f.To("v"), f.Named("short").WithTTL(time.Millisecond).To("v")))
	assert.WaitUntil(t, "the replica has the key", replica.replyContains("1", "exists", "session"))
	replica.mustDo("replicaof", "no", "one")

	_, f = newCacheAndField(deployment{replica}.newClient(t, time.Minute), false)
	assert.WaitUntil(t, "the short field has expired", func() bool { return len(assert.Must(f.List(ctx, "session", ""))) == 1 })
	assert.Equal(t, assert.Must(f.List(ctx, "session", "")), map[string]string{"f": "v"})
	assert.Equal(t, assert.Must(f.TTL(ctx, "session")).Remaining.Round(time.Hour), time.Hour)
	assert.Must(f.Modify(ctx, "session", func(current string, _ bool) (string, error) { return current + "2", nil }))
	assert.Equal(t, replica.mustDo("hget", "session", "f"), any("v2"))
	assert.True(t, replica.admin.HPTTL(ctx, "session", "f").Val()[0] > 0, "the field has no native TTL")
}

func TestFieldcache_Emulation_LeastACLRule(t *testing.T) {
	const rule = "+hget +hset +hdel +hscan +hlen +hkeys +hrandfield +time +pttl +pexpire +persist +eval +evalsha"
	n, ctx := startNode(t, servers.Redis72), t.Context()
	// runCalls returns the first error, and checks that the call that returned it changed nothing.
	runCalls := func(rule string) error {
		n.mustDo("flushall")
		n.mustDo("script", "flush")
		rdb := n.newACLClient(t, rule)
		defer rdb.Close()
		cache, f := newCacheAndField(rdb, true)
		const key = "app:key"
		set := func() error { return f.Set(ctx, key, "v") }
		for _, call := range []func() error{
			set, set,
			func() error { return assert.GetError(cache.Persist(ctx, key, "f")) },
			set,
			func() error {
				return assert.GetError(cache.ExpireAt(ctx, key, time.Now().Add(time.Hour), fieldcache.GT, "f"))
			},
			func() error { return assert.GetError(f.List(ctx, key, "")) },
			func() error { return assert.GetError(cache.Audit(ctx, key, 0)) },
			func() error {
				return assert.GetError(f.Named("g").GetOrLoad(ctx, key, func(context.Context) (string, error) { return "v", nil }))
			},
			func() error { return cache.Clear(ctx, key) },
		} {
			before := n.admin.HGetAll(ctx, key).Val()
			if err := call(); err != nil {
				assert.Equal(t, n.admin.HGetAll(ctx, key).Val(), before)
				return err
			}
		}
		return nil
	}
	assert.NoError(t, runCalls(rule))
	for permission := range strings.FieldsSeq(rule) {
		assert.ErrorIs(t, runCalls(strings.Replace(rule+" ", permission+" ", "", 1)), rediskit.ErrDenied)
	}
}

func TestFieldcache_ExpireAt_WithoutTimePermission(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis74, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			defer assert.RecoverMust(t)
			n, ctx := startNode(t, release), t.Context()
			for _, rule := range []string{"+@all -time", "+@all"} {
				cache, f := newCacheAndField(n.newACLClient(t, rule), false)
				assert.NoError(t, f.Set(ctx, "app:key", "v"))
				assert.ErrorIs(t, assert.GetError(cache.ExpireAt(ctx, "app:key", time.Now().Add(-time.Hour), fieldcache.Always, "f")), rediskit.ErrInvalid)
				deadline := time.UnixMilli(time.Now().Add(2 * time.Hour).UnixMilli())
				for _, expected := range []fieldcache.Outcome{fieldcache.Changed, fieldcache.Unchanged} {
					assert.Equal(t, assert.Must(cache.ExpireAt(ctx, "app:key", deadline, fieldcache.GT, "f"))["f"], expected)
					assert.Equal(t, n.admin.HPExpireTime(ctx, "app:key", "f").Val(), []int64{deadline.UnixMilli()})
				}
				assert.Equal(t, n.admin.HKeys(ctx, "app:key").Val(), []string{"f"})
			}
		})
	}
}

// Redis 6.0 has no HRANDFIELD.
func TestFieldcache_Emulation_ReclaimsWithoutHRandField(t *testing.T) {
	defer assert.RecoverMust(t)
	const expiredCount = 2000
	n, ctx := startNode(t, servers.Redis62, "rename-command hrandfield disabled"), t.Context()
	_, f := newCacheAndField(deployment{n}.newClient(t, time.Minute), true)
	assert.NoError(t, f.Set(ctx, "key", "v"))
	args := []any{"hset", "key"}
	for i := range expiredCount {
		args = append(args, i, "\xffrk:ttl:00000000000001:v")
	}
	n.mustDo(args...)
	for range expiredCount / 4 {
		assert.NoError(t, f.Set(ctx, "key", "v"))
	}
	remaining := n.admin.HLen(ctx, "key").Val()
	assert.True(t, remaining <= expiredCount/10, "%d of %d expired fields remain", remaining, expiredCount)
	assert.Equal(t, assert.Must(f.List(ctx, "key", "")), map[string]string{"f": "v"})
}

func TestFieldcache_Emulation_ReadsOnReplica(t *testing.T) {
	defer assert.RecoverMust(t)
	ctx := t.Context()
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis72)
	replica := startReplica(t, servers.Redis72, primary)
	_, f := newCacheAndField(deployment{primary}.newClient(t, time.Minute), true)
	assert.NoError(t, f.Set(ctx, "key", "v"))
	assert.WaitUntil(t, "the replica has the key", replica.replyContains("1", "exists", "key"))
	cache, f := newCacheAndField(deployment{replica}.newClient(t, time.Minute), true)
	var result fieldcache.Result[string]
	assert.NoError(t, cache.Read(ctx, "key", f.Into(&result)))
	assert.Equal(t, assert.Must(f.GetMany(ctx, []string{"key"})), []fieldcache.Result[string]{result})
	assert.Equal(t, result.Value, "v")
}
