package packed_test

import (
	"math"
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/packed"
)

// The fixtures in testdata were written with the layouts below. In each, another write followed
// the one with a request id, so only the receipt contains that call's result.

type (
	storedHero struct {
		Level  uint8  `packed:"u7"`
		Coins  uint64 `packed:"u63"`
		Health int8   `packed:"i8,saturate"`
		Hour   uint8  `packed:"u4,wrap"`
		Debt   int64  `packed:"i64"`
		Online bool   `packed:"bool"`
	}
	storedSave struct {
		_     struct{} `packed:"u8,version=1.1"`
		Lives uint8    `packed:"u4,default=3"`
		_     struct{} `packed:"u2,retired"`
		Mana  uint8    `packed:"u8@20,default=50,since=1.1"`
	}
)

// firstResult is the result that a call on Key returned when the fixture was recorded.
type firstResult[T any] struct {
	Key   string
	First T
}

func runForEachFormat(t *testing.T, test func(e *suite.Env, format string)) {
	suite.Run(t, func(e *suite.Env) {
		test(e, "format1")
		test(e, "format2")
	}, suite.NotOnPlainMiniredis)
}

func TestStore_Get_DecodesFixtures(t *testing.T) {
	runForEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "records")
		heroes, _ := newStore[storedHero](e)
		saves, _ := newStore[storedSave](e)
		assert.Equal(e, mustResult(heroes.Get(e.Ctx, format+":hero")), foundResult(storedHero{100, math.MaxInt64, -128, 15, math.MinInt64, true}))
		assert.Equal(e, mustResult(saves.Get(e.Ctx, format+":save")), foundResult(storedSave{Lives: 9, Mana: 200}))
		assert.Equal(e, mustResult(saves.Get(e.Ctx, format+":older")), foundResult(storedSave{Lives: 2, Mana: 50}))
	})
}

func TestStore_UpdateOnce_ReplaysFixtureReceipts(t *testing.T) {
	type results struct {
		Key       string
		Many, One storedHero
	}
	runForEachFormat(t, func(e *suite.Env, format string) {
		store, layout := newStore[storedHero](e)
		coins := assert.Must(packed.NewField[uint64](layout, "Coins"))
		many := []packed.Op[storedHero]{
			assert.Must(packed.NewField[uint8](layout, "Level")).Add(1), coins.Add(-7),
			assert.Must(packed.NewField[int8](layout, "Health")).Add(-1000), assert.Must(packed.NewField[uint8](layout, "Hour")).Add(17),
			assert.Must(packed.NewField[int64](layout, "Debt")).Set(math.MinInt64), assert.Must(packed.NewFlag(layout, "Online")).Set(true),
		}
		suite.ForEachFixtureResult(e, format, "Store.UpdateOnce", func(r results) {
			assert.Equal(e, assert.Must(store.UpdateOnce(e.Ctx, r.Key, "many", many...)), r.Many)
			assert.Equal(e, assert.Must(store.UpdateOnce(e.Ctx, r.Key, "one", coins.Add(8))), r.One)
			assert.ErrorIs(e, assert.GetError(store.UpdateOnce(e.Ctx, r.Key, "one", coins.Add(9))), rediskit.ErrInvalid)
			assert.Equal(e, mustResult(store.Get(e.Ctx, r.Key)), foundResult(storedHero{12, 1<<60 + 1, -128, 1, math.MinInt64, true}))
		})
	})
}

func TestStore_UpdateOnce_ReplaysVersionedFixtureReceipts(t *testing.T) {
	runForEachFormat(t, func(e *suite.Env, format string) {
		store, layout := newStore[storedSave](e)
		mana := assert.Must(packed.NewField[uint8](layout, "Mana"))
		suite.ForEachFixtureResult(e, format, "Store.UpdateOnce with a version", func(r firstResult[storedSave]) {
			assert.Equal(e, assert.Must(store.UpdateOnce(e.Ctx, r.Key, "id", mana.Add(-5))), r.First)
			assert.Equal(e, mustResult(store.Get(e.Ctx, r.Key)), foundResult(storedSave{Lives: 3, Mana: 40}))
		})
	})
}

func TestArray_AddOnce_ReplaysFixtureReceipts(t *testing.T) {
	runForEachFormat(t, func(e *suite.Env, format string) {
		array := assert.Must(packed.NewArray[int16](e.Redis, "i12", 8))
		suite.ForEachFixtureResult(e, format, "Array.AddOnce", func(r firstResult[int16]) {
			assert.Equal(e, assert.Must(array.AddOnce(e.Ctx, r.Key, 5, -7, "id")), r.First)
			assert.ErrorIs(e, assert.GetError(array.AddOnce(e.Ctx, r.Key, 4, -7, "id")), rediskit.ErrInvalid)
			assert.Equal(e, assert.Must(array.Range(e.Ctx, r.Key, 0, 8)), []int16{-2048, 0, 0, 2047, 0, 93, 0, 0})
		})
	})
}
