package packed

import (
	"reflect"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
)

// Integer is any integer type.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Op is one operation of [Store.Update].
type Op[T any] struct{ change }

// change adds operand to field if isAdd is true, and otherwise sets field to operand.
type change struct {
	field        *field
	operand      int64
	isAdd        bool
	exceedsInt64 bool // The value to set is unsigned and greater than math.MaxInt64.
}

func newSetChange[V Integer](f *field, value V) change {
	return change{field: f, operand: int64(value), exceedsInt64: value > 0 && int64(value) < 0}
}

func newAddChange(f *field, delta int64) change { return change{field: f, operand: delta, isAdd: true} }

// newRangeError omits the value, which is user data.
func (f *field) newRangeError() error {
	minValue, maxValue := f.getLimits()
	return fail.With(rediskit.ErrOutOfRange, "a value of %s must be from %d to %d", f.formatType(), minValue, maxValue)
}

// Selector is a [Field] or a [Flag].
type Selector[T any] interface{ getField(T) *field }

// Field is a typed handle for one integer field of T.
type Field[T any, V Integer] struct{ field *field }

// NewField returns the handle for the Go field with the given name. It returns ErrInvalid if the
// layout stores no such field, or if V and the field have different underlying types.
func NewField[V Integer, T any](l *Layout[T], name string) (Field[T, V], error) {
	f, err := l.findField(name, reflect.TypeFor[V]().Kind())
	return Field[T, V]{f}, fail.Op("packed.NewField", "", name, err)
}

// Add returns an operation that adds delta to the field. An overflow fails the update, unless the
// field's tag has saturate or wrap.
func (f Field[T, V]) Add(delta int64) Op[T] { return Op[T]{newAddChange(f.field, delta)} }

// Set returns an operation that stores value. A value that does not fit fails the update, in
// every overflow mode.
func (f Field[T, V]) Set(value V) Op[T] { return Op[T]{newSetChange(f.field, value)} }

func (f Field[T, V]) getField(T) *field { return f.field }

// Flag is a handle for one bool field of T.
type Flag[T any] struct{ field *field }

// NewFlag is [NewField] for a bool field, with the same errors.
func NewFlag[T any](l *Layout[T], name string) (Flag[T], error) {
	f, err := l.findField(name, reflect.Bool)
	return Flag[T]{f}, fail.Op("packed.NewFlag", "", name, err)
}

// Set returns an operation that stores value.
func (f Flag[T]) Set(value bool) Op[T] {
	if value {
		return Op[T]{newSetChange(f.field, 1)}
	}
	return Op[T]{newSetChange(f.field, 0)}
}

func (f Flag[T]) getField(T) *field { return f.field }

func (l *Layout[T]) findField(name string, kind reflect.Kind) (*field, error) {
	if l == nil || l.schema == nil {
		return nil, errZeroLayout
	}
	for _, f := range l.fields {
		if f.name != name {
			continue
		}
		if goType := reflect.TypeFor[T]().Field(f.structIndex).Type; goType.Kind() != kind {
			return nil, fail.Invalid("the field has type %v, but the handle has type %v", goType, kind)
		}
		return f, nil
	}
	return nil, fail.Invalid("%v has no stored field with this name", reflect.TypeFor[T]())
}
