package versioncheck

import (
	"cmp"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
)

// Option configures a [Checker]. [New] returns ErrInvalid for an option with an invalid value.
type Option func(*config)

type config struct {
	maxAge   time.Duration
	declared map[Feature]Status // nil without WithDeclared
	disabled []Feature
	tracer   rediskit.Tracer
	err      error
}

// WithTracer traces Supports, Refresh, Require, and a Report that waits for the first probe.
// The methods of [Flag] are not traced.
func WithTracer(tracer rediskit.Tracer) Option { return func(c *config) { c.tracer = tracer } }

// WithMaxAge sets the age at which the next read of the cached report starts a background
// refresh. The default is one minute, and d must be at least 1ms.
func WithMaxAge(d time.Duration) Option {
	const limit = 100 * 365 * 24 * time.Hour // prevents overflow of Checker.staleAt
	return func(c *config) {
		_, err := engine.ToMillis("WithMaxAge: d", d)
		c.maxAge, c.err = min(d, limit), cmp.Or(c.err, err)
	}
}

// WithDeclared disables probing, for a proxy that closes the connection on a probe. The given
// features are available, and all others are missing.
func WithDeclared(available ...Feature) Option {
	return func(c *config) {
		c.declared = make(map[Feature]Status)
		for _, feature := range available {
			c.declared[feature], c.err = Available, cmp.Or(c.err, feature.validate())
		}
	}
}

// WithDisabled reports the given features as missing, even if the server has them.
func WithDisabled(disabled ...Feature) Option {
	return func(c *config) {
		for _, feature := range disabled {
			c.disabled, c.err = append(c.disabled, feature), cmp.Or(c.err, feature.validate())
		}
	}
}
