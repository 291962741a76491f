package model

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

// arrayLength makes the last u3 span two bytes.
const arrayLength = 3

type array = packed.Array[uint8]

type arrayState [keyCount]struct {
	elements [arrayLength]uint8
	receipts receipts
}

// newArrayAddCall returns a call of Add or AddOnce, and the index of its key.
func newArrayAddCall(gen generator, add func(ctx context.Context, key string, index int, delta int64) (uint8, error)) (c call[arrayState], keyIndex int) {
	keyIndex, key := gen.sampleKey()
	index, delta := gen.IntN(arrayLength), gen.sampleInRange(-2, 4)
	return newAtomicCall(formatArguments(keyIndex, index, delta),
		func(ctx context.Context) (uint8, error) { return add(ctx, key, index, delta) },
		func(s *arrayState) (uint8, error) {
			sum := int64(s[keyIndex].elements[index]) + delta
			if sum < 0 || sum > maxU3 {
				return 0, rediskit.ErrOutOfRange
			}
			s[keyIndex].elements[index] = uint8(sum)
			return uint8(sum), nil
		}), keyIndex
}

func newArrayRangeCall(a *array, gen generator, keyIndex, from int) call[arrayState] {
	return newAtomicCall(formatArguments(keyIndex, from),
		func(ctx context.Context) ([]uint8, error) {
			return a.Range(ctx, gen.getKey(keyIndex), from, arrayLength)
		},
		func(s *arrayState) ([]uint8, error) { return s[keyIndex].elements[from:], nil })
}

var arraySpec = modelSpec[*array, arrayState]{
	newHandles: func(rdb, _ redis.UniversalClient) *array {
		return assert.Must(packed.NewArray[uint8](rdb, "u3", arrayLength))
	},
	finalReads: func(a *array, gen generator) []call[arrayState] {
		return []call[arrayState]{newArrayRangeCall(a, gen, 0, 0), newArrayRangeCall(a, gen, 1, 0)}
	},
	operations: map[string]func(*array, generator) call[arrayState]{
		"Array.Set": func(a *array, gen generator) call[arrayState] {
			keyIndex, key := gen.sampleKey()
			index, value := gen.IntN(arrayLength), uint8(gen.sampleInRange(0, maxU3))
			return newErrorOnlyCall(formatArguments(keyIndex, index, value),
				func(ctx context.Context) error { return a.Set(ctx, key, index, value) },
				func(s *arrayState) error {
					s[keyIndex].elements[index] = value
					return nil
				})
		},
		"Array.Delete": func(a *array, gen generator) call[arrayState] {
			keyIndex, key := gen.sampleKey()
			return newErrorOnlyCall(formatArguments(keyIndex),
				func(ctx context.Context) error { return a.Delete(ctx, key) },
				func(s *arrayState) error {
					clear(s[keyIndex].elements[:])
					return nil
				})
		},
		"Array.Add": func(a *array, gen generator) call[arrayState] {
			c, _ := newArrayAddCall(gen, a.Add)
			return c
		},
		"Array.AddOnce": func(a *array, gen generator) call[arrayState] {
			id, gen := gen.sampleRequest()
			c, keyIndex := newArrayAddCall(gen, func(ctx context.Context, key string, index int, delta int64) (uint8, error) {
				return a.AddOnce(ctx, key, index, delta, id.String())
			})
			return withReceipt(c, id, func(s *arrayState) *receipts { return &s[keyIndex].receipts })
		},

		"Array.Get": func(a *array, gen generator) call[arrayState] {
			keyIndex, key := gen.sampleKey()
			index := gen.IntN(arrayLength)
			return newAtomicCall(formatArguments(keyIndex, index),
				func(ctx context.Context) (uint8, error) { return a.Get(ctx, key, index) },
				func(s *arrayState) (uint8, error) { return s[keyIndex].elements[index], nil })
		},
		"Array.Range": func(a *array, gen generator) call[arrayState] {
			return newArrayRangeCall(a, gen, gen.IntN(keyCount), gen.IntN(arrayLength))
		},
	},
}
