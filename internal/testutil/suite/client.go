package suite

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// ClientKind is one of go-redis's clients.
type ClientKind string

// The kinds of client. Sentinel looks for a primary called "main".
const (
	Plain                   ClientKind = "Client"
	Cluster                 ClientKind = "Cluster"
	Ring                    ClientKind = "Ring"
	Sentinel                ClientKind = "Sentinel"
	AutoPipeliner           ClientKind = "AutoPipeliner"
	AutoPipelinerAsync      ClientKind = "AutoPipeliner async"
	AutoPipelinerFullDuplex ClientKind = "AutoPipeliner full duplex"
	AutoPipelinerOnCluster  ClientKind = "AutoPipeliner on Cluster"
)

func (k ClientKind) isAutoPipeliner() bool {
	return strings.HasPrefix(string(k), string(AutoPipeliner))
}

// readTimeout is long so that a slow machine does not cause timeouts.
const readTimeout = time.Minute

// newClient returns a client that is closed when the test ends.
func (t Target) newClient(test *testing.T) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: t.Addrs, Dialer: t.dial, Protocol: t.Protocol, ReadTimeout: readTimeout}
	var rdb redis.UniversalClient
	switch t.Client {
	case Plain, AutoPipeliner, AutoPipelinerAsync, AutoPipelinerFullDuplex:
		rdb = redis.NewClient(options.Simple())
	case Cluster, AutoPipelinerOnCluster:
		rdb = redis.NewClusterClient(options.Cluster())
	case Sentinel:
		options.MasterName = "main"
		rdb = redis.NewFailoverClient(options.Failover())
	case Ring:
		rdb = t.newRing()
	default:
		test.Fatalf("unknown ClientKind %q", t.Client)
	}
	test.Cleanup(func() { _ = rdb.Close() })

	switch t.Client {
	case AutoPipeliner, AutoPipelinerOnCluster:
		return assert.Must(rdb.AutoPipelineWithOptions(nil))
	case AutoPipelinerAsync:
		return assert.Must(rdb.AsyncAutoPipelineWithOptions(nil))
	case AutoPipelinerFullDuplex:
		return assert.Must(rdb.AutoPipelineWithOptions(&redis.AutoPipelineOptions{FullDuplex: true}))
	}
	return rdb
}

func (t Target) newRing() *redis.Ring {
	shards := map[string]string{}
	for i, addr := range t.Addrs {
		shards[strconv.Itoa(i)] = addr
	}
	// A Ring remaps the keys of a shard that misses heartbeats, so heartbeats are in effect disabled.
	return redis.NewRing(&redis.RingOptions{
		Addrs: shards, Dialer: t.dial, Protocol: t.Protocol, ReadTimeout: readTimeout, HeartbeatFrequency: time.Hour,
	})
}

func (t Target) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	route, hasRoute := t.Routes[addr]
	if !hasRoute {
		return nil, &net.OpError{Op: "dial", Err: fmt.Errorf("%s is not a server of this test", addr)}
	}
	return new(net.Dialer).DialContext(ctx, "tcp", route)
}
