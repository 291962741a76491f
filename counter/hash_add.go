package counter

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

var plainAddOp = &engine.Op[engine.NoArgs, int64]{
	Coalesce: engine.CoalesceSum,
	Encode:   func(r *engine.Request, in engine.PlainInput) { r.Args("hincrby", in.Key, in.Field, in.Amount) },
	Decode: func(reply engine.Reply, _ engine.PlainInput) (int64, error) {
		total, err := engine.As[int64](reply.Value)
		return total - reply.SuffixSum, err
	},
}

// Add adds delta to field, which is 0 if absent, and returns the new value. Without bounds or
// expiry it is one HINCRBY; with them it is AddChecked.
//
// It returns ErrNotInteger if the stored value is not an integer, and ErrOutOfRange if the result
// would exceed a bound or overflow.
func (h *Hash) Add(ctx context.Context, key, field string, delta int64) (int64, error) {
	return h.addToField(ctx, "counter.Add", h.addOp, engine.PlainInput{Key: key, Field: field, Amount: delta})
}

// AddChecked is Add in a script that reads the stored value first, so that its errors contain that
// value: a [*ValueError] or a [*BoundError].
func (h *Hash) AddChecked(ctx context.Context, key, field string, delta int64) (int64, error) {
	return h.addToField(ctx, "counter.AddChecked", h.addCheckedOp, engine.PlainInput{Key: key, Field: field, Amount: delta})
}

// AddOnce is AddChecked, applied at most once for each request id on key. It retries after a lost
// reply, and a replay returns the first result. An empty id, or one that was used with other
// arguments, is ErrInvalid. After ErrOutcomeUnknown, call it again with the same id.
func (h *Hash) AddOnce(ctx context.Context, key, field string, delta int64, id string) (int64, error) {
	in := engine.PlainInput{Key: key, Field: field, Amount: delta, Once: &engine.Once{ID: id}}
	return h.addToField(ctx, "counter.AddOnce", h.addCheckedOp, in)
}

func (h *Hash) addToField(ctx context.Context, name string, op *engine.Op[engine.NoArgs, int64], in engine.PlainInput) (value int64, err error) {
	ctx, span := h.engine.Start(ctx, name, in.Key, in.Field)
	defer span.End(&err)
	if err := checkWritableField(in.Field); err != nil {
		return 0, err
	}
	return h.runOp(ctx, op, in)
}

// AddAll adds to several fields, all or none, and returns their new values. It has the errors of
// AddChecked, with the failed field in the OpError. No fields, or more than MaxFields, is ErrInvalid.
func (h *Hash) AddAll(ctx context.Context, key string, deltas map[string]int64) (map[string]int64, error) {
	return h.addToFields(ctx, "counter.AddAll", key, deltas, nil)
}

// AddAllOnce is AddAll with a request id, and has the errors of AddOnce.
func (h *Hash) AddAllOnce(ctx context.Context, key string, deltas map[string]int64, id string) (map[string]int64, error) {
	return h.addToFields(ctx, "counter.AddAllOnce", key, deltas, &engine.Once{ID: id})
}

type addAllArgs struct {
	// fields is sorted, so that a replay has the same fingerprint and order of results.
	fields []string
	deltas map[string]int64
	// failedField receives the field that caused a rejection.
	failedField *string
}

func (h *Hash) addToFields(ctx context.Context, name, key string, deltas map[string]int64, once *engine.Once) (values map[string]int64, err error) {
	ctx, span := h.engine.Start(ctx, name, key, "")
	defer span.End(&err)
	if err := checkFieldCount("deltas", len(deltas)); err != nil {
		return nil, err
	}
	args := addAllArgs{slices.Sorted(maps.Keys(deltas)), deltas, &span.Field}
	if index := slices.IndexFunc(args.fields, isReservedField); index >= 0 {
		span.Field = args.fields[index]
		return nil, checkWritableField(span.Field)
	}
	return h.runOp(ctx, h.addAllOp, engine.Input[addAllArgs]{Key: key, Args: args, Once: once})
}

func (h *Hash) newAddAllOp(addAllScript *script.Operation, encodeSettings func(*engine.Request)) *engine.Op[addAllArgs, map[string]int64] {
	return &engine.Op[addAllArgs, map[string]int64]{
		Script: addAllScript, EncodeShared: encodeSettings,
		Encode: func(r *engine.Request, in engine.Input[addAllArgs]) {
			r.Keys(in.Key).Args(2 * len(in.Args.fields)).Grow(2 * len(in.Args.fields))
			for _, field := range in.Args.fields {
				r.Args(field, in.Args.deltas[field])
			}
		},
		Fingerprint: func(d *engine.Digest, in engine.Input[addAllArgs]) {
			d.Text("add")
			for _, field := range in.Args.fields {
				d.Text(field).Int(in.Args.deltas[field])
			}
		},
		Decode: func(reply engine.Reply, in engine.Input[addAllArgs]) (map[string]int64, error) {
			if reply.Rejection != "" {
				*in.Args.failedField = reply.Detail(1)
				return nil, h.decodeRejection(reply, in.Args.deltas[reply.Detail(1)])
			}
			values := make(map[string]int64, len(in.Args.fields))
			remaining, _ := reply.Value.(string)
			for _, field := range in.Args.fields {
				var text string
				text, remaining, _ = strings.Cut(remaining, " ")
				oldValue, err := strconv.ParseInt(text, 10, 64)
				if err != nil {
					return nil, engine.NewUnexpectedReplyError(reply.Value)
				}
				values[field] = oldValue + in.Args.deltas[field]
			}
			return values, nil
		},
	}
}
