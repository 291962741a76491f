package counter

import (
	"context"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// Set stores value in field. Like HSET it clears the field's TTL, except with [WithFieldExpiry],
// where it treats the TTL as Add does.
//
// It returns ErrOutOfRange if value is out of bounds, and a [*ValueError] if the stored value is
// not an integer; only Repair and Delete remove such a value.
func (h *Hash) Set(ctx context.Context, key, field string, value int64) error {
	_, err := h.setField(ctx, "counter.Set", engine.Input[*ValueError]{Key: key, Field: field, Amount: value})
	return err
}

// Repair replaces an invalid value that Validate found, only if the field still has that value,
// and reports whether it did. It returns ErrOutOfRange if value is out of bounds.
func (h *Hash) Repair(ctx context.Context, key string, invalid ValueError, value int64) (bool, error) {
	return h.setField(ctx, "counter.Repair", engine.Input[*ValueError]{Key: key, Field: invalid.Field, Amount: value, Args: &invalid})
}

func (h *Hash) setField(ctx context.Context, name string, in engine.Input[*ValueError]) (isStored bool, err error) {
	ctx, span := h.engine.Start(ctx, name, in.Key, in.Field)
	defer span.End(&err)
	if err := checkWritableField(in.Field); err != nil {
		return false, err
	}
	if in.Amount < h.bounds.min || in.Amount > h.bounds.max {
		return false, fail.With(rediskit.ErrOutOfRange, "value must be between %d and %d, got %d", h.bounds.min, h.bounds.max, in.Amount)
	}
	isStored, err = h.runOp(ctx, h.setOp, in)
	span.MarkRejectedUnless(isStored)
	return isStored, err
}

// newSetOp declares the operation that stores Input.Amount. Its Args is the invalid value that
// Repair replaces, or nil for Set.
func (h *Hash) newSetOp(setScript *script.Operation, encodeSettings func(*engine.Request)) *engine.Op[*ValueError, bool] {
	return &engine.Op[*ValueError, bool]{
		Script: setScript, EncodeShared: encodeSettings,
		Encode: func(r *engine.Request, in engine.Input[*ValueError]) {
			r.Keys(in.Key).Args(in.Field, in.Amount)
			if in.Args == nil {
				r.Args(0, "")
			} else {
				r.Args(1, in.Args.Value)
			}
		},
		Decode: func(reply engine.Reply, _ engine.Input[*ValueError]) (bool, error) {
			if reply.Rejection == "changed" {
				return false, nil
			}
			return reply.Rejection == "", h.decodeRejection(reply, 0)
		},
	}
}

var deleteOp = &engine.Op[[]string, int64]{
	Encode: func(r *engine.Request, in engine.Input[[]string]) { r.Args("hdel", in.Key).Strings(in.Args) },
	Decode: engine.DecodeValue[[]string, int64],
}

// Delete removes fields regardless of their values, and returns how many existed. It does not
// change the key's TTL. No fields, or more than MaxFields, is ErrInvalid.
func (h *Hash) Delete(ctx context.Context, key string, fields ...string) (deletedCount int64, err error) {
	ctx, span := h.engine.Start(ctx, "counter.Delete", key, "")
	defer span.End(&err)
	if err := checkFieldCount("fields", len(fields)); err != nil {
		return 0, err
	}
	return deleteOp.Do(ctx, h.engine, engine.Input[[]string]{Key: key, Args: fields})
}
