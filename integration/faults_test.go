package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/proxy"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/slot"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

const (
	workloadCallerCount = 50
	workloadAddCount    = 10_000
	// faultTimeout is the read timeout that ends a stalled reply.
	faultTimeout = 300 * time.Millisecond
)

// replyLossFaults loses 5% of replies.
var replyLossFaults = proxy.Faults{DropProbability: 0.048, StallProbability: 0.002}

// addWithRetries increments a field with method, which is "Add" or "AddOnce" and is also the key.
// It repeats the call only if an outage has outlasted the library's 5 s of retries, as can happen
// on a slow machine.
func addWithRetries(ctx context.Context, h *counter.Hash, method, requestID string) (value int64, err error) {
	for range 10 {
		start := time.Now()
		if method == "Add" {
			value, err = h.Add(ctx, method, "f", 1)
		} else {
			value, err = h.AddOnce(ctx, method, "f", 1, requestID)
		}
		if err == nil || time.Since(start) < 5*time.Second || method == "Add" && errors.Is(err, rediskit.ErrOutcomeUnknown) {
			break
		}
	}
	return value, err
}

// runIncrementWorkload makes workloadAddCount concurrent increments with Add, and then with AddOnce,
// while nodes lose replies, and checks the stored totals. In each phase, disrupt starts after a
// fifth of the increments, and each caller's last five increments wait for it to return.
func runIncrementWorkload(t *testing.T, nodes deployment, rdb redis.UniversalClient, disrupt func(key string)) {
	const addsPerCaller = workloadAddCount / workloadCallerCount
	h := assert.Must(counter.New(rdb))
	for _, method := range []string{"Add", "AddOnce"} {
		var (
			mu             sync.Mutex
			values         []int64
			unknownCount   int64
			completedCount atomic.Int64
			disruption     sync.WaitGroup
		)
		initialFaultCount := nodes.countInjectedFaults()
		nodes.setFaults(replyLossFaults)
		disruption.Go(func() {
			defer assert.RecoverMust(t)
			for completedCount.Load() < workloadAddCount/5 {
				time.Sleep(time.Millisecond)
			}
			disrupt(method)
		})
		assert.RunConcurrently(t, workloadCallerCount, func(caller int) {
			for i := range addsPerCaller {
				if i == addsPerCaller-5 {
					disruption.Wait()
				}
				value, err := addWithRetries(t.Context(), h, method, fmt.Sprint(caller, "/", i))
				completedCount.Add(1)
				mu.Lock()
				switch {
				case err == nil:
					values = append(values, value)
				case method == "Add" && errors.Is(err, rediskit.ErrOutcomeUnknown):
					unknownCount++
				default:
					t.Errorf("%s: %v", method, err)
				}
				mu.Unlock()
			}
		})
		nodes.setFaults(proxy.Faults{})
		total, ackCount, faultCount := assert.Must(h.Get(t.Context(), method, "f")), int64(len(values)), nodes.countInjectedFaults()-initialFaultCount
		t.Logf("%s: %d acknowledged, %d unknown, %d stored, %d faults", method, ackCount, unknownCount, total, faultCount)
		assert.True(t, faultCount > 0, "%s: no reply was lost", method)
		assert.True(t, ackCount <= total && total <= ackCount+unknownCount, "%s: total is %d, expected %d to %d", method, total, ackCount, ackCount+unknownCount)
		assert.True(t, method == "Add" || total == workloadAddCount, "%s: total is %d, expected %d", method, total, workloadAddCount)
		slices.Sort(values)
		assert.Equal(t, int64(len(slices.Compact(values))), ackCount)
	}
}

func TestLostReplies_EveryClientKind(t *testing.T) {
	t.Parallel()
	for _, kind := range listClientKinds(servers.Redis88) {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			nodes := kind.startServers(t)
			rdb := kind.newClient(t, nodes, faultTimeout)
			runIncrementWorkload(t, nodes, rdb, func(string) {})

			nodes.setFaults(proxy.Faults{DropProbability: 0.02})
			h := assert.Must(counter.New(rdb))
			assert.RunConcurrently(t, workloadCallerCount, func(int) {
				for range 200 {
					assert.Equal(t, assert.Must(h.Get(t.Context(), "AddOnce", "f")), workloadAddCount)
				}
			})

			nodes.setFaults(proxy.Faults{DropProbability: 0.1})
			initializer := assert.Must(initkeys.New(rdb))
			assert.RunConcurrently(t, 10, func(caller int) {
				for n := range 20 {
					newEntry := func(name string) initkeys.Entry {
						return initkeys.String(fmt.Sprintf("{%d/%d}%s", caller, n, name), "v")
					}
					err := initializer.Create(t.Context(), newEntry("a"), newEntry("b"))
					assert.True(t, err == nil || errors.Is(err, rediskit.ErrOutcomeUnknown), "Create: %v", err)
					err = initializer.CreateOnce(t.Context(), "id", newEntry("c"), newEntry("d"))
					assert.True(t, err == nil, "CreateOnce: %v", err)
				}
			})
		})
	}
}

func TestLostReplies_DuringSlotMigration(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, servers.Redis88, false)
	runIncrementWorkload(t, nodes, nodes.newClusterClient(t, faultTimeout, false), func(key string) {
		keySlot := slot.Of(key)
		ownerIndex := min(keySlot*3/16384, 2)
		source, destination := nodes[ownerIndex], nodes[(ownerIndex+1)%3]
		sourceID, destinationID := source.mustDo("cluster", "myid"), destination.mustDo("cluster", "myid")
		destination.mustDo("cluster", "setslot", keySlot, "importing", sourceID)
		source.mustDo("cluster", "setslot", keySlot, "migrating", destinationID)
		host, port := destination.splitPeerAddr()
		for {
			time.Sleep(20 * time.Millisecond)
			keys, _ := source.mustDo("cluster", "getkeysinslot", keySlot, 1000).([]any)
			if len(keys) == 0 {
				break
			}
			source.mustDo(append([]any{"migrate", host, port, "", 0, 30_000, "keys"}, keys...)...)
		}
		for _, n := range []*node{destination, source, nodes[(ownerIndex+2)%3]} {
			n.mustDo("cluster", "setslot", keySlot, "node", destinationID)
		}
	})
}

func TestLostReplies_DuringScriptFlush(t *testing.T) {
	t.Parallel()
	nodes := deployment{startNode(t, servers.Redis88)}
	runIncrementWorkload(t, nodes, nodes.newClient(t, faultTimeout), func(string) {
		for range 30 {
			nodes[0].mustDo("script", "flush")
			time.Sleep(3 * time.Millisecond)
		}
	})
}

func TestLostReplies_DuringRestart(t *testing.T) {
	t.Parallel()
	nodes := deployment{startNode(t, servers.Redis88, "appendonly yes", "appendfsync always")}
	runIncrementWorkload(t, nodes, nodes.newClient(t, faultTimeout), func(string) {
		assert.Must(0, errors.Join(nodes[0].Kill(), nodes[0].Restart()))
	})
}

func TestHash_AddOnce_ResumesAfterFailover(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		startServers func(testing.TB) deployment
		newClient    func(deployment) redis.UniversalClient
		getPrimary   func(nodes deployment, key string) *node
	}{
		"Sentinel": {startSentinel, func(nodes deployment) redis.UniversalClient { return nodes.newFailoverClient(t, time.Second) },
			func(nodes deployment, _ string) *node { return nodes[1] }},
		"Cluster": {func(tb testing.TB) deployment { return startCluster(tb, servers.Redis88, true) },
			func(nodes deployment) redis.UniversalClient { return nodes.newClusterClient(t, time.Second, false) },
			func(nodes deployment, key string) *node { return nodes[slot.Of(key)*3/16384] }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const key = "h"
			nodes := test.startServers(t)
			rdb := closeOnCleanup(t, test.newClient(nodes))
			h, primary := assert.Must(counter.New(rdb)), test.getPrimary(nodes, key)
			assert.Equal(t, assert.Must(h.AddOnce(t.Context(), key, "f", 1, "before")), 1)
			assert.WaitUntil(t, "the replica has the write", func() bool {
				info, _ := primary.mustDo("info", "replication").(string)
				_, offset, _ := strings.Cut(info, "master_repl_offset:")
				return strings.Contains(info, "offset="+strings.Fields(offset)[0]+",")
			})
			assert.NoError(t, primary.Kill())
			assert.WaitUntil(t, "writes resume", func() bool { return assert.GetError(h.AddOnce(t.Context(), key, "f", 1, "after")) == nil })
			assert.Equal(t, assert.Must(h.AddOnce(t.Context(), key, "f", 1, "before")), 1)
			assert.Equal(t, assert.Must(h.Add(t.Context(), key, "f", 1)), 3)
		})
	}
}

func TestHash_Add_RetriesUntilReplicaIsPromoted(t *testing.T) {
	t.Parallel()
	for _, release := range []servers.Release{servers.Redis88, servers.Redis74, servers.Redis62} {
		t.Run(release.String(), func(t *testing.T) {
			replica := startReplica(t, release, startNode(t, release))
			h := assert.Must(counter.New(replica.admin))
			assert.RunConcurrently(t, 21, func(caller int) {
				switch {
				case caller == 20:
					assert.WaitUntil(t, "the replica has rejected a write", replica.replyContains("READONLY", "info", "errorstats"))
					time.Sleep(100 * time.Millisecond)
					replica.mustDo("replicaof", "no", "one")
				case caller%2 == 0:
					assert.Must(h.Add(t.Context(), "h", "f", 1))
				default:
					assert.Must(h.AddChecked(t.Context(), "h", "f", 1))
				}
			})
			assert.Equal(t, replica.mustDo("hget", "h", "f"), "20")
		})
	}
}

func TestHash_Add_CanceledAfterSend(t *testing.T) {
	t.Parallel()
	for _, kind := range listClientKinds(servers.Redis88) {
		if strings.Contains(kind.name, "Sentinel") {
			continue
		}
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			nodes := kind.startServers(t)
			h := assert.Must(counter.New(kind.newClient(t, nodes, 3*time.Second)))
			assert.Must(h.Add(t.Context(), "h", "f", 1))
			nodes.setFaults(proxy.Faults{StallProbability: 1})
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				defer cancel()
				for nodes.countInjectedFaults() == 0 {
					time.Sleep(time.Millisecond)
				}
			}()
			err := assert.GetError(h.Add(ctx, "h", "f", 1))
			assert.ErrorIs(t, err, rediskit.ErrOutcomeUnknown)
			assert.True(t, errors.Is(err, context.Canceled), "unexpected error: %v", err)
			nodes.setFaults(proxy.Faults{})
		})
	}
}

func TestHash_Add_StalledNodeDoesNotDelayOtherNodes(t *testing.T) {
	t.Parallel()
	for _, kind := range listClientKinds(servers.Redis88)[1:3] {
		t.Run(kind.name, func(t *testing.T) {
			nodes := kind.startServers(t)
			h := assert.Must(counter.New(kind.newClient(t, nodes, time.Hour)))
			var stalledKeys, healthyKeys []string
			for i := range 40 {
				key := fmt.Sprint("key", i)
				assert.Must(h.Add(t.Context(), key, "f", 1))
				if nodes[0].admin.Exists(t.Context(), key).Val() == 1 {
					stalledKeys = append(stalledKeys, key)
				} else {
					healthyKeys = append(healthyKeys, key)
				}
			}
			nodes[0].proxy.SetFaults(proxy.Faults{StallProbability: 1})
			ctx, cancel := context.WithCancel(t.Context())
			var stalledCalls sync.WaitGroup
			for i := range 200 {
				stalledCalls.Go(func() {
					assert.True(t, assert.GetError(h.Add(ctx, stalledKeys[i%len(stalledKeys)], "f", 1)) != nil, "Add succeeded on the stalled node")
				})
			}
			// The read timeout is an hour, so these calls return only if they do not wait for the stalled node.
			assert.RunConcurrently(t, 50, func(caller int) {
				for range 50 {
					assert.Must(h.Add(t.Context(), healthyKeys[caller%len(healthyKeys)], "f", 1))
				}
			})
			cancel()
			stalledCalls.Wait()
		})
	}
}
