package counter

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// GetStruct reads the fields that the `redis:"name"` tags of the struct T declare, with one HMGET.
// As in go-redis, options after a comma are ignored, and so is a Go field without a name in its
// tag or with the tag "-". The fields of embedded structs are included. An absent field is 0.
//
// It returns a [*ValueError] for a value that is not an integer, and ErrOutOfRange for one that
// does not fit its Go field; the OpError names the field. It returns ErrInvalid if T is not a
// struct, has no tagged field, or has a tagged field that is not an exported integer.
func (h *Hash) GetStruct[T any](ctx context.Context, key string) (result T, err error) {
	ctx, span := h.engine.Start(ctx, "counter.GetStruct", key, "")
	defer span.End(&err)
	layout := getStructLayout(reflect.TypeFor[T]())
	if layout.err != nil {
		return result, layout.err
	}
	values, err := getStructOp.Do(ctx, h.engine, engine.Input[*structLayout]{Key: key, Args: layout})
	if err != nil {
		return result, err
	}
	var decoded T
	target := reflect.ValueOf(&decoded).Elem()
	for i, value := range values {
		if text, exists := value.(string); exists {
			if err := setIntegerField(target.FieldByIndex(layout.indexes[i]), layout.fields[i], text); err != nil {
				span.Field = layout.fields[i]
				return result, err
			}
		}
	}
	return decoded, nil
}

var getStructOp = &engine.Op[*structLayout, []any]{
	Kind: engine.Read, Coalesce: engine.CoalesceIdentical,
	Encode: func(r *engine.Request, in engine.Input[*structLayout]) {
		r.Args("hmget", in.Key).Strings(in.Args.fields)
	},
	Decode: func(reply engine.Reply, in engine.Input[*structLayout]) ([]any, error) {
		return engine.AsList(reply.Value, len(in.Args.fields))
	},
}

// setIntegerField stores the value text of the hash field in target.
func setIntegerField(target reflect.Value, field, text string) error {
	value, err := parseInteger(field, text)
	switch {
	case err != nil:
		return err
	case target.CanInt() && !target.OverflowInt(value):
		target.SetInt(value)
	case target.CanUint() && value >= 0 && !target.OverflowUint(uint64(value)):
		target.SetUint(uint64(value))
	default:
		return fail.With(rediskit.ErrOutOfRange, "the stored value does not fit in %v", target.Type())
	}
	return nil
}

// structLayout maps hash fields to the fields of a struct type. It is immutable once built.
type structLayout struct {
	// fields[i] is the name in the hash of the Go field with the index path indexes[i].
	fields  []string
	indexes [][]int
	// err is ErrInvalid if GetStruct does not accept the type.
	err error
}

var structLayouts sync.Map // reflect.Type to *structLayout

func getStructLayout(structType reflect.Type) *structLayout {
	cached, exists := structLayouts.Load(structType)
	if !exists {
		layout := new(structLayout)
		if structType.Kind() != reflect.Struct {
			layout.err = fail.Invalid("T must be a struct, got %v", structType)
		} else if layout.err = layout.addFields(structType, nil); layout.err == nil && len(layout.fields) == 0 {
			layout.err = fail.Invalid(`%v has no field with a redis:"name" tag`, structType)
		}
		cached, _ = structLayouts.LoadOrStore(structType, layout)
	}
	return cached.(*structLayout) //nolint:errcheck // The map contains no other type.
}

// redisTagPattern also matches misspellings that reflect.StructTag ignores, such as `Redis: "a"`.
var redisTagPattern = regexp.MustCompile(`(?i)(^|[\s,])redis\s*[:=]`)

// addFields adds the tagged fields of structType, whose own index path is parentIndex.
func (l *structLayout) addFields(structType reflect.Type, parentIndex []int) error {
	hasRedisTag := func(field reflect.StructField) bool { return redisTagPattern.MatchString(string(field.Tag)) }
	for field := range structType.Fields() {
		tag, isTagged := field.Tag.Lookup("redis")
		name, _, _ := strings.Cut(tag, ",")
		index, kind := slices.Concat(parentIndex, field.Index), field.Type.Kind()
		switch {
		case tag == "-":
		case !isTagged && hasRedisTag(field), name != strings.TrimSpace(name):
			return fail.Invalid(`%v.%s: the tag must have the form redis:"name", got %s`, structType, field.Name, field.Tag)
		case name != "":
			if !field.IsExported() || kind < reflect.Int || kind > reflect.Uint64 {
				return fail.Invalid("%v.%s: a tagged field must be an exported integer, got %s %v", structType, field.Name, field.Name, field.Type)
			}
			l.fields, l.indexes = append(l.fields, name), append(l.indexes, index)
		case field.Anonymous && kind == reflect.Struct:
			if err := l.addFields(field.Type, index); err != nil {
				return err
			}
		case field.Anonymous && kind == reflect.Pointer && field.Type.Elem().Kind() == reflect.Struct:
			if slices.ContainsFunc(reflect.VisibleFields(field.Type.Elem()), hasRedisTag) {
				return fail.Invalid("%v.%s: a struct with redis tags must be embedded by value, got %v", structType, field.Name, field.Type)
			}
		}
	}
	return nil
}
