package counter_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

const cartFormat1 = "format1"

// storeFormat1Transfer stores a record with the token "id", as docs/formats.md describes it.
func storeFormat1Transfer(e *suite.Env, source, destination, encodedLines string) {
	e.Do("set", getTransferKey(source), fmt.Sprintf("4:open2:id%d:%s%s", len(destination), destination, encodedLines), "ex", 3600)
}

func storeFormat1Snapshot(e *suite.Env, key, orderID, encodedLines string, ttl time.Duration) {
	e.Do("set", getSnapshotKey(key, orderID), "4:open0:0:"+encodedLines, "px", ttl.Milliseconds())
}

func TestCart_AddOnce_ReplaysFormat1Receipt(t *testing.T) {
	type result struct {
		Key            string
		Added, Removed int64
	}
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		suite.ForEachFixtureResult(e, cartFormat1, "Cart.AddOnce", func(r result) {
			assert.Equal(e, assert.Must(cart.AddOnce(e.Ctx, r.Key, "tea", 2, "add")), r.Added)
			assert.Equal(e, assert.Must(cart.AddOnce(e.Ctx, r.Key, "tea", -5, "remove")), r.Removed)
			assert.ErrorIs(e, assert.GetError(cart.AddOnce(e.Ctx, r.Key, "cup", 2, "add")), rediskit.ErrInvalid)
			assertItems(e, r.Key, counter.Items{"tea": 7})
			assert.Equal(e, assert.Must(cart.Add(e.Ctx, r.Key, "tea", 1)), 8)
			e.AssertTTLNear(e.KeyTTL(r.Key), 24*time.Hour)
		})
	})
}

func TestCart_CompleteCheckout_SubtractsFormat1SnapshotOnce(t *testing.T) {
	type result struct {
		Key   string
		First counter.Items
	}
	suite.Run(t, func(e *suite.Env) {
		cart, remaining := newCart(e), counter.Items{"tea": 3, "late": 1}
		for name, initial := range map[string]counter.Items{
			"open checkout":      {"tea": 5, "late": 1, delimiterItem: 1<<53 + 1, "": 1},
			"completed checkout": remaining,
		} {
			suite.ForEachFixtureResult(e, cartFormat1, name, func(r result) {
				assertItems(e, r.Key, initial)
				for range 2 {
					assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, r.Key, "order")), r.First)
					assert.NoError(e, cart.CompleteCheckout(e.Ctx, r.Key, "order"))
					assertItems(e, r.Key, remaining)
				}
			})
		}
	})
}

func TestCart_CompleteCheckout_Format1SnapshotConflictsWithNewOrder(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		e.Do("hset", key, "tea", 3)
		e.Do("set", getSnapshotKey(key, "legacy"), "4:open0:0:3:tea1:2")
		assert.Must(cart.Checkout(e.Ctx, key, "new"))
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "legacy"))
		assertConflict(e, cart.CompleteCheckout(e.Ctx, key, "new"), counter.CheckoutConflictError{OrderID: "legacy"})
		assert.Equal(e, e.Hash(key), map[string]string{"tea": "1"})
	})
}

func TestCart_CompleteCheckout_OrdersFormat1SnapshotsByTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		e.Do("hset", key, "tea", 3, "jam", 1)
		storeFormat1Snapshot(e, key, "first", "3:tea1:2", time.Hour)
		storeFormat1Snapshot(e, key, "second", "3:tea1:2", time.Hour)
		storeFormat1Snapshot(e, key, "jam", "3:jam1:1", time.Hour)
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "first"))
		assertConflict(e, cart.CompleteCheckout(e.Ctx, key, "second"), counter.CheckoutConflictError{OrderID: "first"})
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "jam"))
		assert.Equal(e, e.Hash(key), map[string]string{"tea": "1"})
		e.AssertTTLNear(e.KeyTTL(getCheckoutLogKey(key)), cartRecordTTL)

		// A rolling upgrade to format 2 can have stored a format 1 snapshot that is newer than the log.
		completeNewerSnapshot := func(orderID, encodedLines string) {
			e.Do("pexpire", getCheckoutLogKey(key), (cartRecordTTL - time.Hour).Milliseconds())
			storeFormat1Snapshot(e, key, orderID, encodedLines, cartRecordTTL)
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, orderID))
			assert.Equal(e, e.Exists(key), false)
		}
		completeNewerSnapshot("after the completions", "3:tea1:1")
		assert.NoError(e, cart.Clear(e.Ctx, key))
		assert.Must(cart.Add(e.Ctx, key, "tea", 2))
		completeNewerSnapshot("after the low-water marks", "3:tea1:2")
	})
}

func TestCart_Merge_FinishesFormat1TransferOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newLimitedCart(e)
		for name, expected := range map[string]struct{ overflow, to counter.Items }{
			"merge held":      {overflow: counter.Items{"a": 2, "d": 2}, to: counter.Items{"a": 5, "b": 3, "c": 1}},
			"merge absorbed":  {overflow: counter.Items{"a": 2, "c": 4, "d": 2}, to: counter.Items{"a": 5, "b": 3, "c": 5}},
			"merge cancelled": {overflow: counter.Items{"a": 2, "d": 2}, to: counter.Items{"a": 5, "b": 3, "c": 1}},
			"merge finished":  {overflow: counter.Items{"c": 1}, to: counter.Items{"a": 5, "b": 3, "c": 5}},
		} {
			suite.ForEachFixtureResult(e, cartFormat1, name, func(keys mergeKeys) {
				// These writes make the source differ from its record, which shows which of them is merged.
				assert.Must(cart.Add(e.Ctx, keys.From, "b", 1))
				assert.NoError(e, cart.Set(e.Ctx, keys.From, "c", 1))
				assert.Equal(e, assert.Must(cart.Merge(e.Ctx, keys.From, keys.To)), expected.overflow)
				assert.Equal(e, assert.Must(cart.Merge(e.Ctx, keys.From, keys.To)), nil)
				assertItems(e, keys.To, expected.to)
				assertItems(e, keys.From, nil)
			})
		}
	})
}

func TestCart_Merge_AddsFormat1TransferToOneDestination(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newLimitedCart(e)
		for name, expected := range map[string]struct{ to, other counter.Items }{
			"merge held, for another cart":     {to: counter.Items{"a": 3, "b": 1}, other: counter.Items{"a": 4, "b": 2, "c": 5}},
			"merge absorbed, for another cart": {to: counter.Items{"a": 5, "b": 2, "c": 5}, other: counter.Items{"b": 1}},
		} {
			suite.ForEachFixtureResult(e, cartFormat1, name, func(keys mergeKeys) {
				other := e.Key(keys.From)
				assert.Must(cart.Add(e.Ctx, keys.From, "b", 1))
				assert.Must(cart.Merge(e.Ctx, keys.From, other))
				assert.Equal(e, assert.Must(cart.Merge(e.Ctx, keys.From, keys.To)), nil)
				assertItems(e, keys.To, expected.to)
				assertItems(e, other, expected.other)
				assertItems(e, keys.From, nil)
			})
		}
	})
}

func TestCart_Merge_UsesCurrentLinesInsteadOfUnappliedFormat1Record(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		forEachKeyPair(e, func(source, destination string) {
			for _, sourceItems := range []counter.Items{{}, {"tea": 2}, {"tea": 3, "cup": 1}} {
				e.Do("del", destination)
				storeFormat1Transfer(e, source, destination, "3:tea1:33:cup1:1")
				for item, quantity := range sourceItems {
					e.Do("hset", source, item, quantity)
				}
				assert.Equal(e, assert.Must(newCart(e).Merge(e.Ctx, source, destination)), nil)
				assertItems(e, destination, sourceItems)
				assert.Equal(e, []bool{e.Exists(source), e.Exists(getTransferKey(source))}, []bool{false, false})
			}
		})
	})
}
