// Package fail builds the errors that the public packages return.
package fail

import (
	"errors"
	"fmt"

	"github.com/rediskit/rediskit"
)

// Op wraps err in an OpError. A nil err stays nil.
func Op(op, key, field string, err error) error {
	if err == nil {
		return nil
	}
	return &rediskit.OpError{Op: op, Key: key, Field: field, Err: err}
}

// With returns an error that matches sentinel, with a formatted message.
func With(sentinel error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", sentinel, fmt.Sprintf(format, args...))
}

// Invalid returns an ErrInvalid with a formatted message.
func Invalid(format string, args ...any) error {
	return With(rediskit.ErrInvalid, format, args...)
}

// CheckLimit returns ErrInvalid if count exceeds limit. unit names what is counted.
func CheckLimit(unit string, count, limit int) error {
	if count > limit {
		return Invalid("%d %s, the limit is %d", count, unit, limit)
	}
	return nil
}

// Unknown wraps cause in ErrOutcomeUnknown.
func Unknown(cause error) error {
	if errors.Is(cause, rediskit.ErrOutcomeUnknown) {
		return cause
	}
	return fmt.Errorf("%w: %w", rediskit.ErrOutcomeUnknown, cause)
}
