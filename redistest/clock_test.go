package redistest_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

var leapDay = time.Date(2024, 2, 29, 23, 59, 0, 0, time.UTC)

// runInBubble runs test inside synctest.Test, with a new in-memory server and a client of it.
func runInBubble(t *testing.T, test func(t *testing.T, server *redistest.Server, rdb *redis.Client)) {
	synctest.Test(t, func(t *testing.T) {
		server := redistest.StartInMemory(t)
		test(t, server, server.NewClient(t))
	})
}

func TestServer_Now_FreezesAtFirstRead(t *testing.T) {
	runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
		ctx := t.Context()
		time.Sleep(time.Second)
		start := assert.Must(rdb.Time(ctx).Result())
		assert.Equal(t, start, time.Now())
		time.Sleep(time.Second)
		assert.Equal(t, server.Now(), start)

		server.FastForward(time.Hour + 500*time.Microsecond)
		server.FastForward(500 * time.Microsecond)
		assert.Equal(t, assert.Must(rdb.Time(ctx).Result()), start.Add(time.Hour+time.Millisecond))

		server.SetTime(leapDay.Add(1234567 * time.Nanosecond))
		assert.Equal(t, assert.Must(rdb.Eval(ctx, "return redis.call('time')", nil).StringSlice()), []string{fmt.Sprint(leapDay.Unix()), "1000"})
	})
}

// deadlineCommand sets a deadline on key k or on its field f, and reads it back.
type deadlineCommand struct{ set, get []any }

func listDeadlineCommands(deadline time.Time) []deadlineCommand {
	getKeyDeadline, getFieldDeadline := []any{"pexpiretime", "k"}, []any{"hpexpiretime", "k", "fields", 1, "f"}
	millis := deadline.UnixMilli()
	return []deadlineCommand{
		{[]any{"pexpireat", "k", millis}, getKeyDeadline},
		{[]any{"set", "k", "v", "pxat", millis}, getKeyDeadline},
		{[]any{"hpexpireat", "k", millis, "fields", 1, "f"}, getFieldDeadline},
		{[]any{"hgetex", "k", "pxat", millis, "fields", 1, "f"}, getFieldDeadline},
		{[]any{"hsetex", "k", "pxat", millis, "fields", 1, "f", "v"}, getFieldDeadline},
	}
}

func TestServer_FastForward_ExpiresAtDeadline(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t)
	rdb := server.NewClient(t)
	for _, command := range listDeadlineCommands(leapDay.Add(time.Minute)) {
		server.SetTime(leapDay)
		rdb.HSet(ctx, "k", "f", "v")
		assert.NoError(t, rdb.Do(ctx, command.set...).Err())
		server.FastForward(time.Minute - time.Millisecond)
		assert.Equal(t, rdb.Exists(ctx, "k").Val(), 1)
		server.FastForward(time.Millisecond)
		assert.Equal(t, rdb.Exists(ctx, "k").Val(), 0)
	}
}

func TestServer_UnreadClock_KeepsDeadlinesFromTimeNow(t *testing.T) {
	for i := range listDeadlineCommands(time.Now()) {
		runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
			ctx := t.Context()
			rdb.HSet(ctx, "k", "f", "v")
			rdb.Set(ctx, "relative", "v", time.Hour)
			time.Sleep(time.Second)
			deadline := time.Now().Add(time.Hour)
			command := listDeadlineCommands(deadline)[i]
			assert.NoError(t, rdb.Do(ctx, command.set...).Err())
			time.Sleep(time.Second)
			reply := assert.Must(rdb.Do(ctx, command.get...).Result())
			if list, ok := reply.([]any); ok {
				reply = list[0]
			}
			assert.Equal[any](t, reply, deadline.UnixMilli())
			assert.Equal(t, rdb.PTTL(ctx, "relative").Val(), time.Hour)
			server.FastForward(time.Hour)
			assert.Equal(t, rdb.Exists(ctx, "k").Val(), 0)
		})
	}
}

func TestServer_UnreadClock_EqualDeadlineFailsGTAndLT(t *testing.T) {
	runInBubble(t, func(t *testing.T, _ *redistest.Server, rdb *redis.Client) {
		ctx, deadline := t.Context(), time.Now().Add(time.Hour).UnixMilli()
		rdb.HSet(ctx, "k", "f", "v")
		rdb.Do(ctx, "hpexpireat", "k", deadline, "fields", 1, "f")
		rdb.Do(ctx, "pexpireat", "k", deadline)
		time.Sleep(time.Second)
		for _, condition := range []string{"lt", "gt"} {
			assert.Equal(t, assert.Must(rdb.Do(ctx, "hpexpireat", "k", deadline, condition, "fields", 1, "f").Int64Slice()), []int64{0})
			assert.Equal(t, assert.Must(rdb.Do(ctx, "pexpireat", "k", deadline, condition).Int()), 0)
		}
		assert.Equal(t, assert.Must(rdb.Do(ctx, "hpexpireat", "k", deadline+1, "gt", "fields", 1, "f").Int64Slice()), []int64{1})
	})
}

func TestServer_SetTime_KeepsDeadlines(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t)
	rdb := server.NewClient(t)
	server.SetTime(leapDay)
	rdb.Set(ctx, "key", "v", time.Hour)
	rdb.Do(ctx, "hsetex", "hash", "ex", 3600, "fields", 1, "f", "v")
	server.SetTime(leapDay.Add(-time.Hour))
	assert.Equal(t, rdb.TTL(ctx, "key").Val(), 2*time.Hour)
	assert.Equal(t, rdb.HTTL(ctx, "hash", "f").Val(), []int64{7200})
	server.SetTime(leapDay.Add(time.Hour))
	assert.Equal(t, rdb.Exists(ctx, "key", "hash").Val(), 0)
}

func TestServer_SetTime_PanicsOnZeroTime(t *testing.T) {
	server := redistest.StartInMemory(t)
	defer func() { assert.True(t, recover() != nil, "SetTime accepted the zero time") }()
	server.SetTime(time.Time{})
}

func TestServer_FollowRealTime_SleepExpiresCachedField(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis88, redistest.Redis80, redistest.Redis74, redistest.Valkey90} {
		runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
			server.PoseAs(version)
			server.FollowRealTime()
			field := newSlidingField(rdb)
			assert.NoError(t, field.Set(t.Context(), "k", 1))
			for _, idleTime := range []time.Duration{59 * time.Minute, 59 * time.Minute, time.Hour} {
				time.Sleep(idleTime)
				_, found, err := field.Get(t.Context(), "k")
				assert.NoError(t, err)
				assert.True(t, found == (idleTime < time.Hour), "%v: found is %t after %v", version, found, idleTime)
			}
		})
	}
}

func TestServer_FollowRealTime(t *testing.T) {
	runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
		ctx := t.Context()
		server.SetTime(leapDay)
		server.FollowRealTime()
		assert.NoError(t, rdb.Set(ctx, "key", "v", time.Hour).Err())
		assert.NoError(t, rdb.Do(ctx, "hsetex", "hash", "ex", 3600, "fields", 1, "f", "v").Err())
		time.Sleep(time.Hour - time.Millisecond)
		assert.Equal(t, rdb.Exists(ctx, "key", "hash").Val(), 2)
		time.Sleep(time.Millisecond)
		assert.Equal(t, assert.Must(rdb.Exists(ctx, "key", "hash").Result()), 0)
		assert.Equal(t, server.Now(), leapDay.Add(time.Hour))
	})
}
