package packed

import (
	"math"
	"reflect"

	"github.com/rediskit/rediskit/internal/fail"
)

// Encode returns the bytes that [Store.Set] would store in a new key. It returns ErrOutOfRange
// for a value that does not fit its bits.
func (l *Layout[T]) Encode(record T) ([]byte, error) {
	values, failedField, err := l.extractValues(record)
	if err != nil {
		return nil, fail.Op("packed.Encode", "", failedField, err)
	}
	return l.encodeValues("", values), nil
}

// Decode decodes the bytes of a record. As in Redis, bits beyond the end of data are 0. It
// returns ErrCorrupt for a record with another major version.
func (l *Layout[T]) Decode(data []byte) (T, error) {
	record, err := l.decodeBytes[T](string(data[:min(int64(len(data)), l.getEndByte())]), true)
	return record, fail.Op("packed.Decode", "", "", err)
}

// extractValues returns the value in record of each of l.fields.
func (l *Layout[T]) extractValues(record T) (values []int64, failedField string, err error) {
	values = make([]int64, len(l.fields))
	structValue := reflect.ValueOf(&record).Elem()
	for i, f := range l.fields {
		fitsInt64 := true
		switch goField := structValue.Field(f.structIndex); {
		case goField.CanInt():
			values[i] = goField.Int()
		case goField.CanUint():
			values[i], fitsInt64 = int64(goField.Uint()), goField.Uint() <= math.MaxInt64
		case goField.Bool():
			values[i] = 1
		}
		if !fitsInt64 || !f.canStore(values[i]) {
			return nil, f.name, f.newRangeError()
		}
	}
	return values, "", nil
}

// decodeBytes returns a T with s.fields set from data, or to their defaults if found is false.
func (s *schema) decodeBytes[T any](data string, found bool) (T, error) {
	if !found {
		return s.decodeWords[T](nil)
	}
	return s.decodeWords[T](s.appendWordsFromBytes(make([]int64, 0, 8), data))
}

// decodeWords returns a T with s.fields set from words, or to their defaults if words is nil.
func (s *schema) decodeWords[T any](words []int64) (record T, err error) {
	minorVersion, err := s.decodeMinorVersion(words)
	if err != nil {
		return record, err
	}
	structValue := reflect.ValueOf(&record).Elem()
	for i, f := range s.fields {
		switch goField, value := structValue.Field(f.structIndex), s.decodeValue(i, words, minorVersion); {
		case goField.CanUint():
			goField.SetUint(uint64(value))
		case goField.CanInt():
			goField.SetInt(value)
		default:
			goField.SetBool(value != 0)
		}
	}
	return record, nil
}
