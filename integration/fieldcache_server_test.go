package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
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

func TestField_Get_AtMaxmemory(t *testing.T) {
	for _, release := range fieldTTLReleases {
		n := startNode(t, release)
		f := newStringField(n.admin, fieldcache.Sliding(time.Hour))
		assert.NoError(t, f.Set(t.Context(), "h", "v"))
		n.mustDo("config", "set", "maxmemory", 1)
		assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "h", loadConstant)), "v")
		assert.Equal(t, assert.Must(f.GetMany(t.Context(), []string{"h"}))[0].Value, "v")
		before := n.getChangeCount()
		assert.True(t, f.Set(t.Context(), "absent", "v") != nil, "%s accepted a write", release)
		assert.Equal(t, n.getChangeCount(), before)
	}
}

func TestCache_Expire_DoesNotResurrectFieldOnValkeyReplica(t *testing.T) {
	primary := startNode(t, servers.Valkey91, "enable-debug-command yes")
	primary.mustDo("debug", "set-active-expire", 0)
	replica := startReplica(t, servers.Valkey91, primary)
	c, ctx := assert.Must(fieldcache.New(primary.admin)), t.Context()
	live := assert.Must(fieldcache.NewField(c, "live", fieldcache.String(), fieldcache.Sliding(time.Hour)))
	longer := assert.Must(fieldcache.NewField(c, "longer", fieldcache.String(), fieldcache.Sliding(2*time.Hour)))
	var result fieldcache.Result[string]
	for key, call := range map[string]func(key string) error{
		"Persist": func(key string) error { return assert.GetError(c.Persist(ctx, key, "expired", "live")) },
		"Expire": func(key string) error {
			return assert.GetError(c.Expire(ctx, key, time.Hour, fieldcache.Always, "expired", "live"))
		},
		"ExpireAt": func(key string) error {
			return assert.GetError(c.ExpireAt(ctx, key, time.Now().Add(time.Hour), fieldcache.Always, "expired", "live"))
		},
		"Read": func(key string) error {
			return c.Read(ctx, key, live.Named("expired").Into(&result), live.Into(&result))
		},
		"mixed Read": func(key string) error {
			return c.Read(ctx, key, live.Named("expired").Into(&result), live.Into(&result), longer.Into(&result))
		},
	} {
		primary.mustDo("hset", key, "expired", "v", fieldcache.ReservedPrefix+"live", "not found")
		assert.NoError(t, live.Set(ctx, key, "v"))
		primary.mustDo("hpexpire", key, 20, "fields", 1, "expired")
		time.Sleep(30 * time.Millisecond)
		assert.NoError(t, call(key))
		primary.mustDo("set", "last", key)
		assert.WaitUntil(t, "the replica has caught up", func() bool { return replica.admin.Get(ctx, "last").Val() == key })
		fields := replica.admin.HGetAll(ctx, key).Val()
		assert.True(t, len(fields) == 1, "after %s the replica has %v", key, fields)
	}
}

func TestField_ServerWithOnlyWholeSecondTTLs(t *testing.T) {
	n := startNode(t, servers.Redis74, `rename-command hpexpire ""`, `rename-command hpexpireat ""`, `rename-command hpttl ""`, `rename-command hpersist ""`)
	c := assert.Must(fieldcache.New(n.admin, fieldcache.WithKeyTTL(time.Hour)))
	f := assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), fieldcache.Fixed(time.Hour), fieldcache.WithRefreshAhead(time.Minute)))
	assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "h", loadConstant)), "v")
	assert.Equal(t, assert.Must(f.TTL(t.Context(), "h")).Remaining.Round(time.Hour), time.Hour)
	assert.Equal(t, len(assert.Must(c.Audit(t.Context(), "h", 0)).Fields), 1)
	// With WithKeyTTL, Persist would fall back to rewriting the value.
	err := assert.GetError(assert.Must(fieldcache.New(n.admin)).Persist(t.Context(), "h", "f"))
	assert.ErrorIs(t, err, rediskit.ErrUnsupported)
	assert.True(t, strings.Contains(fmt.Sprint(err), "HPERSIST"), "error %v does not name HPERSIST", err)

	// The refresh outlasts a renewal of its lease.
	assert.NoError(t, f.WithTTL(30*time.Second).Set(t.Context(), "h", "old"))
	assert.Must(f.GetOrLoad(t.Context(), "h", func(context.Context) (string, error) { time.Sleep(700 * time.Millisecond); return "new", nil }))
	assert.NoError(t, c.Shutdown(t.Context()))
	assert.Equal(t, n.admin.HGetAll(t.Context(), "h").Val(), map[string]string{"f": "new"})
}

func TestCache_ExpireAt_WithTIMEDenied(t *testing.T) {
	n := startNode(t, servers.Redis88)
	c := assert.Must(fieldcache.New(n.newACLClient(t, "+@all -time -del")))
	n.mustDo("hset", "app:h", "f", "v")
	assert.ErrorIs(t, assert.GetError(c.ExpireAt(t.Context(), "app:h", time.Now().Add(-time.Hour), fieldcache.Always, "f")), rediskit.ErrInvalid)
	assert.Equal(t, assert.Must(c.ExpireAt(t.Context(), "app:h", time.Now().Add(time.Hour), fieldcache.Always, "f"))["f"], fieldcache.Changed)
	assert.Equal(t, n.mustDo("hlen", "app:h"), any(int64(1)))
	assert.NoError(t, c.Clear(t.Context(), "app:h"))
	assert.Equal(t, n.mustDo("dbsize"), any(int64(0)))
}

func TestField_Get_ReportsRejectedRenewalAndRefreshAtMaxmemory(t *testing.T) {
	for _, release := range fieldTTLReleases {
		n, ctx := startNode(t, release), t.Context()
		var renewalFailures, refreshFailures atomic.Int64
		observer := fieldcache.WithObserver(func(_ context.Context, e fieldcache.Event) {
			count := map[fieldcache.EventKind]*atomic.Int64{fieldcache.RenewalFailed: &renewalFailures, fieldcache.RefreshFailed: &refreshFailures}[e.Kind]
			if count != nil && e.Key == "h" && e.Field == "f" && redis.HasErrorPrefix(e.Err, "OOM") {
				count.Add(1)
			}
		})
		c := assert.Must(fieldcache.New(n.admin, observer))
		sliding := assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), fieldcache.Sliding(time.Hour)))
		due := assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), fieldcache.Fixed(5*time.Hour), fieldcache.WithRefreshAhead(2*time.Hour)))
		assert.NoError(t, sliding.Set(ctx, "h", "old"))
		n.mustDo("config", "set", "maxmemory", 1)

		// Each read either renews the field or reports RenewalFailed, depending on which commands
		// the release accepts at maxmemory.
		for _, disabled := range [][]versioncheck.Feature{nil, {versioncheck.HGetEx}, {versioncheck.HGetEx, versioncheck.Transactions}} {
			c := assert.Must(fieldcache.New(n.admin, observer, fieldcache.WithChecker(assert.Must(versioncheck.New(n.admin, versioncheck.WithDisabled(disabled...))))))
			f := assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), fieldcache.Sliding(time.Hour)))
			for name, read := range map[string]func() string{
				"GetOrLoad": func() string { return assert.Must(f.GetOrLoad(ctx, "h", loadConstant)) },
				"GetMany":   func() string { return assert.Must(f.GetMany(ctx, []string{"h", "absent"}))[0].Value },
				"Read": func() string {
					var result fieldcache.Result[string]
					assert.NoError(t, c.Read(ctx, "h", f.Into(&result)))
					return result.Value
				},
			} {
				n.mustDo("config", "set", "maxmemory", 0)
				n.mustDo("hexpire", "h", 600, "fields", 1, "f")
				n.mustDo("config", "set", "maxmemory", 1)
				renewalFailures.Store(0)
				assert.Equal(t, read(), "old")
				renewed := assert.Must(f.TTL(ctx, "h")).Remaining > 10*time.Minute
				assert.True(t, renewed && renewalFailures.Load() == 0 || !renewed && renewalFailures.Load() == 1,
					"%s, %s without %v: renewed is %v after %d events", release, name, disabled, renewed, renewalFailures.Load())
				assert.True(t, !renewed || release != servers.Redis74, "%s renewed a field at maxmemory", release)
			}
		}
		assert.Equal(t, assert.Must(due.GetOrLoad(ctx, "h", loadConstant)), "old")
		assert.WaitUntil(t, "the refresh is reported", func() bool { return refreshFailures.Load() == 1 })
		assert.Equal(t, n.admin.HGetAll(ctx, "h").Val(), map[string]string{"f": "old"})
	}
}

func TestField_Set_RejectedAtMaxmemoryStoresNoValue(t *testing.T) {
	for _, release := range fieldTTLReleases {
		n := startNode(t, release)
		f := newStringField(n.admin, fieldcache.Fixed(time.Hour))
		assert.NoError(t, f.Set(t.Context(), "probed", "v"))
		n.mustDo("hset", "absent", fieldcache.ReservedPrefix+"f", "not found")
		n.mustDo("config", "set", "maxmemory", getUsedMemory(t, n)+1<<20)
		err := f.Set(t.Context(), "absent", strings.Repeat("x", 4<<20))
		assert.True(t, redis.HasErrorPrefix(err, "OOM") && !errors.Is(err, rediskit.ErrOutcomeUnknown), "%s: error %v, expected OOM", release, err)
		assert.Equal(t, n.admin.HExists(t.Context(), "absent", "f").Val(), false)

		// Near the limit, the server may accept one command of a Set and reject the other.
		rejectionCount := 0
		for freeBytes := 64 << 10; freeBytes > -64<<10; freeBytes -= 2 << 10 {
			n.mustDo("config", "set", "maxmemory", 0)
			n.mustDo("del", "absent")
			n.mustDo("hset", "absent", fieldcache.ReservedPrefix+"f", "not found")
			n.mustDo("config", "set", "maxmemory", getUsedMemory(t, n)+freeBytes)
			err := f.Set(t.Context(), "absent", strings.Repeat("x", 15<<10))
			switch {
			case err == nil:
				assert.Equal(t, n.mustDo("hkeys", "absent"), any([]any{"f"}))
			case !errors.Is(err, rediskit.ErrOutcomeUnknown):
				rejectionCount++
				assert.Equal(t, n.admin.HExists(t.Context(), "absent", "f").Val(), false)
			}
		}
		assert.True(t, rejectionCount > 0, "%s rejected no write", release)
	}
}
