package integration_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"regexp"
	"strconv"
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

const trackedKey = "tracked:1"

// trackedField is the field "f" with a local TTL that outlasts the test, so only an invalidation evicts it.
type trackedField struct {
	*fieldcache.Field[string]
	t             *testing.T
	cache         *fieldcache.Cache
	localHitCount atomic.Int64
	lastFailure   atomic.Pointer[error]
}

func newTrackedField(t *testing.T, rdb redis.UniversalClient) *trackedField {
	f := &trackedField{t: t}
	f.cache = assert.Must(fieldcache.New(rdb, fieldcache.WithInvalidation("tracked:"), fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
		switch event.Kind {
		case fieldcache.LocalHit:
			f.localHitCount.Add(1)
		case fieldcache.InvalidationFailed:
			t.Log(event.Err)
			f.lastFailure.Store(&event.Err)
		}
	})))
	f.Field = assert.Must(fieldcache.NewField(f.cache, "f", fieldcache.String(), fieldcache.Forever(), fieldcache.WithLocalTTL(time.Hour)))
	t.Cleanup(func() { assert.NoError(t, f.cache.Shutdown(context.Background())) })
	return f
}

// readValue returns "" for a miss or an error.
func (f *trackedField) readValue(key string) (value string, isLocalHit bool) {
	before := f.localHitCount.Load()
	value, _, err := f.Get(f.t.Context(), key)
	if err != nil {
		f.t.Log(err)
	}
	return value, f.localHitCount.Load() > before
}

func (f *trackedField) waitForLocalHit(key, expected string) {
	f.t.Helper()
	assert.WaitUntil(f.t, "a local hit of "+key+" returns "+expected, func() bool {
		actual, isLocalHit := f.readValue(key)
		return isLocalHit && actual == expected
	})
}

func (f *trackedField) waitForValue(key, expected string) {
	f.t.Helper()
	assert.WaitUntil(f.t, "Get of "+key+" returns "+expected, func() bool {
		actual, _ := f.readValue(key)
		return actual == expected
	})
}

func (f *trackedField) assertReadsRedis(key, expected string) {
	f.t.Helper()
	for range 3 {
		actual, isLocalHit := f.readValue(key)
		assert.True(f.t, actual == expected && !isLocalHit, "Get returned %q (local hit: %t), expected %q from Redis", actual, isLocalHit, expected)
	}
}

var listenerPattern = regexp.MustCompile(`(?m)^id=(\d+) .* flags=\w*B`)

func listListenerIDs(n *node) (ids []string) {
	for _, match := range listenerPattern.FindAllStringSubmatch(n.mustDo("client", "list").(string), -1) {
		ids = append(ids, match[1])
	}
	return ids
}

func TestInvalidation_EveryClientKind(t *testing.T) {
	for _, kind := range listClientKinds(servers.Redis88) {
		t.Run(kind.name, func(t *testing.T) {
			nodes := kind.startServers(t)
			f, writer := newTrackedField(t, kind.newClient(t, nodes, time.Minute)), kind.newClient(t, nodes, time.Minute)
			if kind.name == "Sentinel" {
				nodes = nodes[1:2]
			}
			writeAll := func(value string) {
				for i := range 20 {
					assert.NoError(t, writer.HSet(t.Context(), "tracked:"+strconv.Itoa(i), "f", value).Err())
				}
				for i := range 20 {
					f.waitForLocalHit("tracked:"+strconv.Itoa(i), value)
				}
			}
			writeAll("first")
			writeAll("second")
			assert.NoError(t, writer.HSet(t.Context(), "untracked", "f", "v").Err())
			f.assertReadsRedis("untracked", "v")

			for _, n := range nodes {
				ids := listListenerIDs(n)
				assert.Equal(t, len(ids), 1)
				n.mustDo("client", "kill", "id", ids[0])
			}
			writeAll("after the listener was killed")

			for _, n := range nodes {
				n.mustDo("flushall")
			}
			f.waitForValue(trackedKey, "")

			writeAll("before Shutdown")
			assert.NoError(t, f.cache.Shutdown(t.Context()))
			f.assertReadsRedis(trackedKey, "before Shutdown")
			for _, n := range nodes {
				assert.WaitUntil(t, "the listener is closed", func() bool { return len(listListenerIDs(n)) == 0 })
			}
		})
	}
}

func TestInvalidation_UsesClientOptionsOnEveryRelease(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis74, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			n := startNode(t, release)
			n.mustDo("acl", "setuser", "app", "on", ">test password", "~*", "+@all", "-@dangerous", "+client|tracking")
			for name, options := range map[string]*redis.Options{
				"RESP2":                  {Protocol: 2, DB: 3, Username: "app", Password: "test password"},
				"go-redis's own cache":   {ClientSideCacheConfig: &redis.ClientSideCacheConfig{}},
				"OnConnect selects a DB": {OnConnect: func(ctx context.Context, cn *redis.Conn) error { return cn.Select(ctx, 4).Err() }},
			} {
				options.Addr = n.Addr()
				rdb := closeOnCleanup(t, redis.NewClient(options))
				f := newTrackedField(t, rdb)
				for _, value := range []string{name, name + ", changed"} {
					assert.NoError(t, rdb.HSet(t.Context(), trackedKey, "f", value).Err())
					f.waitForLocalHit(trackedKey, value)
				}
			}
		})
	}
}

func TestInvalidation_DeniedTracking(t *testing.T) {
	n := startNode(t, servers.Redis88)
	n.mustDo("acl", "setuser", "app", "on", ">test password", "~*", "+@all", "-client|tracking")
	n.mustDo("hset", trackedKey, "f", "v")
	f := newTrackedField(t, closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), Username: "app", Password: "test password"})))
	f.assertReadsRedis(trackedKey, "v")
	assert.WaitUntil(t, "InvalidationFailed is emitted", func() bool { return f.lastFailure.Load() != nil })
	assert.True(t, errors.Is(*f.lastFailure.Load(), rediskit.ErrDenied), "Event.Err is %v, expected ErrDenied", *f.lastFailure.Load())
	n.mustDo("acl", "setuser", "app", "+client|tracking")
	f.waitForLocalHit(trackedKey, "v")
}

// filteredConn passes received data to filter, which may block, or return false to drop it.
type filteredConn struct {
	net.Conn
	isListener atomic.Bool
	filter     func(isListener bool, data []byte) bool
}

func (c *filteredConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("bcast")) {
		c.isListener.Store(true)
	}
	return c.Conn.Write(data)
}

func (c *filteredConn) Read(buffer []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buffer); err != nil || c.filter(c.isListener.Load(), buffer[:n]) {
			return n, err
		}
	}
}

func newFilteredClient(t *testing.T, n *node, filter func(isListener bool, data []byte) bool) *redis.Client {
	return closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), ReadTimeout: time.Minute, Dialer: func(ctx context.Context, _, addr string) (net.Conn, error) {
		conn, err := dialTCP(ctx, addr)
		if err != nil {
			return nil, err
		}
		return &filteredConn{Conn: conn, filter: filter}, nil
	}}))
}

func TestInvalidation_DroppedPackets(t *testing.T) {
	t.Parallel()
	var isDropping atomic.Bool
	n := startNode(t, servers.Redis88)
	f := newTrackedField(t, newFilteredClient(t, n, func(isListener bool, _ []byte) bool { return !isListener || !isDropping.Load() }))
	n.mustDo("hset", trackedKey, "f", "old")
	f.waitForLocalHit(trackedKey, "old")
	isDropping.Store(true)
	n.mustDo("hset", trackedKey, "f", "new")
	time.Sleep(3 * time.Second) // The documented bound.
	f.assertReadsRedis(trackedKey, "new")
	isDropping.Store(false)
	f.waitForLocalHit(trackedKey, "new")
}

func TestInvalidation_OvertakesReply(t *testing.T) {
	const barrierKey = "tracked:barrier"
	replyReceived, release := make(chan struct{}), make(chan struct{})
	n := startNode(t, servers.Redis88)
	f := newTrackedField(t, newFilteredClient(t, n, func(_ bool, data []byte) bool {
		if bytes.Contains(data, []byte("delayed value")) {
			close(replyReceived)
			<-release
		}
		return true
	}))
	n.mustDo("hset", trackedKey, "f", "delayed value")
	n.mustDo("hset", barrierKey, "f", "before")
	f.waitForLocalHit(barrierKey, "before")
	assert.RunConcurrently(t, 2, func(caller int) {
		if caller == 0 {
			actual, _ := f.readValue(trackedKey)
			assert.Equal(t, actual, "delayed value")
			return
		}
		defer close(release)
		<-replyReceived
		n.mustDo("hset", trackedKey, "f", "new")
		// Invalidations arrive in order, so this one shows that trackedKey's has been applied.
		n.mustDo("hset", barrierKey, "f", "after")
		f.waitForValue(barrierKey, "after")
	})
	actual, _ := f.readValue(trackedKey)
	assert.Equal(t, actual, "new")
}

func TestInvalidation_SentinelFailoverWithLiveFormerPrimary(t *testing.T) {
	for name, aclRule := range map[string]string{"run_id": "+info", "laddr": "-info"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := startSentinel(t)
			sentinel, primary, replica := nodes[0], nodes[1], nodes[2]
			for _, n := range nodes[1:] {
				n.mustDo("acl", "setuser", "app", "on", ">test password", "~*", "+@all", aclRule)
			}
			options := nodes.newOptions(time.Minute).Failover()
			options.MasterName, options.Username, options.Password = "main", "app", "test password"
			f := newTrackedField(t, closeOnCleanup(t, redis.NewFailoverClient(options)))
			primary.mustDo("hset", trackedKey, "f", "old")
			f.waitForLocalHit(trackedKey, "old")

			// Sentinel can then neither demote the former primary nor close its connections.
			primary.mustDo("acl", "setuser", "default", "-slaveof", "-replicaof", "-client|kill")
			assert.WaitUntil(t, "the failover starts", func() bool { return sentinel.admin.Do(t.Context(), "sentinel", "failover", "main").Err() == nil })
			assert.WaitUntil(t, "the replica is promoted", func() bool { return replica.admin.HSet(t.Context(), trackedKey, "f", "new").Err() == nil })
			f.waitForLocalHit(trackedKey, "new")
			replica.mustDo("hset", trackedKey, "f", "newer")
			f.waitForLocalHit(trackedKey, "newer")
			assert.Equal(t, primary.mustDo("hget", trackedKey, "f"), "old")
		})
	}
}

func TestInvalidation_ClusterFailover(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, servers.Redis88, true)
	f, shard := newTrackedField(t, nodes.newClusterClient(t, time.Second, false)), slot.Of(trackedKey)*3/16384
	primary, replica := nodes[shard], nodes[shard+3]
	primary.mustDo("hset", trackedKey, "f", "old")
	f.waitForLocalHit(trackedKey, "old")

	replica.mustDo("cluster", "failover", "takeover")
	assert.WaitUntil(t, "the replica is promoted", func() bool { return replica.admin.HSet(t.Context(), trackedKey, "f", "new").Err() == nil })
	f.waitForLocalHit(trackedKey, "new")
	assert.WaitUntil(t, "the listener has moved", func() bool {
		f.readValue(trackedKey)
		return len(listListenerIDs(primary)) == 0 && len(listListenerIDs(replica)) == 1
	})

	f.waitForLocalHit(trackedKey, "new")
	assert.NoError(t, replica.Kill())
	primary.mustDo("cluster", "failover", "takeover")
	assert.WaitUntil(t, "the first primary is promoted again", func() bool { return primary.admin.HSet(t.Context(), trackedKey, "f", "newer").Err() == nil })
	f.waitForLocalHit(trackedKey, "newer")
}

func TestInvalidation_SlotMigration(t *testing.T) {
	nodes := startCluster(t, servers.Redis88, false)
	f, slotNumber := newTrackedField(t, nodes.newClusterClient(t, time.Minute, false)), slot.Of(trackedKey)
	shard := slotNumber * 3 / 16384
	source, target := nodes[shard], nodes[(shard+1)%3]
	writer := nodes.newClusterClient(t, time.Minute, false)
	assert.NoError(t, writer.HSet(t.Context(), trackedKey, "f", "on the source").Err())
	f.waitForLocalHit(trackedKey, "on the source")

	targetID := target.mustDo("cluster", "myid")
	target.mustDo("cluster", "setslot", slotNumber, "importing", source.mustDo("cluster", "myid"))
	source.mustDo("cluster", "setslot", slotNumber, "migrating", targetID)
	host, port := target.splitPeerAddr()
	source.mustDo("migrate", host, port, trackedKey, 0, 30_000)
	assert.NoError(t, writer.HSet(t.Context(), trackedKey, "f", "behind ASK").Err())
	f.waitForValue(trackedKey, "behind ASK")
	// The slot map still names the source, and the target has no listener.
	f.assertReadsRedis(trackedKey, "behind ASK")

	for _, n := range []*node{target, source, nodes[(shard+2)%3]} {
		n.mustDo("cluster", "setslot", slotNumber, "node", targetID)
	}
	for _, value := range []string{"on the target", "changed on the target"} {
		target.mustDo("hset", trackedKey, "f", value)
		f.waitForLocalHit(trackedKey, value)
	}
}

func TestInvalidation_RingMovesKeyToAnotherShard(t *testing.T) {
	nodes := deployment{startNode(t, servers.Redis88), startNode(t, servers.Redis88)}
	ring := nodes.newRing(t, time.Minute)
	f := newTrackedField(t, ring)
	for _, n := range nodes {
		n.mustDo("hset", trackedKey, "f", n.PeerAddr())
	}
	owner := assert.Must(ring.GetShardClientForKey(trackedKey)).Options().Addr
	f.waitForLocalHit(trackedKey, owner)
	other := nodes[0].PeerAddr()
	if other == owner {
		other = nodes[1].PeerAddr()
	}
	ring.SetAddrs(map[string]string{"only": other})
	actual, _ := f.readValue(trackedKey)
	assert.Equal(t, actual, other)
	assert.WaitUntil(t, "one listener remains", func() bool { return len(listListenerIDs(nodes[0]))+len(listListenerIDs(nodes[1])) == 1 })
}

func TestLocalTTL_DoesNotReadReplicas(t *testing.T) {
	nodes := startCluster(t, servers.Redis88, true)
	cache := assert.Must(fieldcache.New(nodes.newClusterClient(t, time.Minute, true)))
	f := assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour), fieldcache.WithLocalTTL(time.Hour)))
	assert.NoError(t, f.Set(t.Context(), trackedKey, "first"))
	for _, replica := range nodes[3:] {
		replica.mustDo("acl", "setuser", "default", "resetkeys")
	}
	assert.NoError(t, f.Set(t.Context(), trackedKey, "second"))
	actual, _, err := f.Get(t.Context(), trackedKey)
	assert.NoError(t, err)
	assert.Equal(t, actual, "second")
	assert.ErrorIs(t, assert.GetError2(f.Peek(t.Context(), trackedKey)), rediskit.ErrDenied) // Other reads do use replicas.
}
