package counter

import (
	"fmt"
	"sort"
	"sync/atomic"
	"time"
)

// calendar is a sequence of contiguous windows.
type calendar struct {
	location *time.Location
	// getStart returns the start of the window that is offset windows after the one containing t.
	// If it is nil, there is one window, from the Unix epoch to deadline.
	getStart func(t time.Time, offset int) time.Time
	deadline time.Time
	// maxPeriod is the length of the longest window in any common time zone, or zero for a deadline.
	maxPeriod time.Duration
	// cachedWindow avoids time zone lookups on every call.
	cachedWindow atomic.Pointer[calendarWindow]
}

// calendarWindow is the interval [start, end).
type calendarWindow struct {
	start, end time.Time
	// boundaries is the argument of lua/lib/expiry.lua. It includes the previous and the next
	// window, because the server's clock may be in either.
	boundaries string
}

// getWindow returns the window that contains now, or the only window of a deadline.
func (c *calendar) getWindow(now time.Time) *calendarWindow {
	w := c.cachedWindow.Load()
	if w != nil && !now.Before(w.start) && now.Before(w.end) {
		return w
	}
	if c.getStart == nil {
		w = &calendarWindow{start: time.UnixMilli(0), end: c.deadline.Add(time.Millisecond - 1).Truncate(time.Millisecond)}
		w.boundaries = fmt.Sprint(0, w.end.UnixMilli())
	} else {
		now = now.In(c.location)
		w = &calendarWindow{start: c.getStart(now, 0), end: c.getStart(now, 1)}
		w.boundaries = fmt.Sprint(c.getStart(now, -1).UnixMilli(), w.start.UnixMilli(), w.end.UnixMilli(), c.getStart(now, 2).UnixMilli())
	}
	c.cachedWindow.Store(w)
	return w
}

// getDayStart returns the first instant of the date that is dayOffset days after t's.
func getDayStart(t time.Time, dayOffset int) time.Time {
	year, month, day := t.Date()
	return getDateStart(year, month, day+dayOffset, t.Location())
}

// getMonthStart returns the first instant of the month that is monthOffset months after t's.
func getMonthStart(t time.Time, monthOffset int) time.Time {
	year, month, _ := t.Date()
	return getDateStart(year, month+time.Month(monthOffset), 1, t.Location())
}

func getDateStart(year int, month time.Month, day int, location *time.Location) time.Time {
	wallClockSeconds := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
	hasDateStarted := func(t time.Time) bool {
		_, zoneOffset := t.Zone()
		return t.Unix()+int64(zoneOffset) >= wallClockSeconds
	}
	midnight := time.Date(year, month, day, 0, 0, 0, 0, location)
	if hasDateStarted(midnight) && !hasDateStarted(midnight.Add(-time.Second)) {
		return midnight
	}
	// A zone transition skips or repeats this midnight, so search a day in each direction.
	const secondsPerDay = 24 * 60 * 60
	getCandidate := func(index int) time.Time { return midnight.Add(time.Duration(index-secondsPerDay) * time.Second) }
	return getCandidate(sort.Search(2*secondsPerDay+1, func(index int) bool { return hasDateStarted(getCandidate(index)) }))
}
