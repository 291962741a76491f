package redistest

import "errors"

// The replies of PTTL and HPTTL that are not a TTL.
const (
	ttlNone    = -1
	ttlMissing = -2
)

// maxTTLMillis is 250 years. miniredis stores a TTL as a time.Duration, which overflows at 292
// years, so longer TTLs are truncated. The margin lets SetTime move the clock back.
const maxTTLMillis = 250 * 365 * 24 * 60 * 60 * 1000

// timeFormat is the unit and the origin of a command's time argument or reply.
type timeFormat struct {
	unitMillis int
	isAbsolute bool // a Unix time, as opposed to a TTL
}

var (
	seconds          = timeFormat{1000, false}
	milliseconds     = timeFormat{1, false}
	unixSeconds      = timeFormat{1000, true}
	unixMilliseconds = timeFormat{1, true}

	timeFormatsByOption = map[string]timeFormat{"EX": seconds, "PX": milliseconds, "EXAT": unixSeconds, "PXAT": unixMilliseconds}
)

// expiry is a command's time argument, converted to a TTL.
type expiry struct {
	ttlMillis  int // zero or negative for a deadline that has passed
	isAbsolute bool
}

func (c *clock) newExpiry(format timeFormat, value int) expiry {
	ttlMillis := value * format.unitMillis
	if format.isAbsolute {
		ttlMillis -= c.getUnixMillis()
	}
	return expiry{min(ttlMillis, maxTTLMillis), format.isAbsolute}
}

// parseFieldExpiry parses the time argument of a field TTL command.
func (c *clock) parseFieldExpiry(format timeFormat, text string) (expiry, error) {
	const maxFieldDeadlineMillis = 1<<46 - 1
	value, ok := parseInteger(text)
	switch {
	case !ok:
		return expiry{}, errNotInteger
	case value < 0:
		return expiry{}, errors.New("ERR invalid expire time, must be >= 0")
	case value > maxFieldDeadlineMillis/format.unitMillis:
		return expiry{}, errInvalidExpireTime
	}
	return c.newExpiry(format, value), nil
}

var expiryConditions = []string{"NX", "XX", "GT", "LT"}

// meetsCondition reports whether condition lets newExpiry replace owner's current TTL. Any
// condition that is not in expiryConditions is met.
func (c *clock) meetsCondition(condition string, owner ttlOwner, ttlMillis int, newExpiry expiry) bool {
	hasTTL := ttlMillis != ttlNone
	if hasTTL && newExpiry.isAbsolute {
		ttlMillis = c.getDeadline(owner, ttlMillis) - c.getUnixMillis()
	}
	switch condition {
	case "NX":
		return !hasTTL
	case "XX":
		return hasTTL
	case "GT":
		return hasTTL && newExpiry.ttlMillis > ttlMillis
	case "LT":
		return !hasTTL || newExpiry.ttlMillis < ttlMillis
	}
	return true
}
