package integration_test

import (
	"fmt"
	"testing"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// newSuiteTarget describes a plain client of the first node. The suite injects its own faults, so
// the routes bypass the nodes' proxies.
func (nodes deployment) newSuiteTarget(release servers.Release) suite.Target {
	routes := map[string]string{}
	for _, n := range nodes {
		routes[n.PeerAddr()] = n.Addr()
	}
	return suite.Target{
		Label:  release.String(),
		Server: release.Family, Version: release.Version,
		HasFieldTTL: release.Version >= "7.4", HasHGetEx: release.Version >= "8",
		Client: suite.Plain, Addrs: []string{nodes[0].PeerAddr()}, Routes: routes,
	}
}

// TestContract runs the root module's suite.Run tests on every release, with every kind of client,
// and on sharded endpoints that have a single address.
//
// Under -race, the test binaries are instrumented once for each kind of client, on Redis 8.8, and
// for the plain client on Redis 7.4 and 7.2, whose fallbacks are separate code. The other targets
// differ only in the server's behavior, and run the much faster uninstrumented binaries.
func TestContract(t *testing.T) {
	t.Parallel()
	runner := newSuiteRunner(t)
	addTarget := func(name string, useRaceDetector bool, startTarget func(t *testing.T) suite.Target) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner.run(t, startTarget(t), useRaceDetector)
		})
	}

	addClientKind := func(release servers.Release, kind clientKind) {
		addTarget(kind.name+" "+release.String(), release == servers.Redis88, func(t *testing.T) suite.Target {
			nodes := kind.startServers(t)
			target := nodes.newSuiteTarget(release)
			target.Client, target.Sharded, target.NoMulti = suite.ClientKind(kind.name), kind.isSharded, kind.lacksMulti
			if target.Client == suite.Ring {
				for _, shard := range nodes[1:] {
					target.Addrs = append(target.Addrs, shard.PeerAddr())
				}
			}
			return target
		})
	}
	for _, kind := range listClientKinds(servers.Redis88)[1:] {
		addClientKind(servers.Redis88, kind)
	}
	for _, kind := range listClientKinds(servers.Redis74)[1:3] {
		addClientKind(servers.Redis74, kind)
	}
	addClientKind(servers.Valkey91, listClientKinds(servers.Valkey91)[1])

	for _, release := range servers.AllReleases {
		for _, protocol := range []int{2, 3} {
			useRaceDetector := protocol == 3 && (release == servers.Redis88 || release == servers.Redis74 || release == servers.Redis72)
			addTarget(fmt.Sprint(release, " RESP", protocol), useRaceDetector, func(t *testing.T) suite.Target {
				var config []string
				if release != servers.Redis62 {
					config = []string{"enable-debug-command yes"}
				}
				n := startNode(t, release, config...)
				// Expired fields then stay unreclaimed, as they briefly can in production.
				n.mustDo("debug", "set-active-expire", 0)
				target := deployment{n}.newSuiteTarget(release)
				target.Protocol = protocol
				return target
			})
		}
	}

	addTarget("sharding proxy "+servers.Redis88.String(), false, func(t *testing.T) suite.Target {
		nodes := deployment{startNode(t, servers.Redis88), startNode(t, servers.Redis88)}
		shardingProxy := assert.Must(respproxy.Start(nodes[0].Addr(), nodes[1].Addr()))
		t.Cleanup(shardingProxy.Close)
		target, addr := nodes.newSuiteTarget(servers.Redis88), shardingProxy.Addr()
		target.Addrs, target.Routes = []string{addr}, map[string]string{addr: addr}
		target.Sharded, target.NoMulti, target.NoHello = true, true, true
		return target
	})

	// A cluster node that owns every slot rejects cross-slot commands, as some managed services do.
	for _, release := range []servers.Release{servers.Redis88, servers.Redis74} {
		addTarget("single-node cluster "+release.String(), false, func(t *testing.T) suite.Target {
			n := startNode(t, release, "cluster-enabled yes")
			n.mustDo("cluster", "addslotsrange", 0, 16383)
			assert.WaitUntil(t, "cluster_state is ok", n.replyContains("cluster_state:ok", "cluster", "info"))
			target := deployment{n}.newSuiteTarget(release)
			target.Sharded, target.NoMulti = true, true
			return target
		})
	}
}
