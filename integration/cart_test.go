package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/integration/internal/proxy"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/slot"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

// seedCart stores lineCount lines with the quantity 1 at each of keys.
func (n *node) seedCart(lineCount int, keys ...string) {
	args := []any{"hset", keys[0]}
	for i := range lineCount {
		args = append(args, strconv.Itoa(i), 1)
	}
	n.mustDo(args...)
	for _, key := range keys[1:] {
		n.mustDo("copy", keys[0], key)
	}
}

// newCartThroughRule returns a Cart whose requests to n pass through rule. A proxy with two
// backends rejects HELLO, so carts with different hash tags are merged by a transfer.
func newCartThroughRule(t *testing.T, n *node, rule respproxy.Rule) (*counter.Cart, *redis.Client) {
	ruleProxy := assert.Must(respproxy.Start(n.Addr(), n.Addr()))
	t.Cleanup(ruleProxy.Close)
	ruleProxy.SetRule(rule)
	rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: ruleProxy.Addr(), PoolSize: 20, ReadTimeout: time.Minute}))
	return assert.Must(counter.NewCart(rdb)), rdb
}

func assertCartOOM(t *testing.T, name string, err error) {
	t.Helper()
	isRejected := strings.Contains(fmt.Sprint(err), "OOM") && !errors.Is(err, rediskit.ErrOutcomeUnknown)
	assert.True(t, isRejected, "%s: actual error %v, expected an OOM rejection", name, err)
}

func TestCart_Merge_KeepsItemsUnderVolatileLRU(t *testing.T) {
	defer assert.RecoverMust(t)
	n := startNode(t, servers.Redis88, "maxmemory-policy volatile-lru")
	n.mustDo("hset", "{guest}", "tea", 3)
	exhaustMemory := sync.OnceFunc(func() { n.mustDo("config", "set", "maxmemory", 1) })
	cart, _ := newCartThroughRule(t, n, func(request respproxy.Request) respproxy.Action {
		// The marker shows that the items were extracted from the source.
		if n.admin.HExists(t.Context(), "{guest}", "__rediskit__:merge").Val() && slices.Contains(request.Keys(), "{user}") {
			exhaustMemory()
		}
		return respproxy.Forward()
	})
	assert.ErrorIs(t, assert.GetError(cart.Merge(t.Context(), "{guest}", "{user}")), rediskit.ErrOutcomeUnknown)
	assert.WaitUntil(t, "every key with a TTL is evicted", n.replyContains(",expires=0,", "info", "keyspace"))

	n.mustDo("config", "set", "maxmemory", 0)
	assert.Must(cart.Merge(t.Context(), "{guest}", "{user}"))
	assert.Equal(t, assert.Must(cart.Items(t.Context(), "{user}")), counter.Items{"tea": 3})
	for _, key := range assert.Must(n.admin.Keys(t.Context(), "*").Result()) {
		assert.True(t, key == "{user}" || n.mustDo("pttl", key) != int64(-1), "%q has no TTL after the merge", key)
	}
}

func TestCart_Set_IsRejectedAtMaxmemoryBesideRemove(t *testing.T) {
	defer assert.RecoverMust(t)
	const callerCount, callsPerCaller = 60, 20
	n := startNode(t, servers.Redis88)
	n.seedCart(callerCount*callsPerCaller, "existing")
	n.mustDo("config", "set", "maxmemory", 1)
	cart := assert.Must(counter.NewCart(deployment{n}.newClient(t, time.Minute)))
	assert.RunConcurrently(t, callerCount, func(caller int) {
		for i := range callsPerCaller {
			name := strconv.Itoa(caller*callsPerCaller + i)
			assert.NoError(t, cart.Remove(t.Context(), "existing", name))
			assertCartOOM(t, "Set", cart.Set(t.Context(), "new"+name, "tea", 1))
		}
	})
	assert.Equal(t, n.mustDo("dbsize"), any(int64(0)))
}

func TestCart_AtMaxmemory_RejectsGrowthAndAllowsDeletion(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis88, servers.Redis62, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			defer assert.RecoverMust(t)
			n, ctx := startNode(t, release), t.Context()
			opts := []counter.Option{counter.WithMaxLines(2), counter.WithMaxQuantity(5), counter.WithExpiry(counter.Idle(time.Hour))}
			cart := assert.Must(counter.NewCart(n.admin, opts...))
			transferCart, _ := newCartThroughRule(t, n, nil)
			// Each of these keys makes a call start with a deletion or a TTL, unless it avoids that.
			n.mustDo("hset", "zeros", "a", 0, "b", -1)
			n.mustDo("hset", "full", "a", 5, "b", 5)
			n.mustDo("hset", "{source}", "a", 1, "c", 1)
			n.mustDo("hset", "{pruned}", "a", 1)
			n.mustDo("hset", "{pruned}:rk:cart:8", "low:a", "1=0 ", "id", "id", "now", 1<<40, "open", 1, "swept", 0)
			n.mustDo("hset", "ordered", "a", 2, "b", 1)
			assert.Must(cart.Checkout(ctx, "ordered", "order"))

			n.mustDo("config", "set", "maxmemory", 1)
			before := n.getChangeCount()
			for name, err := range map[string]error{
				"Add after a scan":       assert.GetError(cart.Add(ctx, "zeros", "c", 1)),
				"AddOnce after a scan":   assert.GetError(cart.AddOnce(ctx, "zeros", "c", 1, "id")),
				"Set after a scan":       cart.Set(ctx, "zeros", "c", 1),
				"Merge after a scan":     assert.GetError(cart.Merge(ctx, "{source}", "zeros")),
				"Merge into a full cart": assert.GetError(cart.Merge(ctx, "{source}", "full")),
				"Merge across slots":     assert.GetError(transferCart.Merge(ctx, "{source}", "{destination}")),
				"Checkout that prunes":   assert.GetError(cart.Checkout(ctx, "{pruned}", "order")),
			} {
				assertCartOOM(t, name, err)
			}
			assert.Equal(t, n.getChangeCount(), before)

			assert.NoError(t, cart.CompleteCheckout(ctx, "ordered", "order"))
			assert.NoError(t, cart.Remove(ctx, "full", "a"))
			assert.Must(cart.Add(ctx, "full", "b", -5))
			assert.NoError(t, cart.Clear(ctx, "{source}"))
			assert.Equal(t, n.mustDo("exists", "ordered", "full", "{source}"), any(int64(0)))
		})
	}
}

func TestCart_OnMigratingSlot_DeletingCallsSucceed(t *testing.T) {
	defer assert.RecoverMust(t)
	const tag = "{cart}"
	nodes, ctx := startCluster(t, servers.Redis88, false), t.Context()
	cart := assert.Must(counter.NewCart(nodes.newClusterClient(t, time.Minute, false), counter.WithExpiry(counter.Idle(time.Hour))))
	deleteLastLine := map[string]func(key string) error{
		"Remove":           func(key string) error { return cart.Remove(ctx, key, "tea") },
		"Add":              func(key string) error { return assert.GetError(cart.Add(ctx, key, "tea", -1)) },
		"CompleteCheckout": func(key string) error { return cart.CompleteCheckout(ctx, key, "order") },
		"Clear":            nil,
	}
	for name := range deleteLastLine {
		assert.Must(cart.Add(ctx, tag+name, "tea", 1))
		assert.Must(cart.Checkout(ctx, tag+name, "order"))
	}
	slotNumber := slot.Of(tag)
	ownerIndex := min(slotNumber*3/16384, 2)
	source, target := nodes[ownerIndex], nodes[(ownerIndex+1)%3]
	targetID := target.mustDo("cluster", "myid")
	target.mustDo("cluster", "setslot", slotNumber, "importing", source.mustDo("cluster", "myid"))
	source.mustDo("cluster", "setslot", slotNumber, "migrating", targetID)

	// With an open order, all keys of these scripts exist, so they run during the migration.
	for name, call := range deleteLastLine {
		if call != nil {
			assert.NoError(t, call(tag+name))
		}
	}
	// Clear also names a transfer record that does not exist, so it is retried until the migration ends.
	const clearCount = 20
	assert.RunConcurrently(t, clearCount+1, func(caller int) {
		if caller < clearCount {
			assert.NoError(t, cart.Clear(ctx, tag+"Clear"))
			return
		}
		assert.WaitUntil(t, "a Clear was rejected", source.replyContains("TRYAGAIN", "info", "errorstats"))
		host, port := target.splitPeerAddr()
		keys, _ := source.mustDo("cluster", "getkeysinslot", slotNumber, 100).([]any)
		source.mustDo(append([]any{"migrate", host, port, "", 0, 30_000, "keys"}, keys...)...)
		for _, n := range []*node{target, source, nodes[(ownerIndex+2)%3]} {
			n.mustDo("cluster", "setslot", slotNumber, "node", targetID)
		}
	})
	for name := range deleteLastLine {
		assert.Equal(t, assert.Must(cart.Items(ctx, tag+name)), nil)
	}
}

// The replies of the large calls are stalled, which simulates any size of cart and any delay.
func TestCart_LargeCalls_DoNotDelayUnrelatedAdds(t *testing.T) {
	const lineCount, callCount = 1001, 100
	for name, call := range map[string]func(ctx context.Context, cart *counter.Cart, index int) (counter.Items, error){
		"Items": func(ctx context.Context, cart *counter.Cart, _ int) (counter.Items, error) {
			return cart.Items(ctx, "large")
		},
		"Checkout": func(ctx context.Context, cart *counter.Cart, index int) (counter.Items, error) {
			return cart.Checkout(ctx, "large", strconv.Itoa(index))
		},
	} {
		t.Run(name, func(t *testing.T) {
			defer assert.RecoverMust(t)
			n := startNode(t, servers.Redis88)
			n.seedCart(lineCount, "large")
			release, isStalled := make(chan struct{}), new(atomic.Bool)
			cart, rdb := newCartThroughRule(t, n, func(request respproxy.Request) respproxy.Action {
				if slices.Contains(request.Keys(), "large") {
					isStalled.Store(true)
					return respproxy.ApplyThenStall(release)
				}
				return respproxy.Forward()
			})
			assert.RunConcurrently(t, callCount+1, func(caller int) {
				if caller < callCount {
					assert.Equal(t, assert.Must(call(t.Context(), cart, caller)).Lines(), lineCount)
					return
				}
				defer close(release)
				assert.WaitUntil(t, "a large call is stalled", isStalled.Load)
				ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
				defer cancel()
				assert.RunConcurrently(t, 300, func(i int) { assert.Equal(t, assert.Must(cart.Add(ctx, fmt.Sprint("small", i), "tea", 1)), 1) })
			})
			assert.Equal(t, rdb.PoolStats().WaitCount, 0)
		})
	}
}

func TestCart_Checkout_DoesNotExhaustPoolOfDistantServer(t *testing.T) {
	defer assert.RecoverMust(t)
	const lineCount, callCount, poolSize = 1001, 600, 20
	n, keys := startNode(t, servers.Redis88), make([]string, callCount)
	for i := range keys {
		keys[i] = fmt.Sprint("cart", i)
	}
	n.seedCart(lineCount, keys...)
	nodes := deployment{n}
	options := nodes.newOptions(time.Minute).Simple()
	options.PoolSize = poolSize
	rdb := closeOnCleanup(t, redis.NewClient(options))
	cart := assert.Must(counter.NewCart(rdb))
	nodes.setFaults(proxy.Faults{Delay: 150 * time.Millisecond})
	assert.RunConcurrently(t, callCount, func(i int) {
		assert.Equal(t, assert.Must(cart.Checkout(t.Context(), keys[i], "order")).Lines(), lineCount)
	})
	stats := rdb.PoolStats()
	assert.True(t, stats.TotalConns <= poolSize/2 && stats.WaitCount == 0, "%d of %d connections were used, and %d calls waited for one", stats.TotalConns, poolSize, stats.WaitCount)
	// One round trip for each call would take 9 s on half the pool, which is more than the default PoolTimeout.
	roundTripCount := stats.Hits + stats.Misses
	assert.True(t, roundTripCount < callCount/2, "%d calls took %d round trips", callCount, roundTripCount)
}
