package counter_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestCart_Add_KeepsEveryConcurrentIncrement(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		assert.RunConcurrently(e, 50, func(int) {
			for range 100 {
				assert.Must(cart.Add(e.Ctx, key, "product:01", 1))
			}
		})
		assert.NoError(e, cart.Set(e.Ctx, key, suite.BinaryText, 3))
		items := assert.Must(cart.Items(e.Ctx, key))
		assert.Equal(e, items, counter.Items{"product:01": 5000, suite.BinaryText: 3})
		assert.Equal(e, []int64{int64(items.Lines()), items.Units()}, []int64{2, 5003})
		assert.NoError(e, cart.Remove(e.Ctx, key, suite.BinaryText))
		assert.Equal(e, e.Hash(key), map[string]string{"product:01": "5000"})
		assert.NoError(e, cart.Clear(e.Ctx, key))
		assert.Equal(e, e.Exists(key), false)
	})
}

func TestCart_Add_StoresOnlyPositiveQuantities(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		assert.Equal(e, []int64{assert.Must(cart.Add(e.Ctx, key, "a", -1)), assert.Must(cart.Add(e.Ctx, key, "a", 0))}, []int64{0, 0})
		assert.Equal(e, e.Exists(key), false)
		assert.Must(cart.Add(e.Ctx, key, "a", 30))
		assert.RunConcurrently(e, 50, func(int) {
			assert.True(e, assert.Must(cart.Add(e.Ctx, key, "a", -1)) >= 0, "Add returned a negative quantity")
		})
		assert.Equal(e, e.Exists(key), false)

		e.Do("hset", key, "a", -4, "b", 0, "c", math.MaxInt64)
		assertItems(e, key, counter.Items{"c": math.MaxInt64})
		assert.Equal(e, assert.Must(cart.Add(e.Ctx, key, "a", 1)), 1)
		assert.ErrorIs(e, assert.GetError(cart.Add(e.Ctx, key, "c", 1)), rediskit.ErrOutOfRange)
		assert.Equal(e, assert.Must(cart.Items(e.Ctx, key)).Units(), math.MaxInt64)
		assert.Equal(e, assert.Must(cart.Add(e.Ctx, key, "c", math.MinInt64)), 0)
		assert.ErrorIs(e, cart.Set(e.Ctx, key, "a", -1), rediskit.ErrOutOfRange)
	})
}

func TestCart_Remove_IsTheOnlyCallThatAcceptsNonInteger(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		e.Do("hset", key, "invalid", "1.5")
		for _, err := range []error{
			cart.Set(e.Ctx, key, "invalid", 1), assert.GetError(cart.Add(e.Ctx, key, "invalid", -1)),
			assert.GetError(cart.Checkout(e.Ctx, key, "order")), assert.GetError(cart.Items(e.Ctx, key)),
		} {
			assert.ErrorIs(e, err, rediskit.ErrNotInteger)
			assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, "invalid")
		}
		assert.NoError(e, cart.Remove(e.Ctx, key, "invalid"))
		assert.Equal(e, e.Exists(key), false)
	})
}

func TestCart_Add_EnforcesLimitsAndRejectionKeepsTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e, counter.WithMaxQuantity(5), counter.WithMaxLines(3), counter.WithExpiry(counter.Idle(time.Hour))), e.Key("cart")
		assert.RunConcurrently(e, 60, func(caller int) {
			if _, err := cart.Add(e.Ctx, key, fmt.Sprint(caller%6), 1); err != nil {
				assert.ErrorIs(e, err, rediskit.ErrOutOfRange)
			}
		})
		assert.Equal(e, slices.Collect(maps.Values(assert.Must(cart.Items(e.Ctx, key)))), []int64{5, 5, 5})
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
		e.Do("pexpire", key, 600_000)
		assert.ErrorIs(e, cart.Set(e.Ctx, key, "new", 1), counter.ErrCartFull)
		assert.ErrorIs(e, assert.GetError(cart.AddOnce(e.Ctx, key, "new", 1, "id")), counter.ErrCartFull)
		e.AssertTTLNear(e.KeyTTL(key), 10*time.Minute)
	})
}

func TestCart_Remove_RenewsIdleExpiry(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e, counter.WithExpiry(counter.Idle(time.Hour))), e.Key("cart")
		for _, decrease := range []func() error{
			func() error { return cart.Remove(e.Ctx, key, "a") },
			func() error { return assert.GetError(cart.Add(e.Ctx, key, "a", -1)) },
			func() error { return assert.GetError(cart.Add(e.Ctx, key, "a", -2)) },
		} {
			e.Do("hset", key, "a", 2, "b", 1)
			e.Do("pexpire", key, 600_000)
			assert.NoError(e, decrease())
			e.AssertTTLNear(e.KeyTTL(key), time.Hour)
		}
	})
}

func TestCart_AddOnce_AppliesRequestOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		for range 2 {
			assert.Equal(e, assert.Must(cart.AddOnce(e.Ctx, key, "a", 2, "add")), 2)
			assert.Equal(e, assert.Must(cart.AddOnce(e.Ctx, key, "a", -5, "subtract")), 0)
		}
		assert.ErrorIs(e, assert.GetError(newHash(e).AddOnce(e.Ctx, key, "a", 2, "add")), rediskit.ErrInvalid)
	})
}

func TestCart_WithMaxLines_IgnoresNonPositiveFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key, source := newCart(e, counter.WithMaxLines(2)), e.Key("cart"), e.Key("guest")
		e.Do("hset", key, "a", 0, "b", -1)
		e.Do("hset", source, "d", 1, "e", 1)
		assert.Must(cart.Add(e.Ctx, key, "c", 1))
		assert.Equal(e, assert.Must(cart.Merge(e.Ctx, source, key)), counter.Items{"e": 1})
		assert.ErrorIs(e, assert.GetError(cart.Add(e.Ctx, key, "a", 1)), counter.ErrCartFull)
		assert.ErrorIs(e, cart.Set(e.Ctx, key, "b", 1), counter.ErrCartFull)
	})
}

func TestCart_WithMaxLines_CachesScanOfLargeCart(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const maxLines = 300
		cart, key := newCart(e, counter.WithMaxLines(maxLines)), e.Key("cart")
		fillCart(e, key, maxLines-1, "")
		e.Do("hset", key, "zero", 0, "negative", -1)
		assert.Must(cart.AddOnce(e.Ctx, key, "last", 1, "id"))
		assert.Equal(e, len(e.Hash(key)), maxLines)
		assert.ErrorIs(e, cart.Set(e.Ctx, key, "new", 1), counter.ErrCartFull)

		e.Do("hset", key, "0", 0) // Only another scan could find this field.
		e.AssertCommands("evalsha", func() { assert.ErrorIs(e, assert.GetError(cart.Add(e.Ctx, key, "new", 1)), counter.ErrCartFull) })
		assert.ErrorIs(e, cart.Set(e.Ctx, key, "new", 1), counter.ErrCartFull)
		e.AssertTTLNear(e.KeyTTL(getCheckoutLogKey(key)), time.Minute)

		// Without the cache, the first script is rejected and the second scans in the bulk queue.
		e.Do("del", getCheckoutLogKey(key))
		e.AssertCommandsOnce("evalsha evalsha", func() { assert.Equal(e, assert.Must(cart.Add(e.Ctx, key, "new", 1)), 1) })
	})
}

func TestCart_Add_HandlesExternalChangesAfterManyAdds(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e, counter.WithMaxQuantity(1000), counter.WithExpiry(counter.Idle(time.Hour))), e.Key("cart")
		addConcurrently := func() {
			for range 2 {
				assert.RunConcurrently(e, 70, func(int) { assert.Must(cart.Add(e.Ctx, key, "tea", 1)) })
			}
		}
		addConcurrently()
		e.Do("persist", key)
		assert.Equal(e, assert.Must(cart.Add(e.Ctx, key, "tea", 1)), 141)
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
		assert.Equal(e, assert.ErrorAs[*counter.BoundError](e, assert.GetError(cart.Add(e.Ctx, key, "tea", 900))).Current, 141)

		addConcurrently()
		assert.Must(cart.Checkout(e.Ctx, key, "order"))
		e.Do("del", key)
		assert.Equal(e, assert.Must(cart.Add(e.Ctx, key, "tea", 2)), 2)
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "order"))
		assert.Equal(e, e.Hash(key), map[string]string{"tea": "2"})
	})
}

func TestCart_Set_RejectsTransferMarker(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		e.Do("hset", key, transferMarker, 0)
		for _, err := range []error{
			assert.GetError(cart.Add(e.Ctx, key, transferMarker, 1)), assert.GetError(cart.AddOnce(e.Ctx, key, transferMarker, -1, "id")),
			cart.Set(e.Ctx, key, transferMarker, 1), cart.Remove(e.Ctx, key, transferMarker),
		} {
			assert.ErrorIs(e, err, rediskit.ErrInvalid)
		}
		assert.Equal(e, e.Hash(key), map[string]string{transferMarker: "0"})
	})
}

func TestCart_Items_SkipsFieldcacheLease(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const leaseField, lease = "__rediskit__:profile", "lease:token"
		cart := newCart(e, counter.WithMaxLines(2))
		forEachKeyPair(e, func(source, destination string) {
			e.Do("hset", source, leaseField, lease, "tea", 1)
			e.Do("hset", destination, leaseField, lease)
			// An item that only resembles a reserved field has an integer value, and is a line.
			assert.Must(cart.Add(e.Ctx, source, "__rediskit__:item", 2))
			expected := counter.Items{"tea": 1, "__rediskit__:item": 2}
			assertItems(e, source, expected)
			assert.Equal(e, assert.Must(cart.Merge(e.Ctx, source, destination)), nil)
			assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, destination, "order")), expected)
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, destination, "order"))
			assert.Equal(e, e.Hash(destination), map[string]string{leaseField: lease})
		})
	})
}

func TestCart_AddAndMerge_MatchModel(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const maxQuantity, maxLines = 6, 2
		cart, runCount := newCart(e, counter.WithMaxQuantity(maxQuantity), counter.WithMaxLines(maxLines)), 0
		rapid.Check(e.T, func(t *rapid.T) {
			runCount++
			keys, models := []string{e.Key(fmt.Sprint(runCount)), e.KeyWithTag(fmt.Sprint(runCount))}, []counter.Items{{}, {}}
			for range 12 {
				index := rapid.IntRange(0, 1).Draw(t, "cart")
				key, model := keys[index], models[index]
				hasCapacity := func(item string) bool { return model[item] > 0 || len(model) < maxLines }
				item, delta := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "item"), rapid.Int64Range(-3, 7).Draw(t, "delta")
				switch isMerge := rapid.IntRange(0, 4).Draw(t, "operation") == 0; {
				case isMerge:
					source, overflow := models[1-index], counter.Items{}
					for _, item := range slices.Sorted(maps.Keys(source)) {
						if overflow[item] = source[item]; hasCapacity(item) {
							overflow[item] = max(model[item]+source[item]-maxQuantity, 0)
							model[item] += source[item] - overflow[item]
						}
					}
					clear(source)
					maps.DeleteFunc(overflow, func(_ string, quantity int64) bool { return quantity == 0 })
					assert.Equal(t, assert.Must(cart.Merge(e.Ctx, keys[1-index], key)), overflow)
				case model[item]+delta > maxQuantity || delta > 0 && !hasCapacity(item):
					assert.ErrorIs(t, assert.GetError(cart.Add(e.Ctx, key, item, delta)), rediskit.ErrOutOfRange)
				default:
					assert.Equal(t, assert.Must(cart.Add(e.Ctx, key, item, delta)), max(model[item]+delta, 0))
					if model[item] += delta; model[item] <= 0 {
						delete(model, item)
					}
				}
			}
			for i, key := range keys {
				assert.Equal(t, assert.Must(newHash(e).All(e.Ctx, key)), models[i])
			}
		})
	})
}
