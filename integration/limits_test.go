package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestQuota_Take_CalendarWindowWithoutTimeCommand(t *testing.T) {
	t.Parallel()
	zone := time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600)
	for _, release := range []servers.Release{servers.Redis88, servers.Redis62, servers.Valkey91} {
		renamed, denied := startNode(t, release, `rename-command TIME ""`), startNode(t, release)
		for _, rdb := range []*redis.Client{renamed.admin, denied.newACLClient(t, "+@all -time")} {
			resetsIn := assert.Must(assert.Must(counter.NewQuota(rdb, counter.Daily(zone))).Take(t.Context(), "app:q", 1, 1)).ResetsIn
			assert.True(t, resetsIn > 10*time.Hour && resetsIn <= 12*time.Hour, "%v: ResetsIn is %v, expected 10h to 12h", release, resetsIn)
			expiredQuota := assert.Must(counter.NewQuota(rdb, counter.Until(time.Now().Add(-time.Hour))))
			assert.ErrorIs(t, assert.GetError(expiredQuota.Take(t.Context(), "app:late", 1, 1)), rediskit.ErrInvalid)
		}
	}
}

func TestQuota_Peek_NeedsOnlyReadPermission(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis88)
	newQuota := func(rdb *redis.Client) *counter.Quota {
		return assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour)))
	}
	assert.Must(newQuota(n.admin).Take(t.Context(), "app:q", 3, 5))
	usage := assert.Must(newQuota(n.newACLClient(t, "resetkeys %R~app:* +@read")).Peek(t.Context(), "app:q", 5))
	assert.True(t, usage.Used == 3 && usage.ResetsIn > 0, "unexpected usage: %+v", usage)
}

func TestQuota_Take_DenialChangesNothing(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis88)
	n.mustDo("hset", "app:open", "used", 1)
	n.mustDo("pexpire", "app:open", 60_000)
	changeCount := n.getChangeCount()
	for _, denied := range []string{"-hincrby", "-hset"} {
		quota := assert.Must(counter.NewQuota(n.newACLClient(t, "+@all "+denied), counter.Window(time.Hour)))
		assert.ErrorIs(t, assert.GetError(quota.Take(t.Context(), "app:open", 1, 5)), rediskit.ErrDenied)
		_, err := quota.TakeAll(t.Context(), counter.Claim{Key: "app:new", N: 1, Limit: 5}, counter.Claim{Key: "app:open", N: 1, Limit: 5})
		assert.ErrorIs(t, err, rediskit.ErrDenied)
		assert.Equal(t, n.getChangeCount(), changeCount)
	}
}

func TestInitializer_Create_RejectedAtMaxmemory(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis88)
	n.mustDo("hset", "cached", "__rediskit__:f", "not found")
	n.mustDo("config", "set", "maxmemory", 1)
	fields := map[string]string{"f": "v"}
	for _, entry := range []initkeys.Entry{initkeys.Hash("new", fields).WithFieldTTL(time.Hour, "f"), initkeys.Hash("cached", fields)} {
		err := assert.Must(initkeys.New(n.admin)).Create(t.Context(), entry)
		assert.True(t, strings.Contains(fmt.Sprint(err), "OOM") && !errors.Is(err, rediskit.ErrOutcomeUnknown), "unexpected error: %v", err)
	}
	assert.Equal(t, []any{n.mustDo("dbsize"), n.mustDo("hkeys", "cached")}, []any{int64(1), []any{"__rediskit__:f"}})
}

func TestHash_Add_InvalidDatabaseLimitsRetries(t *testing.T) {
	t.Parallel()
	n, attempts := startNode(t, servers.Redis88), 0
	rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), DB: 99}))
	tracer := attemptCounter{&attempts}
	err := assert.GetError(assert.Must(counter.New(rdb, counter.WithTracer(tracer))).Add(t.Context(), "h", "f", 1))
	assert.True(t, err != nil && !errors.Is(err, rediskit.ErrOutcomeUnknown) && attempts <= 4, "error %v after %d attempts", err, attempts)
}

// attemptCounter is a Tracer that stores the attempt count of the last call.
type attemptCounter struct{ attempts *int }

func (attemptCounter) StartCall(ctx context.Context, _ rediskit.Call) context.Context { return ctx }

func (c attemptCounter) EndCall(_ context.Context, _ rediskit.Call, result rediskit.CallResult) {
	*c.attempts = result.Attempts
}

func TestQuota_Settle_MemoryAfterMillionTakes(t *testing.T) {
	t.Parallel()
	n := startNode(t, servers.Redis88)
	q := assert.Must(counter.NewQuota(n.admin, counter.Monthly(time.UTC)))
	// The size of a bitmap page does not depend on how many of its 1,024 takes are settled, so the test
	// settles one take per page.
	for range 1000 {
		assert.Must(q.Settle(t.Context(), "q", assert.Must(q.Take(t.Context(), "q", 5, 1e9)).Ticket, 3))
		n.mustDo("hincrby", "q", "takes", 1023)
	}
	byteCount := assert.Must(n.admin.MemoryUsage(t.Context(), "q", 0).Result())
	t.Logf("%d bytes", byteCount)
	assert.True(t, byteCount < 300_000, "the quota uses %d bytes, expected under 300,000", byteCount)
}
