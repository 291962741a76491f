package initkeys

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Initializer creates groups of keys. It is safe for concurrent use.
type Initializer struct{ handle *engine.Handle }

// Option configures an [Initializer]. [New] returns ErrInvalid for an option with an invalid value.
type Option func(*config)

type config struct{ settings engine.Settings }

// WithReceiptWindow sets the TTL of a receipt, the idempotency record of a request id. The
// default is one hour, and d must be at least 1ms.
func WithReceiptWindow(d time.Duration) Option {
	return func(c *config) { c.settings.ReceiptWindow = d }
}

// WithoutBatching sends each call in its own round trip with its caller's context values, so
// that go-redis hooks can attribute it to the caller's trace.
func WithoutBatching() Option { return func(c *config) { c.settings.Unbatched = true } }

// WithSingleServer declares that the client's address is one server, so that one call may write
// any keys. Without it, an endpoint whose reply to HELLO does not show that is treated as a proxy,
// where the keys must share a hash tag. Declaring it for a proxy with several shards loses
// writes. It is invalid for a ClusterClient or a Ring.
func WithSingleServer() Option { return func(c *config) { c.settings.SingleServer = true } }

// WithTracer traces each call.
func WithTracer(tracer rediskit.Tracer) Option { return func(c *config) { c.settings.Tracer = tracer } }

// New returns an Initializer. It does no I/O, and returns ErrInvalid for a nil client or an
// invalid option.
func New(rdb redis.UniversalClient, opts ...Option) (*Initializer, error) {
	c := config{engine.DefaultSettings()}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	handle, err := engine.NewHandle(rdb, c.settings)
	if err != nil {
		return nil, fail.Op("initkeys.New", "", "", err)
	}
	return &Initializer{handle}, nil
}

// validateKeys checks that keys are distinct and can be used in one command.
func (i *Initializer) validateKeys(ctx context.Context, keys []string) (failedKey string, err error) {
	if len(keys) == 0 || len(keys) > MaxKeys {
		return "", fail.Invalid("keys must have 1 to %d elements, got %d", MaxKeys, len(keys))
	}
	seen := make(map[string]bool, len(keys))
	for index, key := range keys {
		if seen[key] {
			return key, fail.Invalid("duplicate key at index %d", index)
		}
		seen[key] = true
	}
	return "", i.handle.CheckSameSlot(ctx, keys...)
}
