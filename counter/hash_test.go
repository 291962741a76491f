package counter_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestHash_UsesPlainCommands(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("daily")
		assert.Equal(e, assert.Must(h.Get(e.Ctx, key, "completed")), 0)
		e.AssertCommandsOnce("hincrby", func() { assert.Equal(e, assert.Must(h.Add(e.Ctx, key, "completed", 1)), 1) })
		assert.Equal(e, assert.Must(h.Add(e.Ctx, key, "completed", 1)), 2)
		assert.Equal(e, assert.Must(h.AddChecked(e.Ctx, key, "completed", -5)), -3)
		e.AssertCommands("hget", func() { assert.Equal(e, assert.Must(h.Get(e.Ctx, key, "completed")), -3) })
		assert.NoError(e, h.Set(e.Ctx, key, suite.BinaryText, math.MaxInt64))
		assert.Equal(e, assert.Must(h.All(e.Ctx, key)), map[string]int64{"completed": -3, suite.BinaryText: math.MaxInt64})
		assert.Equal(e, assert.Must(h.Len(e.Ctx, key)), 2)
		assert.Equal(e, assert.Must(h.Has(e.Ctx, key, suite.BinaryText)), true)
		assert.Equal(e, assert.Must(h.Delete(e.Ctx, key, suite.BinaryText, "absent")), 1)
		assert.Equal(e, assert.Must(h.Has(e.Ctx, key, suite.BinaryText)), false)
		assert.Equal(e, e.Hash(key), map[string]string{"completed": "-3"})
	})
}

func TestHash_RejectsAndPreservesNonIntegerValues(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		for _, invalid := range []string{"unknown", "1.5", "007", "+5", "-0", "", " 1", "1\n", "9223372036854775808", "-9223372036854775809"} {
			e.Do("hset", key, "f", invalid)
			for _, err := range []error{
				assert.GetError(h.AddChecked(e.Ctx, key, "f", 1)), assert.GetError(h.AddOnce(e.Ctx, key, "f", 1, "id")), h.Set(e.Ctx, key, "f", 1),
				assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"a": 1, "f": 1})), assert.GetError(h.Get(e.Ctx, key, "f")),
				assert.GetError(h.All(e.Ctx, key)), assert.GetError(h.GetMany(e.Ctx, []string{key}, "f")),
			} {
				assert.ErrorIs(e, err, rediskit.ErrNotInteger)
				assert.Equal(e, *assert.ErrorAs[*counter.ValueError](e, err), counter.ValueError{Field: "f", Value: invalid})
				assert.True(e, len(invalid) < 7 || !strings.Contains(err.Error(), invalid), "%v contains the stored value", err)
			}
			if !e.PlainMiniredis {
				assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, key, "f", 1)), rediskit.ErrNotInteger)
			}
			assert.Equal(e, e.Hash(key), map[string]string{"f": invalid})
		}
	})
}

func TestHash_Add_IsExactOverInt64(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		assert.Equal(e, assert.Must(h.AddChecked(e.Ctx, key, "odd", 1<<53+1)), 1<<53+1)
		for field, end := range map[string]int64{"max": math.MaxInt64, "min": math.MinInt64} {
			step := end>>63 | 1
			assert.Equal(e, assert.Must(h.Add(e.Ctx, key, field, end-step)), end-step)
			assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, key, field, step, field)), end)
			assert.ErrorIs(e, assert.GetError(h.AddChecked(e.Ctx, key, field, step)), rediskit.ErrOutOfRange)
			if !e.PlainMiniredis {
				assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, key, field, step)), rediskit.ErrOutOfRange)
			}
			assert.Equal(e, assert.Must(h.Get(e.Ctx, key, field)), end)
		}
	})
}

func TestHandles_RejectAndPreserveWrongType(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, cart, key := newHash(e), newCart(e), e.Key("s")
		quota := assert.Must(counter.NewQuota(e.Redis, counter.Window(time.Hour)))
		e.Do("set", key, "text")
		for _, err := range []error{
			assert.GetError(h.Add(e.Ctx, key, "f", 1)), assert.GetError(h.AddChecked(e.Ctx, key, "f", 1)), assert.GetError(h.AddOnce(e.Ctx, key, "f", 1, "id")),
			h.Set(e.Ctx, key, "f", 1), assert.GetError(h.Get(e.Ctx, key, "f")), assert.GetError(h.Validate(e.Ctx, key)), assert.GetError(h.Len(e.Ctx, key)),
			assert.GetError(cart.Add(e.Ctx, key, "f", 1)), assert.GetError(cart.AddOnce(e.Ctx, key, "f", 1, "id")), cart.Clear(e.Ctx, key),
			assert.GetError(cart.Checkout(e.Ctx, key, "o")), assert.GetError(quota.Take(e.Ctx, key, 1, 1)), quota.Reset(e.Ctx, key),
		} {
			assert.ErrorIs(e, err, rediskit.ErrWrongType)
		}
		assert.Equal(e, e.Do("get", key), "text")
	})
}

func TestHash_Add_ConcurrentCallersGetDistinctValues(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for name, h := range map[string]*counter.Hash{"plain": newHash(e), "bounded": newHash(e, counter.WithBounds(0, 1000))} {
			results := make([]int64, 1000)
			assert.RunConcurrently(e, 50, func(caller int) {
				for i := range 20 {
					results[caller*20+i] = assert.Must(h.Add(e.Ctx, e.Key(name), "f", 1))
					assert.True(e, assert.Must(h.Get(e.Ctx, e.Key(name), "f")) >= results[caller*20+i], "Get returned a value older than the caller's Add")
				}
			})
			slices.Sort(results)
			assert.Equal(e, []int64{results[0], results[999], int64(len(slices.Compact(results)))}, []int64{1, 1000, 1000})
		}
	})
}

func TestHash_Add_CoalescedAddsStopAtMaxInt64(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for name, h := range map[string]*counter.Hash{"plain": newHash(e), "bounded": newHash(e, counter.WithBounds(0, math.MaxInt64))} {
			key := e.Key(name)
			e.Do("hset", key, "f", int64(math.MaxInt64-37), "invalid", "x")
			e.Do("set", e.Key("string"), "x")
			var applied atomic.Int64
			assert.RunConcurrently(e, 120, func(caller int) {
				switch caller % 6 {
				case 0:
					assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, key, "f", math.MaxInt64)), rediskit.ErrOutOfRange)
				case 1:
					assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, key, "invalid", 1)), rediskit.ErrNotInteger)
					assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, e.Key("string"), "f", 1)), rediskit.ErrWrongType)
				default:
					if _, err := h.Add(e.Ctx, key, "f", 1); err == nil {
						applied.Add(1)
					} else {
						assert.ErrorIs(e, err, rediskit.ErrOutOfRange)
					}
				}
			})
			assert.Equal(e, []int64{applied.Load(), assert.Must(h.Get(e.Ctx, key, "f"))}, []int64{37, math.MaxInt64})
		}
	}, suite.NotOnPlainMiniredis)
}

func TestHash_Add_EnforcesBoundsExactly(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const maxValue = 1<<53 + 1
		h, key := newHash(e, counter.WithBounds(0, maxValue), counter.WithExpiry(counter.Idle(time.Hour))), e.Key("h")
		assert.Equal(e, *assert.ErrorAs[*counter.BoundError](e, assert.GetError(h.Add(e.Ctx, key, "f", -1))), counter.BoundError{Delta: -1})
		assert.ErrorIs(e, h.Set(e.Ctx, key, "f", -1), rediskit.ErrOutOfRange)
		assert.Equal(e, e.Exists(key), false)
		assert.Equal(e, assert.Must(h.Add(e.Ctx, key, "f", maxValue)), maxValue)
		e.Do("pexpire", key, 600_000)
		assert.Equal(e, *assert.ErrorAs[*counter.BoundError](e, assert.GetError(h.Add(e.Ctx, key, "f", 1))), counter.BoundError{Current: maxValue, Delta: 1, Bound: maxValue})
		e.AssertTTLNear(e.KeyTTL(key), 10*time.Minute)
		e.Do("hset", key, "f", -10)
		assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, key, "f", -1)), rediskit.ErrOutOfRange)
		assert.Equal(e, assert.Must(h.Add(e.Ctx, key, "f", 3)), -7)
	})
}

func TestHash_WithExpiry_AppliesToEveryWrite(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		zone := time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600) // Local time is about noon, far from a window boundary.
		year, month, day := time.Now().In(zone).Date()
		untilMidnight := time.Until(time.Date(year, month, day+1, 0, 0, 0, 0, zone)) + time.Second
		for name, c := range map[string]struct {
			expiry        counter.Expiry
			first, second time.Duration
		}{
			"window": {counter.Window(time.Hour), time.Hour, 10 * time.Minute},
			"idle":   {counter.Idle(time.Hour), time.Hour, time.Hour},
			"daily":  {counter.Daily(zone), untilMidnight, 10 * time.Minute},
		} {
			h, key := newHash(e, counter.WithExpiry(c.expiry)), e.Key(name)
			for _, write := range []func() error{
				func() error { return assert.GetError(h.Add(e.Ctx, key, "f", 33)) },
				func() error { return assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"g": 2})) },
				func() error { return h.Set(e.Ctx, key, "f", 5) },
			} {
				assert.NoError(e, write())
				e.AssertTTLNear(e.KeyTTL(key), c.first)
				e.Do("pexpire", key, 600_000)
				assert.NoError(e, write())
				e.AssertTTLNear(e.KeyTTL(key), c.second)
				e.Do("persist", key)
			}
		}
		h := newHash(e, counter.WithExpiry(counter.Window(suite.ShortTTL)))
		assert.Must(h.Add(e.Ctx, e.Key("short"), "f", 5))
		e.ExpireShortTTL()
		assert.Equal(e, assert.Must(h.Add(e.Ctx, e.Key("short"), "f", 1)), 1)
	})
}

func TestHash_AddAll_IsAtomic(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e, counter.WithBounds(0, 10)), e.Key("h")
		assert.Equal(e, assert.Must(h.AddAll(e.Ctx, key, map[string]int64{"a": 1, "": 9})), map[string]int64{"a": 1, "": 9})
		err := assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"": 1, "a": 1, "z": 11}))
		assert.ErrorIs(e, err, rediskit.ErrOutOfRange)
		assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, "z")
		assert.Equal(e, e.Hash(key), map[string]string{"a": "1", "": "9"})
		assert.ErrorIs(e, assert.GetError(h.AddAll(e.Ctx, key, nil)), rediskit.ErrInvalid)
		many := map[string]int64{}
		for i := range 9000 {
			many[fmt.Sprint(i)] = int64(i % 10)
		}
		for range 2 {
			assert.Equal(e, assert.Must(h.AddAllOnce(e.Ctx, e.Key("many"), many, "id")), many)
		}
	})
}

func TestHash_AddOnce_AppliesEachRequestOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, plain := newHash(e), strings.NewReplacer("{", "", "}", "").Replace(e.Prefix)
		for _, key := range []string{e.Key("h"), plain, plain + "{" + plain + "}", plain + "{", plain + "}", plain + "{}{a}", plain + "}{", "{" + plain} {
			assert.RunConcurrently(e, 8, func(int) { assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, key, "f", 5, suite.BinaryText)), 5) })
			assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, key, "f", 5, "second")), 10)
			assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, key, "f", 5, suite.BinaryText)), 5)
			assert.ErrorIs(e, assert.GetError(h.AddOnce(e.Ctx, key, "f", 6, suite.BinaryText)), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError(h.AddOnce(e.Ctx, key, "g", 5, suite.BinaryText)), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError(h.AddOnce(e.Ctx, key, "f", 5, "")), rediskit.ErrInvalid)
			assert.Equal(e, e.Hash(key), map[string]string{"f": "10"})
		}
		h = newHash(e, counter.WithReceiptWindow(suite.ShortTTL))
		assert.Must(h.AddOnce(e.Ctx, e.Key("short"), "f", 1, "id"))
		e.ExpireShortTTL()
		assert.Equal(e, assert.Must(h.AddOnce(e.Ctx, e.Key("short"), "f", 1, "id")), 2)
	})
}

func TestHash_Repair_ReplacesValuesFoundByScanAndValidate(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key, expected := newHash(e), e.Key("h"), map[string]int64{}
		for i := range 2500 {
			expected[fmt.Sprint("f", i)] = int64(i)
		}
		assert.Must(h.AddAll(e.Ctx, key, expected))
		e.Do("hset", key, "a", "007", "b", "")
		actual, rejected := map[string]int64{}, 0
		for entry, err := range h.Scan(e.Ctx, key) {
			if errors.Is(err, rediskit.ErrNotInteger) {
				rejected++
			} else {
				actual[entry.Field] += assert.Must(entry, err).Value
			}
		}
		assert.Equal(e, actual, expected)
		assert.Equal(e, rejected, 2)
		for entry, err := range h.Scan(e.Ctx, key) {
			assert.True(e, err != nil || expected[entry.Field] == entry.Value, "unexpected result %v", entry)
			break
		}
		invalid := assert.Must(h.Validate(e.Ctx, key))
		slices.SortFunc(invalid, func(a, b counter.ValueError) int { return strings.Compare(a.Field, b.Field) })
		assert.Equal(e, invalid, []counter.ValueError{{Field: "a", Value: "007"}, {Field: "b"}})
		e.Do("hset", key, "a", "3")
		assert.Equal(e, []bool{assert.Must(h.Repair(e.Ctx, key, invalid[0], 7)), assert.Must(h.Repair(e.Ctx, key, invalid[1], 7))}, []bool{false, true})
		assert.Equal(e, e.Do("hmget", key, "a", "b"), any([]any{"3", "7"}))
	})
}

func TestHash_GetMany_PreservesOrderAcrossSlots(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		keys, expected := []string{e.Prefix, e.Prefix}, []int64{0, 0}
		for i := range int64(40) {
			keys, expected = append(keys, fmt.Sprintf("{%d}%s", i, e.Prefix)), append(expected, i)
			assert.Must(h.Add(e.Ctx, keys[len(keys)-1], "f", i))
		}
		assert.Equal(e, assert.Must(h.GetMany(e.Ctx, keys, "f")), expected)
		assert.Equal(e, assert.Must(h.GetMany(e.Ctx, nil, "f")), nil)
		e.Do("set", e.Prefix, "text")
		err := assert.GetError(h.GetMany(e.Ctx, keys, "f"))
		assert.ErrorIs(e, err, rediskit.ErrWrongType)
		assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Key, e.Prefix)
	})
}

func TestHash_AcceptsEmptyKey(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		assert.RunConcurrently(e, 20, func(int) {
			assert.Must(h.Add(e.Ctx, "", e.Prefix, 1))
			assert.Must(h.AddOnce(e.Ctx, "", e.Prefix, 1, e.Prefix))
		})
		assert.Equal(e, assert.Must(h.GetMany(e.Ctx, []string{e.Prefix, ""}, e.Prefix)), []int64{0, 21})
		assert.Must(h.Delete(e.Ctx, "", e.Prefix))
	})
}

func TestHash_CanceledContextSendsNothing(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		ctx, cancel := context.WithCancel(e.Ctx)
		cancel()
		e.AssertCommandsOnce("", func() {
			assert.ErrorIs(e, assert.GetError(h.Add(ctx, e.Key("h"), "f", 1)), context.Canceled)
			assert.ErrorIs(e, assert.GetError(h.AddOnce(ctx, e.Key("h"), "f", 1, "id")), context.Canceled)
			assert.ErrorIs(e, assert.GetError(h.GetMany(ctx, e.Keys(2), "f")), context.Canceled)
		})
	})
}

func TestHash_Add_MatchesModel(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		run := 0
		rapid.Check(e.T, func(t *rapid.T) {
			run++
			low, high := boundaryIntGenerator.Draw(t, "low"), boundaryIntGenerator.Draw(t, "high")
			low, high = min(low, high), max(low, high)
			h, key, model := newHash(e, counter.WithBounds(low, high)), e.Key(fmt.Sprint(run)), map[string]int64{}
			for range 12 {
				field, delta := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "field"), boundaryIntGenerator.Draw(t, "delta")
				sum := new(big.Int).Add(big.NewInt(model[field]), big.NewInt(delta))
				actual, err := h.Add(e.Ctx, key, field, delta)
				if delta > 0 && sum.Cmp(big.NewInt(high)) > 0 || delta < 0 && sum.Cmp(big.NewInt(low)) < 0 {
					assert.Equal(t, assert.ErrorAs[*counter.BoundError](t, err).Current, model[field])
				} else {
					model[field] = sum.Int64()
					assert.Equal(t, assert.Must(actual, err), model[field])
				}
			}
			assert.Equal(t, assert.Must(h.All(e.Ctx, key)), model)
		})
	})
}

// boundaryIntGenerator draws integers near the limits of int32, float64 and int64.
var boundaryIntGenerator = rapid.Custom(func(t *rapid.T) int64 {
	near := rapid.SampledFrom([]int64{0, 0, 1 << 32, 1 << 53, -1 << 53, 1e18, -1e18, math.MaxInt64, math.MinInt64})
	return near.Draw(t, "near") + rapid.Int64Range(-3, 3).Draw(t, "off")
})

func TestHash_SkipsReservedFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		reserved := map[string]string{"__rediskit__:profile": "lease:token", "__rediskit__:merge": "0"}
		expected := map[string]int64{"f": 2, "__rediskit__": 3}
		assert.NoError(e, e.Redis.HSet(e.Ctx, key, reserved).Err())
		assert.Must(h.AddAll(e.Ctx, key, expected))

		assert.Equal(e, assert.Must(h.All(e.Ctx, key)), expected)
		assert.Equal(e, assert.Must(h.Len(e.Ctx, key)), 2)
		assert.Equal(e, assert.Must(h.Validate(e.Ctx, key)), nil)
		scanned := map[string]int64{}
		for entry, err := range h.Scan(e.Ctx, key) {
			scanned[entry.Field] = assert.Must(entry, err).Value
		}
		assert.Equal(e, scanned, expected)

		var recorder batchRecorder
		assert.NoError(e, errors.Join(h.Drain(e.Ctx, key, recorder.flush), h.Drain(e.Ctx, key, recorder.flush)))
		assert.Equal(e, slices.Collect(maps.Values(recorder.batches)), []map[string]int64{expected})
		assert.Equal(e, e.Hash(key), reserved)
	})
}

func TestHash_RejectsWritesToReservedFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const field = "__rediskit__:f"
		h, key := newHash(e), e.Key("h")
		e.AssertCommandsOnce("", func() {
			for _, err := range []error{
				assert.GetError(h.Add(e.Ctx, key, field, 1)), assert.GetError(h.AddChecked(e.Ctx, key, field, 1)),
				assert.GetError(h.AddOnce(e.Ctx, key, field, 1, "id")), assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"A": 1, field: 1})),
				h.Set(e.Ctx, key, field, 1), assert.GetError(h.Repair(e.Ctx, key, counter.ValueError{Field: field}, 1)),
			} {
				assert.ErrorIs(e, err, rediskit.ErrInvalid)
				assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, field)
			}
		})
	})
}
