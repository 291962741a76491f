package goredis

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// closeDemotedConnection closes a pooled connection if commands, which were sent in a pipeline,
// got a READONLY reply that go-redis did not act on.
//
// After a failover, pooled connections still lead to the demoted primary, and only a new dial
// resolves the address again. go-redis closes such a connection only if the first reply of a
// pipeline is READONLY. It keeps it after EXECABORT, and when the pipeline starts with a read.
func (c *Client) closeDemotedConnection(ctx context.Context, commands []redis.Cmder, atomic bool) {
	if c.cluster != nil {
		return // A demoted cluster node replies with MOVED.
	}
	index := slices.IndexFunc(commands, func(cmd redis.Cmder) bool { return redis.IsReadOnlyError(cmd.Err()) })
	if index < 0 || index == 0 && !atomic {
		return
	}
	// The pool is LIFO by default, so this takes the connection that was just released. If it
	// takes another one, that costs a dial, and the retry closes the right one.
	key := getFirstKey(commands[index])
	closer := redis.NewCmd(ctx, "exists", key, connectionCloser{})
	_ = execPipeline(ctx, c.selectClient(key), []redis.Cmder{closer}, false)
}

var errDemotedConnection = errors.New("rediskit closed a connection to a read-only replica")

// connectionCloser is an argument that fails to serialize. go-redis then closes the connection
// without sending the command. It has no API that closes a pooled connection.
type connectionCloser struct{}

func (connectionCloser) MarshalBinary() ([]byte, error) { return nil, errDemotedConnection }
