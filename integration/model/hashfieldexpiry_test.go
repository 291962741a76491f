package model

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// fieldExpiryState is the model of one hash whose fields have their own TTLs.
type fieldExpiryState struct {
	fields    [len(hashFields)]hashField
	hoursLeft [len(hashFields)]int // 0 for an absent field
	receipts  receipts
}

func (s *fieldExpiryState) applyExpiry(fieldIndex int, h hashHandle) {
	if h.isIdle || s.hoursLeft[fieldIndex] == 0 {
		s.hoursLeft[fieldIndex] = h.ttlHours
	}
}

func (s *fieldExpiryState) add(fieldIndex int, delta int64, h hashHandle) (int64, error) {
	s.applyExpiry(fieldIndex, h)
	return s.fields[fieldIndex].add(delta, h)
}

func newFieldExpiryHandles(rdb, direct redis.UniversalClient) hashHandles {
	handles := newHashHandles(rdb, direct, true)
	window, idle := &handles.unbounded, &handles.bounded
	window.Hash = assert.Must(counter.New(rdb, counter.WithFieldExpiry(counter.Window(hoursToDuration(window.ttlHours)))))
	idle.Hash = assert.Must(counter.New(rdb, counter.WithFieldExpiry(counter.Idle(hoursToDuration(idle.ttlHours))), counter.WithBounds(idle.min, idle.max)))
	return handles
}

func newCounterGetCall(handles hashHandles, gen generator, fieldIndex int) call[fieldExpiryState] {
	return newAtomicCall(formatArguments(hashFields[fieldIndex]),
		func(ctx context.Context) (int64, error) {
			return handles.unbounded.Get(ctx, gen.getKey(0), hashFields[fieldIndex])
		},
		func(s *fieldExpiryState) (int64, error) { return s.fields[fieldIndex].get() })
}

func newCounterTTLCall(handles hashHandles, gen generator, fieldIndex int) call[fieldExpiryState] {
	return newAtomicCall(formatArguments("TTL of", hashFields[fieldIndex]),
		func(ctx context.Context) (int, error) {
			millis, err := handles.direct.HPTTL(context.WithoutCancel(ctx), gen.getKey(0), hashFields[fieldIndex]).Result()
			if err != nil {
				return 0, err
			}
			return roundToHours(time.Duration(millis[0]) * time.Millisecond), nil
		},
		func(s *fieldExpiryState) (int, error) { return s.hoursLeft[fieldIndex], nil })
}

var fieldExpirySpec = modelSpec[hashHandles, fieldExpiryState]{
	newHandles:         newFieldExpiryHandles,
	coalescedOperation: "Hash.Add",
	finalReads: func(handles hashHandles, gen generator) (calls []call[fieldExpiryState]) {
		for fieldIndex := range hashFields {
			calls = append(calls, newCounterGetCall(handles, gen, fieldIndex), newCounterTTLCall(handles, gen, fieldIndex))
		}
		return calls
	},
	operations: map[string]func(hashHandles, generator) call[fieldExpiryState]{
		"Hash.Add": func(handles hashHandles, gen generator) call[fieldExpiryState] {
			h, delta := handles.sampleHandle(gen), sampleDelta(gen)
			fieldIndex, field := sampleHashField(gen)
			return newAtomicCall(formatArguments(field, delta, h.isIdle),
				func(ctx context.Context) (int64, error) { return h.Add(ctx, gen.getKey(0), field, delta) },
				func(s *fieldExpiryState) (int64, error) { return s.add(fieldIndex, delta, h) })
		},
		"Hash.AddAllOnce": func(handles hashHandles, gen generator) call[fieldExpiryState] {
			id, gen := gen.sampleRequest()
			h, deltas := handles.sampleHandle(gen), map[string]int64{hashFields[0]: sampleDelta(gen), hashFields[1]: sampleDelta(gen)}
			c := newAtomicCall(formatArguments(deltas, h.isIdle),
				func(ctx context.Context) (map[string]int64, error) {
					return h.AddAllOnce(ctx, gen.getKey(0), deltas, id.String())
				},
				func(s *fieldExpiryState) (values map[string]int64, err error) {
					values = map[string]int64{}
					for fieldIndex, field := range hashFields {
						if values[field], err = s.add(fieldIndex, deltas[field], h); err != nil {
							return nil, err
						}
					}
					return values, nil
				})
			return withReceipt(c, id, func(s *fieldExpiryState) *receipts { return &s.receipts })
		},
		"Hash.Set": func(handles hashHandles, gen generator) call[fieldExpiryState] {
			h, value := handles.sampleHandle(gen), gen.sampleInRange(0, 8)
			fieldIndex, field := sampleHashField(gen)
			return newErrorOnlyCall(formatArguments(field, value, h.isIdle),
				func(ctx context.Context) error { return h.Set(ctx, gen.getKey(0), field, value) },
				func(s *fieldExpiryState) error {
					s.fields[fieldIndex] = hashField{exists: true, value: value}
					s.applyExpiry(fieldIndex, h)
					return nil
				})
		},
		"Hash.Get": func(handles hashHandles, gen generator) call[fieldExpiryState] {
			return newCounterGetCall(handles, gen, gen.IntN(len(hashFields)))
		},
		"other code reads the TTL": func(handles hashHandles, gen generator) call[fieldExpiryState] {
			return newCounterTTLCall(handles, gen, gen.IntN(len(hashFields)))
		},
		"the field expires": func(handles hashHandles, gen generator) call[fieldExpiryState] {
			fieldIndex, field := sampleHashField(gen)
			return newAtomicCall(formatArguments(field),
				func(ctx context.Context) (bool, error) { return expireField(ctx, handles.direct, gen.getKey(0), field) },
				func(s *fieldExpiryState) (bool, error) {
					existed := s.fields[fieldIndex].exists
					s.fields[fieldIndex], s.hoursLeft[fieldIndex] = hashField{}, 0
					return existed, nil
				})
		},
	},
}
