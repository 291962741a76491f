package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/slot"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

const scanFieldCount = 20_000

// pipelineHook is a go-redis hook that wraps each command and each pipeline.
type pipelineHook func(cmds []redis.Cmder, send func() error) error

func (h pipelineHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h([]redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (h pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h(cmds, func() error { return next(ctx, cmds) })
	}
}

// beforeEachScanPage calls action with the 1-based number of each round trip that has an HSCAN.
func beforeEachScanPage(rdb redis.UniversalClient, action func(pageNumber int)) {
	pageCount := 0
	rdb.AddHook(pipelineHook(func(cmds []redis.Cmder, send func() error) error {
		if slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Name() == "hscan" }) {
			pageCount++
			action(pageCount)
		}
		return send()
	}))
}

// storeLargeHash writes scanFieldCount fields with the given value.
func storeLargeHash(rdb redis.UniversalClient, key, value string) {
	pairs := make([]any, 0, 2*scanFieldCount)
	for i := range scanFieldCount {
		pairs = append(pairs, fmt.Sprint("f", i), value)
	}
	assert.Must(rdb.HSet(backgroundCtx, key, pairs...).Result())
}

// scanCalls has each call that uses HSCAN. count returns the number of fields that it reported in
// a hash whose values all equal value.
var scanCalls = map[string]struct {
	value string
	count func(rdb redis.UniversalClient, key string) (int, error)
}{
	"Scan": {"1", func(rdb redis.UniversalClient, key string) (count int, err error) {
		for _, err := range assert.Must(counter.New(rdb)).Scan(backgroundCtx, key) {
			if err != nil {
				return count, err
			}
			count++
		}
		return count, nil
	}},
	"Validate": {"text", func(rdb redis.UniversalClient, key string) (int, error) {
		invalid, err := assert.Must(counter.New(rdb)).Validate(backgroundCtx, key)
		return len(invalid), err
	}},
	"List": {"1", func(rdb redis.UniversalClient, key string) (int, error) {
		field := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb)), "f", fieldcache.Int64(), fieldcache.Forever()))
		values, err := field.List(backgroundCtx, key, "f")
		return len(values), err
	}},
	"Audit": {"1", func(rdb redis.UniversalClient, key string) (int, error) {
		report, err := assert.Must(fieldcache.New(rdb)).Audit(backgroundCtx, key, time.Minute)
		return len(report.Fields), err
	}},
}

// slotMigration is the migration of one slot between two primaries.
type slotMigration struct {
	nodes          deployment
	source, target *node
	slot           int
}

// startSlotMigration marks the slot of key, which must exist, as migrating to another primary.
func startSlotMigration(nodes deployment, key string) slotMigration {
	m := slotMigration{nodes: nodes, slot: slot.Of(key)}
	index := slices.IndexFunc(nodes, func(n *node) bool { return n.admin.Exists(backgroundCtx, key).Val() == 1 })
	m.source, m.target = nodes[index], nodes[(index+1)%3]
	m.target.mustDo("cluster", "setslot", m.slot, "importing", m.source.mustDo("cluster", "myid"))
	m.source.mustDo("cluster", "setslot", m.slot, "migrating", m.target.mustDo("cluster", "myid"))
	return m
}

func (m slotMigration) moveKey(key string) {
	host, port := m.target.splitPeerAddr()
	m.source.mustDo("migrate", host, port, key, 0, 60_000)
}

func (m slotMigration) complete() {
	for _, n := range append(deployment{m.target, m.source}, m.nodes...) {
		n.mustDo("cluster", "setslot", m.slot, "node", m.target.mustDo("cluster", "myid"))
	}
}

func TestScan_ReturnsAllFieldsDuringSlotMigration(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, servers.Redis88, false)
	for name, call := range scanCalls {
		for _, replicaReads := range []bool{false, true} {
			key, rdb := fmt.Sprint(name, replicaReads), nodes.newClusterClient(t, time.Minute, replicaReads)
			storeLargeHash(rdb, key, call.value)
			migration := startSlotMigration(nodes, key)
			beforeEachScanPage(rdb, func(pageNumber int) {
				switch pageNumber {
				case 8:
					migration.moveKey(key) // The next pages are redirected with ASK.
				case 12:
					migration.complete()
				}
			})
			count, err := call.count(rdb, key)
			assert.True(t, err == nil && count == scanFieldCount, "%s: %d fields, error %v", key, count, err)
		}
	}
}

// startSwitchableServers returns two servers, and a constructor for clients of the first one.
// switchServer closes the clients' connections and points them to the other server, like a failover.
func startSwitchableServers(t *testing.T, release servers.Release, aclRule string) (nodes deployment, newClient func() *redis.Client, switchServer func()) {
	nodes = deployment{startNode(t, release), startNode(t, release)}
	for _, n := range nodes {
		n.newACLClient(t, aclRule)
	}
	activeIndex := 0
	newClient = func() *redis.Client {
		return closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: nodes[0].proxy.Addr(), Username: "app", Password: "secret", ReadTimeout: time.Minute}))
	}
	return nodes, newClient, func() {
		activeIndex = 1 - activeIndex
		nodes[0].proxy.SetTarget(nodes[activeIndex].Addr)
	}
}

func TestScan_ReturnsAllFieldsAfterFailover(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis74, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			nodes, newClient, switchServer := startSwitchableServers(t, release, "+hscan +hpttl +hlen +pttl +eval +evalsha")
			for name, call := range scanCalls {
				key := "app:" + name
				for _, n := range nodes {
					storeLargeHash(n.admin, key, call.value)
				}
				for _, failoverPage := range []int{2, 3, 15} {
					rdb := newClient()
					beforeEachScanPage(rdb, func(pageNumber int) {
						if pageNumber == failoverPage {
							switchServer()
						}
					})
					count, err := call.count(rdb, key)
					assert.True(t, err == nil && count == scanFieldCount, "%s, failover before page %d: %d fields, error %v", name, failoverPage, count, err)
				}
			}
		})
	}
}

func TestScan_FailsIfServerKeepsChanging(t *testing.T) {
	t.Parallel()
	nodes, newClient, switchServer := startSwitchableServers(t, servers.Redis62, "+hscan")
	for _, n := range nodes {
		storeLargeHash(n.admin, "app:k", "1")
	}
	rdb := newClient()
	beforeEachScanPage(rdb, func(int) { switchServer() })
	count, err := scanCalls["Scan"].count(rdb, "app:k")
	assert.True(t, strings.Contains(fmt.Sprint(err), "restarted"), "%d fields, error %v", count, err)
}

func TestScan_LoopBodyCanDeleteFieldsWithOneConnection(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			n := startNode(t, release)
			storeLargeHash(n.admin, "k", "1")
			rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), PoolSize: 1, PipelinePoolSize: -1, ReadTimeout: time.Minute}))
			hash, pageCount := assert.Must(counter.New(rdb)), 0
			beforeEachScanPage(rdb, func(pageNumber int) { pageCount = pageNumber })

			// Deleting in iteration order leaves a long run of empty buckets for the second scan.
			const deleteCount = scanFieldCount * 3 / 4
			var fields []string
			visitCount := 0
			for entry, err := range hash.Scan(t.Context(), "k") {
				assert.NoError(t, err)
				if visitCount++; visitCount <= deleteCount {
					fields = append(fields, entry.Field)
				}
				if len(fields) == 100 {
					assert.Must(hash.Delete(t.Context(), "k", fields...))
					fields = nil
				}
			}
			assert.Equal(t, visitCount, scanFieldCount)
			assert.True(t, pageCount <= 23, "the scan took %d round trips", pageCount)
			assert.Equal(t, assert.Must(scanCalls["Scan"].count(rdb, "k")), scanFieldCount-deleteCount)

			n.mustDo("hset", "small", "f", 1)
			n.mustDo("config", "resetstat")
			assert.Equal(t, assert.Must(scanCalls["Scan"].count(rdb, "small")), 1)
			assert.True(t, n.replyContains("cmdstat_hscan:calls=1,", "info", "commandstats")(), "a small hash took more than one HSCAN")
		})
	}
}
