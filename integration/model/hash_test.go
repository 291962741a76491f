package model

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var hashFields = [...]string{"a", "b"}

const nonIntegerValue = "007"

// hashField is the model of one counter.
type hashField struct {
	exists, isInvalid bool
	value             int64
}

// String returns the stored value.
func (field hashField) String() string {
	switch {
	case field.isInvalid:
		return nonIntegerValue
	case field.exists:
		return fmt.Sprint(field.value)
	}
	return ""
}

func (field *hashField) get() (int64, error) {
	if field.isInvalid {
		return 0, rediskit.ErrNotInteger
	}
	return field.value, nil
}

func (field *hashField) add(delta int64, h hashHandle) (int64, error) {
	sum := field.value + delta
	switch {
	case field.isInvalid:
		return 0, rediskit.ErrNotInteger
	case delta > 0 && (sum < field.value || sum > h.max), delta < 0 && (sum > field.value || sum < h.min):
		return 0, rediskit.ErrOutOfRange
	}
	*field = hashField{exists: true, value: sum}
	return sum, nil
}

// hashKey is the model of one hash.
type hashKey struct {
	fields    [len(hashFields)]hashField
	hoursLeft int // 0 means no TTL.
	receipts  receipts
}

// applyExpiry applies the expiry of h, which has just written the key.
func (keyIndex *hashKey) applyExpiry(h hashHandle) {
	if h.isIdle || keyIndex.hoursLeft == 0 {
		keyIndex.hoursLeft = h.ttlHours
	}
}

type hashState [keyCount]hashKey

// hashHandle is a handle with the options that the model depends on.
type hashHandle struct {
	*counter.Hash
	min, max int64
	ttlHours int // 0 means no expiry.
	isIdle   bool
}

// hashHandles contains two handles. Without expiry, the unbounded one sends plain commands and the
// bounded one sends scripts. With it, the first has a Window and the second an Idle expiry.
type hashHandles struct {
	unbounded, bounded hashHandle
	direct             redis.UniversalClient
}

func newHashHandles(rdb, direct redis.UniversalClient, hasKeyExpiry bool) hashHandles {
	unbounded, bounded := hashHandle{min: math.MinInt64, max: math.MaxInt64}, hashHandle{min: 0, max: 8}
	var window, idle counter.Option
	if hasKeyExpiry {
		unbounded.ttlHours, bounded.ttlHours, bounded.isIdle = 2, 3, true
		window = counter.WithExpiry(counter.Window(hoursToDuration(unbounded.ttlHours)))
		idle = counter.WithExpiry(counter.Idle(hoursToDuration(bounded.ttlHours)))
	}
	unbounded.Hash = assert.Must(counter.New(rdb, window))
	bounded.Hash = assert.Must(counter.New(rdb, idle, counter.WithBounds(bounded.min, bounded.max)))
	return hashHandles{unbounded, bounded, direct}
}

func (handles hashHandles) sampleHandle(gen generator) hashHandle {
	if gen.sampleOneIn(2) {
		return handles.unbounded
	}
	return handles.bounded
}

func sampleHashField(gen generator) (index int, name string) {
	index = gen.IntN(len(hashFields))
	return index, hashFields[index]
}

// sampleDelta returns a small delta, or occasionally one that overflows.
func sampleDelta(gen generator) int64 {
	if gen.sampleOneIn(25) {
		return math.MaxInt64
	}
	return gen.sampleInRange(-3, 5)
}

// newHashAddCall returns a call of add, a method that adds to one field.
func newHashAddCall(h hashHandle, gen generator, add func(ctx context.Context, key, field string, delta int64) (int64, error)) (c call[hashState], keyIndex int) {
	keyIndex, key := gen.sampleKey()
	fieldIndex, field := sampleHashField(gen)
	delta := sampleDelta(gen)
	return newAtomicCall(formatArguments(keyIndex, field, delta),
		func(ctx context.Context) (int64, error) { return add(ctx, key, field, delta) },
		func(s *hashState) (int64, error) {
			s[keyIndex].applyExpiry(h)
			return s[keyIndex].fields[fieldIndex].add(delta, h)
		}), keyIndex
}

// newHashAddAllCall is newHashAddCall for the methods that add to several fields.
func newHashAddAllCall(h hashHandle, gen generator, add func(ctx context.Context, key string, deltas map[string]int64) (map[string]int64, error)) (c call[hashState], keyIndex int) {
	keyIndex, key := gen.sampleKey()
	deltas := map[string]int64{}
	for _, field := range hashFields {
		deltas[field] = sampleDelta(gen)
	}
	return newAtomicCall(formatArguments(keyIndex, deltas),
		func(ctx context.Context) (map[string]int64, error) { return add(ctx, key, deltas) },
		func(s *hashState) (map[string]int64, error) {
			s[keyIndex].applyExpiry(h)
			values := map[string]int64{}
			for fieldIndex, field := range hashFields {
				value, err := s[keyIndex].fields[fieldIndex].add(deltas[field], h)
				if err != nil {
					return nil, err
				}
				values[field] = value
			}
			return values, nil
		}), keyIndex
}

func newHashScanCall(h hashHandle, gen generator, keyIndex int) call[hashState] {
	return newMultiResultCall(formatArguments(keyIndex), len(hashFields),
		func(ctx context.Context) ([]hashField, error) {
			fields := make([]hashField, len(hashFields))
			for entry, err := range h.Scan(ctx, gen.getKey(keyIndex)) {
				if err != nil && !errors.Is(err, rediskit.ErrNotInteger) {
					return nil, err
				}
				fields[slices.Index(hashFields[:], entry.Field)] = hashField{exists: true, isInvalid: err != nil, value: entry.Value}
			}
			return fields, nil
		},
		func(s *hashState, fieldIndex int) hashField { return s[keyIndex].fields[fieldIndex] })
}

func newHashTTLCall(handles hashHandles, gen generator, keyIndex int) call[hashState] {
	return newKeyTTLCall(handles.direct, keyIndex, gen.getKey(keyIndex), func(s *hashState) *int { return &s[keyIndex].hoursLeft })
}

func newHashSpec(hasKeyExpiry bool) modelSpec[hashHandles, hashState] {
	operations := maps.Clone(hashOperations)
	if hasKeyExpiry {
		maps.Copy(operations, hashTimeOperations)
	}
	return modelSpec[hashHandles, hashState]{
		newHandles:         func(rdb, direct redis.UniversalClient) hashHandles { return newHashHandles(rdb, direct, hasKeyExpiry) },
		operations:         operations,
		coalescedOperation: "Hash.Add",
		finalReads: func(handles hashHandles, gen generator) []call[hashState] {
			return []call[hashState]{newHashScanCall(handles.unbounded, gen, 0), newHashScanCall(handles.unbounded, gen, 1), newHashTTLCall(handles, gen, 0), newHashTTLCall(handles, gen, 1)}
		},
	}
}

var hashTimeOperations = map[string]func(hashHandles, generator) call[hashState]{
	"the hash expires": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		return newExpireKeyCall(handles.direct, keyIndex, key, func(s *hashState) bool {
			existed := s[keyIndex].hoursLeft > 0
			s[keyIndex] = hashKey{receipts: s[keyIndex].receipts}
			return existed
		})
	},
	"the TTL decreases": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		return newAgeKeyCall(handles.direct, keyIndex, key, func(s *hashState) *int { return &s[keyIndex].hoursLeft })
	},
	"other code reads the TTL": func(handles hashHandles, gen generator) call[hashState] {
		return newHashTTLCall(handles, gen, gen.IntN(keyCount))
	},
}

var hashOperations = map[string]func(hashHandles, generator) call[hashState]{
	"Hash.Add": func(handles hashHandles, gen generator) call[hashState] {
		h := handles.sampleHandle(gen)
		c, _ := newHashAddCall(h, gen, h.Add)
		return c
	},
	"Hash.AddChecked": func(handles hashHandles, gen generator) call[hashState] {
		h := handles.sampleHandle(gen)
		c, _ := newHashAddCall(h, gen, h.AddChecked)
		return c
	},
	"Hash.AddOnce": func(handles hashHandles, gen generator) call[hashState] {
		id, gen := gen.sampleRequest()
		h := handles.sampleHandle(gen)
		c, keyIndex := newHashAddCall(h, gen, func(ctx context.Context, key, field string, delta int64) (int64, error) {
			return h.AddOnce(ctx, key, field, delta, id.String())
		})
		return withReceipt(c, id, func(s *hashState) *receipts { return &s[keyIndex].receipts })
	},
	"Hash.AddAll": func(handles hashHandles, gen generator) call[hashState] {
		h := handles.sampleHandle(gen)
		c, _ := newHashAddAllCall(h, gen, h.AddAll)
		return c
	},
	"Hash.AddAllOnce": func(handles hashHandles, gen generator) call[hashState] {
		id, gen := gen.sampleRequest()
		h := handles.sampleHandle(gen)
		c, keyIndex := newHashAddAllCall(h, gen, func(ctx context.Context, key string, deltas map[string]int64) (map[string]int64, error) {
			return h.AddAllOnce(ctx, key, deltas, id.String())
		})
		return withReceipt(c, id, func(s *hashState) *receipts { return &s[keyIndex].receipts })
	},
	"Hash.Set": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		fieldIndex, field := sampleHashField(gen)
		h, value := handles.sampleHandle(gen), gen.sampleInRange(0, 8)
		return newErrorOnlyCall(formatArguments(keyIndex, field, value),
			func(ctx context.Context) error { return h.Set(ctx, key, field, value) },
			func(s *hashState) error {
				_, err := s[keyIndex].fields[fieldIndex].get()
				s[keyIndex].fields[fieldIndex] = hashField{exists: true, value: value}
				s[keyIndex].applyExpiry(h)
				return err
			})
	},
	"Hash.Repair": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		fieldIndex, field := sampleHashField(gen)
		h, value := handles.sampleHandle(gen), gen.sampleInRange(0, 8)
		return newAtomicCall(formatArguments(keyIndex, field, value),
			func(ctx context.Context) (bool, error) {
				return h.Repair(ctx, key, counter.ValueError{Field: field, Value: nonIntegerValue}, value)
			},
			func(s *hashState) (bool, error) {
				if !s[keyIndex].fields[fieldIndex].isInvalid {
					return false, nil
				}
				s[keyIndex].fields[fieldIndex] = hashField{exists: true, value: value}
				s[keyIndex].applyExpiry(h)
				return true, nil
			})
	},
	"Hash.Delete": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		fields := hashFields[:1+gen.IntN(len(hashFields))]
		return newAtomicCall(formatArguments(keyIndex, fields),
			func(ctx context.Context) (int64, error) { return handles.unbounded.Delete(ctx, key, fields...) },
			func(s *hashState) (existed int64, _ error) {
				for fieldIndex := range fields {
					if s[keyIndex].fields[fieldIndex].exists {
						existed++
					}
					s[keyIndex].fields[fieldIndex] = hashField{}
				}
				if s[keyIndex].fields == [len(hashFields)]hashField{} {
					s[keyIndex].hoursLeft = 0
				}
				return existed, nil
			})
	},
	"other code stores a non-integer": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		return newErrorOnlyCall(formatArguments(keyIndex, hashFields[0]),
			func(ctx context.Context) error {
				ctx, tx := context.WithoutCancel(ctx), handles.direct.TxPipeline()
				tx.HSet(ctx, key, hashFields[0], nonIntegerValue)
				// A rejected coalesced add sets a missing TTL at a point that the model cannot attribute
				// to one call, so never create a key without a TTL.
				if ttlHours := handles.unbounded.ttlHours; ttlHours > 0 {
					tx.ExpireNX(ctx, key, hoursToDuration(ttlHours))
				}
				return assert.GetError(tx.Exec(ctx))
			},
			func(s *hashState) error {
				s[keyIndex].fields[0] = hashField{exists: true, isInvalid: true}
				s[keyIndex].applyExpiry(handles.unbounded)
				return nil
			})
	},

	"Hash.Get": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		fieldIndex, field := sampleHashField(gen)
		return newAtomicCall(formatArguments(keyIndex, field),
			func(ctx context.Context) (int64, error) { return handles.unbounded.Get(ctx, key, field) },
			func(s *hashState) (int64, error) { return s[keyIndex].fields[fieldIndex].get() })
	},
	"Hash.GetMany": func(handles hashHandles, gen generator) call[hashState] {
		// This field is always an integer, so the call is never rejected.
		const fieldIndex = 1
		return newMultiResultCall(formatArguments(hashFields[fieldIndex]), keyCount,
			func(ctx context.Context) ([]int64, error) {
				return handles.unbounded.GetMany(ctx, gen.listKeys(), hashFields[fieldIndex])
			},
			func(s *hashState, keyIndex int) int64 { return s[keyIndex].fields[fieldIndex].value })
	},
	"Hash.GetStruct": func(handles hashHandles, gen generator) call[hashState] {
		type counts struct {
			A int64 `redis:"a"`
			B int64 `redis:"b"`
		}
		keyIndex, key := gen.sampleKey()
		return newAtomicCall(formatArguments(keyIndex),
			func(ctx context.Context) (counts, error) { return handles.unbounded.GetStruct[counts](ctx, key) },
			func(s *hashState) (counts, error) {
				a, err := s[keyIndex].fields[0].get()
				return counts{a, s[keyIndex].fields[1].value}, err
			})
	},
	"Hash.Has": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		fieldIndex, field := sampleHashField(gen)
		return newAtomicCall(formatArguments(keyIndex, field),
			func(ctx context.Context) (bool, error) { return handles.unbounded.Has(ctx, key, field) },
			func(s *hashState) (bool, error) { return s[keyIndex].fields[fieldIndex].exists, nil })
	},
	"Hash.Len": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		return newAtomicCall(formatArguments(keyIndex),
			func(ctx context.Context) (int64, error) { return handles.unbounded.Len(ctx, key) },
			func(s *hashState) (count int64, _ error) {
				for _, field := range s[keyIndex].fields {
					if field.exists {
						count++
					}
				}
				return count, nil
			})
	},
	"Hash.All": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		return newAtomicCall(formatArguments(keyIndex),
			func(ctx context.Context) (map[string]int64, error) { return handles.unbounded.All(ctx, key) },
			func(s *hashState) (map[string]int64, error) {
				values := map[string]int64{}
				for fieldIndex, field := range s[keyIndex].fields {
					if field.isInvalid {
						return nil, rediskit.ErrNotInteger
					}
					if field.exists {
						values[hashFields[fieldIndex]] = field.value
					}
				}
				return values, nil
			})
	},
	"Hash.Scan": func(handles hashHandles, gen generator) call[hashState] {
		return newHashScanCall(handles.unbounded, gen, gen.IntN(keyCount))
	},
	"Hash.Validate": func(handles hashHandles, gen generator) call[hashState] {
		keyIndex, key := gen.sampleKey()
		return newAtomicCall(formatArguments(keyIndex),
			func(ctx context.Context) ([]counter.ValueError, error) { return handles.unbounded.Validate(ctx, key) },
			func(s *hashState) ([]counter.ValueError, error) {
				if !s[keyIndex].fields[0].isInvalid {
					return nil, nil
				}
				return []counter.ValueError{{Field: hashFields[0], Value: nonIntegerValue}}, nil
			})
	},
}
