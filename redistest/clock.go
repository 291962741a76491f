package redistest

import (
	"fmt"
	"strconv"
	"time"
)

// clock is the server's time. miniredis stores only the remainder of each TTL, so the clock and
// the TTLs are advanced together.
type clock struct {
	now  time.Time
	mode clockMode
	// lastSync is the value of time.Now at the last call of syncClock.
	lastSync time.Time
	// driftMillis is how far now has advanced in clockUnread mode, while TTLs did not decrease.
	driftMillis int
	// deadlines contains the absolute deadlines that were set in clockUnread mode.
	deadlines map[ttlOwner]recordedDeadline
}

type clockMode int

const (
	// In clockUnread mode, now follows time.Now but TTLs do not decrease. If now were frozen, a
	// deadline of time.Now().Add(d) would outlast FastForward(d) by the server's uptime.
	clockUnread clockMode = iota
	clockFrozen
	clockRunning
)

// ttlOwner identifies a key, or a hash field if isField is set.
type ttlOwner struct {
	key, field string
	isField    bool
}

// recordedDeadline is a deadline, and the value of clock.driftMillis when it was set.
type recordedDeadline struct{ unixMillis, driftMillis int }

func newClock() clock {
	now := time.Now()
	return clock{now: now.Round(0), lastSync: now, deadlines: map[ttlOwner]recordedDeadline{}}
}

// Now returns the server's time, truncated to milliseconds.
//
// The clock starts at time.Now, and freezes when it is first read or set: by Now, by
// [Server.SetTime] or by the TIME command.
func (s *Server) Now() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.syncClock()
	return s.clock.readTime()
}

// FastForward advances the clock by d, and subtracts d from the TTL of every key and field.
func (s *Server) FastForward(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advanceClock(d)
}

// SetTime sets the clock to t. Keys and fields keep their deadlines, as on a real server: a later
// t expires them as [Server.FastForward] does, and an earlier t lengthens their TTLs. It panics
// unless t is in the years 1970 to 2199.
func (s *Server) SetTime(t time.Time) {
	if year := t.UTC().Year(); year < 1970 || year > 2199 {
		panic(fmt.Sprintf("redistest: SetTime: t must be in the years 1970 to 2199, got %d", year))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.syncClock()
	s.clock.readTime()
	s.advanceClock(t.Sub(s.clock.now))
}

// FollowRealTime makes the clock advance with time.Now, so that keys and fields expire without
// [Server.FastForward]. Use it inside synctest.Test, where time.Now is the bubble's clock, and for
// demos and development servers.
func (s *Server) FollowRealTime() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.syncClock()
	s.clock.mode = clockRunning
}

// syncClock accounts for the time elapsed since its last call. It runs only between client
// commands, so that a script or a transaction sees one instant.
func (s *Server) syncClock() {
	c, realNow := &s.clock, time.Now()
	elapsed := realNow.Sub(c.lastSync)
	c.lastSync = realNow
	switch c.mode {
	case clockUnread:
		previousMillis := c.getUnixMillis()
		c.now = c.now.Add(elapsed)
		c.driftMillis += c.getUnixMillis() - previousMillis
		s.backend.SetTime(c.now.Truncate(time.Millisecond))
	case clockRunning:
		s.advanceClock(elapsed)
	case clockFrozen:
	}
}

// advanceClock adds d to the clock and subtracts whole milliseconds from the TTLs. The remainder
// carries over to the next call.
func (s *Server) advanceClock(d time.Duration) {
	before := s.clock.now.Truncate(time.Millisecond)
	s.clock.now = s.clock.now.Add(d)
	after := s.clock.now.Truncate(time.Millisecond)
	s.backend.SetTime(after)
	if !after.Equal(before) {
		s.backend.FastForward(after.Sub(before))
	}
}

func (c *clock) getUnixMillis() int { return int(c.now.UnixMilli()) }

// readTime returns the time for use outside the server, and therefore freezes an unread clock.
func (c *clock) readTime() time.Time {
	if c.mode == clockUnread {
		c.mode = clockFrozen
	}
	return c.now.Truncate(time.Millisecond)
}

// recordDeadline stores the expiry that owner has just received, if it is absolute and the clock
// can still drift from the TTL.
func (c *clock) recordDeadline(owner ttlOwner, newExpiry expiry) {
	if c.mode == clockUnread && newExpiry.isAbsolute {
		c.deadlines[owner] = recordedDeadline{c.getUnixMillis() + newExpiry.ttlMillis, c.driftMillis}
	} else {
		delete(c.deadlines, owner)
	}
}

// getDeadline returns the Unix time in milliseconds at which owner expires, given its current TTL.
func (c *clock) getDeadline(owner ttlOwner, ttlMillis int) int {
	deadline := c.getUnixMillis() + ttlMillis
	if recorded, ok := c.deadlines[owner]; ok && deadline == recorded.unixMillis+c.driftMillis-recorded.driftMillis {
		return recorded.unixMillis
	}
	return deadline
}

func handleTime(c commandContext, args []string) (any, error) {
	if len(args) != 0 {
		return nil, newArityError("TIME")
	}
	now := c.server.clock.readTime()
	return []any{strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond() / 1000)}, nil
}
