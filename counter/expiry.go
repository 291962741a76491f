package counter

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Expiry specifies when a key or a field expires. The TTL is set atomically with a write,
// including when other code has set none. A function that receives an invalid Expiry
// returns ErrInvalid.
type Expiry struct {
	kind expiryKind
	// duration is set for kindWindow and kindIdle.
	duration time.Duration
	// calendar is set for kindCalendar.
	calendar *calendar
}

// expiryKind is the kind argument of lua/lib/expiry.lua. It is empty in the zero Expiry.
type expiryKind string

const (
	kindWindow   expiryKind = "window"
	kindIdle     expiryKind = "idle"
	kindCalendar expiryKind = "calendar"
)

// Window expires d after the first write. d must be at least a millisecond.
func Window(d time.Duration) Expiry { return Expiry{kind: kindWindow, duration: d} }

// Idle expires d after the latest write. d must be at least a millisecond.
func Idle(d time.Duration) Expiry { return Expiry{kind: kindIdle, duration: d} }

// Daily expires when the date next changes in loc, by the server's clock.
func Daily(loc *time.Location) Expiry {
	return Expiry{kind: kindCalendar, calendar: &calendar{location: loc, getStart: getDayStart, maxPeriod: 25 * time.Hour}}
}

// Monthly expires when the month next changes in loc, by the server's clock.
func Monthly(loc *time.Location) Expiry {
	return Expiry{kind: kindCalendar, calendar: &calendar{location: loc, getStart: getMonthStart, maxPeriod: (31*24 + 1) * time.Hour}}
}

// Until expires at t, such as the end of a customer's billing period. Once t has passed by the
// server's clock, a write that would have to set this expiry is ErrInvalid.
func Until(t time.Time) Expiry {
	return Expiry{kind: kindCalendar, calendar: &calendar{location: time.UTC, deadline: t}}
}

// validate returns ErrInvalid for an unusable Expiry. parameter names it in the message.
func (e Expiry) validate(parameter string) error {
	switch c := e.calendar; {
	case e.kind == "":
		return fail.Invalid("%s: got the zero Expiry", parameter)
	case e.kind != kindCalendar:
		_, err := engine.ToMillis(parameter, e.duration)
		return err
	case c.location == nil:
		return fail.Invalid("%s: loc is nil", parameter)
	case c.getStart == nil && (c.deadline.UnixMilli() <= 0 || time.Until(c.deadline) == math.MaxInt64):
		return fail.Invalid("%s: t must be after 1970 and less than 292 years from now, got %v", parameter, c.deadline)
	}
	return nil
}

// encode adds the three arguments that lua/lib/expiry.lua describes.
func (e Expiry) encode(r *engine.Request, clock *serverClock) {
	switch e.kind {
	case "":
		r.Args("none", 0, "")
	case kindCalendar:
		now := clock.now()
		window := e.calendar.getWindow(now)
		r.Args("calendar", window.end.UnixMilli()-now.UnixMilli(), window.boundaries)
	default:
		millis, _ := engine.ToMillis("", e.duration) // validate has checked the duration.
		r.Args(string(e.kind), millis, "")
	}
}

// serverClock estimates the server's time. It equals the local clock until a script reports a
// time outside the calendar boundaries that it was sent, as a test's fake clock may.
type serverClock struct{ offsetMillis atomic.Int64 }

func (c *serverClock) now() time.Time {
	return time.UnixMilli(time.Now().UnixMilli() + c.offsetMillis.Load())
}

func (c *serverClock) set(unixMillis int64) {
	c.offsetMillis.Store(unixMillis - time.Now().UnixMilli())
}
