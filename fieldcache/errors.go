package fieldcache

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/loadgroup"
)

// PanicError reports a panic or a call of [runtime.Goexit] during a load: in the loader, the
// codec, the TTL function, or a method of the loader's error.
type PanicError struct {
	// Value is the argument of panic, or nil for runtime.Goexit.
	Value any
	Stack []byte
}

// Error implements error. Unless the Go runtime raised the panic, the text has only the type of
// Value, which may contain a cached value or a key.
func (e *PanicError) Error() string { return "the loader panicked: " + describePanic(e.Value) }

func describePanic(value any) string {
	switch value.(type) {
	case nil:
		return "runtime.Goexit was called"
	case runtime.Error:
		return fmt.Sprint(value)
	}
	return fmt.Sprintf("a value of type %T", value)
}

// exportPanicError converts the panic error of loadgroup, and returns any other error unchanged.
func exportPanicError(err error) error {
	if internal, isPanic := err.(*loadgroup.PanicError); isPanic { //nolint:errorlint // loadgroup does not wrap it.
		return (*PanicError)(internal)
	}
	return err
}

// maxBatchErrorLength limits the text of a batchError, in bytes. An observer gets the error once
// for each key, so a text that lists the keys would make logging it quadratic.
const maxBatchErrorLength = 1024

// batchError is the error of a batch loader. An OpError shortens only its
// own key in the text, and batchError shortens the others.
type batchError struct {
	cause error
	// isPartlyNotFound is set if cause joins ErrNotFound with another failure. It is then unknown
	// which of the omitted keys exist, so the batchError does not match ErrNotFound.
	isPartlyNotFound bool
	// The functions cache their results, which take time linear in the number of keys.
	getText       func() string
	getEventError func() error
}

func newBatchError(cause error, keys []string) *batchError {
	e := &batchError{cause: cause, isPartlyNotFound: errors.Is(cause, rediskit.ErrNotFound) && joinsOtherFailure(cause)}
	e.getText = sync.OnceValue(func() string {
		text := redactKeys(fmt.Sprint(cause), keys)
		if len(text) > maxBatchErrorLength {
			return strings.ToValidUTF8(text[:maxBatchErrorLength], "") + "..."
		}
		return text
	})
	e.getEventError = sync.OnceValue(func() error { return redactCodecError(e) })
	return e
}

func (e *batchError) Error() string { return e.getText() }

func (e *batchError) Unwrap() error {
	if e.isPartlyNotFound {
		return nil // Is and As still examine cause.
	}
	return e.cause
}

func (e *batchError) Is(target error) bool {
	return e.isPartlyNotFound && !errors.Is(target, rediskit.ErrNotFound) && errors.Is(e.cause, target)
}

func (e *batchError) As(target any) bool { return e.isPartlyNotFound && errors.As(e.cause, target) }

var joinedErrorType = reflect.TypeOf(errors.Join(errors.ErrUnsupported))

// joinsOtherFailure reports whether err wraps a result of errors.Join with an element that does not
// match ErrNotFound. It ignores fmt.Errorf with several %w verbs, which describes one failure.
func joinsOtherFailure(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if list, isList := err.(interface{ Unwrap() []error }); isList {
			isJoin := reflect.TypeOf(err) == joinedErrorType
			return slices.ContainsFunc(list.Unwrap(), func(element error) bool {
				return isJoin && !errors.Is(element, rediskit.ErrNotFound) || joinsOtherFailure(element)
			})
		}
	}
	return false
}

// redactKeys applies rediskit.Shorten to each occurrence in text of a segment of keys.
func redactKeys(text string, keys []string) string {
	var replacements []string
	for _, key := range keys {
		for segment := range strings.SplitSeq(key, ":") {
			if short := rediskit.Shorten(segment); short != segment {
				replacements = append(replacements, segment, short)
			}
		}
	}
	return strings.NewReplacer(replacements...).Replace(text)
}

// redactCodecError replaces an error that wraps a codec's error, which may quote a value, with
// its sentinel.
func redactCodecError(err error) error {
	if codecErr, found := errors.AsType[*codecError](err); found {
		return codecErr.sentinel
	}
	return err
}
