package redistest

import "errors"

// handleHIncrBy wraps miniredis's HINCRBY, which wraps on overflow and accepts non-canonical integers.
func handleHIncrBy(c commandContext, args []string) (any, error) {
	if len(args) != 3 {
		return nil, newArityError("HINCRBY")
	}
	key, field := args[0], args[1]
	delta, ok := parseInteger(args[2])
	if !ok {
		return nil, errNotInteger
	}
	reply, err := c.callBackend("HGET", key, field)
	if err != nil {
		return nil, err
	}
	if text, exists := reply.(string); exists {
		value, ok := parseInteger(text)
		if !ok {
			return nil, errors.New("ERR hash value is not an integer")
		}
		if sum := value + delta; (sum < value) != (delta < 0) {
			return nil, errors.New("ERR increment or decrement would overflow")
		}
	}
	return c.callBackend("HINCRBY", key, field, args[2])
}

func handleHGetDel(c commandContext, args []string) (any, error) {
	key := args[0]
	return mapFields(args[1:], func(field string) (any, error) {
		value, err := c.callBackend("HGET", key, field)
		if err == nil {
			_, err = c.callBackend("HDEL", key, field)
		}
		return value, err
	})
}
