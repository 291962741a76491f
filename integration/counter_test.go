package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/slot"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

// drainTotals is a Drain consumer that skips a batch id that it has already recorded.
type drainTotals map[string]int64

func (totals drainTotals) flush(_ context.Context, batchID string, counts map[string]int64) error {
	totals[batchID] = counts["f"]
	return nil
}

func (totals drainTotals) sum() (sum int64) {
	for _, count := range totals {
		sum += count
	}
	return sum
}

// pauseReplication waits until replica has all of primary's data, and then stops it from applying
// more. The replica stays connected.
func pauseReplication(t *testing.T, primary, replica *node) {
	primary.mustDo("publish", "advance", "offset")
	offset := primary.admin.InfoMap(t.Context(), "replication").Item("Replication", "master_repl_offset")
	assert.WaitUntil(t, "the replica has the primary's data", func() bool {
		actual := replica.admin.InfoMap(t.Context(), "replication").Item("Replication", "slave_repl_offset")
		return len(actual) > len(offset) || len(actual) == len(offset) && actual >= offset
	})
	replica.mustDo("client", "pause", 600_000, "write")
}

func TestHash_Drain_PromotedReplicaDoesNotDuplicateCounts(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			primary := startNodeOn(t, newPrivateNetwork(t), release)
			replica := startReplica(t, release, primary)
			h, totals := assert.Must(counter.New(primary.admin)), drainTotals{}
			assert.Must(h.Add(t.Context(), "h", "f", 1000))
			pauseReplication(t, primary, replica)

			// The second call finds the pending batch and writes nothing itself.
			for range 2 {
				err := h.Drain(t.Context(), "h", totals.flush)
				assert.True(t, err != nil && strings.Contains(err.Error(), "no replica acknowledged"), "unexpected result %v", err)
			}
			replica.mustDo("replicaof", "no", "one")
			replica.mustDo("client", "unpause")
			assert.NoError(t, assert.Must(counter.New(replica.admin)).Drain(t.Context(), "h", totals.flush))
			assert.Equal(t, totals.sum(), 1000)
		})
	}
}

func TestHash_Drain_WaitsForReplicaOnEveryClientType(t *testing.T) {
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis88)
	replica := startReplica(t, servers.Redis88, primary)
	cluster, nodes := startCluster(t, servers.Redis88, true), deployment{primary}
	type unknownClient struct{ redis.UniversalClient }
	for name, c := range map[string]struct {
		rdb      redis.UniversalClient
		replicas deployment
	}{
		"Client":          {nodes.newClient(t, time.Minute), deployment{replica}},
		"Ring":            {nodes.newRing(t, time.Minute), deployment{replica}},
		"AutoPipeliner":   {assert.Must(nodes.newClient(t, time.Minute).AutoPipeline()), deployment{replica}},
		"Cluster":         {cluster.newClusterClient(t, time.Minute, true), cluster[3:]},
		"wrapped Cluster": {unknownClient{cluster.newClusterClient(t, time.Minute, false)}, cluster[3:]},
	} {
		h, totals := assert.Must(counter.New(c.rdb)), drainTotals{}
		assert.Must(h.Add(t.Context(), name, "f", 7))
		for _, n := range c.replicas {
			n.mustDo("client", "pause", 600_000, "write")
		}
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		assert.ErrorIs(t, h.Drain(ctx, name, totals.flush), context.DeadlineExceeded)
		cancel()
		assert.Equal(t, len(totals), 0)
		for _, n := range c.replicas {
			n.mustDo("client", "unpause")
		}
		assert.NoError(t, h.Drain(t.Context(), name, totals.flush))
		assert.Equal(t, totals.sum(), 7)
	}
	assert.Equal(t, primary.mustDo("dbsize"), any(int64(0)))
}

func TestHash_Drain_WaitDoesNotDelayOtherCalls(t *testing.T) {
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis88)
	pauseReplication(t, primary, startReplica(t, servers.Redis88, primary))
	rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: primary.Addr(), PoolSize: 4}))
	h := assert.Must(counter.New(rdb))
	var drains sync.WaitGroup
	for i := range 8 {
		assert.Must(h.Add(t.Context(), fmt.Sprint(i), "f", 1))
		drains.Go(func() {
			assert.True(t, h.Drain(t.Context(), fmt.Sprint(i), drainTotals{}.flush) != nil, "an unacknowledged batch was flushed")
		})
	}
	assert.WaitUntil(t, "every Drain has created its batch", func() bool {
		return len(primary.admin.Keys(t.Context(), "*:rk:drain:*").Val()) == 8
	})
	isOneBlocked := primary.replyContains("blocked_clients:1\r", "info", "clients")
	assert.WaitUntil(t, "an Add completes while exactly one connection is in WAIT", func() bool {
		return isOneBlocked() && assert.Must(h.Add(t.Context(), "other", "f", 1)) > 0 && isOneBlocked()
	})
	drains.Wait()
}

func TestHash_Drain_ProceedsIfWaitOrInfoIsUnavailable(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis88} {
		for name, c := range map[string]struct {
			aclRule string
			config  []string
		}{
			"WAIT denied": {"+@all -wait", nil}, "INFO denied": {"+@all -info", nil}, "WAIT missing": {"+@all", []string{"rename-command wait renamed-wait"}},
		} {
			t.Run(release.String()+" "+name, func(t *testing.T) {
				t.Parallel()
				primary := startNodeOn(t, newPrivateNetwork(t), release, c.config...)
				pauseReplication(t, primary, startReplica(t, release, primary))
				h, totals := assert.Must(counter.New(primary.newACLClient(t, c.aclRule))), drainTotals{}
				assert.Must(h.Add(t.Context(), "app:h", "f", 7))
				assert.NoError(t, h.Drain(t.Context(), "app:h", totals.flush))
				assert.Equal(t, totals.sum(), 7)
			})
		}
	}
}

func TestHash_Drain_DoesNotWaitBehindProxy(t *testing.T) {
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis88)
	pauseReplication(t, primary, startReplica(t, servers.Redis88, primary))
	shardingProxy := assert.Must(respproxy.Start(primary.Addr(), primary.Addr()))
	t.Cleanup(shardingProxy.Close)
	rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: shardingProxy.Addr()}))
	h, totals := assert.Must(counter.New(rdb, counter.WithSingleServer())), drainTotals{}
	assert.Must(h.Add(t.Context(), "h", "f", 7))
	assert.NoError(t, h.Drain(t.Context(), "h", totals.flush))
	assert.Equal(t, totals.sum(), 7)
}

// WAIT succeeds immediately on a connection that has not written, so it must not be retried.
func TestHash_Drain_FailsIfConnectionClosesDuringWait(t *testing.T) {
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis88)
	pauseReplication(t, primary, startReplica(t, servers.Redis88, primary))
	type unknownClient struct{ redis.UniversalClient }
	rdb := primary.newACLClient(t, "+@all")
	for _, client := range []redis.UniversalClient{rdb, unknownClient{rdb}} {
		h, totals, result := assert.Must(counter.New(client)), drainTotals{}, make(chan error, 1)
		assert.Must(h.Add(t.Context(), "app:h", "f", 7))
		go func() { result <- h.Drain(t.Context(), "app:h", totals.flush) }()
		assert.WaitUntil(t, "Drain is in WAIT", primary.replyContains("blocked_clients:1\r", "info", "clients"))
		primary.mustDo("client", "kill", "user", "app")
		assert.True(t, <-result != nil && len(totals) == 0, "an unacknowledged batch was flushed")
	}
}

func TestClient_WaitForReplica_FailsIfPrimaryChanged(t *testing.T) {
	primary := startNodeOn(t, newPrivateNetwork(t), servers.Redis88)
	startReplica(t, servers.Redis88, primary)
	client, replicationID := goredis.NewClient(primary.admin), primary.admin.InfoMap(t.Context(), "replication").Item("Replication", "master_replid")
	assert.NoError(t, client.WaitForReplica(t.Context(), "h", "temporary", replicationID))
	err := client.WaitForReplica(t.Context(), "h", "temporary", strings.Repeat("a", 40))
	assert.True(t, err != nil && strings.Contains(err.Error(), "primary has changed"), "unexpected result %v", err)
}

func TestHash_Drain_SucceedsAtMaxmemory(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			primary := startNodeOn(t, newPrivateNetwork(t), release)
			startReplica(t, release, primary)
			h, totals := assert.Must(counter.New(primary.admin)), drainTotals{}
			assert.Must(h.Add(t.Context(), "plain", "f", 1))
			primary.mustDo("hset", "leased", "f", 2, "__rediskit__:a", "lease:token")
			primary.mustDo("config", "set", "maxmemory", 1)
			assert.True(t, redis.HasErrorPrefix(assert.GetError(h.Add(t.Context(), "plain", "f", 1)), "OOM "), "the server is not at maxmemory")
			assert.NoError(t, errors.Join(h.Drain(t.Context(), "plain", totals.flush), h.Drain(t.Context(), "leased", totals.flush)))
			assert.Equal(t, []any{totals.sum(), primary.mustDo("keys", "*")}, []any{int64(3), []any{"leased"}})
		})
	}
}

func TestQuota_TakeAll_ChecksPermissionsForEachKey(t *testing.T) {
	n := startNode(t, servers.Redis88)
	for _, command := range []string{"pexpire", "hset", "hincrby", "set"} {
		n.mustDo("flushall")
		n.mustDo("acl", "setuser", "app", "reset", "on", ">secret", "~*", "+@all", "-"+command, "(~a:* +"+command+")")
		rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), Username: "app", Password: "secret"}))
		q := assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour)))
		claims := []counter.Claim{{Key: "a:1", N: 1, Limit: 9}, {Key: "b:1", N: 1, Limit: 9}}
		if command != "pexpire" { // The other commands are also used in an open window.
			assert.Must(assert.Must(counter.NewQuota(n.admin, counter.Window(time.Hour))).TakeAll(t.Context(), claims...))
		}
		if command == "hincrby" { // Only the full script uses it, and a missing sequence number selects that.
			n.mustDo("hdel", "a:1", "takes")
		}
		changeCount := n.getChangeCount()
		errs := []error{assert.GetError(q.TakeAllOnce(t.Context(), "id", claims...))}
		if command != "set" {
			errs = append(errs, assert.GetError(q.TakeAll(t.Context(), claims...)))
		}
		for _, err := range errs {
			assert.True(t, errors.Is(err, rediskit.ErrDenied) && !errors.Is(err, rediskit.ErrOutcomeUnknown), "without %s: %v", command, err)
			assert.Equal(t, assert.ErrorAs[*rediskit.OpError](t, err).Key, "b:1")
		}
		assert.Equal(t, n.getChangeCount(), changeCount)

		// Permitted and denied takes share script runs.
		assert.RunConcurrently(t, 200, func(caller int) {
			_, err := q.TakeOnce(t.Context(), fmt.Sprint([]string{"a:", "b:"}[caller%2], "shared", caller), 1, 9, "id")
			isDenied := caller%2 == 1 && command != "hincrby" // Opening a window does not use HINCRBY.
			assert.True(t, errors.Is(err, rediskit.ErrDenied) == isDenied, "caller %d without %s: %v", caller, command, err)
		})
	}
}

// takeUntilWindowEnds takes from key until its 5 ms window is over, so that some takes run in the
// millisecond of the deadline, and passes each result to check.
func takeUntilWindowEnds(t *testing.T, q *counter.Quota, owner *node, key string, check func(counter.Usage, error)) {
	owner.mustDo("pexpire", key, 5)
	for deadline := time.Now().Add(8 * time.Millisecond); time.Now().Before(deadline); {
		check(q.Take(t.Context(), key, 1, 1))
	}
}

func TestQuota_Take_DoesNotOpenWindowAtMaxmemory(t *testing.T) {
	n := startNode(t, servers.Redis88)
	q := assert.Must(counter.NewQuota(n.admin, counter.Window(time.Hour)))
	const keyCount = 50
	for i := range keyCount {
		assert.Must(q.Take(t.Context(), fmt.Sprint(i), 1, 1))
	}
	n.mustDo("config", "set", "maxmemory", 1)
	for i := range keyCount {
		takeUntilWindowEnds(t, q, n, fmt.Sprint(i), func(usage counter.Usage, err error) {
			assert.True(t, !usage.Allowed && (err == nil || redis.HasErrorPrefix(err, "OOM ")), "unexpected result %+v, %v", usage, err)
		})
	}
}

func TestQuota_Take_ReplacesWindowOnMigratingSlot(t *testing.T) {
	nodes := startCluster(t, servers.Redis88, false)
	q := assert.Must(counter.NewQuota(nodes.newClusterClient(t, time.Minute, false), counter.Window(time.Hour)))
	const keyCount = 50
	for i := range keyCount {
		assert.Must(q.Take(t.Context(), fmt.Sprint("{q}", i), 1, 1))
	}
	number := slot.Of("q")
	source, target := nodes[min(number*3/16384, 2)], nodes[(number*3/16384+1)%3]
	target.mustDo("cluster", "setslot", number, "importing", source.mustDo("cluster", "myid"))
	source.mustDo("cluster", "setslot", number, "migrating", target.mustDo("cluster", "myid"))
	for i := range keyCount {
		takeUntilWindowEnds(t, q, source, fmt.Sprint("{q}", i), func(_ counter.Usage, err error) { assert.NoError(t, err) })
	}
}

func TestHash_WithFieldExpiry_UsesServerClockWithoutTime(t *testing.T) {
	n := startNode(t, servers.Redis88)
	deadline := time.Now().Add(time.Hour)
	h := assert.Must(counter.New(n.newACLClient(t, "+@all -time"), counter.WithFieldExpiry(counter.Until(deadline.Truncate(time.Second)))))
	assert.Must(h.AddAll(t.Context(), "app:h", map[string]int64{"a": 1, "b": 1}))
	assert.Equal(t, n.admin.HPExpireTime(t.Context(), "app:h", "a", "b").Val(), []int64{deadline.Unix() * 1000, deadline.Unix() * 1000})
}

func TestHash_WithFieldExpiry_DeniedCommandWritesNothing(t *testing.T) {
	n := startNode(t, servers.Redis88)
	for _, command := range []string{"hpttl", "hpexpire", "hset"} {
		h := assert.Must(counter.New(n.newACLClient(t, "+@all -"+command), counter.WithFieldExpiry(counter.Window(time.Hour))))
		n.mustDo("hsetex", "app:h", "ex", 600, "fields", 1, "a", 1)
		assert.ErrorIs(t, assert.GetError(h.AddAll(t.Context(), "app:h", map[string]int64{"a": 1, "b": 1})), rediskit.ErrDenied)
		assert.ErrorIs(t, h.Set(t.Context(), "app:h", "a", 5), rediskit.ErrDenied)
		assert.Equal(t, n.admin.HGetAll(t.Context(), "app:h").Val(), map[string]string{"a": "1"})
	}
}
