package redistest_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

// transcript_test.go covers the added commands. This file covers the transports, and the
// miniredis features that must keep working behind redistest's dispatcher.

// forEachTransport runs test on a TCP server and on an in-memory server.
func forEachTransport(t *testing.T, test func(t *testing.T, server *redistest.Server)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *redistest.Server{"TCP": redistest.Start, "in memory": redistest.StartInMemory} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

// newCustomClient returns a client of server whose options setOptions has changed.
func newCustomClient(t *testing.T, server *redistest.Server, setOptions func(*redis.Options)) *redis.Client {
	options := &redis.Options{Addr: server.Addr(), Dialer: server.NewClient(t).Options().Dialer}
	setOptions(options)
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestServer_NewClient_ClosedWithTest(t *testing.T) {
	forEachTransport(t, func(t *testing.T, server *redistest.Server) {
		var rdb *redis.Client
		t.Run("owner", func(t *testing.T) {
			rdb = server.NewClient(t)
			assert.NoError(t, rdb.Ping(t.Context()).Err())
		})
		assert.True(t, errors.Is(rdb.Ping(t.Context()).Err(), redis.ErrClosed), "the client is still open")
	})
}

func TestServer_Close_RefusesConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := redistest.StartInMemory(t)
		rdb := server.NewClient(t)
		go rdb.BLPop(t.Context(), 0, "list")
		synctest.Wait()
		server.Close()
		server.Up()
		err := rdb.Ping(t.Context()).Err()
		assert.True(t, err != nil && strings.Contains(err.Error(), "refused"), "Ping returned %v", err)
		time.Sleep(time.Minute) // go-redis redials in the background.
	})
}

// The client sends a whole pipeline before it reads, which would deadlock on a bare net.Pipe.
func TestServer_LargePipeline(t *testing.T) {
	forEachTransport(t, func(t *testing.T, server *redistest.Server) {
		pipe, payload := server.NewClient(t).Pipeline(), strings.Repeat("v", 10_000)
		cmds := make([]*redis.StringCmd, 200)
		for i := range cmds {
			cmds[i] = pipe.Echo(t.Context(), payload)
		}
		assert.Must(pipe.Exec(t.Context()))
		for _, cmd := range cmds {
			assert.True(t, cmd.Val() == payload, "a reply differs from its payload")
		}
	})
}

func TestServer_NewClient_ConcurrentCommandsInSeveralBubbles(t *testing.T) {
	for range 3 {
		runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
			server.SetLatency(time.Millisecond)
			assert.RunConcurrently(t, 200, func(i int) {
				if i%2 == 0 {
					assert.Must(rdb.Incr(t.Context(), "n").Result())
				} else {
					assert.Must(rdb.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Incr(t.Context(), "n").Err() }))
				}
			})
			assert.Equal(t, rdb.Get(t.Context(), "n").Val(), "200")
		})
	}
}

func TestServer_NewClient_CleanupOutlastsRetryBackoff(t *testing.T) {
	runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
		server.SetLatency(time.Second)
		go rdb.Ping(context.WithoutCancel(t.Context()))
		synctest.Wait() // synctest.Test panics if the goroutine outlives the cleanup.
	})
}

func TestServer_Watch(t *testing.T) {
	ctx, rdb := t.Context(), redistest.Start(t).NewClient(t)
	for _, hasConflict := range []bool{false, true} {
		err := rdb.Watch(ctx, func(tx *redis.Tx) error {
			if hasConflict {
				rdb.HIncrBy(ctx, "h", "f", 10)
			}
			return assert.GetError(tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.HIncrBy(ctx, "h", "f", 1).Err() }))
		}, "h")
		assert.Equal(t, errors.Is(err, redis.TxFailedErr), hasConflict)
	}
	assert.Equal(t, rdb.HGet(ctx, "h", "f").Val(), "11")
}

func TestServer_SeparateDatabases(t *testing.T) {
	forEachTransport(t, func(t *testing.T, server *redistest.Server) {
		ctx, db0, db1 := t.Context(), server.NewClient(t), newCustomClient(t, server, func(o *redis.Options) { o.DB = 1 })
		db1.HSet(ctx, "h", "f", "v")
		assert.Equal(t, []int64{db0.Exists(ctx, "h").Val(), db1.Exists(ctx, "h").Val()}, []int64{0, 1})
	})
}

func TestServer_BlockingCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, rdb := t.Context(), redistest.StartInMemory(t).NewClient(t)
		pushLater := func() { time.AfterFunc(time.Second, func() { rdb.RPush(ctx, "list", "v") }) }
		pushLater()
		assert.Equal(t, assert.Must(rdb.BLPop(ctx, time.Minute, "list").Result()), []string{"list", "v"})
		pushLater()
		_, values := rdb.BLMPop(ctx, time.Minute, "left", 1, "list").Val()
		assert.Equal(t, values, []string{"v"})
	})
}

func TestServer_PubSub(t *testing.T) {
	forEachTransport(t, func(t *testing.T, server *redistest.Server) {
		ctx, rdb := t.Context(), server.NewClient(t)
		subscription := rdb.Subscribe(ctx, "news")
		defer subscription.Close()
		assert.Must(subscription.Receive(ctx))
		rdb.Publish(ctx, "news", "v")
		assert.Equal(t, assert.Must(subscription.ReceiveMessage(ctx)).Payload, "v")
	})
}

func TestServer_ReportsStandalonePrimary(t *testing.T) {
	ctx, rdb := t.Context(), redistest.StartInMemory(t).NewClient(t)
	info := assert.Must(rdb.InfoMap(ctx).Result())
	assert.Equal(t, info["Replication"]["connected_slaves"], "0")
	assert.Equal(t, info["Memory"]["maxmemory_policy"], "noeviction")
	assert.Equal(t, len(info["Server"]["run_id"]), 40)

	stats := assert.Must(rdb.Eval(ctx, "return redis.call('info', 'stats')", nil).Text())
	assert.True(t, strings.Contains(stats, "\r\nevicted_keys:0\r\n") && !strings.Contains(stats, "# Server"), "INFO stats is %q", stats)
	assert.Equal(t, assert.Must(rdb.Do(ctx, "role").Slice()), []any{"master", int64(0), []any{}})
	assert.Equal(t, assert.Must(rdb.Wait(ctx, 1, time.Hour).Result()), 0)
	err := rdb.Do(ctx, "client", "tracking", "on").Err()
	assert.True(t, redis.HasErrorPrefix(err, "unknown subcommand"), "CLIENT TRACKING returned %v", err)
}
