package counter_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func assertConflict(e *suite.Env, err error, expected counter.CheckoutConflictError) {
	e.Helper()
	assert.ErrorIs(e, err, rediskit.ErrExists)
	assert.Equal(e, *assert.ErrorAs[*counter.CheckoutConflictError](e, err), expected)
}

func TestCart_CompleteCheckout_SubtractsSnapshotOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		assert.ErrorIs(e, assert.GetError(cart.Checkout(e.Ctx, key, "order")), rediskit.ErrNotFound)
		assert.ErrorIs(e, cart.CompleteCheckout(e.Ctx, key, "order"), rediskit.ErrNotFound)
		assert.ErrorIs(e, assert.GetError(cart.Checkout(e.Ctx, key, "")), rediskit.ErrInvalid)
		order := counter.Items{"a": 2, suite.BinaryText: 1<<53 + 1, "3:": 4, "": 1}
		for item, quantity := range order {
			assert.NoError(e, cart.Set(e.Ctx, key, item, quantity))
		}
		assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, key, "order")), order)
		assert.Must(cart.Add(e.Ctx, key, "a", 3))
		assert.Must(cart.Add(e.Ctx, key, "late", 1))
		assert.Must(cart.Add(e.Ctx, key, "3:", -3))
		assert.RunConcurrently(e, 5, func(int) { assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "order")) })
		assert.Equal(e, e.Hash(key), map[string]string{"a": "3", "late": "1"})
		assert.Equal(e, e.Exists(getCheckoutLogKey(key)), false)
		assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, key, "order")), order)
		e.AssertTTLNear(e.KeyTTL(getSnapshotKey(key, "order")), cartRecordTTL)
	})
}

func TestCart_CompleteCheckout_KeepsUnitsAddedAfterSnapshot(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		addTea := func(key string, quantity int64) { assert.Must(cart.Add(e.Ctx, key, "tea", quantity)) }
		setTea := func(key string, quantity int64) { assert.NoError(e, cart.Set(e.Ctx, key, "tea", quantity)) }
		mergeTea := func(source, key string) {
			addTea(source, 2)
			assert.Must(cart.Merge(e.Ctx, source, key))
		}
		// Each change follows a Checkout of tea:3, and must leave tea:2 after the completion.
		for name, change := range map[string]func(key string){
			"Remove, Add":        func(key string) { assert.NoError(e, cart.Remove(e.Ctx, key, "tea")); addTea(key, 2) },
			"Remove, HINCRBY":    func(key string) { assert.NoError(e, cart.Remove(e.Ctx, key, "tea")); e.Do("hincrby", key, "tea", 2) },
			"Clear, HINCRBY":     func(key string) { assert.NoError(e, cart.Clear(e.Ctx, key)); e.Do("hincrby", key, "tea", 2) },
			"Set 5":              func(key string) { setTea(key, 5) },
			"Set 1, Set 3":       func(key string) { setTea(key, 1); setTea(key, 3) },
			"decrease, increase": func(key string) { addTea(key, -1); addTea(key, -1); addTea(key, 2) },
			"increase, decrease": func(key string) { addTea(key, 4); addTea(key, -2) },
			"later Checkout": func(key string) {
				addTea(key, -2)
				assert.Must(cart.Checkout(e.Ctx, key, "abandoned"))
				addTea(key, 3)
				addTea(key, -1)
			},
			"expiry, Add": func(key string) {
				e.Do("pexpire", key, suite.ShortTTL.Milliseconds())
				e.ExpireShortTTL()
				addTea(key, 2)
			},
			"HDEL, Set":             func(key string) { e.Do("hdel", key, "tea"); setTea(key, 2) },
			"DEL, Merge":            func(key string) { e.Do("del", key); mergeTea(key+":guest", key) },
			"DEL, cross-slot Merge": func(key string) { e.Do("del", key); mergeTea(e.KeyWithTag("guest"), key) },
		} {
			key := e.Key(name)
			addTea(key, 3)
			assert.Must(cart.Checkout(e.Ctx, key, "order"))
			change(key)
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "order"))
			assert.True(e, maps.Equal(e.Hash(key), map[string]string{"tea": "2"}), "%s: actual %v, expected tea:2", name, e.Hash(key))
		}
	})
}

func TestCart_CompleteCheckout_CompletesOneOfConcurrentOrders(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const orderCount = 8
		cart, key := newCart(e), e.Key("cart")
		getOrderID := func(index int) string { return fmt.Sprint("order", index) }
		assert.Must(cart.Add(e.Ctx, key, "tea", 1))
		assert.RunConcurrently(e, orderCount, func(i int) { assert.Must(cart.Checkout(e.Ctx, key, getOrderID(i))) })
		assert.Must(cart.Add(e.Ctx, key, "tea", 2))
		errs := make([]error, orderCount)
		assert.RunConcurrently(e, orderCount, func(i int) { errs[i] = cart.CompleteCheckout(e.Ctx, key, getOrderID(i)) })

		completedID := getOrderID(slices.Index(errs, nil))
		errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		assert.Equal(e, len(errs), orderCount-1)
		for _, err := range errs {
			assertConflict(e, err, counter.CheckoutConflictError{OrderID: completedID})
			assert.True(e, strings.Contains(err.Error(), completedID), "%q does not contain %s", err, completedID)
		}
		assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, key, "next")), counter.Items{"tea": 2})
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "next"))
		assert.Equal(e, e.Exists(key), false)
		e.AssertTTLNear(e.KeyTTL(getCheckoutLogKey(key)), cartRecordTTL)
	})
}

func TestCart_CompleteCheckout_ConflictsOnlyOnCommonUnits(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		assert.Must(cart.Add(e.Ctx, key, "tea", 1))
		assert.Must(cart.Checkout(e.Ctx, key, "old tea"))
		assert.Must(cart.Add(e.Ctx, key, "jam", 1))
		assert.Must(cart.Checkout(e.Ctx, key, "old tea and jam"))
		assert.NoError(e, cart.Remove(e.Ctx, key, "tea"))
		assert.Must(cart.Add(e.Ctx, key, "tea", 2))
		assert.Must(cart.Checkout(e.Ctx, key, "new tea and jam"))

		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "old tea"))
		assertConflict(e, cart.CompleteCheckout(e.Ctx, key, "old tea and jam"), counter.CheckoutConflictError{OrderID: "old tea"})
		assert.Equal(e, e.Hash(key), map[string]string{"tea": "2", "jam": "1"})
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "new tea and jam"))
		assert.Equal(e, e.Exists(key), false)
	})
}

func TestCart_CompleteCheckout_ConflictsWithMerge(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		forEachKeyPair(e, func(source, destination string) {
			assert.Must(cart.Add(e.Ctx, source, "tea", 3))
			assert.Must(cart.Checkout(e.Ctx, source, "before"))
			assert.Must(cart.Merge(e.Ctx, source, destination))
			e.Do("hset", source, "tea", 2)
			assert.Must(cart.Checkout(e.Ctx, source, "after"))
			assertConflict(e, cart.CompleteCheckout(e.Ctx, source, "before"), counter.CheckoutConflictError{MergedInto: destination})
			assert.Equal(e, e.Hash(source), map[string]string{"tea": "2"})
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, source, "after"))
			assert.Equal(e, e.Hash(destination), map[string]string{"tea": "3"})
		})
	})
}

func TestCart_CompleteCheckout_FailsAfterLogEviction(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		assert.Must(cart.Add(e.Ctx, key, "tea", 1))
		assert.Must(cart.Checkout(e.Ctx, key, "first"))
		e.Do("del", getCheckoutLogKey(key))
		assert.ErrorIs(e, cart.CompleteCheckout(e.Ctx, key, "first"), rediskit.ErrNotFound)
		assert.Must(cart.Checkout(e.Ctx, key, "second"))
		assert.ErrorIs(e, cart.CompleteCheckout(e.Ctx, key, "first"), rediskit.ErrNotFound)
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "second"))
	})
}

func TestCart_Checkout_PrunesLog(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		for i := range 20 {
			item := fmt.Sprint(i)
			assert.Must(cart.Add(e.Ctx, key, item, 1))
			assert.Must(cart.Checkout(e.Ctx, key, "abandoned"+item))
			// The log measures time by its TTL, so this advances it by six days.
			e.Do("pexpire", getCheckoutLogKey(key), (24 * time.Hour).Milliseconds())
			assert.Must(cart.Checkout(e.Ctx, key, item))
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, item))
			assertConflict(e, cart.CompleteCheckout(e.Ctx, key, "abandoned"+item), counter.CheckoutConflictError{OrderID: item})
		}
		log := e.Hash(getCheckoutLogKey(key))
		assert.True(e, len(log) <= 15, "the checkout log has %d fields, expected at most 15: %v", len(log), log)
	})
}

func TestCart_Checkout_SendsOneScriptForLargeSnapshot(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		expected := fillCart(e, key, 1, strings.Repeat("x", 65<<10))
		e.AssertCommands("evalsha", func() { assert.Equal(e, assert.Must(cart.Checkout(e.Ctx, key, "order")), expected) })
		e.AssertCommands("evalsha", func() { assert.NoError(e, cart.CompleteCheckout(e.Ctx, key, "order")) })
	})
}

func TestCart_Checkout_RejectsMalformedSnapshot(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key := e.Key("cart")
		for _, snapshot := range []string{"text", "4:open0:0:3:tea", "4:open0:0:3:tea1:x", "4:open0:0:9:tea1:1"} {
			e.Do("set", getSnapshotKey(key, "order"), snapshot)
			err := assert.GetError(newCart(e).Checkout(e.Ctx, key, "order"))
			assert.True(e, errors.Is(err, rediskit.ErrCorrupt), "snapshot %q: actual error %v, expected ErrCorrupt", snapshot, err)
		}
	})
}
