package counter

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
)

// ErrCartFull reports an attempt to add a line to a cart that is at its [WithMaxLines] limit.
// It matches ErrOutOfRange.
var ErrCartFull = fail.With(rediskit.ErrOutOfRange, "the cart has the maximum number of lines")

// ValueError reports a field whose value HINCRBY would reject. It matches ErrNotInteger.
// Its message omits Value.
type ValueError struct{ Field, Value string }

// Error implements error.
func (e *ValueError) Error() string { return rediskit.ErrNotInteger.Error() }

// Unwrap returns ErrNotInteger.
func (e *ValueError) Unwrap() error { return rediskit.ErrNotInteger }

// BoundError reports that Current + Delta would exceed Bound. It matches ErrOutOfRange.
// Its message omits Current, which is a stored value.
type BoundError struct{ Current, Delta, Bound int64 }

// Error implements error.
func (e *BoundError) Error() string {
	return fmt.Sprintf("%v: the result would exceed the bound %d", rediskit.ErrOutOfRange, e.Bound)
}

// Unwrap returns ErrOutOfRange.
func (e *BoundError) Unwrap() error { return rediskit.ErrOutOfRange }

// parseInteger parses the stored value of field as HINCRBY does. Unlike strconv.ParseInt, it
// rejects "+5", "007" and "-0".
func parseInteger(field, text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	var digits [20]byte
	if err != nil || string(strconv.AppendInt(digits[:0], n, 10)) != text {
		return 0, &ValueError{Field: field, Value: text}
	}
	return n, nil
}

// getFailedField returns the Field of a ValueError in err, or "".
func getFailedField(err error) string {
	if valueErr, ok := errors.AsType[*ValueError](err); ok {
		return valueErr.Field
	}
	return ""
}
