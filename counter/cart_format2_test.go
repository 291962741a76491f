package counter_test

import (
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// cartFormat2 names the fixtures that commit 8e9f113 stored on Redis 8.8.
const cartFormat2 = "format2_cart"

// delimiterItem is an item of the fixtures that resembles a length-prefixed string.
const delimiterItem = "3:a b\r\n{é}"

// mergeKeys are the carts of a merge fixture. The fixture merges {a:4 b:1 c:9 d:2} at From
// into {a:3 b:1} at To, with the limits of newLimitedCart.
type mergeKeys struct{ From, To, Other string }

func newLimitedCart(e *suite.Env) *counter.Cart {
	return newCart(e, counter.WithMaxQuantity(5), counter.WithMaxLines(3))
}

func TestCart_AddOnce_ReplaysFormat2Receipt(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		suite.ForEachFixtureResult(e, cartFormat2, "AddOnce", func(key string) {
			assert.Equal(e, assert.Must(cart.AddOnce(e.Ctx, key, "tea", 2, "add")), 2)
			assert.Equal(e, assert.Must(cart.AddOnce(e.Ctx, key, "tea", -5, "remove")), 0)
			assert.ErrorIs(e, assert.GetError(cart.AddOnce(e.Ctx, key, "cup", 2, "add")), rediskit.ErrInvalid)
			assertItems(e, key, counter.Items{"tea": 7})
		})
	})
}

func TestCart_CompleteCheckout_UsesFormat2LowWaterMarks(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		for name, expected := range map[string]struct{ snapshot, remaining counter.Items }{
			"open checkout":        {counter.Items{"tea": 3, "jam": 2, delimiterItem: 1<<53 + 1, "": 1}, counter.Items{"tea": 2, "jam": 4, "late": 1}},
			"checkout, then Clear": {counter.Items{"tea": 3}, counter.Items{"tea": 2}},
		} {
			suite.ForEachFixtureResult(e, cartFormat2, name, func(key string) {
				for range 2 {
					assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, key, "order")), expected.snapshot)
					assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "order"))
					assertItems(e, key, expected.remaining)
				}
			})
		}
	})
}

func TestCart_CompleteCheckout_DetectsFormat2Conflicts(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		getConflict := func(key, orderID string) counter.CheckoutConflictError {
			return *assert.ErrorAs[*counter.CheckoutConflictError](e, cart.CompleteCheckout(e.Ctx, key, orderID))
		}
		suite.ForEachFixtureResult(e, cartFormat2, "completed checkout", func(key string) {
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "first"))
			assert.Equal(e, getConflict(key, "second"), counter.CheckoutConflictError{OrderID: "first"})
			assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, key, "fourth")), counter.Items{"tea": 2})
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "third"))
			assert.Equal(e, getConflict(key, "fourth"), counter.CheckoutConflictError{OrderID: "third"})
			assertItems(e, key, nil)
		})
		suite.ForEachFixtureResult(e, cartFormat2, "checkout, then Merge", func(keys mergeKeys) {
			assert.Equal(e, getConflict(keys.From, "order"), counter.CheckoutConflictError{MergedInto: keys.To})
			assertItems(e, keys.From, counter.Items{"tea": 2})
		})
	})
}

func TestCart_Merge_FinishesFormat2Transfer(t *testing.T) {
	type outcome struct{ overflow, to, other counter.Items }
	overflow, unchanged, merged := counter.Items{"a": 2, "c": 4, "d": 2}, counter.Items{"a": 3, "b": 1}, counter.Items{"a": 5, "b": 2, "c": 5}
	suite.Run(t, func(e *suite.Env) {
		cart := newLimitedCart(e)
		for state, expected := range map[string]outcome{
			"prepared":                     {overflow: overflow, to: merged},
			"extracted":                    {overflow: overflow, to: merged},
			"extracted, source with a TTL": {overflow: overflow, to: merged},
			"applied":                      {overflow: overflow, to: merged},
			"applied, overflow reported":   {to: merged},
			"deleted":                      {to: merged},
			"finished":                     {to: merged},
			"overflow":                     {overflow: overflow, to: merged},
			"overflow of an atomic merge":  {overflow: overflow, to: merged},
			"cancelled":                    {overflow: overflow, to: merged},
			"redirect prepared":            {overflow: overflow, to: merged},
			"redirected":                   {counter.Items{"c": 4, "d": 2}, unchanged, counter.Items{"a": 4, "b": 1, "c": 5}},
			"without a source":             {to: unchanged},
		} {
			suite.ForEachFixtureResult(e, cartFormat2, "transfer "+state, func(keys mergeKeys) {
				assert.Equal(e, assert.Must(cart.Merge(e.Ctx, keys.From, keys.To)), expected.overflow)
				assert.Equal(e, assert.Must(cart.Merge(e.Ctx, keys.From, keys.To)), nil)
				assertItems(e, keys.To, expected.to)
				assertItems(e, keys.Other, expected.other)
				assert.Equal(e, e.Exists(keys.From), false)
			})
		}
	})
}

func TestCart_Merge_ReportsLostFormat2TransferOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newLimitedCart(e)
		for state, hasRecord := range map[string]bool{"without a receipt": true, "with a lost receipt": true, "without a record": false} {
			suite.ForEachFixtureResult(e, cartFormat2, "transfer "+state, func(keys mergeKeys) {
				var expected counter.LostMergeError
				if hasRecord {
					expected = counter.LostMergeError{Destination: keys.To, Items: counter.Items{"a": 4, "b": 1, "c": 9, "d": 2}}
				}
				assert.Equal(e, *assert.ErrorAs[*counter.LostMergeError](e, assert.GetError(cart.Merge(e.Ctx, keys.From, keys.To))), expected)
				assert.Equal(e, assert.Must(cart.Merge(e.Ctx, keys.From, keys.To)), nil)
				assertItems(e, keys.To, counter.Items{"a": 3, "b": 1})
				assert.Equal(e, e.Exists(keys.From), false)
			})
		}
	})
}
