package goredis

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// Send executes messages in one round trip, inside MULTI if atomic is true. key is the key of
// messages[0]. The returned error applies to the round trip; pass it to each [Message.Result].
//
// Cancelling ctx interrupts only the wait for a connection; see [noDeadlineContext].
func (c *Client) Send(ctx context.Context, key string, messages []Message, atomic bool) error {
	switch {
	case ctx.Done() == nil:
	case c.hasCredentialsProvider:
		// Cancelling the provider discards the new connection, so callers whose timeout is
		// shorter than the provider's latency would never get one.
		ctx = context.WithoutCancel(ctx)
	default:
		ctx = noDeadlineContext{ctx}
	}
	if c.needsDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(c.PoolTimeout, poolTimeoutWithoutReadTimeout))
		defer cancel()
	}
	first := &messages[0].commands[0]
	if first.allowResend {
		ctx = redis.WithoutCache(ctx)
	}
	if c.ringGuard != nil {
		for i := range messages {
			for j := range messages[i].commands {
				messages[i].commands[j].route = ringRoute{c.ringGuard, &messages[i]}
			}
		}
	}
	err := recoverPanic(func() error { return c.execMessages(ctx, key, messages, atomic) })
	if c.cluster != nil && !c.slotMapLoaded.Load() && first.getError(err) == nil {
		c.slotMapLoaded.Store(true)
	}
	return err
}

// noDeadlineContext hides its parent's deadline and keeps its cancellation. go-redis copies a
// context deadline to the socket and closes the connection when it expires, so one caller's
// short timeout would force other callers to dial and handshake. Cancellation only interrupts
// the wait for a connection, which closes none.
type noDeadlineContext struct{ context.Context }

func (noDeadlineContext) Deadline() (deadline time.Time, ok bool) { return deadline, false }

// recoverPanic calls send and converts a panic, such as a hook's, to an error. send may run on
// a worker goroutine, where no caller could recover, and other callers wait for its batch.
func recoverPanic(send func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic in go-redis or a hook: %v", value)
		}
	}()
	return send()
}

// selectClient returns the user's client, so that its hooks run, unless it would misroute key.
func (c *Client) selectClient(key string) redis.UniversalClient {
	if !c.CanPipeline(key) {
		if shard, err := c.ring.GetShardClientForKey(key); err == nil {
			return shard
		}
	}
	return c.rdb
}

func (c *Client) execMessages(ctx context.Context, key string, messages []Message, atomic bool) error {
	rdb := c.selectClient(key)
	if len(messages) == 1 && messages[0].CommandCount() == 1 && !atomic {
		cmd := &messages[0].commands[0]
		err := rdb.Process(ctx, cmd)
		_ = cmd.Err() // On an asynchronous AutoPipeliner, Err blocks until the reply arrives.
		return err
	}
	commands := make([]redis.Cmder, 0, len(messages)*messages[0].CommandCount())
	for i := range messages {
		for j := range messages[i].commands {
			commands = append(commands, &messages[i].commands[j])
		}
	}
	err := execPipeline(ctx, rdb, commands, atomic)
	c.closeDemotedConnection(ctx, commands, atomic)
	return err
}

func execPipeline(ctx context.Context, rdb redis.UniversalClient, commands []redis.Cmder, atomic bool) error {
	var pipeline redis.Pipeliner
	if atomic {
		pipeline = rdb.TxPipeline()
	} else {
		pipeline = rdb.Pipeline()
	}
	_ = pipeline.BatchProcess(ctx, commands...) // It only appends to the pipeline.
	_, err := pipeline.Exec(ctx)
	return err
}
