package fieldcache

import (
	"context"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// Set stores v and its TTL atomically, and invalidates any load in progress. It returns
// ErrInvalid if v does not encode. If the value was stored but the invalidation failed, as under
// an ACL that denies HDEL, it returns ErrOutcomeUnknown together with the cause.
func (f *Field[V]) Set(ctx context.Context, key string, v V) (err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.Set", key, f.name)
	defer span.End(&err)
	return f.cache.setValue(ctx, key, f.To(v))
}

func (c *Cache) setValue(ctx context.Context, key string, value Value) error {
	if value.err != nil {
		return value.err
	}
	hasTTL := value.ttlMillis > 0
	return c.applyChange([]string{key}, []string{value.field.name}, func() error {
		_, err := c.sendOne(ctx, hasTTL, func(commands commandSet) (*setOp, error) { return c.selectSetOp(commands, hasTTL) }, c.newSetInput(key, value))
		return err
	})
}

// setArgs is the arguments of set.lua. The TTLs are in ms, and zero means none.
type setArgs struct {
	field            *fieldName
	text             string
	fieldTTL, keyTTL int64
}

type (
	setOp    = engine.Op[setArgs, struct{}]
	setInput = engine.Input[setArgs]
)

func (c *Cache) newSetInput(key string, value Value) setInput {
	return setInput{Key: key, Field: value.field.name, Args: setArgs{value.field, value.text, value.ttlMillis, c.keyTTL}}
}

// setByHSetEx and setByHSet need no MULTI, because they delete the lease field first. A load that
// acquires a lease between the two commands reads a source that the writer has already updated.
var (
	setByHSetEx = &setOp{
		Coalesce: engine.CoalesceOverwrite, Decode: ignoreReply[setArgs],
		Encode: func(r *engine.Request, in setInput) {
			var key any = in.Key // Each conversion allocates.
			r.Args("hdel", key, in.Args.field.leaseFieldArg).Then("hsetex", key)
			if in.Args.fieldTTL > 0 {
				r.Args("px", in.Args.fieldTTL)
			}
			r.Args("fields", 1, in.Args.field.nameArg, in.Args.text)
		},
	}
	setByHSet = &setOp{
		Coalesce: engine.CoalesceOverwrite, Decode: ignoreReply[setArgs],
		Encode: func(r *engine.Request, in setInput) {
			var key any = in.Key
			r.Args("hdel", key, in.Args.field.leaseFieldArg).Then("hset", key, in.Args.field.nameArg, in.Args.text)
		},
	}
	setByMultiMillis  = newSetByMulti(ttlCommands{hpexpire: true})
	setByMultiSeconds = newSetByMulti(ttlCommands{})

	setByScript = declareWriteScript("set", script.Definition{
		Source: script.Source{File: "set"},
		Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg},
	}, func() *setOp {
		return &setOp{
			Coalesce: engine.CoalesceOverwrite, Decode: ignoreReply[setArgs],
			Encode: func(r *engine.Request, in setInput) {
				r.Keys(in.Key).Args(in.Args.keyTTL, in.Args.field.nameArg, in.Args.text, in.Args.fieldTTL)
			},
		}
	})
)

// newSetByMulti returns the fallback for HSETEX.
func newSetByMulti(commands ttlCommands) *setOp {
	var expireCommand any = commands.getExpireCommand()
	return &setOp{
		Coalesce: engine.CoalesceOverwrite, Atomic: true, Decode: ignoreReply[setArgs],
		Encode: func(r *engine.Request, in setInput) {
			var key any = in.Key
			field := in.Args.field
			r.Args("hset", key, field.nameArg, in.Args.text).
				Then(expireCommand, key, commands.toExpireUnit(in.Args.fieldTTL), "fields", 1, field.nameArg).
				Then("hdel", key, field.leaseFieldArg)
		},
	}
}

func (c *Cache) selectSetOp(commands commandSet, hasTTL bool) (*setOp, error) {
	switch {
	case c.keyTTL > 0:
		return setByScript.selectOp(commands)
	case commands.hsetex:
		return setByHSetEx, nil
	case !hasTTL:
		return setByHSet, nil
	case commands.multi && commands.hpexpire:
		return setByMultiMillis, nil
	case commands.multi:
		return setByMultiSeconds, nil
	}
	return setByScript.ops[commands.ttlCommands], commands.getMultiOrScriptError()
}
