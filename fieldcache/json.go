package fieldcache

import (
	"encoding"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"reflect"
	"strings"
)

// JSON returns a codec that stores values in the format of encoding/json. A type that marshals
// and unmarshals itself always does so, even through pointer receivers. A stored null decodes only
// into a type that encodes as null, such as a pointer.
//
// [NewField] returns ErrInvalid, naming the field, if V contains any of the following outside a
// type that marshals and unmarshals itself, because its data would be lost:
//   - a struct whose fields are all unexported;
//   - a struct with a field beside an embedded type whose marshal or unmarshal method it inherits;
//   - two fields with the same JSON name, unless one shadows the other in Go;
//   - a non-empty interface type, or an embedded pointer that encoding/json cannot allocate.
func JSON[V any]() Codec[V] {
	valueType := reflect.TypeFor[V]()
	return jsonCodec[V]{typeErr: jsonTypeValidator{}.validateType(valueType, valueType.String())}
}

type jsonCodec[V any] struct{ typeErr error }

// checkedCodec is a codec that may be unable to store its type.
type checkedCodec interface{ check() error }

func (c jsonCodec[V]) check() error { return c.typeErr }

// jsonEncodeOptions is the v1 behaviour, except for types that unmarshal themselves. Disabling
// CallMethodsWithLegacySemantics for all types would also change how map keys are stored, and would
// call marshal methods whose output nothing can unmarshal.
var jsonEncodeOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), json.WithMarshalers(json.JoinMarshalers(
	json.MarshalToFunc(marshalByPointer[json.UnmarshalerFrom]),
	json.MarshalToFunc(marshalByPointer[json.Unmarshaler]),
	json.MarshalToFunc(marshalByPointer[encoding.TextUnmarshaler]),
)))

// marshalByPointer calls the marshal method of pointer, if it has one. v1 skips a pointer-receiver
// method if the value is not addressable, as a map element is not, but always calls the unmarshal method.
func marshalByPointer[T any](encoder *jsontext.Encoder, pointer T) error {
	switch any(pointer).(type) {
	case json.MarshalerTo, json.Marshaler, encoding.TextAppender, encoding.TextMarshaler:
		kind, length := encoder.StackIndex(encoder.StackDepth())
		isMapKey := kind == '{' && length%2 == 0
		return json.MarshalEncode(encoder, pointer, json.WithMarshalers(nil), jsonv1.CallMethodsWithLegacySemantics(isMapKey))
	}
	return errors.ErrUnsupported // Selects the default encoding.
}

func (c jsonCodec[V]) Encode(v V) (string, error) {
	data, err := json.Marshal(v, jsonEncodeOptions)
	return string(data), err
}

var errNull = errors.New("null is not a value of this type")

func (c jsonCodec[V]) Decode(text string) (v V, err error) {
	err = jsonv1.Unmarshal([]byte(text), &v)
	if err != nil || strings.TrimSpace(text) != "null" {
		return v, err
	}
	// Unmarshal ignores a null that V cannot represent.
	if encoded, err := c.Encode(v); err != nil || encoded != "null" {
		return v, errNull
	}
	return v, nil
}
