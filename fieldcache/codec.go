package fieldcache

import (
	"fmt"
	"strconv"

	"github.com/rediskit/rediskit"
)

// Codec converts values to and from their stored bytes. It must be safe for concurrent use. A
// call wraps the codec's error but omits its text, which may contain a value.
type Codec[V any] interface {
	Encode(V) (string, error)
	Decode(string) (V, error)
}

type funcCodec[V any] struct {
	encode func(V) (string, error)
	decode func(string) (V, error)
}

func (c funcCodec[V]) Encode(v V) (string, error)    { return c.encode(v) }
func (c funcCodec[V]) Decode(text string) (V, error) { return c.decode(text) }

// String returns a codec that stores strings unchanged.
func String() Codec[string] {
	identity := func(text string) (string, error) { return text, nil }
	return funcCodec[string]{identity, identity}
}

// Bytes returns a codec that stores byte slices unchanged.
func Bytes() Codec[[]byte] {
	return funcCodec[[]byte]{
		func(v []byte) (string, error) { return string(v), nil },
		func(text string) ([]byte, error) { return []byte(text), nil },
	}
}

// Int64 returns a codec that stores integers in decimal.
func Int64() Codec[int64] {
	return funcCodec[int64]{
		func(v int64) (string, error) { return strconv.FormatInt(v, 10), nil },
		func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) },
	}
}

// codecError wraps a codec's error without including its text.
type codecError struct{ sentinel, cause error }

func (e *codecError) Error() string {
	return fmt.Sprintf("%v: the codec returned an error of type %T", e.sentinel, e.cause)
}

func (e *codecError) Unwrap() []error { return []error{e.sentinel, e.cause} }

// encode returns the text to store for v, or ErrInvalid.
func (f *Field[V]) encode(v V) (string, error) {
	text, err := f.codec.Encode(v)
	if err != nil {
		return "", &codecError{rediskit.ErrInvalid, err}
	}
	return escapeValue(text), nil
}

// decode reverses encode, or returns ErrCorrupt.
func (f *Field[V]) decode(text string) (V, error) {
	v, err := f.codec.Decode(unescapeValue(text))
	if err != nil {
		var zero V
		return zero, &codecError{rediskit.ErrCorrupt, err}
	}
	return v, nil
}
