package packed

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/rediskit/rediskit/internal/fail"
)

const (
	// MaxBits is the maximum size of a record: 128 KiB.
	MaxBits = 1 << 20
	// MaxFields is the maximum number of stored fields in a layout.
	MaxFields = 1000
)

// Layout maps each field of T to bits of a record. It is immutable and safe for concurrent use.
type Layout[T any] struct {
	*schema
	declared []*field // sorted by offset, including retired bits and the version field
}

var errZeroLayout = fail.Invalid("the layout must come from NewLayout, got a nil or zero Layout")

// NewLayout parses the tags of the struct type T. It returns ErrInvalid, naming the field, for a
// malformed tag, an overlap, a Go type that is too narrow for its bits, an exported field without
// a tag, or a layout that exceeds MaxBits or MaxFields.
func NewLayout[T any]() (*Layout[T], error) {
	declared, failedField, err := parseStruct(reflect.TypeFor[T]())
	if err != nil {
		return nil, fail.Op("packed.NewLayout", "", failedField, fail.Invalid("%v", err))
	}
	return &Layout[T]{newSchema(declared), declared}, nil
}

// parseStruct returns the fields that the tags of structType declare, sorted by offset.
func parseStruct(structType reflect.Type) (declared []*field, failedField string, err error) {
	if structType.Kind() != reflect.Struct {
		return nil, "", fmt.Errorf("type parameter T must be a struct, got %v", structType)
	}
	var nextOffset int64
	for i := range structType.NumField() {
		goField := structType.Field(i)
		tag, hasTag := goField.Tag.Lookup("packed")
		// Lookup does not find a malformed tag such as packed:u8, which must not exclude the field.
		mentionsPacked := strings.Contains(strings.ToLower(string(goField.Tag)), "packed")
		if !mentionsPacked && !goField.IsExported() && !goField.Anonymous || strings.TrimSpace(tag) == "-" {
			continue
		}
		if !hasTag {
			return nil, goField.Name, errors.New(`the field needs a tag such as packed:"u8", or packed:"-" to exclude it`)
		}
		f, err := parseTag(tag, nextOffset)
		if err == nil {
			err = validateGoField(&f, goField)
		}
		if err != nil {
			return nil, goField.Name, err
		}
		f.name, f.structIndex, nextOffset = goField.Name, i, f.getEnd()
		declared = append(declared, &f)
	}
	slices.SortStableFunc(declared, compareOffsets)
	if failedField, err = validateFields(declared); err == nil {
		failedField, err = normalizeSinceVersions(declared)
	}
	return declared, failedField, err
}

func validateGoField(f *field, goField reflect.StructField) error {
	switch {
	case !f.hasValue() && (goField.Name != "_" || f.retired && f.version != nil):
		return errors.New("retired and version= each require their own field named _")
	case !f.hasValue():
		return nil
	case !goField.IsExported():
		return errors.New("a stored field must be exported; for unused bits, name the field _ and add retired")
	}
	return validateGoType(f.bitRange, goField.Type)
}

func validateGoType(bits bitRange, goType reflect.Type) error {
	minValue, maxValue := bits.getLimits()
	var fits bool
	switch zero := reflect.Zero(goType); {
	case zero.CanInt():
		fits = !zero.OverflowInt(minValue) && !zero.OverflowInt(maxValue)
	case zero.CanUint():
		fits = minValue == 0 && !zero.OverflowUint(uint64(maxValue))
	case zero.Kind() == reflect.Bool:
		fits = minValue == 0 && maxValue == 1
	}
	if !fits {
		return fmt.Errorf("%v cannot represent every value of %s", goType, bits.formatType())
	}
	return nil
}

// validateFields checks the constraints between the fields of declared, which is sorted.
func validateFields(declared []*field) (failedField string, err error) {
	hasVersion, valueCount := false, 0
	for i, f := range declared {
		if i > 0 && f.overlaps(declared[i-1].bitRange) {
			return f.name, fmt.Errorf("%s overlaps %s (%s)", f.formatTag(), declared[i-1].name, declared[i-1].formatTag())
		}
		if f.version != nil && hasVersion {
			return f.name, fmt.Errorf("%s is a second version field", f.formatTag())
		}
		hasVersion = hasVersion || f.version != nil
		if f.hasValue() {
			valueCount++
		}
	}
	if valueCount == 0 || valueCount > MaxFields {
		return "", fmt.Errorf("a layout must have 1 to %d stored fields, got %d", MaxFields, valueCount)
	}
	return "", nil
}

// normalizeSinceVersions rejects a since that is later than the layout's version. It clears one
// of an earlier major version, because every record of the current major version has that field.
func normalizeSinceVersions(declared []*field) (failedField string, err error) {
	current := newSchema(declared).getVersion()
	for _, f := range declared {
		if cmp.Or(cmp.Compare(f.since.major, current.major), cmp.Compare(f.since.minor, current.minor)) > 0 {
			return f.name, fmt.Errorf("since=%v needs a version field of %[1]v or later", f.since)
		}
		if f.since.major < current.major {
			f.since = version{}
		}
	}
	return "", nil
}
