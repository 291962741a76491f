package model

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

// The fields of each hash. Only writes change the TTL of slidingField in the model, because a
// delayed retry of a read may renew it at any time.
const (
	fixedField = iota
	foreverField
	slidingField
	fieldCount
)

var (
	fieldNames    = [fieldCount]string{"fixed", "forever", "sliding"}
	fieldTTLHours = [fieldCount]int{10, 0, 1}

	fieldSpec = newFieldSpec(false)
)

func TestModel_EmulatedFieldTTL(t *testing.T) {
	spec := newFieldSpec(true)
	t.Run("redistest 7.2", func(t *testing.T) {
		server := redistest.Start(t)
		server.PoseAs(redistest.Redis72)
		spec.run(t, newProxyTarget(server.Addr()))
	})
	for _, release := range []servers.Release{servers.Redis62, servers.Redis72} {
		t.Run(release.String(), func(t *testing.T) {
			spec.run(t, newProxyTarget(startServer(t, servers.Network{}, release).Addr()))
		})
	}
}

// fieldModel is the model of one field. Every write stores a positive value.
type fieldModel struct {
	value    int64 // zero if the field is absent
	ttlHours int   // zero for no TTL
}

func (m fieldModel) getResult() fieldcache.Result[int64] {
	return fieldcache.Result[int64]{Value: m.value, Found: m.value != 0}
}

func (m fieldModel) getTTL() fieldcache.TTL {
	switch {
	case m.value == 0:
		return fieldcache.TTL{State: fieldcache.Missing}
	case m.ttlHours == 0:
		return fieldcache.TTL{State: fieldcache.Persistent}
	}
	return fieldcache.TTL{State: fieldcache.Expiring, Remaining: hoursToDuration(m.ttlHours)}
}

func (m *fieldModel) setTTL(hours int, condition fieldcache.Condition) fieldcache.Outcome {
	isMet := map[fieldcache.Condition]bool{
		fieldcache.Always: true,
		fieldcache.NX:     m.ttlHours == 0,
		fieldcache.XX:     m.ttlHours != 0,
		fieldcache.GT:     m.ttlHours != 0 && hours > m.ttlHours,
		fieldcache.LT:     m.ttlHours == 0 || hours < m.ttlHours,
	}
	switch {
	case m.value == 0:
		return fieldcache.Absent
	case !isMet[condition]:
		return fieldcache.Unchanged
	}
	m.ttlHours = hours
	return fieldcache.Changed
}

// fieldState is indexed by key and then by field.
type fieldState [keyCount][fieldCount]fieldModel

func (s *fieldState) setValue(k, f int, value int64) { s[k][f] = fieldModel{value, fieldTTLHours[f]} }

func (s *fieldState) setTTLs(k, hours int, condition fieldcache.Condition) outcomeByField {
	outcomes := outcomeByField{}
	for f := range slidingField {
		outcomes[fieldNames[f]] = s[k][f].setTTL(hours, condition)
	}
	return outcomes
}

type fieldHandles struct {
	*fieldcache.Cache
	fields [fieldCount]*fieldcache.Field[int64]
	direct redis.UniversalClient
}

func newFieldHandles(rdb, direct redis.UniversalClient, isEmulated bool) fieldHandles {
	// WithKeyTTL excludes Forever, so that field always has a Cache without the option.
	defaultCache := assert.Must(fieldcache.New(rdb))
	h := fieldHandles{Cache: defaultCache, direct: direct}
	if isEmulated {
		h.Cache = assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour)))
	}
	declareField := func(c *fieldcache.Cache, f int, policy fieldcache.Policy) {
		h.fields[f] = assert.Must(fieldcache.NewField(c, fieldNames[f], fieldcache.Int64(), policy))
	}
	declareField(h.Cache, fixedField, fieldcache.Fixed(hoursToDuration(fieldTTLHours[fixedField])))
	declareField(defaultCache, foreverField, fieldcache.Forever())
	declareField(h.Cache, slidingField, fieldcache.Sliding(hoursToDuration(fieldTTLHours[slidingField])))
	assert.Must(h.fields[foreverField].GetMany(context.Background(), []string{"model:probe"})) // Probes before the faults start.
	return h
}

type (
	fieldCall      = call[fieldState]
	outcomeByField = map[string]fieldcache.Outcome
)

func roundTTLToHours(ttl fieldcache.TTL) fieldcache.TTL {
	ttl.Remaining = ttl.Remaining.Round(time.Hour)
	return ttl
}

// newFieldGetOperation models a method that returns the value of one of the first fieldLimit
// fields, and then changes that field as applyEffect does.
func newFieldGetOperation(fieldLimit int, get func(*fieldcache.Field[int64], context.Context, string) (int64, bool, error), applyEffect func(*fieldModel)) func(fieldHandles, generator) fieldCall {
	return func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		f := gen.IntN(fieldLimit)
		return newAtomicCall(formatArguments(k, fieldNames[f]),
			func(ctx context.Context) (fieldcache.Result[int64], error) {
				value, found, err := get(h.fields[f], ctx, key)
				return fieldcache.Result[int64]{Value: value, Found: found}, err
			},
			func(s *fieldState) (fieldcache.Result[int64], error) {
				result := s[k][f].getResult()
				applyEffect(&s[k][f])
				return result, nil
			})
	}
}

// newCacheExpireCall models Expire or ExpireAt on the fields before slidingField.
func newCacheExpireCall(gen generator, expire func(ctx context.Context, key string, ttl time.Duration, cond fieldcache.Condition, fields ...string) (outcomeByField, error)) fieldCall {
	k, key := gen.sampleKey()
	condition := []fieldcache.Condition{fieldcache.Always, fieldcache.NX, fieldcache.XX, fieldcache.GT, fieldcache.LT}[gen.IntN(5)]
	// The TTLs are distinct, so that GT and LT do not depend on the time between two calls.
	hours := 2*gen.serial + 1
	return newAtomicCall(formatArguments(k, hours, condition),
		func(ctx context.Context) (outcomeByField, error) {
			return expire(ctx, key, hoursToDuration(hours), condition, fieldNames[:slidingField]...)
		},
		func(s *fieldState) (outcomeByField, error) { return s.setTTLs(k, hours, condition), nil })
}

func newCacheReadCall(h fieldHandles, gen generator, k int) fieldCall {
	type results = [fieldCount]fieldcache.Result[int64]
	return newAtomicCall(formatArguments(k),
		func(ctx context.Context) (results, error) {
			var actual results
			err := h.Read(ctx, gen.getKey(k), h.fields[0].Into(&actual[0]), h.fields[1].Into(&actual[1]), h.fields[2].Into(&actual[2]))
			return actual, err
		},
		func(s *fieldState) (results, error) {
			return results{s[k][0].getResult(), s[k][1].getResult(), s[k][2].getResult()}, nil
		})
}

func newCacheAuditCall(h fieldHandles, gen generator, k int) fieldCall {
	return newMultiResultCall(formatArguments(k), fieldCount,
		func(ctx context.Context) ([]fieldcache.TTL, error) {
			audit, err := h.Audit(ctx, gen.getKey(k), time.Minute)
			var ttls []fieldcache.TTL
			for _, name := range fieldNames {
				ttl, isListed := audit.Fields[name]
				if !isListed {
					ttl.State = fieldcache.Missing
				}
				ttls = append(ttls, roundTTLToHours(ttl))
			}
			return ttls, err
		},
		func(s *fieldState, f int) fieldcache.TTL { return s[k][f].getTTL() })
}

// newMultiKeyWriteCall models a write to every key, which is atomic for each key separately.
func newMultiKeyWriteCall(arguments string, run func(context.Context) error, applyToKey func(s *fieldState, k int)) fieldCall {
	return newMultiResultCall(arguments, keyCount,
		func(ctx context.Context) ([]string, error) { return make([]string, keyCount), run(ctx) },
		func(s *fieldState, k int) string {
			applyToKey(s, k)
			return ""
		})
}

// expireEmulatedField moves the deadline of a live field to 1970, and leaves the field in the hash.
// It reports whether the field had a deadline.
func expireEmulatedField(ctx context.Context, direct redis.UniversalClient, key, field string) (bool, error) {
	const source = `
local stored = redis.call('hget', KEYS[1], ARGV[1]) or ''
if string.sub(stored, 1, 8) ~= string.sub(ARGV[2], 1, 8) or string.sub(stored, 1, 23) == ARGV[2] then return 0 end
redis.call('hset', KEYS[1], ARGV[1], ARGV[2] .. string.sub(stored, 24))
return 1`
	return direct.Eval(context.WithoutCancel(ctx), source, []string{key}, field, "\xffrk:ttl:00000000000001:").Bool()
}

func newFieldSpec(isEmulated bool) modelSpec[fieldHandles, fieldState] {
	expireNow := expireField
	if isEmulated {
		expireNow = expireEmulatedField
	}
	operations := map[string]func(fieldHandles, generator) fieldCall{
		"field expires": func(h fieldHandles, gen generator) fieldCall {
			k, key := gen.sampleKey()
			f := gen.IntN(fieldCount)
			return newAtomicCall(formatArguments(k, fieldNames[f]),
				func(ctx context.Context) (bool, error) { return expireNow(ctx, h.direct, key, fieldNames[f]) },
				func(s *fieldState) (bool, error) {
					hadTTL := s[k][f].ttlHours > 0
					if hadTTL {
						s[k][f] = fieldModel{}
					}
					return hadTTL, nil
				})
		},
	}
	maps.Copy(operations, fieldWriteOperations)
	maps.Copy(operations, fieldReadOperations)
	return modelSpec[fieldHandles, fieldState]{
		newHandles: func(rdb, direct redis.UniversalClient) fieldHandles { return newFieldHandles(rdb, direct, isEmulated) },
		operations: operations,
		// The initial call probes the server before the faults start.
		initialCall: func(h fieldHandles, gen generator) fieldCall { return newCacheReadCall(h, gen, 0) },
		finalReads: func(h fieldHandles, gen generator) []fieldCall {
			return []fieldCall{newCacheAuditCall(h, gen, 0), newCacheAuditCall(h, gen, 1), newCacheReadCall(h, gen, 0), newCacheReadCall(h, gen, 1)}
		},
	}
}

var fieldWriteOperations = map[string]func(fieldHandles, generator) fieldCall{
	"Field.Set": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		f, value := gen.IntN(fieldCount), int64(gen.serial)
		return newErrorOnlyCall(formatArguments(k, fieldNames[f], value),
			func(ctx context.Context) error { return h.fields[f].Set(ctx, key, value) },
			func(s *fieldState) error {
				s.setValue(k, f, value)
				return nil
			})
	},
	"Field.SetMany": func(h fieldHandles, gen generator) fieldCall {
		f, value := gen.IntN(fieldCount), int64(gen.serial)
		values := map[string]int64{}
		for _, key := range gen.listKeys() {
			values[key] = value
		}
		return newMultiKeyWriteCall(formatArguments(fieldNames[f], value),
			func(ctx context.Context) error { return h.fields[f].SetMany(ctx, values) },
			func(s *fieldState, k int) { s.setValue(k, f, value) })
	},
	"Field.SetIfAbsent": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		f, value := gen.IntN(fieldCount), int64(gen.serial)
		return newAtomicCall(formatArguments(k, fieldNames[f], value),
			func(ctx context.Context) (bool, error) { return h.fields[f].SetIfAbsent(ctx, key, value) },
			func(s *fieldState) (bool, error) {
				isAbsent := s[k][f].value == 0
				if isAbsent {
					s.setValue(k, f, value)
				}
				return isAbsent, nil
			})
	},
	"Field.Modify": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		f, delta := gen.IntN(fieldCount), int64(gen.serial)*1000
		return newAtomicCall(formatArguments(k, fieldNames[f], delta),
			func(ctx context.Context) (int64, error) {
				return h.fields[f].Modify(ctx, key, func(current int64, _ bool) (int64, error) { return current + delta, nil })
			},
			func(s *fieldState) (int64, error) {
				s.setValue(k, f, s[k][f].value+delta)
				return s[k][f].value, nil
			})
	},
	"Cache.Write": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		value := int64(gen.serial)
		return newErrorOnlyCall(formatArguments(k, value),
			func(ctx context.Context) error {
				return h.Write(ctx, key, h.fields[0].To(value), h.fields[1].To(value), h.fields[2].To(value))
			},
			func(s *fieldState) error {
				for f := range fieldCount {
					s.setValue(k, f, value)
				}
				return nil
			})
	},
	"Cache.WriteWhile": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		required, f, value := gen.IntN(fieldCount), gen.IntN(fieldCount), int64(gen.serial)
		return newAtomicCall(formatArguments(k, fieldNames[required], fieldNames[f], value),
			func(ctx context.Context) (bool, error) {
				return h.WriteWhile(ctx, key, h.fields[required], h.fields[f].To(value))
			},
			func(s *fieldState) (bool, error) {
				isPresent := s[k][required].value != 0
				if isPresent {
					s.setValue(k, f, value)
				}
				return isPresent, nil
			})
	},

	"Field.Delete": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		f := gen.IntN(fieldCount)
		return newErrorOnlyCall(formatArguments(k, fieldNames[f]),
			func(ctx context.Context) error { return h.fields[f].Delete(ctx, key) },
			func(s *fieldState) error {
				s[k][f] = fieldModel{}
				return nil
			})
	},
	"Field.DeleteMany": func(h fieldHandles, gen generator) fieldCall {
		f := gen.IntN(fieldCount)
		return newMultiKeyWriteCall(formatArguments(fieldNames[f]),
			func(ctx context.Context) error { return h.fields[f].DeleteMany(ctx, gen.listKeys()) },
			func(s *fieldState, k int) { s[k][f] = fieldModel{} })
	},
	"Field.GetAndDelete": newFieldGetOperation(fieldCount, (*fieldcache.Field[int64]).GetAndDelete, func(m *fieldModel) { *m = fieldModel{} }),
	"Cache.Clear": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		return newErrorOnlyCall(formatArguments(k),
			func(ctx context.Context) error { return h.Clear(ctx, key) },
			func(s *fieldState) error {
				s[k] = [fieldCount]fieldModel{}
				return nil
			})
	},

	"Field.GetAndPersist": newFieldGetOperation(foreverField, (*fieldcache.Field[int64]).GetAndPersist, func(m *fieldModel) { m.ttlHours = 0 }),
	"Cache.Expire":        func(h fieldHandles, gen generator) fieldCall { return newCacheExpireCall(gen, h.Expire) },
	"Cache.ExpireAt": func(h fieldHandles, gen generator) fieldCall {
		return newCacheExpireCall(gen, func(ctx context.Context, key string, ttl time.Duration, cond fieldcache.Condition, fields ...string) (outcomeByField, error) {
			return h.ExpireAt(ctx, key, time.Now().Add(ttl), cond, fields...)
		})
	},
	"Cache.Persist": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		return newAtomicCall(formatArguments(k),
			func(ctx context.Context) (outcomeByField, error) {
				return h.Persist(ctx, key, fieldNames[:slidingField]...)
			},
			func(s *fieldState) (outcomeByField, error) { return s.setTTLs(k, 0, fieldcache.XX), nil })
	},
}

var fieldReadOperations = map[string]func(fieldHandles, generator) fieldCall{
	"Field.Get":  newFieldGetOperation(fieldCount, (*fieldcache.Field[int64]).Get, func(*fieldModel) {}),
	"Field.Peek": newFieldGetOperation(fieldCount, (*fieldcache.Field[int64]).Peek, func(*fieldModel) {}),
	"Field.GetMany": func(h fieldHandles, gen generator) fieldCall {
		f := gen.IntN(fieldCount)
		return newMultiResultCall(formatArguments(fieldNames[f]), keyCount,
			func(ctx context.Context) ([]fieldcache.Result[int64], error) {
				return h.fields[f].GetMany(ctx, gen.listKeys())
			},
			func(s *fieldState, k int) fieldcache.Result[int64] { return s[k][f].getResult() })
	},
	"Field.List": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		lister := h.fields[gen.IntN(fieldCount)]
		return newMultiResultCall(formatArguments(k), fieldCount,
			func(ctx context.Context) ([]int64, error) {
				values, err := lister.List(ctx, key, "")
				return []int64{values[fieldNames[0]], values[fieldNames[1]], values[fieldNames[2]]}, err
			},
			func(s *fieldState, f int) int64 { return s[k][f].value })
	},
	"Field.TTL": func(h fieldHandles, gen generator) fieldCall {
		k, key := gen.sampleKey()
		f := gen.IntN(fieldCount)
		return newAtomicCall(formatArguments(k, fieldNames[f]),
			func(ctx context.Context) (fieldcache.TTL, error) {
				ttl, err := h.fields[f].TTL(ctx, key)
				return roundTTLToHours(ttl), err
			},
			func(s *fieldState) (fieldcache.TTL, error) { return s[k][f].getTTL(), nil })
	},
	"Cache.Read":  func(h fieldHandles, gen generator) fieldCall { return newCacheReadCall(h, gen, gen.IntN(keyCount)) },
	"Cache.Audit": func(h fieldHandles, gen generator) fieldCall { return newCacheAuditCall(h, gen, gen.IntN(keyCount)) },
}
