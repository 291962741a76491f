package packed

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

const (
	// MaxRange is the maximum number of elements that one [Array.Range] returns.
	MaxRange = 1 << 24
	// maxArrayBits is the maximum size of a Redis string: 512 MiB.
	maxArrayBits int64 = 1 << 32
)

// Array is a fixed-length array of integers of one type in one string. Index n is BITFIELD's
// offset #n, and an element that was never written is 0. It is safe for concurrent use.
type Array[V Integer] struct {
	client
	firstElement field
	length       int
}

// NewArray returns an Array of length elements. elementType is a type and an optional overflow
// mode, such as "u4" or "i12,saturate". It does no I/O. It returns ErrInvalid for a nil client, an
// invalid elementType or option, a V that is too narrow, or a length that is not positive or
// exceeds 512 MiB.
func NewArray[V Integer](rdb redis.UniversalClient, elementType string, length int, opts ...Option) (*Array[V], error) {
	const op = "packed.NewArray"
	element, err := parseElementType[V](elementType)
	if err != nil {
		return nil, fail.Op(op, "", "", fail.Invalid("elementType: %v", err))
	}
	if maxLength := maxArrayBits / element.width; length < 1 || int64(length) > maxLength {
		return nil, fail.Op(op, "", "", fail.Invalid("length must be from 1 to %d, got %d", maxLength, length))
	}
	c, err := newClient(rdb, opts)
	if err != nil {
		return nil, fail.Op(op, "", "", err)
	}
	return &Array[V]{c, element, length}, nil
}

func parseElementType[V Integer](text string) (field, error) {
	element, err := parseTag(text, 0)
	if err != nil {
		return field{}, err
	}
	if strings.ContainsAny(text, "@#") || element != (field{bitRange: element.bitRange, overflow: element.overflow}) {
		return field{}, fmt.Errorf("only a type and an overflow mode are allowed, got %.40q", text)
	}
	return element, validateGoType(element.bitRange, reflect.TypeFor[V]())
}

func (a *Array[V]) getElement(index int) *field {
	element := a.firstElement
	element.offset = int64(index) * element.width
	return &element
}

func (a *Array[V]) validateIndex(index int) error {
	if index < 0 || index >= a.length {
		return fail.With(rediskit.ErrOutOfRange, "index must be from 0 to %d, got %d", a.length-1, index)
	}
	return nil
}

// formatIndex returns the field name of an element in errors and traces.
func formatIndex(index int) string { return "#" + strconv.Itoa(index) }

var getElementOp = &engine.Op[bitRange, int64]{
	Kind: engine.Read,
	Encode: func(r *engine.Request, in engine.Input[bitRange]) {
		r.Args("bitfield_ro", in.Key, "get", in.Args.getTypeArg(), in.Args.offset)
	},
	Decode: func(reply engine.Reply, _ engine.Input[bitRange]) (int64, error) {
		values, err := engine.AsList(reply.Value, 1)
		if err != nil {
			return 0, err
		}
		return engine.As[int64](values[0])
	},
}

// Get returns the element at index. It returns ErrOutOfRange for an index outside the array.
func (a *Array[V]) Get(ctx context.Context, key string, index int) (value V, err error) {
	ctx, span := a.handle.Start(ctx, "packed.Array.Get", key, formatIndex(index))
	defer span.End(&err)
	if err := a.validateIndex(index); err != nil {
		return 0, err
	}
	stored, err := getElementOp.Do(ctx, a.handle, engine.Input[bitRange]{Key: key, Args: a.getElement(index).bitRange})
	return V(stored), err
}

// byteRange is inclusive, as in GETRANGE.
type byteRange struct{ first, last int64 }

var getRangeOp = newSizedOp(func() *engine.Op[byteRange, string] {
	return &engine.Op[byteRange, string]{
		Kind: engine.Read,
		Encode: func(r *engine.Request, in engine.Input[byteRange]) {
			r.Args("getrange", in.Key, in.Args.first, in.Args.last)
		},
		Decode: engine.DecodeValue[byteRange, string],
	}
})

// Range returns the elements with from <= index < to, in one atomic read. It returns
// ErrOutOfRange for a range outside the array, and ErrInvalid if from is greater than to or the
// range is longer than MaxRange.
func (a *Array[V]) Range(ctx context.Context, key string, from, to int) (values []V, err error) {
	ctx, span := a.handle.Start(ctx, "packed.Array.Range", key, "")
	defer span.End(&err)
	switch {
	case from > to:
		return nil, fail.Invalid("from %d is greater than to %d", from, to)
	case from < 0 || to > a.length:
		return nil, fail.With(rediskit.ErrOutOfRange, "from and to must be from 0 to %d, got %d and %d", a.length, from, to)
	case to-from > MaxRange:
		return nil, fail.Invalid("to - from must be <= MaxRange (%d), got %d", MaxRange, to-from)
	case from == to:
		return nil, nil
	}
	element := a.getElement(from).bitRange
	bytes := byteRange{element.offset / 8, (a.getElement(to).offset - 1) / 8}
	data, err := getRangeOp.selectBySize(bytes.last-bytes.first+1).Do(ctx, a.handle, engine.Input[byteRange]{Key: key, Args: bytes})
	if err != nil {
		return nil, err
	}
	values = make([]V, to-from)
	for i := range values {
		values[i] = V(element.readValue(data, bytes.first))
		element.offset += element.width
	}
	return values, nil
}

// Set stores value at index. It returns ErrOutOfRange for a value that does not fit, or an index
// outside the array.
func (a *Array[V]) Set(ctx context.Context, key string, index int, value V) error {
	_, err := a.updateElement(ctx, "packed.Array.Set", key, index, newSetChange(a.getElement(index), value), nil)
	return err
}

// Add adds delta to the element at index, and returns its new value. It returns ErrOutOfRange for
// an index outside the array, and for an overflow unless the element type has saturate or wrap.
func (a *Array[V]) Add(ctx context.Context, key string, index int, delta int64) (V, error) {
	return a.updateElement(ctx, "packed.Array.Add", key, index, newAddChange(a.getElement(index), delta), nil)
}

// AddOnce is Add with the request id semantics and errors of [Store.UpdateOnce].
func (a *Array[V]) AddOnce(ctx context.Context, key string, index int, delta int64, id string) (V, error) {
	return a.updateElement(ctx, "packed.Array.AddOnce", key, index, newAddChange(a.getElement(index), delta), &engine.Once{ID: id})
}

func (a *Array[V]) updateElement(ctx context.Context, opName, key string, index int, c change, once *engine.Once) (value V, err error) {
	ctx, span := a.handle.Start(ctx, opName, key, formatIndex(index))
	defer span.End(&err)
	if err := a.validateIndex(index); err != nil {
		return 0, err
	}
	s := newSchema([]*field{c.field})
	s.firstByte = c.field.offset / 8
	result, err := a.applyChanges(ctx, key, s, []change{c}, arrayFingerprintName, once)
	if err != nil {
		return 0, err
	}
	return V(s.decodeValue(0, result.words, 0)), nil
}
