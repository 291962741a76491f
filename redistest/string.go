package redistest

import (
	"errors"
	"slices"
	"strings"
)

// handleMSetEx implements "MSETEX count key value... [NX|XX] [expiry]" with one SET for each key.
func handleMSetEx(c commandContext, args []string) (any, error) {
	count, ok := parseInteger(args[0])
	if !ok || count < 1 {
		return nil, errors.New("ERR invalid numkeys value")
	}
	if count > (len(args)-1)/2 {
		return nil, errors.New("ERR wrong number of key-value pairs")
	}
	pairs := args[1 : 1+2*count]
	condition, expiryOptions, err := parseMSetExOptions(args[1+2*count:])
	if err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(pairs, 2) {
		existsCount, err := c.callBackend("EXISTS", pair[0])
		if err != nil || condition == "NX" && existsCount == 1 || condition == "XX" && existsCount == 0 {
			return 0, err
		}
	}
	for pair := range slices.Chunk(pairs, 2) {
		if _, err := c.callBackend(slices.Concat([]string{"SET"}, pair, expiryOptions)...); err != nil {
			return nil, err
		}
		c.recordStringDeadline(pair[0], expiryOptions)
	}
	return 1, nil
}

func parseMSetExOptions(args []string) (condition string, expiryOptions []string, err error) {
	for len(args) > 0 {
		option := strings.ToUpper(args[0])
		switch _, isTimeOption := timeFormatsByOption[option]; {
		case (option == "NX" || option == "XX") && condition == "":
			condition, args = option, args[1:]
		case option == "KEEPTTL" && expiryOptions == nil:
			expiryOptions, args = args[:1], args[1:]
		case isTimeOption && expiryOptions == nil && len(args) > 1:
			if value, ok := parseInteger(args[1]); !ok {
				return "", nil, errNotInteger
			} else if value <= 0 {
				return "", nil, errors.New("ERR invalid expire time in 'msetex' command")
			}
			expiryOptions, args = args[:2], args[2:]
		default:
			return "", nil, errSyntax
		}
	}
	return condition, expiryOptions, nil
}

// handleDelIfEq implements Valkey's "DELIFEQ key value".
func handleDelIfEq(c commandContext, args []string) (any, error) {
	if len(args) != 2 {
		return nil, newArityError("DELIFEQ")
	}
	if value, err := c.callBackend("GET", args[0]); err != nil || value != args[1] {
		return 0, err
	}
	return c.callBackend("DEL", args[0])
}
