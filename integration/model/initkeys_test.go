package model

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// groupSize is the smallest number of keys at which two groups can partially overlap.
const groupSize = 3

// initKeyState models one key. redisType is empty if the key does not exist.
type initKeyState struct {
	redisType, value string
	hasTTL           bool
}

type initState struct {
	keys     [groupSize]initKeyState
	receipts [groupSize]receipts
}

type initHandles struct {
	*initkeys.Initializer
	direct redis.UniversalClient
}

// newInitCreateCall returns a call of Create or CreateOnce on one or two consecutive keys, and
// the index of the first key, to which a request id is scoped.
func newInitCreateCall(gen generator, create func(ctx context.Context, entries ...initkeys.Entry) error) (c call[initState], first int) {
	first = gen.IntN(groupSize)
	var (
		entries  []initkeys.Entry
		expected []initKeyState
	)
	value, hasTTL := fmt.Sprint(gen.IntN(1000)), gen.sampleOneIn(4)
	for keyIndex, end := first, min(first+1+gen.IntN(2), groupSize); keyIndex < end; keyIndex++ {
		entry, redisType := initkeys.String(gen.getKey(keyIndex), value), "string"
		if gen.sampleOneIn(4) {
			entry, redisType = initkeys.Hash(gen.getKey(keyIndex), map[string]string{"f": value}), "hash"
		}
		if hasTTL {
			entry = entry.WithTTL(time.Hour)
		}
		entries, expected = append(entries, entry), append(expected, initKeyState{redisType, value, hasTTL})
	}
	return newErrorOnlyCall(formatArguments(first, expected),
		func(ctx context.Context) error { return create(ctx, entries...) },
		func(s *initState) error {
			for i, key := range expected {
				if s.keys[first+i] != (initKeyState{}) {
					return rediskit.ErrExists
				}
				s.keys[first+i] = key
			}
			return nil
		}), first
}

// newInitReadCall returns an atomic read of a key of either type.
func newInitReadCall(i initHandles, gen generator, keyIndex int) call[initState] {
	return newAtomicCall(formatArguments(keyIndex),
		func(ctx context.Context) (initKeyState, error) {
			ctx, tx := context.WithoutCancel(ctx), i.direct.TxPipeline()
			redisType, text, field := tx.Type(ctx, gen.getKey(keyIndex)), tx.Get(ctx, gen.getKey(keyIndex)), tx.HGet(ctx, gen.getKey(keyIndex), "f")
			ttl := tx.PTTL(ctx, gen.getKey(keyIndex))
			_, _ = tx.Exec(ctx) // GET or HGET fails with WRONGTYPE or redis.Nil.
			if redisType.Val() == "none" {
				return initKeyState{}, nil
			}
			return initKeyState{redisType.Val(), text.Val() + field.Val(), ttl.Val() > 0}, redisType.Err()
		},
		func(s *initState) (initKeyState, error) { return s.keys[keyIndex], nil })
}

var initSpec = modelSpec[initHandles, initState]{
	newHandles: func(rdb, direct redis.UniversalClient) initHandles {
		return initHandles{assert.Must(initkeys.New(rdb)), direct}
	},
	useHashTag: true,
	finalReads: func(i initHandles, gen generator) []call[initState] {
		return []call[initState]{newInitReadCall(i, gen, 0), newInitReadCall(i, gen, 1), newInitReadCall(i, gen, 2)}
	},
	operations: map[string]func(initHandles, generator) call[initState]{
		"Initializer.Create": func(i initHandles, gen generator) call[initState] {
			c, _ := newInitCreateCall(gen, i.Create)
			return c
		},
		"Initializer.CreateOnce": func(i initHandles, gen generator) call[initState] {
			id, gen := gen.sampleRequest()
			c, first := newInitCreateCall(gen, func(ctx context.Context, entries ...initkeys.Entry) error {
				return i.CreateOnce(ctx, id.String(), entries...)
			})
			return withReceipt(c, id, func(s *initState) *receipts { return &s.receipts[first] })
		},
		"Initializer.Inspect": func(i initHandles, gen generator) call[initState] {
			return newAtomicCall("",
				func(ctx context.Context) (initkeys.Report, error) {
					return i.Inspect(ctx, gen.getKey(0), gen.getKey(1), gen.getKey(2))
				},
				func(s *initState) (initkeys.Report, error) {
					report := initkeys.Report{Types: map[string]string{}}
					for keyIndex, key := range s.keys {
						if key == (initKeyState{}) {
							report.Missing = append(report.Missing, gen.getKey(keyIndex))
						} else {
							report.Existing, report.Types[gen.getKey(keyIndex)] = append(report.Existing, gen.getKey(keyIndex)), key.redisType
						}
					}
					return report, nil
				})
		},
		"other code reads a key": func(i initHandles, gen generator) call[initState] {
			return newInitReadCall(i, gen, gen.IntN(groupSize))
		},
		"a key expires": func(i initHandles, gen generator) call[initState] {
			keyIndex := gen.IntN(groupSize)
			return newExpireKeyCall(i.direct, keyIndex, gen.getKey(keyIndex), func(s *initState) bool {
				hadTTL := s.keys[keyIndex].hasTTL
				if hadTTL {
					s.keys[keyIndex] = initKeyState{}
				}
				return hadTTL
			})
		},
		"other code deletes two keys": func(i initHandles, gen generator) call[initState] {
			keyIndex := gen.IntN(groupSize - 1)
			return newErrorOnlyCall(formatArguments(keyIndex, keyIndex+1),
				func(ctx context.Context) error {
					return i.direct.Del(context.WithoutCancel(ctx), gen.getKey(keyIndex), gen.getKey(keyIndex+1)).Err()
				},
				func(s *initState) error {
					s.keys[keyIndex], s.keys[keyIndex+1] = initKeyState{}, initKeyState{}
					return nil
				})
		},
	},
}
