package fieldcache

import (
	"cmp"
	"encoding"
	"encoding/json/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/rediskit/rediskit/internal/fail"
)

// The interfaces through which a type encodes and decodes itself, in order of precedence.
var (
	marshalInterfaces = []reflect.Type{
		reflect.TypeFor[json.MarshalerTo](), reflect.TypeFor[json.Marshaler](),
		reflect.TypeFor[encoding.TextAppender](), reflect.TypeFor[encoding.TextMarshaler](),
	}
	unmarshalInterfaces = []reflect.Type{
		reflect.TypeFor[json.UnmarshalerFrom](), reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

// jsonTypeValidator finds the types that [JSON] rejects. It is the set of types already visited.
type jsonTypeValidator map[reflect.Type]bool

// validateType returns ErrInvalid if a value of type t would lose data. path names t in the error.
func (visited jsonTypeValidator) validateType(t reflect.Type, path string) error {
	if visited[t] {
		return nil
	}
	visited[t] = true

	marshaler, unmarshaler := findInterface(t, marshalInterfaces), findInterface(t, unmarshalInterfaces)
	for _, implemented := range []reflect.Type{unmarshaler, marshaler} {
		if embedded, isPromoted := findPromotingField(t, implemented); isPromoted {
			for field := range t.Fields() {
				if field.Name != embedded.Name && isJSONField(field) {
					return fail.Invalid("JSON would lose the field %s.%s, because %v inherits %s from its embedded field %s",
						path, field.Name, t, implemented.Method(0).Name, embedded.Name)
				}
			}
			if embedded.Type.Kind() == reflect.Pointer && implemented == unmarshaler {
				return fail.Invalid("JSON cannot decode %s.%s, because it would call %s on that nil embedded pointer",
					path, embedded.Name, unmarshaler.Method(0).Name)
			}
			return visited.validateType(embedded.Type, path+"."+embedded.Name)
		}
	}
	if marshaler != nil && unmarshaler != nil {
		return nil
	}
	switch t.Kind() {
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fail.Invalid("JSON cannot decode %s, which has the non-empty interface type %v", path, t)
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return visited.validateType(t.Elem(), path)
	case reflect.Struct:
		return visited.validateStruct(t, path)
	}
	return nil
}

// jsonMember is a struct field, and its position among the embedded structs of the outermost one.
type jsonMember struct {
	reflect.StructField
	path  string
	depth int
}

// validateStruct visits the fields of t breadth-first, as encoding/json does.
func (visited jsonTypeValidator) validateStruct(t reflect.Type, path string) error {
	queue := []jsonMember{{StructField: reflect.StructField{Type: t}, path: path}}
	depthByType, memberByName := map[reflect.Type]int{t: 0}, map[string]jsonMember{}
	for ; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		structType := dereference(parent.Type)
		fields := slices.Collect(structType.Fields())
		if !slices.ContainsFunc(fields, isJSONField) && slices.ContainsFunc(fields, func(field reflect.StructField) bool { return !isIgnoredField(field) }) {
			return fail.Invalid("JSON would store nothing of %s: %v has only unexported fields, and no usable marshal and unmarshal methods", parent.path, structType)
		}
		for _, field := range fields {
			if !isJSONField(field) {
				continue
			}
			member, fieldType := jsonMember{field, parent.path + "." + field.Name, parent.depth + 1}, dereference(field.Type)
			if !field.IsExported() && field.Type.Kind() == reflect.Pointer {
				return fail.Invalid("JSON cannot decode %s, which is an embedded pointer to an unexported struct", member.path)
			}
			tagName, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Anonymous && tagName == "" && fieldType.Kind() == reflect.Struct {
				// A type that was embedded at a smaller depth is shadowed, which also ends recursion.
				if depth, isRepeated := depthByType[fieldType]; !isRepeated || depth == member.depth {
					queue, depthByType[fieldType] = append(queue, member), member.depth
				}
				continue
			}
			name := cmp.Or(tagName, field.Name)
			if first, isDuplicate := memberByName[name]; isDuplicate {
				if first.depth < member.depth && first.Name == field.Name {
					continue
				}
				return fail.Invalid("JSON would lose the field %s, because %s also has the JSON name %q", member.path, first.path, name)
			}
			memberByName[name] = member
			if err := visited.validateType(field.Type, member.path); err != nil {
				return err
			}
		}
	}
	return nil
}

// isIgnoredField reports whether field is evidently not meant to be stored.
func isIgnoredField(field reflect.StructField) bool {
	return field.Tag.Get("json") == "-" || field.Name == "_" || field.Anonymous && dereference(field.Type).PkgPath() == "sync"
}

// isJSONField reports whether field is meant to be stored, and visible to encoding/json.
func isJSONField(field reflect.StructField) bool {
	return !isIgnoredField(field) && (field.IsExported() || field.Anonymous && dereference(field.Type).Kind() == reflect.Struct)
}

func dereference(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// findInterface returns the first of interfaces that a pointer to t implements, or nil.
func findInterface(t reflect.Type, interfaces []reflect.Type) reflect.Type {
	if i := slices.IndexFunc(interfaces, reflect.PointerTo(t).Implements); i >= 0 {
		return interfaces[i]
	}
	return nil
}

// findPromotingField returns the embedded field from which t inherits the one method of
// implemented, which may be nil.
func findPromotingField(t, implemented reflect.Type) (field reflect.StructField, isPromoted bool) {
	if implemented == nil || t.Kind() != reflect.Struct {
		return field, false
	}
	// Package reflect does not distinguish promoted methods from declared ones, but the compiler
	// generates a wrapper for each promoted method.
	for _, receiver := range []reflect.Type{t, reflect.PointerTo(t)} {
		if method, exists := receiver.MethodByName(implemented.Method(0).Name); exists {
			pc := method.Func.Pointer()
			if file, _ := runtime.FuncForPC(pc).FileLine(pc); file != "<autogenerated>" {
				return field, false
			}
		}
	}
	for field := range t.Fields() {
		if field.Anonymous && (field.Type.Implements(implemented) || reflect.PointerTo(field.Type).Implements(implemented)) {
			return field, true
		}
	}
	return field, false
}
