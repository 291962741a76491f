package packed

import (
	"cmp"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
)

// Option configures a [Store] or an [Array]. Their constructors return ErrInvalid for an option
// with an invalid value.
type Option func(*config)

type config struct {
	settings  engine.Settings
	ttlMillis int64
	err       error
}

// WithTTL makes each write set the key's TTL to d, which must be at least 1ms.
func WithTTL(d time.Duration) Option {
	return func(c *config) {
		millis, err := engine.ToMillis("WithTTL: d", d)
		c.ttlMillis, c.err = millis, cmp.Or(c.err, err)
	}
}

// WithReceiptWindow sets the TTL of a receipt, the idempotency record of a request id. The
// default is one hour, and d must be at least 1ms.
func WithReceiptWindow(d time.Duration) Option {
	return func(c *config) { c.settings.ReceiptWindow = d }
}

// WithoutBatching sends each call in its own round trip with its caller's context values, so
// that go-redis hooks can attribute it to the caller's trace.
func WithoutBatching() Option { return func(c *config) { c.settings.Unbatched = true } }

// WithTracer traces each call of a Store or an Array.
func WithTracer(tracer rediskit.Tracer) Option { return func(c *config) { c.settings.Tracer = tracer } }
