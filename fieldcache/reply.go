package fieldcache

import (
	"math"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
)

// storedValue is the result of reading one field.
type storedValue struct {
	// text is the input of [Field.decode]. It excludes the header of an emulated TTL.
	text  string
	found bool
	// local is set by a read through the local tier, and isLocalHit if that sent no command.
	isLocalHit bool
	local      *localValue
	// ttl is set only by a read in the mode readWithTTL. Its State is Missing exactly if !found.
	ttl TTL
}

// getFirstElement descends into the first element of reply until that is not a list.
func getFirstElement(reply any) any {
	for list, ok := reply.([]any); ok && len(list) > 0; list, ok = reply.([]any) {
		reply = list[0]
	}
	return reply
}

// parseScriptValue converts a value that the Lua function readField returned.
func parseScriptValue(reply any) (storedValue, error) {
	if reply == nil {
		return storedValue{}, nil
	}
	text, err := engine.As[string](reply)
	return storedValue{text: text, found: err == nil}, err
}

// parsePlainValue converts a value that a plain command returned. It returns errEmulatedValue
// if the value has a deadline, which only a script can compare with the server's clock.
func parsePlainValue(reply any) (storedValue, error) {
	value, err := parseScriptValue(reply)
	if parseDeadline(value.text) != 0 {
		return storedValue{}, errEmulatedValue
	}
	return value, err
}

// parseTTL converts one element of an HPTTL reply.
func parseTTL(reply any) (TTL, error) {
	millis, err := engine.As[int64](reply)
	switch {
	case err != nil:
		return TTL{}, err
	case millis == -1:
		return TTL{State: Persistent}, nil
	case millis < 0:
		return TTL{State: Missing}, nil
	}
	return TTL{Expiring, time.Duration(min(millis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond}, nil
}

// parseList applies parse to each element of reply, which must be a list of the given length.
func parseList[T any](reply any, length int, parse func(any) (T, error)) ([]T, error) {
	elements, err := engine.AsList(reply, length)
	if err != nil {
		return nil, err
	}
	results := make([]T, length)
	for i, element := range elements {
		if results[i], err = parse(element); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// decodePlainValue is the Decode of plain commands whose reply starts with a field's value.
func decodePlainValue[A any](reply engine.Reply, _ engine.Input[A]) (storedValue, error) {
	return parsePlainValue(getFirstElement(reply.Value))
}

// decodeScriptValue is the Decode of a script that returns a field's value.
func decodeScriptValue[A any](reply engine.Reply, _ engine.Input[A]) (storedValue, error) {
	return parseScriptValue(reply.Value)
}

// decodeApplied is the Decode of a script that returns 1 if it applied, and otherwise returns 0
// or rejects the call.
func decodeApplied[A any](reply engine.Reply, _ engine.Input[A]) (bool, error) {
	if reply.Rejection != "" {
		return false, nil
	}
	code, err := engine.As[int64](reply.Value)
	return code == 1, err
}

// ignoreReply is the Decode of an operation that has applied unless it returns an error.
func ignoreReply[A any](engine.Reply, engine.Input[A]) (struct{}, error) { return struct{}{}, nil }
