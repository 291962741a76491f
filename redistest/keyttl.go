package redistest

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// getKeyTTL returns the reply of PTTL.
func (c commandContext) getKeyTTL(key string) (int, error) {
	reply, err := c.callBackend("PTTL", key)
	ttlMillis, _ := reply.(int)
	return ttlMillis, err
}

// newExpireHandler implements the EXPIRE family. miniredis's own overflows above 292 years, and
// would evaluate GT and LT without clock.deadlines.
func newExpireHandler(format timeFormat) handlerFunc {
	return func(c commandContext, args []string) (any, error) {
		value, ok := parseInteger(args[1])
		if !ok {
			return nil, errNotInteger
		}
		conditions, err := parseKeyConditions(args[2:])
		if err != nil {
			return nil, err
		}
		if limit := (1 << 62) / format.unitMillis; value > limit || value < -limit {
			return nil, errInvalidExpireTime
		}
		clock, owner := &c.server.clock, ttlOwner{key: args[0]}
		newExpiry := clock.newExpiry(format, value)
		ttlMillis, err := c.getKeyTTL(owner.key)
		if err != nil || ttlMillis == ttlMissing {
			return 0, err
		}
		for _, condition := range conditions {
			if !clock.meetsCondition(condition, owner, ttlMillis, newExpiry) {
				return 0, nil
			}
		}
		clock.recordDeadline(owner, newExpiry)
		return c.callBackend("PEXPIRE", owner.key, strconv.Itoa(max(newExpiry.ttlMillis, 0)))
	}
}

func parseKeyConditions(args []string) ([]string, error) {
	var conditions []string
	for _, arg := range args {
		condition := strings.ToUpper(arg)
		if !slices.Contains(expiryConditions, condition) {
			return nil, errors.New("ERR Unsupported option " + arg)
		}
		conditions = append(conditions, condition)
	}
	has := func(condition string) bool { return slices.Contains(conditions, condition) }
	switch {
	case has("NX") && (has("XX") || has("GT") || has("LT")):
		return nil, errors.New("ERR NX and XX, GT or LT options at the same time are not compatible")
	case has("GT") && has("LT"):
		return nil, errors.New("ERR GT and LT options at the same time are not compatible")
	}
	return conditions, nil
}

// newExpireTimeHandler implements EXPIRETIME and PEXPIRETIME, which round to the nearest unit.
func newExpireTimeHandler(name string, format timeFormat) handlerFunc {
	return func(c commandContext, args []string) (any, error) {
		if len(args) != 1 {
			return nil, newArityError(name)
		}
		ttlMillis, err := c.getKeyTTL(args[0])
		if err != nil || ttlMillis < 0 {
			return ttlMillis, err
		}
		deadline := c.server.clock.getDeadline(ttlOwner{key: args[0]}, ttlMillis)
		return (deadline + format.unitMillis/2) / format.unitMillis, nil
	}
}

// recordStringDeadline records the deadline, if any, that a SET or GETEX with these options has
// just given to key.
func (c commandContext) recordStringDeadline(key string, options []string) {
	for i := 1; i < len(options); i++ {
		format, isTimeOption := timeFormatsByOption[strings.ToUpper(options[i-1])]
		value, isInteger := parseInteger(options[i])
		if !isTimeOption || !isInteger {
			continue
		}
		newExpiry := c.server.clock.newExpiry(format, value)
		// The TTLs differ if NX or XX prevented the write.
		if ttlMillis, _ := c.getKeyTTL(key); ttlMillis == newExpiry.ttlMillis {
			c.server.clock.recordDeadline(ttlOwner{key: key}, newExpiry)
		}
	}
}
