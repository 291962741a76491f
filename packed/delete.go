package packed

import (
	"context"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

var deleteOp = &engine.Op[engine.NoArgs, any]{
	Script: script.Declare(script.Definition{
		Name: "packed/delete", Files: luaFiles, Source: script.Source{File: "delete"}, Params: []script.Param{script.Key},
	}),
	Encode: func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key) },
	Decode: engine.DecodeValue[engine.NoArgs, any],
}

// Delete deletes the record, of any version, if it exists. It returns ErrWrongType for a key that
// is not a string.
func (s *Store[T]) Delete(ctx context.Context, key string) error {
	_, err := deleteOp.Call(ctx, s.handle, "packed.Delete", engine.PlainInput{Key: key})
	return err
}

// Delete deletes the whole array, whose elements then read as 0. It returns ErrWrongType for a
// key that is not a string.
func (a *Array[V]) Delete(ctx context.Context, key string) error {
	_, err := deleteOp.Call(ctx, a.handle, "packed.Array.Delete", engine.PlainInput{Key: key})
	return err
}
