package counter

import (
	"context"
	"iter"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Entry is one field of a hash.
type Entry struct {
	Field string
	Value int64
}

var (
	getOp = &engine.Op[engine.NoArgs, int64]{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical, Encode: engine.HashGet.Encode,
		Decode: func(reply engine.Reply, in engine.PlainInput) (int64, error) {
			text, exists := reply.Value.(string)
			if !exists {
				return 0, nil
			}
			return parseInteger(in.Field, text)
		},
	}
	hasOp = &engine.Op[engine.NoArgs, int64]{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical,
		Encode: func(r *engine.Request, in engine.PlainInput) { r.Args("hexists", in.Key, in.Field) },
		Decode: engine.DecodeValue[engine.NoArgs, int64],
	}
)

// Get returns the value of field, or 0 if it is absent. It returns a [*ValueError] if the value is
// not an integer.
func (h *Hash) Get(ctx context.Context, key, field string) (int64, error) {
	return getOp.Call(ctx, h.engine, "counter.Get", engine.PlainInput{Key: key, Field: field})
}

// GetMany is Get for one field of many keys, in the order of keys. It takes one round trip for
// each 10,000 keys; more than 100,000 is ErrInvalid. An error for one key, which the OpError
// names, fails the whole call.
func (h *Hash) GetMany(ctx context.Context, keys []string, field string) (values []int64, err error) {
	ctx, span := h.engine.Start(ctx, "counter.GetMany", "", field)
	defer span.End(&err)
	values = make([]int64, min(len(keys), engine.MaxCalls))
	getInput := func(i int) engine.PlainInput { return engine.PlainInput{Key: keys[i], Field: field} }
	err = getOp.DoEach(ctx, h.engine, len(keys), getInput, func(i int, value int64, err error) error {
		values[i], span.Key = value, keys[i]
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// Has reports whether field exists, regardless of its value.
// It returns ErrWrongType if key is not a hash.
func (h *Hash) Has(ctx context.Context, key, field string) (bool, error) {
	count, err := hasOp.Call(ctx, h.engine, "counter.Has", engine.PlainInput{Key: key, Field: field})
	return count == 1, err
}

// Len returns the number of fields, regardless of their values. It counts them with Scan, because
// HLEN includes reserved fields and expired fields that the server has not yet reclaimed.
// It returns ErrWrongType if key is not a hash.
func (h *Hash) Len(ctx context.Context, key string) (int64, error) {
	var count int64
	err := h.scanFields(ctx, "counter.Len", key, func(_, _ string) bool {
		count++
		return true
	})
	if err != nil {
		return 0, err
	}
	return count, nil
}

// All returns every field from one atomic read, or a [*ValueError] for a value that is not an
// integer. On a large hash, Scan blocks the server for less time.
func (h *Hash) All(ctx context.Context, key string) (values map[string]int64, err error) {
	ctx, span := h.engine.Start(ctx, "counter.All", key, "")
	defer span.End(&err)
	texts, err := engine.HashGetAll.Do(ctx, h.engine, engine.PlainInput{Key: key})
	if err != nil {
		return nil, err
	}
	values = make(map[string]int64, len(texts))
	for field, text := range texts {
		if isReservedField(field) {
			continue
		}
		if values[field], err = parseInteger(field, text); err != nil {
			span.Field = field
			return nil, err
		}
	}
	return values, nil
}

// Scan iterates over a hash of any size, one page at a time. It yields each field that exists
// throughout the scan exactly once. A value that is not an integer is yielded with a
// [*ValueError], and the scan continues; any other error ends it.
func (h *Hash) Scan(ctx context.Context, key string) iter.Seq2[Entry, error] {
	const name = "counter.Scan"
	return func(yield func(Entry, error) bool) {
		err := h.scanFields(ctx, name, key, func(field, text string) bool {
			value, err := parseInteger(field, text)
			return yield(Entry{field, value}, fail.Op(name, key, field, err))
		})
		if err != nil {
			yield(Entry{}, err)
		}
	}
}

// Validate scans a hash of any size, and returns each field whose value HINCRBY would reject.
// It returns ErrWrongType if key is not a hash.
func (h *Hash) Validate(ctx context.Context, key string) ([]ValueError, error) {
	var invalid []ValueError
	err := h.scanFields(ctx, "counter.Validate", key, func(field, text string) bool {
		if _, err := parseInteger(field, text); err != nil {
			invalid = append(invalid, ValueError{field, text})
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return invalid, nil
}

// scanFields calls visit for each field that is not reserved, until visit returns false.
func (h *Hash) scanFields(ctx context.Context, name, key string, visit func(field, text string) bool) (err error) {
	ctx, span := h.engine.Start(ctx, name, key, "")
	defer span.End(&err)
	return h.engine.ScanHash(ctx, key, "*", func(field, text string) bool { return isReservedField(field) || visit(field, text) })
}
