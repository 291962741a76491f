package suite

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/redistest"
)

// TargetsVariable names the environment variable that replaces the in-process
// targets. It contains a JSON list of [Target].
const TargetsVariable = "REDISKIT_SUITE_TARGETS"

// Target describes one or more servers and the client that connects to them. Its capabilities are
// declared, not probed, so that tests can check the library's probes against them.
type Target struct {
	// Label names the target's subtests.
	Label string

	// Server is a family, such as "redis", and Version is a prefix, such as "7.4".
	Server, Version        string
	HasFieldTTL, HasHGetEx bool
	// PlainMiniredis means miniredis without redistest. It has HSETEX, HEXPIRE and HEXPIREAT, and lacks
	// HGETEX, HPEXPIRE and BITFIELD. Its HINCRBY wraps on overflow and accepts "007", and its TIME
	// ignores FastForward.
	PlainMiniredis bool
	// Sharded means that the library rejects keys with different hash tags.
	Sharded bool
	// NoMulti means that the library uses a script where it would use MULTI.
	NoMulti bool
	// NoHello means that the endpoint rejects HELLO, as most proxies do.
	NoHello bool

	Client ClientKind
	// Protocol is 2 or 3, or zero for go-redis's default.
	Protocol int
	// Addrs are given to the client: a Ring's shards, or otherwise one seed address.
	Addrs []string
	// Routes maps the address that a server advertises to the address to dial.
	// The client cannot dial any other address.
	Routes map[string]string

	// startServer is set for an in-process target, which gives each test a new server.
	startServer func(t *testing.T) (addr string, advanceTime func(time.Duration))
}

func (t Target) meetsNeeds(needs []Need) bool {
	return !slices.ContainsFunc(needs, func(need Need) bool { return !need(t) })
}

// open returns a new client, and a function that advances the time on its server.
func (t Target) open(test *testing.T) (rdb redis.UniversalClient, advanceTime func(time.Duration)) {
	if t.startServer == nil {
		return t.newClient(test), time.Sleep
	}
	addr, advanceTime := t.startServer(test)
	t.Addrs, t.Routes = []string{addr}, map[string]string{addr: addr}
	return t.newClient(test), advanceTime
}

// loadTargets returns the targets in [TargetsVariable], or inProcessTargets if it is not set.
func loadTargets(inProcessTargets []Target) ([]Target, error) {
	encoded := os.Getenv(TargetsVariable)
	if encoded == "" {
		return inProcessTargets, nil
	}
	var targets []Target
	if err := json.Unmarshal([]byte(encoded), &targets); err != nil {
		return nil, fmt.Errorf("%s: %w", TargetsVariable, err)
	}
	if len(targets) == 0 || slices.ContainsFunc(targets, func(t Target) bool { return len(t.Addrs) == 0 }) {
		return nil, fmt.Errorf("%s must list at least one target, each with an address", TargetsVariable)
	}
	return targets, nil
}

// listDefaultTargets returns one in-process target for each command set that the library
// distinguishes. RESP2 is covered by miniredis and by the proxy, which rejects HELLO. The
// integration module runs both protocols on every real server.
func listDefaultTargets() []Target {
	return []Target{
		newRedistestTarget(redistest.Redis80, 3),
		newRedistestTarget(redistest.Redis74, 3),
		newRedistestTarget(redistest.Redis72, 3),
		newMiniredisTarget(2),
		newShardingProxyTarget(),
	}
}

// listAllTargets returns every in-process server with both protocols.
func listAllTargets() []Target {
	targets := []Target{newShardingProxyTarget()}
	for _, protocol := range []int{2, 3} {
		for _, version := range []redistest.Version{redistest.Redis88, redistest.Redis80, redistest.Redis74, redistest.Redis72, redistest.Valkey90} {
			targets = append(targets, newRedistestTarget(version, protocol))
		}
		targets = append(targets, newMiniredisTarget(protocol))
	}
	return targets
}

func newRedistestTarget(version redistest.Version, protocol int) Target {
	family := "redis"
	if version == redistest.Valkey90 {
		family = "valkey"
	}
	return Target{
		Label:  fmt.Sprintf("redistest %s RESP%d", version, protocol),
		Server: family, Version: version.String(),
		HasFieldTTL: version != redistest.Redis72, HasHGetEx: version != redistest.Redis72 && version != redistest.Redis74,
		Client: Plain, Protocol: protocol,
		startServer: func(t *testing.T) (string, func(time.Duration)) {
			server := redistest.Start(t)
			server.PoseAs(version)
			return server.Addr(), server.FastForward
		},
	}
}

func newMiniredisTarget(protocol int) Target {
	return Target{
		Label:  fmt.Sprintf("plain miniredis RESP%d", protocol),
		Server: "miniredis", Version: "8.4", HasFieldTTL: true, PlainMiniredis: true,
		Client: Plain, Protocol: protocol,
		startServer: func(t *testing.T) (string, func(time.Duration)) {
			server := miniredis.RunT(t)
			return server.Addr(), server.FastForward
		},
	}
}

// newShardingProxyTarget puts two redistest servers behind one address.
func newShardingProxyTarget() Target {
	return Target{
		Label:  "sharding proxy",
		Server: "redis", Version: redistest.Redis80.String(), HasFieldTTL: true, HasHGetEx: true,
		Sharded: true, NoMulti: true, NoHello: true, Client: Plain,
		startServer: func(t *testing.T) (string, func(time.Duration)) {
			first, second := redistest.Start(t), redistest.Start(t)
			proxy := assert.Must(respproxy.Start(first.Addr(), second.Addr()))
			t.Cleanup(proxy.Close)
			return proxy.Addr(), func(d time.Duration) {
				first.FastForward(d)
				second.FastForward(d)
			}
		},
	}
}
