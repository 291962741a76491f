package packed

import (
	"context"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

type swapArgs struct {
	expected    storedRecord // truncated to len(replacement)
	replacement string
	ttlMillis   int64
}

// swapOp reports whether the record was unchanged, and has therefore been replaced.
var swapOp = &engine.Op[swapArgs, bool]{
	Script: script.Declare(script.Definition{
		Name: "packed/swap", Files: luaFiles, Source: script.Source{File: "swap"},
		Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg},
	}),
	Encode: func(r *engine.Request, in engine.Input[swapArgs]) {
		r.Keys(in.Key).Args(in.Args.expected.found, in.Args.expected.data, in.Args.replacement, in.Args.ttlMillis)
	},
	Decode: func(reply engine.Reply, _ engine.Input[swapArgs]) (bool, error) { return reply.Rejection == "", nil },
}

var (
	getRecordScript = script.Declare(script.Definition{
		Name: "packed/get", Files: luaFiles, Source: script.Source{File: "get"}, Params: []script.Param{script.Key}, ResultCount: 1,
	})
	getRecordByScriptOp = newSizedOp(func() *engine.Op[engine.NoArgs, storedRecord] {
		return &engine.Op[engine.NoArgs, storedRecord]{
			Kind: engine.Read, Coalesce: engine.CoalesceIdentical, Script: getRecordScript, Decode: decodeStoredRecord,
			Encode: func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key) },
		}
	})
)

// getRecordFromPrimary avoids replicas, which may lack a write that has returned. go-redis sends
// scripts to the primary.
func (s *Store[T]) getRecordFromPrimary(ctx context.Context, key string) (storedRecord, error) {
	if !s.handle.GetClient().ReadsReplicas {
		return s.getStoredRecord(ctx, key)
	}
	return getRecordByScriptOp.selectBySize(s.layout.getEndByte()).Do(ctx, s.handle, engine.PlainInput{Key: key})
}

// Modify reads the record, calls update to change it, and stores it by compare-and-swap. It
// returns the record that update produced. An absent record starts from the defaults. Like
// [Store.Set], Modify preserves undeclared bits and a newer minor version.
//
// After a concurrent write, update is called again on the new record, with jittered backoff
// until ctx ends, so it must have no side effects. If update returns an error, Modify writes
// nothing and returns an OpError that wraps it.
//
// Modify returns ErrOutOfRange for a value that does not fit, in every overflow mode, ErrInvalid
// for a nil update, and the errors of [Store.Get]. A lost reply is ErrOutcomeUnknown, and the
// write is not repeated.
func (s *Store[T]) Modify(ctx context.Context, key string, update func(record *T) error) (record T, err error) {
	ctx, span := s.handle.Start(ctx, "packed.Modify", key, "")
	defer span.End(&err)
	if update == nil {
		return record, fail.Invalid("update must not be nil")
	}
	type snapshot struct {
		storedRecord
		record T
	}
	readSnapshot := func() (current snapshot, err error) {
		if current.storedRecord, err = s.getRecordFromPrimary(ctx, key); err == nil {
			current.data = current.data[:min(int64(len(current.data)), s.layout.getEndByte())]
			current.record, err = s.layout.decodeBytes[T](current.data, current.found)
		}
		return current, err
	}
	updateRecord := func(current snapshot) (T, error) {
		err := update(&current.record)
		return current.record, err
	}
	swapRecord := func(current snapshot, updated T) (swapped bool, err error) {
		var values []int64
		if values, span.Field, err = s.layout.extractValues(updated); err != nil {
			return false, err
		}
		args := swapArgs{current.storedRecord, string(s.layout.encodeValues(current.data, values)), s.ttlMillis}
		return swapOp.Do(ctx, s.handle, engine.Input[swapArgs]{Key: key, Args: args})
	}
	return s.handle.CompareAndSwap(ctx, readSnapshot, updateRecord, swapRecord)
}
