package engine_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

func TestOnce_PartialWriteIsNotRetried(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	err := assert.GetError(boundedAdd.Do(t.Context(), f.Handle, engine.PlainInput{Key: "a", Amount: 7, Once: &engine.Once{ID: "id"}}))
	assert.True(t, errors.Is(err, rediskit.ErrOutcomeUnknown) && len(f.drainCommands()) == 1, "got %v", err)
}

func TestOnce_NoRetryAfterReceiptWindow(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.intercept(func(_ []redis.Cmder, send func() error) error {
		defer time.Sleep(30 * time.Millisecond)
		return errors.Join(send(), io.EOF)
	})
	once := &engine.Once{ID: "id", Window: 20 * time.Millisecond}
	err := assert.GetError(boundedAdd.Do(t.Context(), f.Handle, engine.PlainInput{Key: "a", Amount: 1, Once: once}))
	assert.True(t, errors.Is(err, rediskit.ErrOutcomeUnknown) && len(f.drainCommands()) == 1, "got %v", err)
}

func TestOnce_RetryDelayedPastReceiptWindowIsNotApplied(t *testing.T) {
	for _, autoPipelined := range []bool{false, true} {
		t.Run(fmt.Sprint("AutoPipeliner ", autoPipelined), func(t *testing.T) {
			t.Parallel()
			const window = 500 * time.Millisecond
			server := redistest.Start(t)
			var slowHandshake atomic.Bool
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), OnConnect: func(context.Context, *redis.Conn) error {
				if slowHandshake.Swap(false) {
					time.Sleep(window)
					server.FastForward(window)
				}
				return nil
			}})
			t.Cleanup(func() { _ = rdb.Close() })
			var client redis.UniversalClient = rdb
			if autoPipelined {
				client = assert.Must(rdb.AutoPipeline())
			}
			h := assert.Must(engine.NewHandle(client, engine.DefaultSettings()))
			assert.Must(boundedAdd.Do(t.Context(), h, newAddInput("other", 1)))

			server.LoseNextReply()
			slowHandshake.Store(true)
			in := engine.PlainInput{Key: "a", Amount: 1, Once: &engine.Once{ID: "id", Window: window}}
			assert.ErrorIs(t, assert.GetError(boundedAdd.Call(t.Context(), h, "add", in)), rediskit.ErrOutcomeUnknown)
			time.Sleep(window) // A retry still inside go-redis would have arrived by now.
			assert.Equal(t, rdb.HGet(t.Context(), "a", "f").Val(), "1")
		})
	}
}
