package packed_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/packed"
)

type (
	stats struct {
		Level uint8 `packed:"u3@0"`
		Delta int8  `packed:"i5@3"`
		Score uint8 `packed:"u8@8"`
	}
	rank   uint8
	player struct {
		Level  rank   `packed:"u7"`
		Coins  uint64 `packed:"u63"`
		Health int8   `packed:"i8,saturate"`
		Hour   uint8  `packed:"u4,wrap"`
		Debt   int64  `packed:"i64"`
		Online bool   `packed:"bool"`
	}
	saveV10 struct {
		_     struct{} `packed:"u8,version=1.0"`
		Lives uint8    `packed:"u4,default=3"`
	}
	saveV11 struct {
		_     struct{} `packed:"u8,version=1.1"`
		Lives uint8    `packed:"u4,default=3"`
		Mana  uint8    `packed:"u8,default=50,since=1.1"`
	}
	saveV20 struct {
		_     struct{} `packed:"u8,version=2"`
		Lives uint16   `packed:"u12"`
	}
)

func newStore[T any](e *suite.Env, opts ...packed.Option) (*packed.Store[T], *packed.Layout[T]) {
	layout := assert.Must(packed.NewLayout[T]())
	return assert.Must(packed.New(e.Redis, layout, opts...)), layout
}

func mustResult[T any](v T, found bool, err error) packed.Result[T] {
	return assert.Must(packed.Result[T]{Value: v, Found: found}, err)
}

func foundResult[T any](v T) packed.Result[T] { return packed.Result[T]{Value: v, Found: true} }

func TestStore_UsesPlainBitfieldCommands(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, layout := newStore[stats](e)
		key, expected := e.Key("stats"), stats{5, -7, 200}
		e.AssertCommands("bitfield", func() { assert.NoError(e, store.Set(e.Ctx, key, expected)) })
		assert.Equal(e, e.Do("get", key), "\xb9\xc8")
		e.AssertCommands("bitfield_ro", func() { assert.Equal(e, mustResult(store.Get(e.Ctx, key)), foundResult(expected)) })
		score := assert.Must(packed.NewField[uint8](layout, "Score"))
		e.AssertCommandsOnce("bitfield", func() { assert.Equal(e, assert.Must(store.Update(e.Ctx, key, score.Add(55))), stats{5, -7, 255}) })
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, score.Add(1))), rediskit.ErrOutOfRange)
		assert.Equal(e, mustResult(store.GetFields(e.Ctx, key, score, score)), foundResult(stats{Score: 255}))
	}, suite.NotOnPlainMiniredis)
}

func TestStore_Set_UnsupportedOnPlainMiniredis(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[stats](e)
		assert.ErrorIs(e, store.Set(e.Ctx, e.Key("stats"), stats{}), rediskit.ErrUnsupported)
	}, suite.OnlyOnPlainMiniredis)
}

func TestStore_Get_DistinguishesAbsentFromZeroRecord(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[stats](e)
		keys := []string{e.KeyWithTag("absent"), e.KeyWithTag("zero"), e.KeyWithTag("nonzero")}
		assert.NoError(e, store.Set(e.Ctx, keys[1], stats{}))
		assert.NoError(e, store.Set(e.Ctx, keys[2], stats{7, -16, 1}))
		expected := []packed.Result[stats]{{}, foundResult(stats{}), foundResult(stats{7, -16, 1})}
		assert.RunConcurrently(e, 30, func(caller int) { assert.Equal(e, mustResult(store.Get(e.Ctx, keys[caller%3])), expected[caller%3]) })
		assert.Equal(e, assert.Must(store.GetMany(e.Ctx, keys)), expected)
		e.Do("hset", keys[0], "f", "v")
		assert.ErrorIs(e, assert.GetError2(store.Get(e.Ctx, keys[0])), rediskit.ErrWrongType)
		assert.ErrorIs(e, assert.GetError(store.GetMany(e.Ctx, keys)), rediskit.ErrWrongType)
		assert.ErrorIs(e, store.Set(e.Ctx, keys[0], stats{}), rediskit.ErrWrongType)
	}, suite.NotOnPlainMiniredis)
}

func TestStore_RejectsInvalidInputBeforeSending(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, layout := newStore[player](e)
		coins, key := assert.Must(packed.NewField[uint64](layout, "Coins")), e.Key("p")
		e.AssertCommandsOnce("", func() {
			for _, err := range []error{
				store.Set(e.Ctx, key, player{Level: 128}), store.Set(e.Ctx, key, player{Coins: 1 << 63}),
				assert.GetError(store.Update(e.Ctx, key, coins.Set(math.MaxUint64))), assert.GetError(store.Update(e.Ctx, key, coins.Set(1), coins.Add(-2))),
				assert.GetError(store.Update(e.Ctx, key, assert.Must(packed.NewField[uint8](layout, "Hour")).Set(16))),
			} {
				assert.ErrorIs(e, err, rediskit.ErrOutOfRange)
			}
			assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key)), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, packed.Op[player]{})), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError2(store.GetFields(e.Ctx, key)), rediskit.ErrInvalid)
		})
	})
}

func TestStore_Update_IsAtomic(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, layout := newStore[player](e)
		key := e.Key("p")
		level, coins := assert.Must(packed.NewField[rank](layout, "Level")), assert.Must(packed.NewField[uint64](layout, "Coins"))
		health, hour := assert.Must(packed.NewField[int8](layout, "Health")), assert.Must(packed.NewField[uint8](layout, "Hour"))
		debt, online := assert.Must(packed.NewField[int64](layout, "Debt")), assert.Must(packed.NewFlag(layout, "Online"))
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, coins.Add(-1))), rediskit.ErrOutOfRange)
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, level.Add(1), coins.Add(-500))), rediskit.ErrOutOfRange)
		assert.Equal(e, e.Exists(key), false)
		assert.Must(store.Update(e.Ctx, key, coins.Set(100)))
		err := assert.GetError(store.Update(e.Ctx, key, level.Add(1), coins.Add(-500)))
		assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, "Coins")
		assert.Equal(e, mustResult(store.Get(e.Ctx, key)), foundResult(player{Coins: 100}))
		expected := player{1, math.MaxInt64, -128, 1, math.MinInt64, true}
		assert.Equal(e, assert.Must(store.Update(e.Ctx, key, level.Add(1), coins.Add(math.MaxInt64-100), health.Add(-1000), hour.Add(17), debt.Add(math.MinInt64), online.Set(true))), expected)
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, online.Set(false), coins.Add(1), coins.Add(-1))), rediskit.ErrOutOfRange)
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, online.Set(false), debt.Add(-1))), rediskit.ErrOutOfRange)
		assert.Equal(e, mustResult(store.Get(e.Ctx, key)), foundResult(expected))

		assert.NoError(e, store.Set(e.Ctx, key, player{Coins: 100}))
		var purchaseCount atomic.Int32
		assert.RunConcurrently(e, 30, func(int) {
			if _, err := store.Update(e.Ctx, key, level.Add(1), coins.Add(-7)); err == nil {
				purchaseCount.Add(1)
			}
		})
		assert.Equal(e, purchaseCount.Load(), 14)
		for range 2 {
			assert.Equal(e, assert.Must(store.UpdateOnce(e.Ctx, key, "id", coins.Add(-1))), player{Level: 14, Coins: 1})
		}
		assert.ErrorIs(e, assert.GetError(store.UpdateOnce(e.Ctx, key, "id", coins.Add(1))), rediskit.ErrInvalid)
		tooManyOps := slices.Repeat([]packed.Op[player]{coins.Add(1)}, packed.MaxOps+1)
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, tooManyOps...)), rediskit.ErrInvalid)
		assert.Equal(e, assert.Must(store.Update(e.Ctx, key, tooManyOps[1:]...)).Coins, 1+packed.MaxOps)
	}, suite.NotOnPlainMiniredis)
}

func TestStore_Update_CoalescedAddsReturnDistinctRecords(t *testing.T) {
	type wallet struct {
		Before uint8  `packed:"u3"`
		Coins  uint16 `packed:"u10"`
		Debt   int16  `packed:"i10"`
		Turns  uint16 `packed:"u10,wrap"`
		After  bool   `packed:"bool"`
	}
	suite.Run(t, func(e *suite.Env) {
		const callerCount, headroom = 100, 70
		store, layout := newStore[wallet](e)
		initial := wallet{5, 1023 - headroom, -512 + headroom, 1023 - headroom, true}
		for _, test := range []struct {
			op           packed.Op[wallet]
			appliedCount int
			applyOnce    func(*wallet)
		}{
			{assert.Must(packed.NewField[uint16](layout, "Coins")).Add(1), headroom, func(w *wallet) { w.Coins++ }},
			{assert.Must(packed.NewField[int16](layout, "Debt")).Add(-1), headroom, func(w *wallet) { w.Debt-- }},
			{assert.Must(packed.NewField[uint16](layout, "Turns")).Add(1), callerCount, func(w *wallet) { w.Turns = (w.Turns + 1) % 1024 }},
		} {
			key := e.Key("wallet")
			assert.NoError(e, store.Set(e.Ctx, key, initial))
			results, errs := make([]wallet, callerCount), make([]error, callerCount)
			assert.RunConcurrently(e, callerCount, func(i int) { results[i], errs[i] = store.Update(e.Ctx, key, test.op) })
			expected := initial
			for range test.appliedCount {
				test.applyOnce(&expected)
				assert.True(e, slices.Contains(results, expected), "no call returned %+v", expected)
			}
			rejections := slices.DeleteFunc(errs, func(err error) bool { return !errors.Is(err, rediskit.ErrOutOfRange) })
			assert.Equal(e, []any{len(rejections), mustResult(store.Get(e.Ctx, key))}, []any{callerCount - test.appliedCount, foundResult(expected)})
		}
	}, suite.NotOnPlainMiniredis)
}

// attemptCounter is a tracer that sums CallResult.Attempts.
type attemptCounter struct{ atomic.Int64 }

func (*attemptCounter) StartCall(ctx context.Context, _ rediskit.Call) context.Context { return ctx }

func (a *attemptCounter) EndCall(_ context.Context, _ rediskit.Call, result rediskit.CallResult) {
	a.Add(int64(result.Attempts))
}

func TestStore_Update_DoesNotRetryAddsAtMaximum(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		var attemptCount attemptCounter
		store, layout := newStore[player](e, packed.WithTracer(&attemptCount))
		key, add := e.Key("nonzero"), assert.Must(packed.NewField[uint64](layout, "Coins")).Add(1)
		assert.NoError(e, store.Set(e.Ctx, key, player{Coins: math.MaxInt64}))
		attemptCount.Store(0)
		assert.RunConcurrently(e, 50, func(int) {
			err := assert.GetError(store.Update(e.Ctx, key, add))
			assert.ErrorIs(e, err, rediskit.ErrOutOfRange)
			assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, "Coins")
		})
		assert.Equal(e, attemptCount.Load(), 50)
	}, suite.NotOnPlainMiniredis)
}

func TestStore_Update_RenewsTTLOnlyIfApplied(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, layout := newStore[stats](e, packed.WithTTL(time.Hour))
		key, level := e.Key("stats"), assert.Must(packed.NewField[uint8](layout, "Level"))
		assert.NoError(e, store.Set(e.Ctx, key, stats{Level: 6}))
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
		e.Do("pexpire", key, 600_000)
		assert.ErrorIs(e, assert.GetError(store.Update(e.Ctx, key, level.Add(2))), rediskit.ErrOutOfRange)
		e.AssertTTLNear(e.KeyTTL(key), 10*time.Minute)
		assert.Must(store.Update(e.Ctx, key, level.Add(1)))
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
	}, suite.NotOnPlainMiniredis)
}

func TestStore_Set_PreservesUndeclaredBits(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		type sparse struct {
			A uint8    `packed:"u3@1"`
			_ struct{} `packed:"u2,retired"`
			B int8     `packed:"i4#3"`
		}
		store, _ := newStore[sparse](e)
		e.Do("set", e.Key("s"), "\xff\xff\xff")
		assert.NoError(e, store.Set(e.Ctx, e.Key("s"), sparse{}))
		assert.Equal(e, e.Do("get", e.Key("s")), "\x8f\xf0\xff")
	}, suite.NotOnPlainMiniredis)
}

func TestStore_MinorVersionsShareRecord(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		v10, layout10 := newStore[saveV10](e)
		v11, layout11 := newStore[saveV11](e)
		v20, layout20 := newStore[saveV20](e)
		key, lives, mana := e.Key("save"), assert.Must(packed.NewField[uint8](layout10, "Lives")), assert.Must(packed.NewField[uint8](layout11, "Mana"))
		assert.Equal(e, mustResult(v11.Get(e.Ctx, key)), packed.Result[saveV11]{Value: saveV11{Lives: 3, Mana: 50}})
		assert.Equal(e, assert.Must(v10.Update(e.Ctx, key, lives.Add(-1))).Lives, 2)
		assert.Equal(e, mustResult(v11.Get(e.Ctx, key)), foundResult(saveV11{Lives: 2, Mana: 50}))
		assert.ErrorIs(e, assert.GetError(v11.Update(e.Ctx, key, mana.Add(-51))), rediskit.ErrOutOfRange)
		assert.Equal(e, assert.Must(v11.Update(e.Ctx, key, mana.Add(-50))), saveV11{Lives: 2})
		assert.NoError(e, v10.Set(e.Ctx, key, saveV10{Lives: 9}))
		assert.Equal(e, mustResult(v11.Get(e.Ctx, key)), foundResult(saveV11{Lives: 9}))
		assert.ErrorIs(e, assert.GetError2(v20.Get(e.Ctx, key)), rediskit.ErrCorrupt)
		assert.ErrorIs(e, v20.Set(e.Ctx, key, saveV20{}), rediskit.ErrCorrupt)
		assert.ErrorIs(e, assert.GetError(v20.Update(e.Ctx, key, assert.Must(packed.NewField[uint16](layout20, "Lives")).Add(1))), rediskit.ErrCorrupt)
		assert.Equal(e, e.Do("get", key), any(string(assert.Must(layout11.Encode(saveV11{Lives: 9})))))
	}, suite.NotOnPlainMiniredis)
}
