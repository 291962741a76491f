package fieldcache

import (
	"context"
	"log/slog"
	"time"

	"github.com/rediskit/rediskit/internal/loadgroup"
)

// EventKind identifies an [Event].
type EventKind string

// The kinds of [Event].
const (
	Hit           EventKind = "hit"
	Miss          EventKind = "miss"
	Corrupt       EventKind = "corrupt"        // a stored value did not decode
	Loaded        EventKind = "loaded"         // a loader returned; one event for each key, with Err set if it gave no value
	FillRejected  EventKind = "fill rejected"  // a result was not stored, because its lease was invalidated or lost
	FillFailed    EventKind = "fill failed"    // a result was not stored, because of Err
	RefreshFailed EventKind = "refresh failed" // the lease request for a refresh failed
	RenewalFailed EventKind = "renewal failed" // a Sliding field was read but not renewed, because Redis is at maxmemory
	Outage        EventKind = "outage"         // Redis is unavailable or at maxmemory, so the value is loaded and not stored
	PathChosen    EventKind = "path chosen"    // the Cache selected the commands in Path

	LocalHit           EventKind = "local hit"           // a hit in the local tier, emitted in place of Hit
	InvalidationFailed EventKind = "invalidation failed" // a connection of WithInvalidation failed with Err, so its keys are read from Redis
)

// Event is the argument of the observer; see [WithObserver]. It never contains a cached value.
type Event struct {
	Kind       EventKind
	Key, Field string
	Duration   time.Duration // for Loaded: the run time of the loader
	Path       string        // for PathChosen: the commands in use, such as "HGETEX, HSETEX, MULTI"
	Err        error
}

// emit passes event to the observer on the current goroutine, and logs a panic.
func (c *Cache) emit(ctx context.Context, event Event) {
	if c.observer == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			slog.ErrorContext(ctx, "rediskit: the observer panicked", "panic", describePanic(value))
		}
	}()
	if batchErr, isBatch := event.Err.(*batchError); isBatch { //nolint:errorlint // Unwrapping it for each key would take quadratic time.
		event.Err = batchErr.getEventError()
	} else if event.Err != nil {
		event.Err = redactCodecError(event.Err)
	}
	c.observer(ctx, event)
}

// emitIsolated is emit for code that may run on a goroutine of this library, which the observer
// must not end with runtime.Goexit.
func (c *Cache) emitIsolated(ctx context.Context, event Event) {
	if c.observer != nil {
		loadgroup.RunIsolated(func() { c.emit(ctx, event) })
	}
}

func (f *fieldSpec) emit(ctx context.Context, kind EventKind, key string, err error) {
	f.cache.emit(ctx, Event{Kind: kind, Key: key, Field: f.name, Err: err})
}

var loadEventKinds = [...]EventKind{
	loadgroup.Loaded:        Loaded,
	loadgroup.FillRejected:  FillRejected,
	loadgroup.FillFailed:    FillFailed,
	loadgroup.RefreshFailed: RefreshFailed,
}

func (f *fieldSpec) emitLoadEvent(ctx context.Context, event loadgroup.Event) {
	f.cache.emit(ctx, Event{Kind: loadEventKinds[event.Kind], Key: event.Key, Field: f.name, Duration: event.Duration, Err: exportPanicError(event.Err)})
}
