package fieldcache

import (
	"strconv"
	"strings"
)

// A server without HEXPIRE stores a field's deadline in a header before the value:
//
//	\xffrk:ttl:<deadline in Unix ms, 14 digits>:<value>
//
// No UTF-8 text starts with \xff. A binary value that starts with headerPrefix is escaped, on
// every server, by a header whose deadline is zero. Only [Field.encode] and [Field.decode] handle
// that escape; the scripts and the rest of this package treat it as part of the value.
//
// lua/lib/field_read.lua and lua/lib/field_write_emulated.lua implement the same format.
const (
	headerPrefix = "\xffrk:ttl:"
	escapeHeader = headerPrefix + "00000000000000:"
	headerLength = len(escapeHeader)
)

// parseDeadline returns the deadline in the header of stored, in Unix ms, or zero if it has none.
func parseDeadline(stored string) int64 {
	if len(stored) < headerLength || !strings.HasPrefix(stored, headerPrefix) || stored[headerLength-1] != ':' {
		return 0
	}
	deadline, err := strconv.ParseUint(stored[len(headerPrefix):headerLength-1], 10, 63)
	if err != nil {
		return 0
	}
	return int64(deadline)
}

func escapeValue(text string) string {
	if strings.HasPrefix(text, headerPrefix) {
		return escapeHeader + text
	}
	return text
}

// unescapeValue reverses escapeValue, and leaves unchanged any text that escapeValue cannot return.
func unescapeValue(text string) string {
	if strings.HasPrefix(text, escapeHeader+headerPrefix) {
		return text[headerLength:]
	}
	return text
}
