package goredis

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// A go-redis upgrade can change how options are normalized. None of these clients dials.
func TestNewClient_DerivesSettingsFromOptions(t *testing.T) {
	type settings struct {
		Topology                      Topology
		RetriesEnabled, NeedsDeadline bool
		PoolTimeout                   time.Duration
	}
	for _, timeout := range []time.Duration{0, -1, -2, time.Second} {
		single := redis.NewClient(&redis.Options{ReadTimeout: timeout, ContextTimeoutEnabled: true})
		for rdb, topology := range map[redis.UniversalClient]Topology{
			single: TopologySingleAddr, assert.Must(single.AutoPipeline()): TopologySingleAddr,
			redis.NewClusterClient(&redis.ClusterOptions{ReadTimeout: timeout, ContextTimeoutEnabled: true}): TopologyCluster,
			redis.NewRing(&redis.RingOptions{ReadTimeout: timeout, ContextTimeoutEnabled: true}):             TopologyRing,
		} {
			c := NewClient(rdb)
			expected := settings{topology, true, timeout < 0, getDefaultPoolTimeout(timeout)}
			assert.Equal(t, settings{c.Topology, c.RetriesEnabled, c.needsDeadline, c.PoolTimeout}, expected)
			_ = rdb.Close()
		}
	}
}
