package model

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
)

// target returns a new client of a set of running servers. The client has its own proxies, so that
// the faults injected for it affect no other client.
type target func(t *testing.T) (redis.UniversalClient, proxies)

// proxies are between one client and its servers.
type proxies []*respproxy.Proxy

func (ps proxies) setRule(rule respproxy.Rule) {
	for _, p := range ps {
		p.SetRule(rule)
	}
}

func (ps proxies) deliverDelayed() {
	for _, p := range ps {
		assert.Must(p.DeliverDelayed())
	}
}

func startProxy(t *testing.T, backends ...string) *respproxy.Proxy {
	proxy := assert.Must(respproxy.Start(backends...))
	t.Cleanup(proxy.Close)
	return proxy
}

// newProxyTarget puts backends behind one proxy, which shards if there are several.
func newProxyTarget(backends ...string) target {
	return func(t *testing.T) (redis.UniversalClient, proxies) {
		proxy := startProxy(t, backends...)
		rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: time.Minute})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb, proxies{proxy}
	}
}

func startServer(t *testing.T, network servers.Network, release servers.Release, config ...string) *servers.Server {
	server, err := network.Start(release, config...)
	if errors.Is(err, servers.ErrNoBackend) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return server
}

// startCluster returns three primaries, with a separate proxy for each.
func startCluster(t *testing.T, release servers.Release) target {
	network, err := servers.NewNetwork()
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, network.Close()) })
	nodes := make([]*servers.Server, 3)
	for i := range nodes {
		// With the long timeout, no node is marked as failed on a loaded machine.
		nodes[i] = startServer(t, network, release, "cluster-enabled yes", "cluster-node-timeout 600000")
	}
	assert.NoError(t, servers.FormCluster(nodes...))

	return func(t *testing.T) (redis.UniversalClient, proxies) {
		var nodeProxies proxies
		proxyAddrs := map[string]string{} // keyed by PeerAddr, which CLUSTER SLOTS reports
		for _, node := range nodes {
			proxy := startProxy(t, node.Addr())
			nodeProxies, proxyAddrs[node.PeerAddr()] = append(nodeProxies, proxy), proxy.Addr()
		}
		rdb := redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{nodes[0].PeerAddr()}, ReadTimeout: time.Minute,
			Dialer: func(ctx context.Context, _, addr string) (net.Conn, error) {
				if proxyAddrs[addr] == "" {
					return nil, fmt.Errorf("%s is not a node of this test", addr)
				}
				return new(net.Dialer).DialContext(ctx, "tcp", proxyAddrs[addr])
			},
		})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb, nodeProxies
	}
}
