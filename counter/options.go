package counter

import (
	"cmp"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Option configures a [Hash], [Quota] or [Cart]. The constructor returns ErrInvalid for an
// option that has an invalid value or applies to another type.
type Option func(*config)

// CartOption is an [Option] passed to [NewCart].
type CartOption = Option

const defaultMaxTicketAge = 10_000_000

type config struct {
	engine      engine.Settings
	bounds      bounds
	expiry      Expiry
	fieldExpiry Expiry
	maxLines    int
	// maxTicketAge is the number of later takes for which a ticket remains valid.
	maxTicketAge int64
	// typeSpecificOptions names the applied options that only some constructors accept.
	typeSpecificOptions []string
	err                 error
}

// WithBounds keeps every field of a [Hash] between min and max, inclusive. A field that is
// already out of bounds accepts a delta toward them.
func WithBounds(min, max int64) Option { //nolint:revive,predeclared // The conventional names.
	return func(c *config) {
		c.bounds = bounds{min, max}
		c.recordOption("WithBounds", min <= max, "min %d is greater than max %d", min, max)
	}
}

// WithExpiry sets the expiry of the keys of a [Hash] or [Cart].
func WithExpiry(e Expiry) Option {
	return func(c *config) {
		c.setExpiry("WithExpiry", e)
		c.typeSpecificOptions = append(c.typeSpecificOptions, "WithExpiry")
	}
}

// WithFieldExpiry gives each field of a [Hash] its own TTL, atomically with each write to it.
// An expired field counts as zero. It can be combined with [WithExpiry].
//
// It requires native field TTLs (Redis 7.4, Valkey 9). On other servers a write returns
// ErrUnsupported and changes nothing.
func WithFieldExpiry(e Expiry) Option {
	return func(c *config) {
		c.fieldExpiry, c.err = e, cmp.Or(c.err, e.validate("WithFieldExpiry"))
		c.typeSpecificOptions = append(c.typeSpecificOptions, "WithFieldExpiry")
	}
}

// WithMaxQuantity limits the quantity of each line of a [Cart].
func WithMaxQuantity(n int64) CartOption {
	return func(c *config) {
		c.bounds.max = n
		c.recordOption("WithMaxQuantity", n > 0, "n must be > 0, got %d", n)
	}
}

// WithMaxLines limits the number of distinct items in a [Cart]. The default is MaxFields.
func WithMaxLines(n int) CartOption {
	return func(c *config) {
		c.maxLines = n
		c.recordOption("WithMaxLines", n > 0 && n <= MaxFields, "n must be between 1 and MaxFields (%d), got %d", MaxFields, n)
	}
}

// WithTicketLife sets the number of later takes on the same key for which a [Quota]'s ticket
// remains valid. The default is ten million. The key stores about 0.2 bytes for each of them
// to record which tickets are settled.
func WithTicketLife(takes int64) Option {
	return func(c *config) {
		c.maxTicketAge = takes
		c.recordOption("WithTicketLife", takes > 0, "takes must be > 0, got %d", takes)
	}
}

// WithReceiptWindow sets the TTL of a receipt, which is the idempotency record that a Once
// method stores for its request id. The default is one hour.
func WithReceiptWindow(d time.Duration) Option {
	return func(c *config) { c.engine.ReceiptWindow = d }
}

// WithoutBatching sends each call separately, with its caller's context values, so that
// go-redis hooks can attribute it to the caller's trace.
func WithoutBatching() Option {
	return func(c *config) { c.engine.Unbatched = true }
}

// WithSingleServer declares that the client's address is one server, so that one script can
// write any keys. Otherwise an endpoint whose HELLO reply does not identify a standalone server
// is treated as a proxy, where keys need the same hash tag. Using it with a sharding proxy
// loses writes. It is ErrInvalid with a ClusterClient or a Ring.
func WithSingleServer() Option {
	return func(c *config) { c.engine.SingleServer = true }
}

// WithTracer reports each call to tracer.
func WithTracer(tracer rediskit.Tracer) Option {
	return func(c *config) { c.engine.Tracer = tracer }
}

// recordOption records a type-specific option and, unless isValid, its error.
func (c *config) recordOption(option string, isValid bool, format string, args ...any) {
	c.typeSpecificOptions = append(c.typeSpecificOptions, option)
	if !isValid {
		c.err = fail.Invalid(option+": "+format, args...)
	}
}

// setExpiry stores e. parameter names it in the error if it is invalid.
func (c *config) setExpiry(parameter string, e Expiry) {
	c.expiry, c.err = e, cmp.Or(c.err, e.validate(parameter))
}
