package fieldcache

import (
	"context"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// Value is a field and its new value, for [Cache.Write]. [Field.To] creates it.
type Value struct {
	field     *fieldName // nil in the zero Value
	text      string
	ttlMillis int64 // zero for no TTL
	err       error
}

// To returns v as the field's new value, with the TTL of the field's policy.
func (f *Field[V]) To(v V) Value {
	value := Value{field: &f.fieldName, err: f.err}
	if value.err == nil {
		value.text, value.err = f.encode(v)
	}
	if value.err == nil {
		value.ttlMillis, value.err = f.getTTLMillis(v)
	}
	return value
}

// SetIfAbsent is [Field.Set] if the field has no value. It reports whether it wrote.
func (f *Field[V]) SetIfAbsent(ctx context.Context, key string, v V) (wrote bool, err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.SetIfAbsent", key, f.name)
	defer span.End(&err)
	wrote, err = f.cache.writeValues(ctx, key, writeCondition{kind: ifAbsent, field: f.name}, []Value{f.To(v)})
	span.MarkRejectedUnless(wrote)
	return wrote, err
}

// Write is [Field.Set] for several fields of one hash, atomically. It returns ErrInvalid for no
// values, a value that does not encode, a duplicate field or more than MaxFields.
func (c *Cache) Write(ctx context.Context, key string, values ...Value) (err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Write", key, "")
	defer span.End(&err)
	if len(values) == 1 && values[0].field != nil {
		return c.setValue(ctx, key, values[0])
	}
	_, err = c.writeValues(ctx, key, writeCondition{}, values)
	return err
}

// WriteWhile is [Cache.Write] if the hash contains the field required, so that a slow request
// cannot recreate a session that has ended. It reports whether it wrote, and does not renew
// required. It returns ErrInvalid if required is nil or invalid.
func (c *Cache) WriteWhile(ctx context.Context, key string, required AnyField, values ...Value) (wrote bool, err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.WriteWhile", key, "")
	defer span.End(&err)
	if required == nil || required.getSpec() == nil {
		return false, fail.Invalid("required must not be nil")
	}
	spec := required.getSpec()
	if spec.err != nil {
		return false, spec.err
	}
	wrote, err = c.writeValues(ctx, key, writeCondition{kind: ifPresent, field: spec.name}, values)
	span.MarkRejectedUnless(wrote)
	return wrote, err
}

// writeCondition is what one field must satisfy for a write to apply. The zero value always holds.
type writeCondition struct {
	kind  conditionKind
	field string
	// expectedText is the [storedValue.text] that ifEqual requires.
	expectedText string
}

// conditionKind is the condition parameter of write.lua.
type conditionKind string

const (
	ifAbsent  conditionKind = "absent"
	ifPresent conditionKind = "present"
	ifEqual   conditionKind = "equal"
)

// writeValues validates and stores values, and reports whether condition held.
func (c *Cache) writeValues(ctx context.Context, key string, condition writeCondition, values []Value) (wrote bool, err error) {
	names, err := validateValues(values)
	if err != nil {
		return false, err
	}
	hasTTL := slices.ContainsFunc(values, func(value Value) bool { return value.ttlMillis > 0 })
	hasMixedTTLs := slices.ContainsFunc(values, func(value Value) bool { return value.ttlMillis != values[0].ttlMillis })
	err = c.applyChange([]string{key}, names, func() (err error) {
		wrote, err = c.sendOne(ctx, hasTTL, func(commands commandSet) (*writeOp, error) {
			if commands.hsetex && condition.kind == "" && !hasMixedTTLs && c.keyTTL == 0 {
				return writeByCommand, nil
			}
			return writeByScript.selectOp(commands)
		}, writeInput{Key: key, Args: writeArgs{c.keyTTL, condition, values}})
		return err
	})
	return wrote, err
}

// validateValues returns the field names of values, or ErrInvalid.
func validateValues(values []Value) ([]string, error) {
	if err := checkFieldCount("values", len(values)); err != nil {
		return nil, err
	}
	names, seen := make([]string, len(values)), make(map[string]bool, len(values))
	for i, value := range values {
		switch {
		case value.field == nil:
			return nil, fail.Invalid("values[%d] is the zero Value", i)
		case value.err != nil:
			return nil, value.err
		case seen[value.field.name]:
			return nil, fail.Invalid("values[%d] is a duplicate of field %q", i, rediskit.Shorten(value.field.name))
		}
		names[i], seen[value.field.name] = value.field.name, true
	}
	return names, nil
}

// writeArgs is the arguments of write.lua.
type writeArgs struct {
	keyTTL    int64
	condition writeCondition
	values    []Value
}

type (
	writeOp    = engine.Op[writeArgs, bool]
	writeInput = engine.Input[writeArgs]
)

var (
	// writeByCommand is setByHSetEx for several values with the same TTL.
	writeByCommand = &writeOp{
		Encode: func(r *engine.Request, in writeInput) {
			var key any = in.Key // Each conversion allocates.
			values := in.Args.values
			r.Args("hdel", key)
			for _, value := range values {
				r.Args(value.field.leaseFieldArg)
			}
			r.Then("hsetex", key)
			if ttl := values[0].ttlMillis; ttl > 0 {
				r.Args("px", ttl)
			}
			r.Args("fields", len(values))
			for _, value := range values {
				r.Args(value.field.nameArg, value.text)
			}
		},
		Decode: func(engine.Reply, writeInput) (bool, error) { return true, nil },
	}
	writeByScript = declareWriteScript("write", script.Definition{
		Source: script.Source{File: "write"},
		Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg, script.List},
	}, func() *writeOp {
		return &writeOp{
			Decode: decodeApplied[writeArgs],
			Encode: func(r *engine.Request, in writeInput) {
				condition := in.Args.condition
				r.Keys(in.Key).Args(in.Args.keyTTL, string(condition.kind), condition.field, condition.expectedText, 3*len(in.Args.values))
				for _, value := range in.Args.values {
					r.Args(value.field.nameArg, value.text, value.ttlMillis)
				}
			},
		}
	})
)
