package integration_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/versioncheck"
)

func TestField_ServerVersionChangesUnderLoad(t *testing.T) {
	t.Parallel()
	newer, older := startNode(t, servers.Redis88), startNode(t, servers.Redis74)
	rdb := deployment{newer}.newClient(t, time.Minute)
	// longLived's report never expires during the test, so only an unknown-command error refreshes it.
	longLived, shortLived := assert.Must(versioncheck.New(rdb, versioncheck.WithMaxAge(time.Hour))), assert.Must(versioncheck.New(rdb, versioncheck.WithMaxAge(50*time.Millisecond)))
	ctx, stop := context.WithCancel(t.Context())
	var (
		load      sync.WaitGroup
		callCount atomic.Int64
	)
	for _, checker := range []*versioncheck.Checker{longLived, shortLived} {
		f := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb, fieldcache.WithChecker(checker))), "f", fieldcache.String(), fieldcache.Sliding(time.Hour)))
		for caller := range 10 {
			load.Go(func() {
				for key := fmt.Sprint(caller); ctx.Err() == nil; callCount.Add(1) {
					// SetTarget closes connections, so a write in flight has an unknown outcome.
					err := f.Set(t.Context(), key, "v")
					assert.True(t, err == nil || errors.Is(err, rediskit.ErrOutcomeUnknown) && !errors.Is(err, rediskit.ErrUnsupported), "Set: %v", err)
					err = assert.GetError2(f.Get(t.Context(), key))
					assert.True(t, err == nil, "Get: %v", err)
				}
			})
		}
	}
	defer load.Wait()
	defer stop()
	waitForHGetEx := func(expected bool, checker *versioncheck.Checker) {
		flag := assert.Must(checker.Flag("renew", versioncheck.HGetEx))
		assert.WaitUntil(t, fmt.Sprint("the flag is ", expected), func() bool { return flag.Enabled(t.Context()) == expected })
		minCallCount := callCount.Load() + 200
		assert.WaitUntil(t, "200 more calls have completed", func() bool { return callCount.Load() > minCallCount })
	}
	waitForHGetEx(true, longLived)
	newer.proxy.SetTarget(older.Addr)
	waitForHGetEx(false, longLived)
	waitForHGetEx(false, shortLived)
	assert.True(t, older.replyContains("cmdstat_exec:", "info", "commandstats")() && older.mustDo("dbsize") == int64(10), "the older server received no writes")
	newer.mustDo("config", "resetstat")
	newer.proxy.SetTarget(newer.Addr)
	waitForHGetEx(true, shortLived)
}

func TestChecker_RingWithMixedVersions(t *testing.T) {
	t.Parallel()
	nodes := deployment{startNode(t, servers.Redis88), startNode(t, servers.Redis74)}
	rdb := nodes.newRing(t, time.Minute)
	checker := assert.Must(versioncheck.New(rdb))
	assert.Equal(t, []bool{assert.Must(checker.Supports(t.Context(), versioncheck.FieldTTL)), assert.Must(checker.Supports(t.Context(), versioncheck.HGetEx))}, []bool{true, false})
	assert.Equal(t, checker.Require(t.Context(), versioncheck.HGetEx).Error(),
		"rediskit: versioncheck.Require: "+nodes[1].PeerAddr()+" redis "+assert.Must(assert.Must(versioncheck.New(nodes[1].admin)).Report(t.Context())).Nodes[0].Version.String()+
			": hgetex: unsupported operation (needs Redis 8.0 or Valkey 9.0)")
	f := newStringField(rdb, fieldcache.Sliding(time.Hour))
	assert.RunConcurrently(t, 40, func(caller int) {
		assert.NoError(t, f.Set(t.Context(), fmt.Sprint(caller), "v"))
		assert.Equal(t, assert.Must(f.GetMany(t.Context(), []string{fmt.Sprint(caller)}))[0].Value, "v")
	})

	// A shard that goes down keeps its last statuses. A new checker reports them as unknown.
	assert.NoError(t, nodes[0].Kill())
	assert.Equal(t, assert.Must(checker.Refresh(t.Context())).Status(versioncheck.FieldTTL), versioncheck.Available)
	newChecker := assert.Must(versioncheck.New(rdb))
	assert.Equal(t, assert.Must(newChecker.Report(t.Context())).Status(versioncheck.FieldTTL), versioncheck.Unknown)
	assert.True(t, assert.GetError(newChecker.Supports(t.Context(), versioncheck.FieldTTL)) != nil, "Supports returned no error for an unknown status")
	assert.NoError(t, nodes[0].Restart())
	assert.WaitUntil(t, "the restarted shard has been probed", func() bool {
		supported, _ := newChecker.Supports(t.Context(), versioncheck.FieldTTL)
		return supported
	})
}

func TestField_ScriptsFallBackAfterDowngrade(t *testing.T) {
	t.Parallel()
	newer, older := startNode(t, servers.Redis88), startNode(t, servers.Redis74)
	for key, write := range map[string]func(*fieldcache.Field[string], string) error{
		"set": func(f *fieldcache.Field[string], key string) error { return f.Set(t.Context(), key, "v") },
		"load": func(f *fieldcache.Field[string], key string) error {
			return assert.GetError(f.GetOrLoad(t.Context(), key, loadConstant))
		},
	} {
		newer.proxy.SetTarget(newer.Addr)
		cache := assert.Must(fieldcache.New(deployment{newer}.newClient(t, time.Minute), fieldcache.WithKeyTTL(time.Hour)))
		f := assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour)))
		assert.NoError(t, write(f, key))
		newer.proxy.SetTarget(older.Addr)
		assert.NoError(t, assert.GetError2(f.Get(t.Context(), key)))
		assert.NoError(t, write(f, key))
		assert.Equal(t, older.admin.HGetAll(t.Context(), key).Val(), map[string]string{"f": "v"})
	}
}

func TestChecker_Refresh_IncludesDownRingShard(t *testing.T) {
	t.Parallel()
	nodes := deployment{startNode(t, servers.Redis88), startNode(t, servers.Redis74)}
	addrs := map[string]string{"new": nodes[0].PeerAddr(), "old": nodes[1].PeerAddr()}
	ring := closeOnCleanup(t, redis.NewRing(&redis.RingOptions{Addrs: addrs, Dialer: nodes.dialProxy, HeartbeatFrequency: 20 * time.Millisecond}))
	checker := assert.Must(versioncheck.New(ring))
	assert.Must(checker.Report(t.Context()))
	assert.NoError(t, nodes[1].Kill())
	assert.WaitUntil(t, "the Ring marks the shard down", func() bool { return ring.Len() == 1 })
	assert.Equal(t, assert.Must(checker.Refresh(t.Context())).Status(versioncheck.HGetEx), versioncheck.Missing)
	ring.SetAddrs(map[string]string{"new": nodes[0].PeerAddr()})
	assert.Equal(t, assert.Must(checker.Refresh(t.Context())).Status(versioncheck.HGetEx), versioncheck.Available)
}
