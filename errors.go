package rediskit

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrInvalid reports an invalid argument or option. No data was changed.
	ErrInvalid = errors.New("invalid argument")
	// ErrNotInteger reports a stored value that HINCRBY does not accept as an integer.
	ErrNotInteger = errors.New("stored value is not an integer")
	// ErrOutOfRange reports a value that exceeds a declared bound, a bit width or int64.
	ErrOutOfRange = errors.New("out of range")
	// ErrWrongType reports a key of another Redis data type than the call requires.
	ErrWrongType = errors.New("key holds another type")
	// ErrExists reports that a key exists, although the call requires it not to.
	ErrExists = errors.New("already exists")
	// ErrNotFound reports that the requested item does not exist. A loader returns it when its
	// data source has no value.
	ErrNotFound = errors.New("not found")
	// ErrCorrupt reports a stored value that cannot be decoded.
	ErrCorrupt = errors.New("stored value does not decode")
	// ErrCrossSlot reports keys that one command cannot write: they are in different Cluster
	// slots, or have different hash tags on a Ring or behind a proxy.
	ErrCrossSlot = errors.New("keys do not share a slot")
	// ErrUnsupported reports that the server does not support a required command. It also
	// matches [errors.ErrUnsupported].
	ErrUnsupported = fmt.Errorf("%w", errors.ErrUnsupported)
	// ErrDenied reports a command or key that the ACL forbids, or failed authentication.
	ErrDenied = errors.New("permission denied")
	// ErrOutcomeUnknown reports a write that may or may not have been applied. An error that
	// matches it also wraps the cause, such as a timeout.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// OpError is the error of a failed call. Its message contains no stored value, and truncates
// long segments of Key and Field.
type OpError struct {
	// Op is the method, such as "counter.Add". Key and Field are not truncated, and are empty
	// if the call has none.
	Op, Key, Field string
	// Err is the cause.
	Err error
}

// Error implements error. It applies [Shorten] to Key and Field, including their occurrences in
// the message of Err.
func (e *OpError) Error() string {
	prefix, cause := "rediskit: "+e.Op, fmt.Sprint(e.Err)
	if e.Key != "" {
		prefix += fmt.Sprintf(" key %q", Shorten(e.Key))
	}
	if e.Field != "" {
		prefix += fmt.Sprintf(" field %q", Shorten(e.Field))
	}
	for _, name := range []string{e.Key, e.Field} {
		for segment := range strings.SplitSeq(name, ":") {
			if len(segment) > maxSegmentBytes {
				cause = strings.ReplaceAll(cause, segment, Shorten(segment))
			}
		}
	}
	return prefix + ": " + cause
}

// Unwrap returns Err.
func (e *OpError) Unwrap() error { return e.Err }

// Limits of Shorten.
const (
	maxSegmentBytes = 16
	maxNameBytes    = 200
)

// Shorten redacts a key or field name for logging, since it may contain a secret such as a
// session token. Each colon-separated segment longer than 16 bytes is replaced by its first four
// characters and "...". The result is truncated after about 200 bytes.
func Shorten(name string) string {
	var result strings.Builder
	for segment := range strings.SplitSeq(name, ":") {
		if result.Len() > maxNameBytes {
			return result.String() + "..."
		}
		if len(segment) > maxSegmentBytes {
			segment = fmt.Sprintf("%.4s...", segment)
		}
		result.WriteString(segment + ":")
	}
	return strings.TrimSuffix(result.String(), ":")
}
