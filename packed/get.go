package packed

import (
	"context"
	"slices"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// Result is one record of [Store.GetMany]. If Found is false, Value contains the defaults.
type Result[T any] struct {
	Value T
	Found bool
}

var getWordsOp = &engine.Op[*schema, any]{
	Kind: engine.Read, Coalesce: engine.CoalesceIdentical,
	Encode: func(r *engine.Request, in engine.Input[*schema]) {
		r.Args("bitfield_ro", in.Key).Args(in.Args.getArgs...)
	},
	Decode: engine.DecodeValue[*schema, any],
}

// storedRecord is the reply to GET, which unlike BITFIELD_RO shows whether the key exists.
type storedRecord struct {
	data  string
	found bool
}

var getRecordOp = newSizedOp(func() *engine.Op[engine.NoArgs, storedRecord] {
	return &engine.Op[engine.NoArgs, storedRecord]{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical,
		Encode: func(r *engine.Request, in engine.PlainInput) { r.Args("get", in.Key) },
		Decode: decodeStoredRecord,
	}
})

func decodeStoredRecord(reply engine.Reply, in engine.PlainInput) (storedRecord, error) {
	data, err := engine.DecodeValue[engine.NoArgs, string](reply, in)
	return storedRecord{data, reply.Value != nil}, err
}

func (s *Store[T]) getStoredRecord(ctx context.Context, key string) (storedRecord, error) {
	return getRecordOp.selectBySize(s.layout.getEndByte()).Do(ctx, s.handle, engine.PlainInput{Key: key})
}

// Get returns the record, or the defaults and false if the key does not exist. It sends one
// BITFIELD_RO, and a GET if all bits are 0. It returns ErrWrongType for a key that is not a
// string, and ErrCorrupt for a record with another major version.
func (s *Store[T]) Get(ctx context.Context, key string) (record T, found bool, err error) {
	ctx, span := s.handle.Start(ctx, "packed.Get", key, "")
	defer span.End(&err)
	record, found, err = s.readFields(ctx, key, s.layout.schema)
	span.MarkMissUnless(found)
	return record, found, err
}

// GetFields is Get for the given fields. The other fields of the result are zero. It also returns
// ErrInvalid for no fields or a zero handle.
func (s *Store[T]) GetFields(ctx context.Context, key string, fields ...Selector[T]) (record T, found bool, err error) {
	ctx, span := s.handle.Start(ctx, "packed.GetFields", key, "")
	defer span.End(&err)
	if len(fields) == 0 {
		return record, false, fail.Invalid("fields must not be empty")
	}
	selected := append(make([]*field, 0, 8), s.layout.versionField)
	for i, selector := range fields {
		if selector == nil || selector.getField(record) == nil {
			return record, false, fail.Invalid("fields[%d] must come from NewField or NewFlag", i)
		}
		selected = append(selected, selector.getField(record))
	}
	record, found, err = s.readFields(ctx, key, newSchema(selected))
	span.MarkMissUnless(found)
	return record, found, err
}

func (s *Store[T]) readFields(ctx context.Context, key string, selected *schema) (record T, found bool, err error) {
	reply, err := getWordsOp.Do(ctx, s.handle, engine.Input[*schema]{Key: key, Args: selected})
	if err != nil {
		return record, false, err
	}
	words, err := selected.appendWordsFromReply(make([]int64, 0, 8), reply)
	if err != nil {
		return record, false, err
	}
	if slices.ContainsFunc(words, func(word int64) bool { return word != 0 }) {
		record, err = selected.decodeWords[T](words)
		return record, err == nil, err
	}
	// The result depends only on the second read, so a write between the two reads is safe.
	stored, err := s.getStoredRecord(ctx, key)
	if err != nil {
		return record, false, err
	}
	record, err = selected.decodeBytes[T](stored.data, stored.found)
	return record, stored.found && err == nil, err
}

// GetMany is Get for many keys, with results in the order of keys. It takes one round trip per
// 10,000 keys. It returns the errors of Get, with the failed key in the OpError, and ErrInvalid
// for more than 100,000 keys.
func (s *Store[T]) GetMany(ctx context.Context, keys []string) (results []Result[T], err error) {
	ctx, span := s.handle.Start(ctx, "packed.GetMany", "", "")
	defer span.End(&err)
	results = make([]Result[T], min(len(keys), engine.MaxCalls))
	op := getRecordOp.selectBySize(s.layout.getEndByte())
	getInput := func(i int) engine.PlainInput { return engine.PlainInput{Key: keys[i]} }
	err = op.DoEach(ctx, s.handle, len(keys), getInput, func(i int, stored storedRecord, err error) error {
		span.Key, results[i].Found = keys[i], stored.found
		if err == nil {
			results[i].Value, err = s.layout.decodeBytes[T](stored.data, stored.found)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}
