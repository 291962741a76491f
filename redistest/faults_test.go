package redistest_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/redistest"
)

func newSlidingField(rdb *redis.Client) *fieldcache.Field[int64] {
	return assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb)), "f", fieldcache.Int64(), fieldcache.Sliding(time.Hour)))
}

func TestServer_LoseNextReply_NewClient(t *testing.T) {
	type record struct {
		Level uint8 `packed:"u8"`
	}
	ctx := t.Context()
	writes := map[string]func(rdb *redis.Client) error{
		"command": func(rdb *redis.Client) error {
			return assert.GetError(assert.Must(counter.New(rdb)).Add(ctx, "k", "f", 1))
		},
		"script": func(rdb *redis.Client) error {
			return assert.GetError(assert.Must(counter.NewCart(rdb)).Add(ctx, "k", "f", 1))
		},
		"quota": func(rdb *redis.Client) error {
			return assert.GetError(assert.Must(counter.NewQuota(rdb, counter.Daily(time.UTC))).Take(ctx, "k", 1, 5))
		},
		"field": func(rdb *redis.Client) error { return newSlidingField(rdb).Set(ctx, "k", 1) },
		"keys": func(rdb *redis.Client) error {
			return assert.Must(initkeys.New(rdb)).Create(ctx, initkeys.String("k", "v"))
		},
		"record": func(rdb *redis.Client) error {
			return assert.Must(packed.New(rdb, assert.Must(packed.NewLayout[record]()))).Set(ctx, "k", record{1})
		},
	}
	for _, version := range []redistest.Version{redistest.Redis80, redistest.Redis74} {
		for name, write := range writes {
			t.Run(version.String()+" "+name, func(t *testing.T) {
				t.Parallel()
				server := redistest.Start(t)
				server.PoseAs(version)
				assert.NoError(t, newSlidingField(server.NewClient(t)).Set(ctx, "session", 7))

				rdb := server.NewClient(t)
				server.LoseNextReply()
				user, _, err := newSlidingField(rdb).Get(ctx, "session")
				assert.NoError(t, err)
				assert.Equal(t, user, 7)
				assert.ErrorIs(t, write(rdb), rediskit.ErrOutcomeUnknown)
				assert.Equal(t, rdb.Exists(ctx, "k").Val(), 1)
				rdb.Del(ctx, "k")
				assert.NoError(t, write(rdb))
			})
		}
	}
}

func TestServer_LoseNextReply_SkipsRejectionsAndAccumulates(t *testing.T) {
	ctx, server := t.Context(), redistest.StartInMemory(t)
	rdb := server.NewClient(t)
	bounded := assert.Must(counter.New(rdb, counter.WithBounds(0, 5)))
	rdb.Set(ctx, "text", "v", 0)
	server.LoseNextReply()
	server.LoseNextReply()
	assert.ErrorIs(t, assert.GetError(bounded.Add(ctx, "k", "f", 6)), rediskit.ErrOutOfRange)
	assert.ErrorIs(t, assert.GetError(assert.Must(counter.New(rdb)).Add(ctx, "text", "f", 1)), rediskit.ErrWrongType)
	assert.ErrorIs(t, assert.GetError(bounded.Add(ctx, "k", "f", 1)), rediskit.ErrOutcomeUnknown)
	assert.Equal(t, assert.Must(bounded.AddOnce(ctx, "k", "f", 1, "id")), 2)
	assert.Equal(t, assert.Must(bounded.Add(ctx, "k", "f", 1)), 3)
}

func TestServer_LoseNextReply_ExpireIsWriteAndRenewalIsNot(t *testing.T) {
	for _, version := range []redistest.Version{redistest.Redis80, redistest.Redis74, redistest.Redis72} {
		ctx, server := t.Context(), redistest.StartInMemory(t)
		server.PoseAs(version)
		cache := assert.Must(fieldcache.New(server.NewClient(t), fieldcache.WithKeyTTL(time.Hour)))
		field := assert.Must(fieldcache.NewField(cache, "f", fieldcache.Int64(), fieldcache.Sliding(time.Hour)))
		assert.NoError(t, field.Set(ctx, "k", 1))

		server.LoseNextReply()
		for _, key := range []string{"k", "missing"} {
			assert.NoError(t, assert.GetError2(field.Get(ctx, key)))
		}
		assert.ErrorIs(t, assert.GetError(cache.Expire(ctx, "k", time.Minute, fieldcache.Always, "f")), rediskit.ErrOutcomeUnknown)
		server.FastForward(time.Minute)
		_, found, err := field.Get(ctx, "k")
		assert.True(t, !found && err == nil, "%v: Expire was not applied: found %t, error %v", version, found, err)
	}
}

func TestServer_LoseNextReply_AppliesWholePipeline(t *testing.T) {
	runInBubble(t, func(t *testing.T, server *redistest.Server, _ *redis.Client) {
		ctx, rdb := t.Context(), newCustomClient(t, server, func(o *redis.Options) { o.MaxRetries = -1 })
		largeValue := strings.Repeat("v", 10_000) // larger than the server's read and write buffers
		for _, pipe := range []redis.Pipeliner{rdb.Pipeline(), rdb.TxPipeline()} {
			rdb.Del(ctx, "k")
			server.LoseNextReply()
			firstWrite := pipe.Append(ctx, "k", largeValue)
			pipe.Get(ctx, "k")
			pipe.Append(ctx, "k", largeValue)
			assert.True(t, assert.GetError(pipe.Exec(ctx)) != nil && firstWrite.Err() != nil, "the pipeline received a reply")
			assert.Equal(t, rdb.StrLen(ctx, "k").Val(), 20_000)
		}
	})
}

func TestServer_Down_UntilUp(t *testing.T) {
	forEachTransport(t, func(t *testing.T, server *redistest.Server) {
		ctx, rdb := t.Context(), server.NewClient(t)
		views := assert.Must(counter.New(rdb))
		assert.Must(views.Add(ctx, "k", "f", 1))

		server.Down()
		for _, client := range []*redis.Client{rdb, server.NewClient(t)} {
			assert.True(t, client.HIncrBy(ctx, "k", "f", 10).Err() != nil, "the server replied while down")
		}
		// A write that never got a connection has a known outcome. On a loaded machine go-redis may
		// report that after the deadline, so this is retried.
		assert.WaitUntil(t, "a write times out with a known outcome", func() bool {
			timeoutCtx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			rdb := server.NewClient(t)
			defer rdb.Close()
			err := assert.GetError(assert.Must(counter.New(rdb)).Add(timeoutCtx, "k", "f", 10))
			return errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, rediskit.ErrOutcomeUnknown)
		})
		time.AfterFunc(20*time.Millisecond, server.Up)
		assert.Equal(t, assert.Must(views.Add(ctx, "k", "f", 1)), 2)
	})
}

func TestServer_Up_ClientDiscardsClosedConnections(t *testing.T) {
	ctx, server := t.Context(), redistest.StartInMemory(t)
	views := assert.Must(counter.New(server.NewClient(t)))
	assert.Must(views.Add(ctx, "k", "f", 1))
	server.Down()
	server.Up()
	assert.Equal(t, assert.Must(views.Add(ctx, "k", "f", 1)), 2)
}

func TestServer_SetLatency_DelaysPipelineOnce(t *testing.T) {
	runInBubble(t, func(t *testing.T, server *redistest.Server, rdb *redis.Client) {
		ctx := t.Context()
		// Pipelines have their own connection pool, so a pipeline does the handshake.
		assert.Must(rdb.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Ping(ctx).Err() }))
		server.SetLatency(50 * time.Millisecond)
		pipe, start := rdb.Pipeline(), time.Now()
		for range 1000 {
			pipe.Incr(ctx, "n")
		}
		assert.NoError(t, assert.GetError(pipe.Exec(ctx)))
		assert.Equal(t, time.Since(start), 50*time.Millisecond)
	})
}

func TestServer_SetLatency_DoesNotBlockOtherClientsOrClose(t *testing.T) {
	forEachTransport(t, func(t *testing.T, server *redistest.Server) {
		ctx, views := t.Context(), assert.Must(counter.New(server.NewClient(t)))
		assert.Must(views.Add(ctx, "k", "f", 1))
		server.SetLatency(time.Hour)
		timeoutCtx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, assert.GetError(views.Add(timeoutCtx, "k", "f", 1)), rediskit.ErrOutcomeUnknown)
		server.SetLatency(0)
		assert.Equal(t, server.NewClient(t).HGet(ctx, "k", "f").Val(), "2")
	})
}
