package fieldcache

import (
	"context"
	"slices"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// Target is a field and the destination of its value, for [Cache.Read]. [Field.Into] creates it.
type Target struct {
	field     *fieldSpec // nil in the zero Target
	setResult func(ctx context.Context, key string, value storedValue) error
}

// Into returns a Target that stores the field's value in dst.
func (f *Field[V]) Into(dst *Result[V]) Target {
	if dst == nil {
		return Target{}
	}
	return Target{&f.fieldSpec, func(ctx context.Context, key string, value storedValue) (err error) {
		dst.Value, dst.Found, err = f.decodeAndReport(ctx, key, value)
		return err
	}}
}

// Read is [Field.Get] for several fields of one hash, atomically. It returns ErrCorrupt for the
// first value that does not decode, and still sets the other targets. It returns ErrInvalid for
// no targets, a zero Target or more than MaxFields.
func (c *Cache) Read(ctx context.Context, key string, targets ...Target) (err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Read", key, "")
	defer span.End(&err)
	if err := checkFieldCount("targets", len(targets)); err != nil {
		return err
	}
	// A field in several targets is read once, and renewed with the longest of their TTLs.
	args := readArgs{keyTTL: c.keyTTL, fields: make([]string, 0, len(targets)), ttls: make([]int64, 0, len(targets))}
	indexByName, needsFieldTTL := make(map[string]int, len(targets)), false
	for i, target := range targets {
		field := target.field
		if field == nil {
			return fail.Invalid("targets[%d] is the zero Target, or its dst is nil", i)
		}
		if field.err != nil {
			return field.err
		}
		index, isDuplicate := indexByName[field.name]
		if !isDuplicate {
			index = len(args.fields)
			indexByName[field.name] = index
			args.fields, args.ttls = append(args.fields, field.name), append(args.ttls, 0)
		}
		if field.sliding {
			args.ttls[index] = max(args.ttls[index], field.ttlMillis)
		}
		needsFieldTTL = needsFieldTTL || !field.forever
	}

	values, err := c.readFields(ctx, key, args, needsFieldTTL)
	if err != nil {
		return err
	}
	for _, target := range targets {
		decodeErr := target.setResult(ctx, key, values[indexByName[target.field.name]])
		if decodeErr != nil && err == nil {
			span.Field, err = target.field.name, decodeErr
		}
	}
	return err
}

// readArgs is the arguments of read.lua.
type readArgs struct {
	keyTTL int64
	fields []string
	// ttls contains each field's new TTL in ms, or zero if the field is not renewed.
	ttls []int64
}

type (
	readOp    = engine.Op[readArgs, []storedValue]
	readInput = engine.Input[readArgs]
)

var (
	readByCommand = &readOp{
		Kind:   engine.Read,
		Encode: func(r *engine.Request, in readInput) { r.Args("hmget", in.Key).Strings(in.Args.fields) },
		Decode: func(reply engine.Reply, in readInput) ([]storedValue, error) {
			return parseList(reply.Value, len(in.Args.fields), parsePlainValue)
		},
	}
	readByScript = declareWriteScript("read", script.Definition{
		Source: script.Source{File: "read"},
		Params: []script.Param{script.Key, script.Arg, script.List, script.List},
	}, func() *readOp {
		return &readOp{
			Kind: engine.Idempotent,
			Encode: func(r *engine.Request, in readInput) {
				count := len(in.Args.fields)
				r.Keys(in.Key).Args(in.Args.keyTTL, count).Strings(in.Args.fields).Args(count)
				for _, ttl := range in.Args.ttls {
					r.Args(ttl)
				}
			},
			Decode: func(reply engine.Reply, in readInput) ([]storedValue, error) {
				return parseList(reply.Value, len(in.Args.fields), parseScriptValue)
			},
		}
	})
)

func (c *Cache) readFields(ctx context.Context, key string, args readArgs, needsFieldTTL bool) (values []storedValue, err error) {
	var renewedFields []string
	for i, ttl := range args.ttls {
		if ttl > 0 {
			renewedFields = append(renewedFields, args.fields[i])
		}
	}
	if len(renewedFields) == 0 {
		return c.sendOne(ctx, needsFieldTTL, func(commands commandSet) (*readOp, error) {
			if commands.scriptedReads {
				return readByScript.selectOp(commands)
			}
			return readByCommand, nil
		}, readInput{Key: key, Args: args})
	}
	renewalErr := c.applyChange([]string{key}, renewedFields, func() (err error) {
		values, err = c.sendOne(ctx, true, readByScript.selectOp, readInput{Key: key, Args: args})
		return err
	})
	if renewalErr == nil || !goredis.IsOutOfMemory(renewalErr) {
		return values, renewalErr
	}
	// A server at maxmemory rejects the renewals but still serves reads.
	values, err = c.readFields(ctx, key, readArgs{fields: args.fields, ttls: slices.Repeat([]int64{0}, len(args.ttls))}, true)
	for i, value := range values {
		if value.found && args.ttls[i] > 0 {
			c.emit(ctx, Event{Kind: RenewalFailed, Key: key, Field: args.fields[i], Err: renewalErr})
		}
	}
	return values, err
}
