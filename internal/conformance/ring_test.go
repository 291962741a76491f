package conformance_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

// ringFixture is a Ring of two in-memory shards, whose heartbeat results the test controls. It
// must be used inside runInBubble.
type ringFixture struct {
	*testing.T
	ring    *redis.Ring
	servers map[string]*redistest.Server
	// direct has a client for each shard that bypasses the Ring.
	direct map[string]*redis.Client
	// isDown fails the heartbeats of shard "a". The server itself keeps running.
	isDown atomic.Bool
	// substituteCount counts the commands with keyMarker in a key that reached shard "b".
	substituteCount atomic.Int64
}

const keyMarker = ":owned-by-a:"

func newRingFixture(t *testing.T, version redistest.Version) *ringFixture {
	f := &ringFixture{T: t, servers: map[string]*redistest.Server{}, direct: map[string]*redis.Client{}}
	for _, name := range []string{"a", "b"} {
		f.servers[name] = redistest.StartInMemory(t)
		f.servers[name].PoseAs(version)
		f.direct[name] = f.servers[name].NewClient(t)
	}
	f.ring = closeOnCleanup(t, redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": "a", "b": "b"},
		HeartbeatFn: func(_ context.Context, shard *redis.Client) bool {
			return shard.Options().Addr != "a" || !f.isDown.Load()
		},
		NewClient: func(options *redis.Options) *redis.Client {
			defaults := f.direct[options.Addr].Options()
			options.MaintNotificationsConfig = defaults.MaintNotificationsConfig
			options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := defaults.Dialer(ctx, network, addr)
				if err == nil && addr == "b" {
					conn = markerCountingConn{conn, &f.substituteCount}
				}
				return conn, err
			}
			return redis.NewClient(options)
		},
	}))
	return f
}

type markerCountingConn struct {
	net.Conn
	count *atomic.Int64
}

func (c markerCountingConn) Write(data []byte) (int, error) {
	c.count.Add(int64(bytes.Count(data, []byte(keyMarker))))
	return c.Conn.Write(data)
}

// findTag returns a hash tag, in braces, that the Ring now routes to the named shard.
func (f *ringFixture) findTag(shardName string) string {
	for i := 0; ; i++ {
		if tag := fmt.Sprint("{", i, "}"); assert.Must(f.ring.GetShardClientForKey(tag)).Options().Addr == shardName {
			return tag
		}
	}
}

// setDown returns once the Ring has marked shard "a" as down or up.
func (f *ringFixture) setDown(isDown bool) {
	f.isDown.Store(isDown)
	assert.WaitUntil(f, "the Ring has rebalanced", func() bool { return (f.ring.Len() == 1) == isDown })
}

// embeddedRing and opaqueClient are the two ways in which a user's type can wrap a Ring.
type (
	embeddedRing struct{ *redis.Ring }
	opaqueClient struct{ redis.UniversalClient }
)

func TestRing_EveryCallFailsWhileOwnerIsDown(t *testing.T) {
	for name, test := range map[string]struct {
		version redistest.Version
		wrap    func(*redis.Ring) redis.UniversalClient
	}{
		"Ring":         {redistest.Redis74, func(ring *redis.Ring) redis.UniversalClient { return ring }},
		"embeddedRing": {redistest.Redis80, func(ring *redis.Ring) redis.UniversalClient { return embeddedRing{ring} }},
		"opaqueClient": {redistest.Redis80, func(ring *redis.Ring) redis.UniversalClient { return &opaqueClient{ring} }},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f, ctx := newRingFixture(t, test.version), t.Context()
				calls, prefix := listCalls(test.wrap(f.ring)), f.findTag("a")+keyMarker
				for _, c := range calls {
					c.prepareKey(ctx, prefix+c.name)
				}
				f.setDown(true)
				assert.RunConcurrently(t, len(calls), func(i int) {
					err := calls[i].run(ctx, prefix+calls[i].name)
					assert.True(t, err != nil && !errors.Is(err, rediskit.ErrOutcomeUnknown), "%s returned %v", calls[i].name, err)
				})
				assert.Equal(t, f.substituteCount.Load(), 0)

				f.setDown(false)
				for _, c := range calls {
					err := c.run(ctx, prefix+c.name)
					assert.True(t, err == nil, "%s after the outage: %v", c.name, err)
				}
			})
		})
	}
}

func TestRing_RetryOfLostReplyWaitsForOwner(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f, ctx := newRingFixture(t, redistest.Redis80), t.Context()
		hash, key := assert.Must(counter.New(f.ring)), f.findTag("a")+keyMarker
		assert.NoError(t, hash.Set(ctx, key, "f", 100))
		var attemptCount atomic.Int64
		f.ring.AddHook(commandHook(func(redis.Cmder) error {
			switch attemptCount.Add(1) {
			case 2:
				f.setDown(true) // This runs between the engine's choice of a queue and go-redis's routing.
			case 4:
				f.setDown(false)
			}
			return nil
		}))
		f.servers["a"].LoseNextReply()
		assert.Equal(t, assert.Must(hash.AddOnce(ctx, key, "f", 10, "id")), 110)
		assert.Equal(t, attemptCount.Load(), 4)
		assert.Equal(t, f.substituteCount.Load(), 0)
	})
}

func TestRing_OutageDoesNotAffectOtherShardsOrUserCommands(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f, ctx := newRingFixture(t, redistest.Redis74), t.Context()
		downKey, upKey := f.findTag("a")+keyMarker, f.findTag("b")
		cache := assert.Must(fieldcache.New(f.ring))
		sliding := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Sliding(time.Hour)))
		hash := assert.Must(counter.New(f.ring))
		f.setDown(true)

		// The Ring routes both keys to shard "b", in one transaction and then in one pipeline.
		assert.NoError(t, sliding.Set(ctx, upKey, 7))
		assert.True(t, assert.GetError(sliding.GetMany(ctx, []string{upKey, downKey})) != nil, "Field.GetMany succeeded")
		assert.True(t, assert.GetError(hash.GetMany(ctx, []string{upKey, downKey}, "f")) != nil, "Hash.GetMany succeeded")
		assert.Equal(t, assert.Must(hash.Add(ctx, upKey, "f", 1)), 8)
		assert.Equal(t, f.substituteCount.Load(), 0)

		assert.NoError(t, f.ring.Set(ctx, downKey, "v", 0).Err())
		assert.Equal(t, f.substituteCount.Load(), 1)
		shardHash := assert.Must(counter.New(assert.Must(f.ring.GetShardClientForKey(downKey))))
		assert.Equal(t, assert.Must(shardHash.Add(ctx, downKey+"direct", "f", 1)), 1)
	})
}

func TestRing_SetAddrsIsNotAnOutage(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f, ctx := newRingFixture(t, redistest.Redis80), t.Context()
		hash, key := assert.Must(counter.New(f.ring)), f.findTag("a")+keyMarker
		f.setDown(true)
		f.ring.SetAddrs(map[string]string{"b": "b"})
		assert.Equal(t, assert.Must(hash.Add(ctx, key, "f", 1)), 1)
		assert.Equal(t, assert.Must(f.direct["b"].HGet(ctx, key, "f").Int()), 1)

		// Shards that SetAddrs creates are guarded too.
		f.ring.SetAddrs(nil)
		f.ring.SetAddrs(map[string]string{"a": "a", "b": "b"})
		f.setDown(true)
		assert.True(t, assert.GetError(hash.Get(ctx, key, "f")) != nil, "Get read from the substitute shard")
	})
}

func TestRing_EmptyKeyFailsWhileOwnerIsDown(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newRingFixture(t, redistest.Redis80)
		if assert.Must(f.ring.GetShardClientForKey("")).Options().Addr != "a" {
			f.ring.SetAddrs(map[string]string{"a": "b", "b": "a"})
		}
		hash := assert.Must(counter.New(f.ring))
		f.setDown(true)
		assert.True(t, assert.GetError(hash.Add(t.Context(), "", "f", 1)) != nil, "Add succeeded")
		assert.Equal(t, assert.Must(f.direct["b"].DBSize(t.Context()).Result()), 0)
	})
}

func TestRing_LoadOnOutageBypassesDownShard(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newRingFixture(t, redistest.Redis80)
		field := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(f.ring)), "f", fieldcache.Int64(), fieldcache.Fixed(time.Hour),
			fieldcache.WithLoadOnOutage(time.Second)))
		key := f.findTag("a") + keyMarker
		f.setDown(true)
		assert.Equal(t, assert.Must(field.GetOrLoad(t.Context(), key, func(context.Context) (int64, error) { return 7, nil })), 7)
		assert.Equal(t, f.substituteCount.Load(), 0)
	})
}

func TestRing_FeatureProbeIncludesDownShard(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newRingFixture(t, redistest.Redis80)
		f.servers["a"].PoseAs(redistest.Redis74)
		f.setDown(true)
		assert.Equal(t, assert.Must(assert.Must(versioncheck.New(f.ring)).Supports(t.Context(), versioncheck.HSetEx)), false)
	})
}
