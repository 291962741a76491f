package redistest

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// mapFields parses args as "FIELDS count field..." and returns the result of getReply for each field.
func mapFields(args []string, getReply func(field string) (any, error)) (any, error) {
	if len(args) < 3 || !strings.EqualFold(args[0], "FIELDS") || args[1] != strconv.Itoa(len(args)-2) {
		return nil, errors.New("ERR The `numFields` parameter must match the number of arguments")
	}
	replies := make([]any, len(args)-2)
	for i, field := range args[2:] {
		reply, err := getReply(field)
		if err != nil {
			return nil, err
		}
		replies[i] = reply
	}
	return replies, nil
}

// expireField sets the TTL of field, if it exists. It deletes the field if the deadline has passed.
func (c commandContext) expireField(key, field string, newExpiry expiry) error {
	c.server.clock.recordDeadline(ttlOwner{key, field, true}, newExpiry)
	if newExpiry.ttlMillis <= 0 {
		_, err := c.callBackend("HDEL", key, field)
		return err
	}
	// HSETEX is the only miniredis command that sets a field TTL in milliseconds.
	reply, err := c.callBackend("HGET", key, field)
	if value, exists := reply.(string); exists {
		_, err = c.callBackend("HSETEX", key, "PX", strconv.Itoa(newExpiry.ttlMillis), "FIELDS", "1", field, value)
	}
	return err
}

// newHExpireHandler implements the HEXPIRE family.
func newHExpireHandler(format timeFormat) handlerFunc {
	const conditionNotMet, ttlSet, fieldDeleted = 0, 1, 2
	return func(c commandContext, args []string) (any, error) {
		newExpiry, err := c.server.clock.parseFieldExpiry(format, args[1])
		if err != nil {
			return nil, err
		}
		key, condition, fieldArgs := args[0], strings.ToUpper(args[2]), args[2:]
		if slices.Contains(expiryConditions, condition) {
			fieldArgs = fieldArgs[1:]
		}
		return mapFields(fieldArgs, func(field string) (any, error) {
			ttlMillis, err := c.callBackendOnField("HPTTL", key, field)
			switch {
			case err != nil || ttlMillis == ttlMissing:
				return ttlMissing, err
			case !c.server.clock.meetsCondition(condition, ttlOwner{key, field, true}, ttlMillis, newExpiry):
				return conditionNotMet, nil
			case newExpiry.ttlMillis <= 0:
				return fieldDeleted, c.expireField(key, field, newExpiry)
			}
			return ttlSet, c.expireField(key, field, newExpiry)
		})
	}
}

// newHTTLHandler implements HTTL, HEXPIRETIME and HPEXPIRETIME. Redis rounds up, and Valkey rounds
// to the nearest unit.
func newHTTLHandler(format timeFormat) handlerFunc {
	return func(c commandContext, args []string) (any, error) {
		key, roundingOffset := args[0], format.unitMillis-1
		if c.server.version.isValkey {
			roundingOffset = format.unitMillis / 2
		}
		return mapFields(args[1:], func(field string) (any, error) {
			millis, err := c.callBackendOnField("HPTTL", key, field)
			if err != nil || millis < 0 {
				return millis, err
			}
			if format.isAbsolute {
				millis = c.server.clock.getDeadline(ttlOwner{key, field, true}, millis)
			}
			return (millis + roundingOffset) / format.unitMillis, nil
		})
	}
}

func handleHGetEx(c commandContext, args []string) (any, error) {
	key, option, fieldArgs := args[0], strings.ToUpper(args[1]), args[1:]
	updateTTL := func(string) error { return nil }
	if format, isTimeOption := timeFormatsByOption[option]; isTimeOption {
		newExpiry, err := c.server.clock.parseFieldExpiry(format, args[2])
		if err != nil {
			return nil, err
		}
		fieldArgs, updateTTL = args[3:], func(field string) error { return c.expireField(key, field, newExpiry) }
	} else if option == "PERSIST" {
		fieldArgs, updateTTL = args[2:], func(field string) error {
			_, err := c.callBackendOnField("HPERSIST", key, field)
			return err
		}
	}
	return mapFields(fieldArgs, func(field string) (any, error) {
		value, err := c.callBackend("HGET", key, field)
		if value != nil {
			err = updateTTL(field)
		}
		return value, err
	})
}

// handleHSetEx wraps miniredis's HSETEX, which rejects a TTL of 0 and keeps a field whose deadline
// has passed.
func handleHSetEx(c commandContext, args []string) (any, error) {
	command := append([]string{"HSETEX"}, args...)
	options := command[2:]
	fieldsIndex := slices.IndexFunc(options, func(arg string) bool { return strings.EqualFold(arg, "FIELDS") })
	for i := range fieldsIndex {
		format, isTimeOption := timeFormatsByOption[strings.ToUpper(options[i])]
		if !isTimeOption {
			continue
		}
		newExpiry, err := c.server.clock.parseFieldExpiry(format, options[i+1])
		if err != nil {
			return nil, err
		}
		options[i], options[i+1] = "PX", strconv.Itoa(max(newExpiry.ttlMillis, 1))
		reply, err := c.callBackend(command...)
		if reply != 1 {
			return reply, err
		}
		for pair := range slices.Chunk(options[fieldsIndex+2:], 2) {
			if err := c.expireField(args[0], pair[0], newExpiry); err != nil {
				return nil, err
			}
		}
		return reply, nil
	}
	return c.callBackend(command...)
}
