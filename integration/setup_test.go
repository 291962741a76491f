// Package integration_test runs the library against real servers.
package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/rediskit/rediskit/integration/internal/proxy"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestMain(m *testing.M) {
	logging.Disable()
	if addr := os.Getenv(loaderEnv); addr != "" {
		runLoaderProcess(addr)
		return
	}
	assert.SeedProperties()
	suite.SetMinParallelism(4) // Failover and timeout tests mostly wait.
	// The Docker client and testcontainers' reaper keep connections open.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
		goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"))
}

var backgroundCtx = context.Background()

// node is a server, a direct client (admin) for setup and assertions, and a fault-injecting proxy.
type node struct {
	*servers.Server
	network servers.Network
	admin   *redis.Client
	proxy   *proxy.Proxy
}

// startNode runs a server with these configuration lines until the test ends. Outside CI, it skips
// the test if no real server can be started.
func startNode(tb testing.TB, release servers.Release, config ...string) *node {
	tb.Helper()
	return startNodeOn(tb, servers.Network{}, release, config...)
}

// newPrivateNetwork is for servers that keep reconnecting to a peer after the test has killed it.
func newPrivateNetwork(tb testing.TB) servers.Network {
	network := assert.Must(servers.NewNetwork())
	tb.Cleanup(func() { assert.NoError(tb, network.Close()) })
	return network
}

func startNodeOn(tb testing.TB, network servers.Network, release servers.Release, config ...string) *node {
	tb.Helper()
	server, err := network.Start(release, config...)
	if errors.Is(err, servers.ErrNoBackend) && os.Getenv("CI") == "" {
		tb.Skip(err)
	}
	assert.NoError(tb, err)
	n := &node{Server: server, network: network, proxy: assert.Must(proxy.Start(server.Addr))}
	tb.Cleanup(func() {
		n.proxy.Close()
		assert.NoError(tb, server.Close())
	})
	n.admin = closeOnCleanup(tb, redis.NewClient(&redis.Options{
		Addr: server.PeerAddr(), ReadTimeout: time.Minute,
		Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) { return dialTCP(ctx, server.Addr()) },
	}))
	return n
}

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

func closeOnCleanup[C interface{ Close() error }](tb testing.TB, client C) C {
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// mustDo runs a command through n.admin, and panics as assert.Must does on an error.
func (n *node) mustDo(args ...any) any {
	return assert.Must(n.admin.Do(backgroundCtx, args...).Result())
}

// replyContains returns a condition for assert.WaitUntil: the reply to args contains expected.
func (n *node) replyContains(expected string, args ...any) func() bool {
	return func() bool { return strings.Contains(fmt.Sprint(n.admin.Do(backgroundCtx, args...).Val()), expected) }
}

func (n *node) splitPeerAddr() (host, port string) {
	host, port, _ = net.SplitHostPort(n.PeerAddr())
	return host, port
}

// deployment is the servers behind one client. Its clients connect through the nodes' proxies, and
// cannot dial any other address.
type deployment []*node

func (nodes deployment) dialProxy(ctx context.Context, _, addr string) (net.Conn, error) {
	for _, n := range nodes {
		if n.PeerAddr() == addr {
			return dialTCP(ctx, n.proxy.Addr())
		}
	}
	return nil, &net.OpError{Op: "dial", Err: fmt.Errorf("%s is not a server of this test", addr)}
}

func (nodes deployment) setFaults(faults proxy.Faults) {
	for _, n := range nodes {
		n.proxy.SetFaults(faults)
	}
}

func (nodes deployment) countInjectedFaults() (total int) {
	for _, n := range nodes {
		total += n.proxy.InjectedCount()
	}
	return total
}

// newOptions returns go-redis's default options, except for the dialer and readTimeout.
func (nodes deployment) newOptions(readTimeout time.Duration) *redis.UniversalOptions {
	return &redis.UniversalOptions{Addrs: []string{nodes[0].PeerAddr()}, Dialer: nodes.dialProxy, ReadTimeout: readTimeout}
}

func (nodes deployment) newClient(tb testing.TB, readTimeout time.Duration) *redis.Client {
	return closeOnCleanup(tb, redis.NewClient(nodes.newOptions(readTimeout).Simple()))
}

func (nodes deployment) newClusterClient(tb testing.TB, readTimeout time.Duration, replicaReads bool) *redis.ClusterClient {
	options := nodes.newOptions(readTimeout).Cluster()
	options.ReadOnly = replicaReads
	return closeOnCleanup(tb, redis.NewClusterClient(options))
}

func (nodes deployment) newRing(tb testing.TB, readTimeout time.Duration) *redis.Ring {
	addrs := map[string]string{}
	for i, n := range nodes {
		addrs[fmt.Sprint(i)] = n.PeerAddr()
	}
	// A Ring remaps the keys of a shard that misses heartbeats, which injected faults would cause.
	return closeOnCleanup(tb, redis.NewRing(&redis.RingOptions{Addrs: addrs, Dialer: nodes.dialProxy, ReadTimeout: readTimeout, HeartbeatFrequency: time.Hour}))
}

func (nodes deployment) newFailoverClient(tb testing.TB, readTimeout time.Duration) *redis.Client {
	options := nodes.newOptions(readTimeout).Failover()
	options.MasterName = "main"
	return closeOnCleanup(tb, redis.NewFailoverClient(options))
}

// startCluster returns three primaries followed, if withReplicas is set, by a replica of each.
func startCluster(tb testing.TB, release servers.Release, withReplicas bool) deployment {
	var (
		nodes   deployment
		members []*servers.Server
	)
	network := newPrivateNetwork(tb)
	nodeCount := 3
	if withReplicas {
		nodeCount = 6
	}
	for range nodeCount {
		n := startNodeOn(tb, network, release, "cluster-enabled yes", "repl-diskless-sync-delay 0", "cluster-node-timeout 5000", "repl-ping-replica-period 1")
		nodes, members = append(nodes, n), append(members, n.Server)
	}
	assert.NoError(tb, servers.FormCluster(members...))
	for i, n := range nodes[3:] {
		assert.WaitUntil(tb, "the replica is attached", func() bool {
			return n.admin.Do(backgroundCtx, "cluster", "replicate", nodes[i].mustDo("cluster", "myid")).Err() == nil
		})
	}
	for _, n := range nodes {
		assert.WaitUntil(tb, "CLUSTER SLOTS lists every node", func() bool {
			listedCount := 0
			for _, slots := range n.admin.ClusterSlots(backgroundCtx).Val() { //nolint:staticcheck // It lists a replica only once it is usable.
				listedCount += len(slots.Nodes)
			}
			return listedCount == len(nodes)
		})
	}
	return nodes
}

func startReplica(tb testing.TB, release servers.Release, primary *node) *node {
	host, port := primary.splitPeerAddr()
	primary.mustDo("config", "set", "repl-diskless-sync-delay", 0)
	replica := startNodeOn(tb, primary.network, release, "replicaof "+host+" "+port)
	assert.WaitUntil(tb, "the replica is in sync", replica.replyContains("master_link_status:up", "info", "replication"))
	return replica
}

// startSentinel returns a sentinel, a primary and its replica.
func startSentinel(tb testing.TB) deployment {
	primary := startNodeOn(tb, newPrivateNetwork(tb), servers.Redis88)
	replica := startReplica(tb, servers.Redis88, primary)
	host, port := primary.splitPeerAddr()
	sentinel := startNodeOn(tb, primary.network, servers.Redis88, "sentinel monitor main "+host+" "+port+" 1",
		"sentinel down-after-milliseconds main 2000", "sentinel failover-timeout main 3000")
	assert.WaitUntil(tb, "the sentinel has discovered the replica", func() bool {
		replicas := fmt.Sprint(sentinel.mustDo("sentinel", "replicas", "main"))
		return strings.Contains(replicas, "master-link-status:ok") && !strings.Contains(replicas, "disconnected")
	})
	return deployment{sentinel, primary, replica}
}

// clientKind is a type of go-redis client and the servers that it needs.
type clientKind struct {
	name                  string
	startServers          func(testing.TB) deployment
	newClient             func(tb testing.TB, nodes deployment, readTimeout time.Duration) redis.UniversalClient
	isSharded, lacksMulti bool
}

// listClientKinds returns Client, Cluster, Ring, Sentinel and the AutoPipeliner kinds, in that order.
func listClientKinds(release servers.Release) []clientKind {
	startSingle := func(tb testing.TB) deployment { return deployment{startNode(tb, release)} }
	startPrimaries := func(tb testing.TB) deployment { return startCluster(tb, release, false) }
	newPipelinerFactory := func(options *redis.AutoPipelineOptions, async bool) func(testing.TB, deployment, time.Duration) redis.UniversalClient {
		return func(tb testing.TB, nodes deployment, timeout time.Duration) redis.UniversalClient {
			var rdb redis.UniversalClient = nodes.newClient(tb, timeout)
			if len(nodes) > 1 {
				rdb = nodes.newClusterClient(tb, timeout, false)
			}
			if async {
				return assert.Must(rdb.AsyncAutoPipelineWithOptions(options))
			}
			return assert.Must(rdb.AutoPipelineWithOptions(options))
		}
	}
	return []clientKind{
		{"Client", startSingle, func(tb testing.TB, nodes deployment, timeout time.Duration) redis.UniversalClient {
			return nodes.newClient(tb, timeout)
		}, false, false},
		{"Cluster", startPrimaries, func(tb testing.TB, nodes deployment, timeout time.Duration) redis.UniversalClient {
			return nodes.newClusterClient(tb, timeout, false)
		}, true, true},
		{"Ring", func(tb testing.TB) deployment { return append(startSingle(tb), startSingle(tb)...) },
			func(tb testing.TB, nodes deployment, timeout time.Duration) redis.UniversalClient {
				return nodes.newRing(tb, timeout)
			}, true, false},
		{"Sentinel", startSentinel, func(tb testing.TB, nodes deployment, timeout time.Duration) redis.UniversalClient {
			return nodes.newFailoverClient(tb, timeout)
		}, false, false},
		{"AutoPipeliner", startSingle, newPipelinerFactory(nil, false), false, true},
		{"AutoPipeliner async", startSingle, newPipelinerFactory(nil, true), false, true},
		{"AutoPipeliner full duplex", startSingle, newPipelinerFactory(&redis.AutoPipelineOptions{FullDuplex: true}, false), false, true},
		{"AutoPipeliner on Cluster", startPrimaries, newPipelinerFactory(nil, false), true, true},
	}
}
