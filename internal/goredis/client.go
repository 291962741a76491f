// Package goredis contains all code that depends on go-redis internals: disabling its retries
// for writes, detecting whether a command was written to a connection, classifying errors and
// resolving the servers behind a client. Review it whenever go-redis is upgraded.
package goredis

import (
	"cmp"
	"context"
	"reflect"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Client types are detected by interface, so that a user's type that embeds one also matches.
type (
	singleAddrClient interface{ Options() *redis.Options }
	clusterClient    interface {
		Options() *redis.ClusterOptions
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ReloadState(ctx context.Context)
	}
	ringClient interface {
		Options() *redis.RingOptions
		GetShardClientForKey(key string) (*redis.Client, error)
		ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	}
)

// Topology is the server layout that a client's type implies.
type Topology uint8

const (
	// TopologyUnknown is an unrecognized client type, which may wrap a Ring.
	TopologyUnknown Topology = iota
	// TopologySingleAddr is one address: a server, or a proxy in front of several servers.
	TopologySingleAddr
	// TopologyCluster routes each key by its hash slot.
	TopologyCluster
	// TopologyRing routes each key by consistent hashing of its hash tag.
	TopologyRing
)

// Defaults of go-redis that its Options methods do not report.
const (
	defaultReadTimeout            = 5 * time.Second
	poolTimeoutWithoutReadTimeout = 30 * time.Second
)

// Client wraps a go-redis client. It is safe for concurrent use. The exported fields are
// derived from the client's type and options, and are immutable.
type Client struct {
	Topology Topology
	// Addr is empty unless Topology is TopologySingleAddr, and for a Sentinel client.
	Addr string
	// Database is the database index in decimal, or empty if it is unknown.
	Database string
	// DisableBatching is true for an AutoPipeliner, which does its own batching, and for
	// TopologyUnknown. Neither lets the caller select a server.
	DisableBatching bool
	// RetriesEnabled is false if the user disabled go-redis's retries.
	RetriesEnabled bool
	// ReadsReplicas is true if a cluster client may route reads to replicas.
	ReadsReplicas bool
	// PoolSize is the number of connections per server, or 0 if unknown.
	PoolSize int
	// PoolTimeout is the maximum wait for a pooled connection. It is always positive.
	PoolTimeout time.Duration

	rdb          redis.UniversalClient
	cluster      clusterClient // nil unless Topology is TopologyCluster
	ring         ringClient    // nil unless Topology is TopologyRing
	ringGuard    *ringGuard    // nil unless rdb is or embeds a Ring
	helloCommand []any
	// needsDeadline is true if a context deadline may be the only bound on a socket read.
	needsDeadline bool
	// hasCredentialsProvider is true if a new connection fetches its credentials under the
	// context of the command that caused the dial.
	hasCredentialsProvider bool
	// slotMapLoaded is set by the first successful reply on a cluster client.
	slotMapLoaded atomic.Bool
}

// NewClient inspects the type and options of rdb, and installs a [ringGuard] on a Ring. It does no I/O.
func NewClient(rdb redis.UniversalClient) *Client {
	c := &Client{rdb: rdb, ringGuard: getRingGuard(rdb), RetriesEnabled: true}
	var readTimeout time.Duration // 0 is the default, and a negative value is no timeout.
	switch inner := unwrapAutoPipeliner(rdb).(type) {
	case singleAddrClient:
		options := inner.Options()
		c.Topology, c.Addr, c.helloCommand = TopologySingleAddr, options.Addr, buildHelloCommand(options)
		if options.Addr == "FailoverClient" { // go-redis's placeholder for a primary that Sentinel resolves
			c.Addr = ""
		}
		c.Database = strconv.Itoa(options.DB)
		c.RetriesEnabled = options.MaxRetries > 0
		c.PoolSize, c.PoolTimeout = options.PoolSize, options.PoolTimeout
		c.needsDeadline = options.ContextTimeoutEnabled && options.ReadTimeout <= 0
		c.hasCredentialsProvider = options.CredentialsProviderContext != nil || options.StreamingCredentialsProvider != nil
	case clusterClient:
		options := inner.Options()
		c.Topology, c.cluster, c.ReadsReplicas = TopologyCluster, inner, options.ReadOnly
		if options.ClusterSlots == nil { // A Sentinel-backed ClusterClient selects its database in a hook.
			c.Database = "0"
		}
		// A cluster client counts retries with MaxRedirects. Its MaxRetries defaults to -1.
		c.RetriesEnabled = options.MaxRedirects > 0
		c.PoolSize, c.PoolTimeout = options.PoolSize, options.PoolTimeout
		// ClusterOptions.init has replaced the default ReadTimeout by 5s, and -1 by 0.
		readTimeout = cmp.Or(options.ReadTimeout, -1)
		c.needsDeadline = options.ContextTimeoutEnabled && readTimeout < 0
		c.hasCredentialsProvider = options.CredentialsProviderContext != nil || options.StreamingCredentialsProvider != nil
	case ringClient:
		options := inner.Options()
		c.Topology, c.ring = TopologyRing, inner
		c.Database = strconv.Itoa(options.DB)
		c.RetriesEnabled = options.MaxRetries > 0
		c.PoolSize, c.PoolTimeout = options.PoolSize, options.PoolTimeout
		readTimeout = options.ReadTimeout
		c.needsDeadline = options.ContextTimeoutEnabled && readTimeout < 0
		c.hasCredentialsProvider = options.CredentialsProviderContext != nil || options.StreamingCredentialsProvider != nil
	default:
		c.needsDeadline = true
	}
	if c.PoolTimeout <= 0 {
		c.PoolTimeout = getDefaultPoolTimeout(readTimeout)
	}
	_, isAutoPipeliner := rdb.(*redis.AutoPipeliner)
	c.DisableBatching = isAutoPipeliner || c.Topology == TopologyUnknown
	return c
}

// getDefaultPoolTimeout returns the PoolTimeout that go-redis derives from readTimeout for
// each node of a Cluster or Ring.
func getDefaultPoolTimeout(readTimeout time.Duration) time.Duration {
	if readTimeout < 0 {
		return poolTimeoutWithoutReadTimeout
	}
	return cmp.Or(readTimeout, defaultReadTimeout) + time.Second
}

// unwrapAutoPipeliner returns the client inside an AutoPipeliner, which has no accessor for
// it, and any other rdb unchanged. If go-redis renames the field, an AutoPipeliner is
// classified as TopologyUnknown.
func unwrapAutoPipeliner(rdb redis.UniversalClient) any {
	pipeliner, ok := rdb.(*redis.AutoPipeliner)
	if !ok {
		return rdb
	}
	field := reflect.ValueOf(pipeliner).Elem().FieldByName("pipeliner")
	if !field.IsValid() {
		return rdb
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface()
}

// buildHelloCommand returns a HELLO that does not change the connection's protocol. miniredis
// requires the protocol version, but go-redis rejects it while client-side caching is enabled.
func buildHelloCommand(options *redis.Options) []any {
	if options.ClientSideCacheConfig != nil || options.ClientSideCache != nil {
		return []any{"hello"}
	}
	return []any{"hello", options.Protocol}
}

// GetHelloCommand returns the HELLO command for a TopologySingleAddr client, and nil for others.
func (c *Client) GetHelloCommand() []any { return c.helloCommand }

// GetShardAddr returns the address of the Cluster or Ring server that owns key. It returns ""
// for other topologies, and while the owner is unknown.
func (c *Client) GetShardAddr(ctx context.Context, key string) string {
	if shard := c.getShard(ctx, key); shard != nil {
		return shard.Options().Addr
	}
	return ""
}

// getShard returns the client of the Cluster or Ring server that owns key, or nil. It ignores
// routing errors, because Send reports them.
func (c *Client) getShard(ctx context.Context, key string) (shard *redis.Client) {
	switch {
	case c.ringGuard != nil:
		shard = c.ringGuard.getOwner(key)
	case c.ring != nil:
		shard, _ = c.ring.GetShardClientForKey(key)
	case c.cluster != nil && c.slotMapLoaded.Load():
		// Without a slot map, MasterForKey blocks on the network and ignores ctx.
		shard, _ = c.cluster.MasterForKey(ctx, key)
	}
	return shard
}

// CanPipeline reports whether a command on key may share a pipeline with commands on other
// keys. A Ring pipeline treats the empty key as no key, and routes it to a random shard.
func (c *Client) CanPipeline(key string) bool { return c.ring == nil || key != "" }

// ReloadTopology makes a cluster client reload its slot map in the background. go-redis does
// not do that after a failure of a command whose retries are disabled.
func (c *Client) ReloadTopology(ctx context.Context) {
	if c.cluster != nil {
		c.cluster.ReloadState(ctx)
	}
}
