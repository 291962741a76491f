package fieldcache

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/loadgroup"
	"github.com/rediskit/rediskit/versioncheck"
)

const (
	// MaxFields is the maximum number of fields in one call.
	MaxFields = 1000
	// ReservedPrefix is the name prefix of the fields that contain leases and not-found markers.
	// No other field name may start with it.
	ReservedPrefix = "__rediskit__:"
)

// Cache is the state that fields share: the client, the options and the server's capabilities.
// It is safe for concurrent use.
type Cache struct {
	engine   *engine.Handle
	checker  *versioncheck.Checker
	observer func(context.Context, Event)
	keyTTL   int64 // in ms; zero without WithKeyTTL

	commands atomic.Pointer[cachedCommandSet]
	local    localTier

	loads *loadgroup.Group
}

// Option configures a [Cache].
type Option func(*config)

type config struct {
	engine   engine.Settings
	checker  *versioncheck.Checker
	observer func(context.Context, Event)
	keyTTL   int64
	local    localConfig
	err      error
}

// WithChecker supplies a shared Checker, or one with declared or disabled features. By default
// each Cache creates its own. checker must come from [versioncheck.New].
func WithChecker(checker *versioncheck.Checker) Option {
	return func(c *config) {
		c.checker = checker
		// Flag does no I/O, and without requirements fails only on a nil or zero Checker.
		if _, err := checker.Flag("fieldcache"); err != nil {
			c.err = cmp.Or(c.err, fail.Invalid("WithChecker: checker must come from versioncheck.New, got a nil or zero Checker"))
		}
	}
}

// WithObserver calls observe for each [Event]. observe must be fast and safe for concurrent use.
// A panic in it is logged through slog and does not affect the call.
func WithObserver(observe func(context.Context, Event)) Option {
	return func(c *config) { c.observer = observe }
}

// WithTracer reports each call to tracer.
func WithTracer(tracer rediskit.Tracer) Option { return func(c *config) { c.engine.Tracer = tracer } }

// WithKeyTTL maintains a TTL on each key that is written or renewed: at least d, and at least
// the longest TTL of its fields. The volatile-* eviction policies need it, because they ignore
// field TTLs. Writes and sliding reads then use scripts. d must be at least 1 ms.
//
// On a server without field TTLs, the option also enables their emulation: each value is stored
// with its deadline, and reads use scripts too.
func WithKeyTTL(d time.Duration) Option {
	return func(c *config) {
		millis, err := engine.ToMillis("WithKeyTTL: d", d)
		c.keyTTL, c.err = millis, cmp.Or(c.err, err)
	}
}

// WithoutBatching sends each call separately, with the values of its caller's context, so that
// go-redis hooks can attach it to the caller's trace.
func WithoutBatching() Option { return func(c *config) { c.engine.Unbatched = true } }

// New returns a Cache. It does no I/O, and returns ErrInvalid for a nil client or an invalid option.
func New(rdb redis.UniversalClient, opts ...Option) (*Cache, error) {
	settings := config{engine: engine.DefaultSettings()}
	for _, opt := range opts {
		if opt != nil {
			opt(&settings)
		}
	}
	c := &Cache{checker: settings.checker, observer: settings.observer, keyTTL: settings.keyTTL, loads: loadgroup.New()}
	err := settings.err
	if err == nil {
		c.engine, err = engine.NewHandle(rdb, settings.engine)
	}
	if err == nil && c.checker == nil {
		c.checker, err = versioncheck.New(rdb)
	}
	if err != nil {
		return nil, fail.Op("fieldcache.New", "", "", err)
	}
	c.initLocalTier(&settings)
	return c, nil
}

func checkFieldName(name string) error {
	if strings.HasPrefix(name, ReservedPrefix) {
		return fail.Invalid("a field name must not start with %q, got %.64q", ReservedPrefix, rediskit.Shorten(name))
	}
	return engine.CheckSize(name)
}

// checkFieldCount returns ErrInvalid unless the named parameter has 1 to MaxFields elements.
func checkFieldCount(parameter string, count int) error {
	if count == 0 {
		return fail.Invalid("%s must not be empty", parameter)
	}
	return fail.CheckLimit(parameter, count, MaxFields)
}
