package packed

import (
	"embed"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
)

//go:embed lua
var luaFiles embed.FS

// client is the part of [Store] and [Array] that does not depend on their type parameter.
type client struct {
	handle    *engine.Handle
	ttlMillis int64 // 0 means no TTL.
}

func newClient(rdb redis.UniversalClient, opts []Option) (client, error) {
	c := config{settings: engine.DefaultSettings()}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if c.err != nil {
		return client{}, c.err
	}
	handle, err := engine.NewHandle(rdb, c.settings)
	return client{handle, c.ttlMillis}, err
}

// maxRegularReplyBytes is the reply size above which a call uses the bulk queue, so that it does
// not delay small calls.
const maxRegularReplyBytes = 16 << 10

// sizedOp is an operation whose reply size is known before it is sent.
type sizedOp[A, R any] struct{ regular, bulk *engine.Op[A, R] }

// newSizedOp calls newOp twice, because an Op must not be copied.
func newSizedOp[A, R any](newOp func() *engine.Op[A, R]) sizedOp[A, R] {
	op := sizedOp[A, R]{newOp(), newOp()}
	op.bulk.Bulk = true
	return op
}

func (op sizedOp[A, R]) selectBySize(replyBytes int64) *engine.Op[A, R] {
	if replyBytes > maxRegularReplyBytes {
		return op.bulk
	}
	return op.regular
}
