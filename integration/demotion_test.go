package integration_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// The old primary keeps its connections open, and only a new dial reaches the new primary, as
// when a DNS name moves.
func TestDemotedPrimary_CallsReconnect(t *testing.T) {
	newField := func(rdb redis.UniversalClient) *fieldcache.Field[int64] {
		return assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb)), "f", fieldcache.Int64(), fieldcache.Sliding(time.Hour)))
	}
	calls := map[string]func(rdb redis.UniversalClient) func() error{
		"Field.Set": func(rdb redis.UniversalClient) func() error {
			field := newField(rdb)
			return func() error { return field.Set(backgroundCtx, "cache", 1) }
		},
		"Field.Get": func(rdb redis.UniversalClient) func() error {
			field := newField(rdb)
			return func() error { return assert.GetError2(field.Get(backgroundCtx, "cache")) }
		},
		"Field.GetMany": func(rdb redis.UniversalClient) func() error {
			field := newField(rdb)
			return func() error { return assert.GetError(field.GetMany(backgroundCtx, []string{"cache", "absent"})) }
		},
		"Hash.Add with bounds": func(rdb redis.UniversalClient) func() error {
			hash := assert.Must(counter.New(rdb, counter.WithBounds(0, 1000)))
			return func() error { return assert.GetError(hash.Add(backgroundCtx, "counter", "f", 1)) }
		},
	}
	type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)
	clients := map[string]func(addr string, dial dialFunc) redis.UniversalClient{
		"Client": func(addr string, dial dialFunc) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: addr, Dialer: dial})
		},
		"Client with FIFO pool": func(addr string, dial dialFunc) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: addr, Dialer: dial, PoolFIFO: true, PipelinePoolSize: -1})
		},
		"Ring": func(addr string, dial dialFunc) redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Dialer: dial, Addrs: map[string]string{"a": addr}})
		},
	}
	for _, release := range []servers.Release{servers.Redis74, servers.Redis88} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			oldPrimary := startNodeOn(t, newPrivateNetwork(t), release)
			newPrimary := startReplica(t, release, oldPrimary)
			var primary atomic.Pointer[node]
			primary.Store(oldPrimary)
			dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return dialTCP(ctx, primary.Load().Addr()) }
			connected := map[string]func() error{}
			for clientName, newClient := range clients {
				for callName, bind := range calls {
					call := bind(closeOnCleanup(t, newClient(oldPrimary.Addr(), dial)))
					assert.NoError(t, call())
					connected[callName+" on "+clientName] = call
				}
			}

			newPrimary.mustDo("replicaof", "no", "one")
			host, port := newPrimary.splitPeerAddr()
			oldPrimary.mustDo("replicaof", host, port)
			assert.WaitUntil(t, "the old primary is a replica", oldPrimary.replyContains("master_link_status:up", "info", "replication"))
			primary.Store(newPrimary)
			for name, call := range connected {
				err := call()
				assert.True(t, err == nil, "%s: %v", name, err)
			}
		})
	}
}
