package fieldcache

import (
	"context"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// Delete removes the field and its not-found marker, and invalidates any load in progress. It
// returns ErrWrongType for a key that is not a hash.
func (f *Field[V]) Delete(ctx context.Context, key string) (err error) {
	ctx, span := f.cache.engine.Start(ctx, "fieldcache.Delete", key, f.name)
	defer span.End(&err)
	if f.err != nil {
		return f.err
	}
	return f.cache.applyChange([]string{key}, []string{f.name}, func() error {
		_, err := f.cache.selectDeleteOp(ctx).Do(ctx, f.cache.engine, f.newDeleteInput(key))
		return err
	})
}

// GetAndDelete is [Field.Delete] that also returns the value, so that exactly one of several
// callers finds it. After ErrOutcomeUnknown the value may be deleted without any caller having
// received it. It returns ErrCorrupt if the deleted value does not decode.
func (f *Field[V]) GetAndDelete(ctx context.Context, key string) (v V, found bool, err error) {
	c := f.cache
	ctx, span := c.engine.Start(ctx, "fieldcache.GetAndDelete", key, f.name)
	defer span.End(&err)
	if f.err != nil {
		return v, false, f.err
	}
	var value storedValue
	err = c.applyChange([]string{key}, []string{f.name}, func() (err error) {
		value, err = c.sendOne(ctx, false, selectGetAndDeleteOp, f.newDeleteInput(key))
		return err
	})
	if err != nil {
		return v, false, err
	}
	// HGETDEL returns a value with an emulated TTL as it is stored, and cannot be repeated.
	if deadline := parseDeadline(value.text); deadline != 0 {
		serverTime, err := c.getServerTime(ctx, key)
		if err != nil {
			return v, false, fail.Unknown(err)
		}
		value = storedValue{text: value.text[headerLength:], found: deadline > serverTime}
	}
	span.MarkMissUnless(value.found)
	return f.decodeAndReport(ctx, key, value)
}

// Clear deletes the whole hash, which invalidates every load in progress on it. For a key that
// is not a hash, it returns ErrWrongType and deletes nothing.
func (c *Cache) Clear(ctx context.Context, key string) (err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Clear", key, "")
	defer span.End(&err)
	return c.applyChange([]string{key}, nil, func() error {
		_, err := clearByScript.Do(ctx, c.engine, engine.PlainInput{Key: key})
		return err
	})
}

// deleteArgs is the arguments of delete.lua and get_and_delete.lua.
type deleteArgs struct {
	*fieldName
	keyTTL int64
}

type (
	deleteOp       = engine.Op[deleteArgs, struct{}]
	getAndDeleteOp = engine.Op[deleteArgs, storedValue]
	deleteInput    = engine.Input[deleteArgs]
)

func (f *fieldSpec) newDeleteInput(key string) deleteInput {
	return deleteInput{Key: key, Args: deleteArgs{&f.fieldName, f.cache.keyTTL}}
}

func encodeDelete(r *engine.Request, in deleteInput) {
	r.Keys(in.Key).Args(in.Args.keyTTL, in.Args.nameArg)
}

var (
	deleteByCommand = &deleteOp{
		Decode: ignoreReply[deleteArgs],
		Encode: func(r *engine.Request, in deleteInput) {
			r.Args("hdel", in.Key, in.Args.nameArg, in.Args.leaseFieldArg)
		},
	}
	deleteByScript = &deleteOp{
		Script: declareScript("delete", deleteIncludes, 1, script.Key, script.Arg, script.Arg),
		Encode: encodeDelete, Decode: ignoreReply[deleteArgs],
	}
	getAndDeleteByCommand = &getAndDeleteOp{
		Encode: func(r *engine.Request, in deleteInput) {
			r.Args("hgetdel", in.Key, "fields", 2, in.Args.nameArg, in.Args.leaseFieldArg)
		},
		Decode: func(reply engine.Reply, _ deleteInput) (storedValue, error) {
			return parseScriptValue(getFirstElement(reply.Value))
		},
	}
	getAndDeleteByScript = &getAndDeleteOp{
		Script: declareScript("get_and_delete", deleteIncludes, 1, script.Key, script.Arg, script.Arg),
		Encode: encodeDelete, Decode: decodeScriptValue[deleteArgs],
	}
	// clearByScript is Bulk because DEL takes time proportional to the size of the hash.
	clearByScript = &engine.Op[engine.NoArgs, struct{}]{
		Bulk: true, Decode: ignoreReply[engine.NoArgs],
		Script: declareScript("clear", nil, 1, script.Key),
		Encode: func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key) },
	}
)

// selectDeleteOp returns the script if field TTLs are emulated. A failed probe does not prevent a delete.
func (c *Cache) selectDeleteOp(ctx context.Context) *deleteOp {
	if c.keyTTL > 0 {
		if commands, err := c.getCommandSet(ctx); err == nil && !commands.native && commands.scriptErr == nil {
			return deleteByScript
		}
	}
	return deleteByCommand
}

func selectGetAndDeleteOp(commands commandSet) (*getAndDeleteOp, error) {
	if commands.hgetdel {
		return getAndDeleteByCommand, nil
	}
	return getAndDeleteByScript, commands.scriptErr
}
