package packed

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// MaxOps is the maximum number of operations in one update.
const MaxOps = 500

// Store reads and writes records of one layout. It is safe for concurrent use.
type Store[T any] struct {
	client
	layout *Layout[T]
}

// New returns a Store. It does no I/O, and returns ErrInvalid for a nil client, a nil layout or
// an invalid option.
func New[T any](rdb redis.UniversalClient, l *Layout[T], opts ...Option) (*Store[T], error) {
	c, err := newClient(rdb, opts)
	if l == nil || l.schema == nil {
		err = errZeroLayout
	}
	if err != nil {
		return nil, fail.Op("packed.New", "", "", err)
	}
	return &Store[T]{c, l}, nil
}

// Set stores every field of record, and preserves the bits that the layout does not declare. It
// returns ErrOutOfRange, before sending, for a value that does not fit, and the errors of [Store.Get].
func (s *Store[T]) Set(ctx context.Context, key string, record T) (err error) {
	ctx, span := s.handle.Start(ctx, "packed.Set", key, "")
	defer span.End(&err)
	var values []int64
	if values, span.Field, err = s.layout.extractValues(record); err != nil {
		return err
	}
	return s.setAllFields(ctx, key, s.layout.schema, values)
}

// Update applies ops atomically and in order, and returns the new record. An absent record
// starts from the defaults. If a value would not fit, Update changes nothing and returns
// ErrOutOfRange with the field's name in the OpError. It returns ErrInvalid for no ops, a zero Op
// or more than MaxOps, and the errors of [Store.Get].
func (s *Store[T]) Update(ctx context.Context, key string, ops ...Op[T]) (T, error) {
	return s.updateRecord(ctx, "packed.Update", key, ops, nil)
}

// UpdateOnce is Update, applied at most once per id and key. It retries after a lost reply, and a
// replay returns the first result. It also returns ErrInvalid for an empty id, or one that was
// used with other ops. After ErrOutcomeUnknown, call it again with the same id.
func (s *Store[T]) UpdateOnce(ctx context.Context, key, id string, ops ...Op[T]) (T, error) {
	return s.updateRecord(ctx, "packed.UpdateOnce", key, ops, &engine.Once{ID: id})
}

func (s *Store[T]) updateRecord(ctx context.Context, opName, key string, ops []Op[T], once *engine.Once) (record T, err error) {
	ctx, span := s.handle.Start(ctx, opName, key, "")
	defer span.End(&err)
	if len(ops) == 0 || len(ops) > MaxOps {
		return record, fail.Invalid("ops must have 1 to %d elements, got %d", MaxOps, len(ops))
	}
	schema := s.layout.schema
	var result updateResult
	if once == nil && len(ops) == 1 && !s.requiresScript(schema) && ops[0].canCoalesce(schema) {
		f := ops[0].field
		result, err = coalescedAddOp.Do(ctx, s.handle, engine.Input[addArgs]{Key: key, Field: f.name, Amount: ops[0].operand, Args: addArgs{schema, f}})
	} else {
		changes := make([]change, len(ops))
		for i := range ops {
			changes[i] = ops[i].change
		}
		result, err = s.applyChanges(ctx, key, schema, changes, storeFingerprintName, once)
	}
	if err != nil {
		span.Field = result.failedField
		return record, err
	}
	return schema.decodeWords[T](result.words)
}
