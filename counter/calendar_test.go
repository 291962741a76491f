package counter

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestGetDayStart_ZoneTransitions(t *testing.T) {
	for _, c := range []struct {
		zone, date string
		expected   time.Duration
	}{
		{"Asia/Taipei", "2026-12-31", 24 * time.Hour},
		{"America/New_York", "2026-03-08", 23 * time.Hour},
		{"America/New_York", "2026-11-01", 25 * time.Hour},
		{"Australia/Lord_Howe", "2026-10-04", 23*time.Hour + 30*time.Minute},
		// Midnight is skipped or repeated.
		{"America/Santiago", "2026-09-05", 24 * time.Hour},
		{"America/Santiago", "2026-09-06", 23 * time.Hour},
		{"America/Santiago", "2026-04-04", 25 * time.Hour},
		{"America/Havana", "2026-10-31", 24 * time.Hour},
		{"America/Havana", "2026-11-01", 25 * time.Hour},
		{"Asia/Beirut", "2026-03-29", 23 * time.Hour},
		{"Asia/Amman", "2020-10-30", 25 * time.Hour},
	} {
		noon := assert.Must(time.ParseInLocation(time.DateTime, c.date+" 12:00:00", assert.Must(time.LoadLocation(c.zone))))
		actual := getDayStart(noon, 1).Sub(getDayStart(noon, 0))
		assert.True(t, actual == c.expected, "%s %s: actual length %v, expected %v", c.zone, c.date, actual, c.expected)
	}
}
