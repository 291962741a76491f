package versioncheck

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Checker probes the servers on first use and caches the result. It is safe for concurrent
// use, and one Checker can serve a whole program.
type Checker struct {
	handle *engine.Handle
	config

	snapshot atomic.Pointer[snapshot] // from the last successful probe, or nil
	probeErr atomic.Pointer[error]    // nil unless the last probe failed
	// createdAt is the origin of the Duration timestamps below, which are monotonic.
	createdAt time.Time
	// staleAt is the timestamp from which a read of snapshot starts a background probe.
	staleAt atomic.Int64

	mu           sync.Mutex
	inFlight     *probeCall // nil unless a probe is running
	lastProbeEnd time.Duration
	// inferredMaxAge is the maximum age of the next snapshot that has an inferred status.
	inferredMaxAge time.Duration
	commands       []string // sorted names from every Command requirement so far
}

var errZeroChecker = fail.Invalid("the Checker must come from versioncheck.New, got a nil or zero Checker")

// New returns a Checker. It does no I/O, and returns ErrInvalid for a nil client or an
// invalid option.
func New(rdb redis.UniversalClient, opts ...Option) (*Checker, error) {
	c := &Checker{config: config{maxAge: time.Minute}, createdAt: time.Now(), inferredMaxAge: retryInterval}
	for _, opt := range opts {
		if opt != nil {
			opt(&c.config)
		}
	}
	err := c.err
	if err == nil {
		settings := engine.DefaultSettings()
		settings.Tracer = c.tracer
		c.handle, err = engine.NewHandle(rdb, settings)
	}
	if err != nil {
		return nil, fail.Op("versioncheck.New", "", "", err)
	}
	return c, nil
}

// Supports reports whether every node has feature and permits it. It returns ErrInvalid for an
// undefined Feature, and an error if the result depends on a node whose status is unknown.
func (c *Checker) Supports(ctx context.Context, feature Feature) (supported bool, err error) {
	ctx, span := c.handle.Start(ctx, "versioncheck.Supports", "", "")
	defer span.End(&err)
	if err := feature.validate(); err != nil {
		return false, err
	}
	current, err := c.getSnapshot(ctx, nil)
	if err != nil {
		return false, err
	}
	status := current.report.Status(feature)
	if status == Unknown {
		return false, (&requirementSet{features: []Feature{feature}}).check(current)
	}
	return status == Available, nil
}

// Require returns nil if every node meets all requirements. Otherwise it returns one error that
// lists the unmet requirements by node, with the versions that meet them. That error matches
// ErrUnsupported if a requirement is missing, and ErrDenied if one is denied. Require returns
// ErrInvalid for an invalid requirement, and the probe's error if no node has ever replied.
func (c *Checker) Require(ctx context.Context, requirements ...Requirement) (err error) {
	ctx, span := c.handle.Start(ctx, "versioncheck.Require", "", "")
	defer span.End(&err)
	set, commands, err := c.registerRequirements(requirements)
	if err != nil {
		return err
	}
	current, err := c.getSnapshot(ctx, commands)
	if err != nil {
		return err
	}
	return set.check(current)
}

// Report returns the cached report, and waits only for the first probe. If no node has ever
// replied, it returns the probe's error, which is not cached.
func (c *Checker) Report(ctx context.Context) (report *Report, err error) {
	if cached := c.loadCachedSnapshot(); cached != nil {
		return &cached.report, nil
	}
	ctx, span := c.handle.Start(ctx, "versioncheck.Report", "", "")
	defer span.End(&err)
	return getReport(c.getSnapshot(ctx, nil))
}

// Refresh returns the report of a probe that starts after the call. If no node replies, it
// returns the probe's error, and the cached report remains in use.
func (c *Checker) Refresh(ctx context.Context) (report *Report, err error) {
	ctx, span := c.handle.Start(ctx, "versioncheck.Refresh", "", "")
	defer span.End(&err)
	c.mu.Lock()
	inFlight := c.inFlight
	c.mu.Unlock()
	if inFlight != nil {
		_, _ = inFlight.wait(ctx) // It started before this call, so its result is discarded.
	}
	return getReport(c.waitForNewerSnapshot(ctx, c.snapshot.Load()))
}

// Recheck marks the cached report as stale, and does not wait for the probe. Call it when a
// server rejects a command as unknown.
func (c *Checker) Recheck() {
	c.mu.Lock()
	c.staleAt.Store(min(c.staleAt.Load(), int64(c.lastProbeEnd+minRecheckInterval)))
	c.mu.Unlock()
	c.loadCachedSnapshot()
}

func getReport(s *snapshot, err error) (*Report, error) {
	if err != nil {
		return nil, err
	}
	return &s.report, nil
}
