package model

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

// maxU3 is the largest value of a u3.
const maxU3 = 7

// maxU11 is the largest value of a u11, a type wide enough for adds to be coalesced.
const maxU11 = 2047

// recordTTLHours is the TTL of storeHandles.expiring.
const recordTTLHours = 2

type record struct {
	Level  uint8  `packed:"u3"`
	Score  uint8  `packed:"u3,saturate"`
	Active bool   `packed:"bool"`
	Coins  uint16 `packed:"u11"`
}

type recordResult = packed.Result[record]

type storeState [keyCount]struct {
	recordResult
	ttlHours int // 0 means no TTL.
	receipts receipts
}

// storeHandles contains the handles. plain uses BITFIELD where possible, and expiring always uses a script.
type storeHandles struct {
	plain, expiring *packed.Store[record]
	level, score    packed.Field[record, uint8]
	coins           packed.Field[record, uint16]
	active          packed.Flag[record]
	direct          redis.UniversalClient
}

func (handles storeHandles) sampleStore(gen generator) *packed.Store[record] {
	if gen.sampleOneIn(2) {
		return handles.expiring
	}
	return handles.plain
}

// applyWrite models a write of r through store. Only storeHandles.expiring changes the TTL.
func (handles storeHandles) applyWrite(s *storeState, store *packed.Store[record], keyIndex int, r record) {
	s[keyIndex].recordResult = recordResult{Value: r, Found: true}
	if store == handles.expiring {
		s[keyIndex].ttlHours = recordTTLHours
	}
}

// newStoreUpdateCall returns a call of Update or UpdateOnce, and the index of its key. The call
// optionally changes Score and Active, and then adds to Level, which may overflow.
func newStoreUpdateCall(handles storeHandles, store *packed.Store[record], gen generator, update func(ctx context.Context, key string, ops ...packed.Op[record]) (record, error)) (c call[storeState], keyIndex int) {
	keyIndex, key := gen.sampleKey()
	levelDelta, scoreDelta, active := gen.sampleInRange(-2, 4), gen.sampleInRange(-2, 4), gen.sampleOneIn(2)
	ops, arguments := []packed.Op[record]{handles.level.Add(levelDelta)}, formatArguments(keyIndex, levelDelta)
	changesAllFields := gen.sampleOneIn(2)
	if changesAllFields {
		ops = append([]packed.Op[record]{handles.score.Add(scoreDelta), handles.active.Set(active)}, ops...)
		arguments = formatArguments(keyIndex, levelDelta, scoreDelta, active)
	}
	return newAtomicCall(arguments,
		func(ctx context.Context) (record, error) { return update(ctx, key, ops...) },
		func(s *storeState) (record, error) {
			r := s[keyIndex].Value
			if changesAllFields {
				r.Score, r.Active = uint8(min(max(int64(r.Score)+scoreDelta, 0), maxU3)), active
			}
			level := int64(r.Level) + levelDelta
			if level < 0 || level > maxU3 {
				return record{}, rediskit.ErrOutOfRange
			}
			r.Level = uint8(level)
			handles.applyWrite(s, store, keyIndex, r)
			return r, nil
		}), keyIndex
}

// newStoreAddCoinsCall returns an Update that can be coalesced.
func newStoreAddCoinsCall(handles storeHandles, gen generator) call[storeState] {
	keyIndex, key := gen.sampleKey()
	coins := gen.sampleInRange(0, 3)
	return newAtomicCall(formatArguments(keyIndex, coins),
		func(ctx context.Context) (record, error) {
			return handles.plain.Update(ctx, key, handles.coins.Add(coins))
		},
		func(s *storeState) (record, error) {
			r := s[keyIndex].Value
			r.Coins += uint16(coins)
			if r.Coins > maxU11 {
				return record{}, rediskit.ErrOutOfRange
			}
			handles.applyWrite(s, handles.plain, keyIndex, r)
			return r, nil
		})
}

// newStoreModifyCall returns a Modify whose result depends on the record that it reads.
func newStoreModifyCall(handles storeHandles, gen generator) call[storeState] {
	keyIndex, key := gen.sampleKey()
	store, levelDelta := handles.sampleStore(gen), uint8(gen.sampleInRange(0, 3))
	update := func(r *record) error {
		if r.Active && r.Score == 0 {
			return rediskit.ErrExists
		}
		r.Level, r.Active = r.Level+levelDelta, !r.Active
		return nil
	}
	return newAtomicCall(formatArguments(keyIndex, levelDelta),
		func(ctx context.Context) (record, error) { return store.Modify(ctx, key, update) },
		func(s *storeState) (record, error) {
			r := s[keyIndex].Value
			if err := update(&r); err != nil {
				return record{}, err
			}
			if r.Level > maxU3 {
				return record{}, rediskit.ErrOutOfRange
			}
			handles.applyWrite(s, store, keyIndex, r)
			return r, nil
		})
}

func newStoreGetManyCall(handles storeHandles, gen generator) call[storeState] {
	return newMultiResultCall("", keyCount,
		func(ctx context.Context) ([]recordResult, error) { return handles.plain.GetMany(ctx, gen.listKeys()) },
		func(s *storeState, keyIndex int) recordResult { return s[keyIndex].recordResult })
}

func newStoreTTLCall(handles storeHandles, gen generator, keyIndex int) call[storeState] {
	return newKeyTTLCall(handles.direct, keyIndex, gen.getKey(keyIndex), func(s *storeState) *int { return &s[keyIndex].ttlHours })
}

func toRecordResult(r record, found bool, err error) (recordResult, error) {
	return recordResult{Value: r, Found: found}, err
}

var storeSpec = modelSpec[storeHandles, storeState]{
	newHandles: func(rdb, direct redis.UniversalClient) storeHandles {
		layout := assert.Must(packed.NewLayout[record]())
		return storeHandles{
			plain: assert.Must(packed.New(rdb, layout)), expiring: assert.Must(packed.New(rdb, layout, packed.WithTTL(hoursToDuration(recordTTLHours)))),
			level: assert.Must(packed.NewField[uint8](layout, "Level")), score: assert.Must(packed.NewField[uint8](layout, "Score")),
			coins: assert.Must(packed.NewField[uint16](layout, "Coins")), active: assert.Must(packed.NewFlag(layout, "Active")), direct: direct,
		}
	},
	finalReads: func(handles storeHandles, gen generator) []call[storeState] {
		return []call[storeState]{newStoreGetManyCall(handles, gen), newStoreTTLCall(handles, gen, 0), newStoreTTLCall(handles, gen, 1)}
	},
	operations: map[string]func(storeHandles, generator) call[storeState]{
		"Store.Set": func(handles storeHandles, gen generator) call[storeState] {
			keyIndex, key := gen.sampleKey()
			store, r := handles.sampleStore(gen), record{uint8(gen.sampleInRange(0, maxU3)), uint8(gen.sampleInRange(0, maxU3)), gen.sampleOneIn(2), uint16(gen.sampleInRange(maxU11-6, maxU11))}
			return newErrorOnlyCall(formatArguments(keyIndex, r),
				func(ctx context.Context) error { return store.Set(ctx, key, r) },
				func(s *storeState) error {
					handles.applyWrite(s, store, keyIndex, r)
					return nil
				})
		},
		"Store.Modify": newStoreModifyCall,
		"Store.Delete": func(handles storeHandles, gen generator) call[storeState] {
			keyIndex, key := gen.sampleKey()
			return newErrorOnlyCall(formatArguments(keyIndex),
				func(ctx context.Context) error { return handles.plain.Delete(ctx, key) },
				func(s *storeState) error {
					s[keyIndex].recordResult, s[keyIndex].ttlHours = recordResult{}, 0
					return nil
				})
		},
		"Store.Update": func(handles storeHandles, gen generator) call[storeState] {
			if gen.sampleOneIn(2) {
				return newStoreAddCoinsCall(handles, gen)
			}
			store := handles.sampleStore(gen)
			c, _ := newStoreUpdateCall(handles, store, gen, store.Update)
			return c
		},
		"Store.UpdateOnce": func(handles storeHandles, gen generator) call[storeState] {
			store := handles.sampleStore(gen)
			id, gen := gen.sampleRequest()
			c, keyIndex := newStoreUpdateCall(handles, store, gen, func(ctx context.Context, key string, ops ...packed.Op[record]) (record, error) {
				return store.UpdateOnce(ctx, key, id.String(), ops...)
			})
			return withReceipt(c, id, func(s *storeState) *receipts { return &s[keyIndex].receipts })
		},
		"the record expires": func(handles storeHandles, gen generator) call[storeState] {
			keyIndex, key := gen.sampleKey()
			return newExpireKeyCall(handles.direct, keyIndex, key, func(s *storeState) bool {
				hadTTL := s[keyIndex].ttlHours > 0
				if hadTTL {
					s[keyIndex].recordResult, s[keyIndex].ttlHours = recordResult{}, 0
				}
				return hadTTL
			})
		},
		"the record's TTL decreases": func(handles storeHandles, gen generator) call[storeState] {
			keyIndex, key := gen.sampleKey()
			return newAgeKeyCall(handles.direct, keyIndex, key, func(s *storeState) *int { return &s[keyIndex].ttlHours })
		},

		"Store.Get": func(handles storeHandles, gen generator) call[storeState] {
			keyIndex, key := gen.sampleKey()
			return newAtomicCall(formatArguments(keyIndex),
				func(ctx context.Context) (recordResult, error) { return toRecordResult(handles.plain.Get(ctx, key)) },
				func(s *storeState) (recordResult, error) { return s[keyIndex].recordResult, nil })
		},
		"Store.GetFields": func(handles storeHandles, gen generator) call[storeState] {
			keyIndex, key := gen.sampleKey()
			return newAtomicCall(formatArguments(keyIndex),
				func(ctx context.Context) (recordResult, error) {
					return toRecordResult(handles.plain.GetFields(ctx, key, handles.score))
				},
				func(s *storeState) (recordResult, error) {
					return toRecordResult(record{Score: s[keyIndex].Value.Score}, s[keyIndex].Found, nil)
				})
		},
		"Store.GetMany": newStoreGetManyCall,
		"other code reads the TTL": func(handles storeHandles, gen generator) call[storeState] {
			return newStoreTTLCall(handles, gen, gen.IntN(keyCount))
		},
	},
}
