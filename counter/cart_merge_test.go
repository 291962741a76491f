package counter_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestCart_Merge_ReturnsOverflow(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e, counter.WithMaxQuantity(5), counter.WithMaxLines(4), counter.WithExpiry(counter.Idle(time.Hour)))
		forEachKeyPair(e, func(source, destination string) {
			e.Do("hset", source, "zero", 0, "a", 4, "b", 1, "c", 2, "Z", 9, suite.BinaryText, 1, "over", 1)
			e.Do("hset", destination, "a", 3, "b", 1, "over", 7)
			assert.Equal(e, assert.Must(cart.Merge(e.Ctx, source, destination)), counter.Items{"a": 2, "Z": 4, "c": 2, suite.BinaryText: 1, "over": 1})
			assert.Equal(e, assert.Must(cart.Merge(e.Ctx, source, destination)), nil)
			assert.Equal(e, e.Hash(destination), map[string]string{"a": "5", "b": "2", "Z": "5", "over": "7"})
			assert.Equal(e, e.Exists(source), false)
			e.AssertTTLNear(e.KeyTTL(destination), time.Hour)
			assert.ErrorIs(e, assert.GetError(cart.Merge(e.Ctx, destination, destination)), rediskit.ErrInvalid)
		})
	})
}

func TestCart_Merge_IsExactBeyondFloat64(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		forEachKeyPair(e, func(source, destination string) {
			e.Do("hset", source, "a", 1<<53+1, "b", 3, "c", 1)
			e.Do("hset", destination, "a", 2, "b", math.MaxInt64-1, "c", math.MaxInt64-1)
			assert.Equal(e, assert.Must(newCart(e).Merge(e.Ctx, source, destination)), counter.Items{"b": 2})
			assertItems(e, destination, counter.Items{"a": 1<<53 + 3, "b": math.MaxInt64, "c": math.MaxInt64})
		})
	})
}

func TestCart_Merge_IsAtomicInOneSlot(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, keys := newCart(e, counter.WithMaxQuantity(5)), e.Keys(2)
		getTea := func(index int) int64 { return assert.Must(cart.Items(e.Ctx, keys[index]))["tea"] }
		// With an overflow, a second script deletes the overflow record.
		for _, c := range []struct {
			quantity         int
			expectedCommands string
		}{{1, "hset evalsha"}, {9, "hset evalsha evalsha"}} {
			e.AssertCommands(c.expectedCommands, func() {
				e.Do("hset", keys[0], "tea", c.quantity)
				assert.Must(cart.Merge(e.Ctx, keys[0], keys[1]))
			})
		}
		for range 10 {
			e.Do("hset", keys[0], "tea", 5)
			e.Do("hset", keys[1], "tea", 5)
			assert.RunConcurrently(e, 2, func(i int) { assert.Must(cart.Merge(e.Ctx, keys[i], keys[1-i])) })
			assert.Equal(e, getTea(0)+getTea(1), 5)

			e.Do("hset", keys[0], "tea", 3)
			e.Do("del", keys[1])
			assert.RunConcurrently(e, 2, func(i int) {
				if i == 0 {
					assert.Must(cart.Merge(e.Ctx, keys[0], keys[1]))
				} else {
					assert.NoError(e, cart.Set(e.Ctx, keys[0], "tea", 1))
				}
			})
			actual := [2]int64{getTea(0), getTea(1)}
			assert.True(e, actual == [2]int64{1, 3} || actual == [2]int64{0, 1}, "quantities %v match no serial order of Merge and Set", actual)
		}
	})
}

func TestCart_Merge_ConcurrentCallsMoveItemsOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		source, destinations := e.KeyWithTag("guest"), []string{e.KeyWithTag("user"), e.KeyWithTag("another")}
		getQuantity := func(key string) int64 { return assert.Must(newCart(e).Items(e.Ctx, key))["a"] }
		for i := range int64(5) {
			e.Do("hset", source, "a", 2)
			assert.RunConcurrently(e, 6, func(caller int) { assert.Must(newCart(e).Merge(e.Ctx, source, destinations[caller%2])) })
			assert.Equal(e, getQuantity(destinations[0])+getQuantity(destinations[1]), 2*(i+1))
		}
	})
}

func TestCart_Merge_RejectionNamesKeyAndChangesNothing(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		forEachKeyPair(e, func(source, destination string) {
			assertRejected := func(expectedErr error, expectedKey, expectedItem string) {
				e.Helper()
				err := assert.GetError(cart.Merge(e.Ctx, source, destination))
				assert.ErrorIs(e, err, expectedErr)
				opErr := assert.ErrorAs[*rediskit.OpError](e, err)
				assert.Equal(e, []string{opErr.Key, opErr.Field}, []string{expectedKey, expectedItem})
			}
			e.Do("set", destination, "x")
			assertRejected(rediskit.ErrWrongType, destination, "") // The source is empty.
			e.Do("hset", source, "a", 2, "b", 1)
			assertRejected(rediskit.ErrWrongType, destination, "")
			e.Do("del", destination)
			e.Do("hset", source, "c", "x")
			assertRejected(rediskit.ErrNotInteger, source, "c")
			e.Do("hdel", source, "c")
			e.Do("hset", destination, "b", "x", "other", "x")
			assertRejected(rediskit.ErrNotInteger, destination, "b")
			assert.Equal(e, e.Hash(source), map[string]string{"a": "2", "b": "1"})
			assert.Equal(e, e.Hash(destination), map[string]string{"b": "x", "other": "x"})

			e.Do("hdel", destination, "b")
			assert.Must(cart.Merge(e.Ctx, source, destination))
			assert.Equal(e, e.Hash(destination), map[string]string{"a": "2", "b": "1", "other": "x"})
		})
	})
}

func TestCart_Merge_HandlesLargeCart(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, expected := newCart(e), counter.Items{}
		for i := range 6000 {
			expected[fmt.Sprint(i)] = int64(1 + i%3)
		}
		source, destination := e.KeyWithTag("guest"), e.KeyWithTag("user")
		assert.Must(newHash(e).AddAll(e.Ctx, source, expected))
		assert.Must(cart.Merge(e.Ctx, source, destination))
		assert.True(e, maps.Equal(assert.Must(cart.Checkout(e.Ctx, destination, "order")), expected), "the snapshot differs from the merged items")
		assert.NoError(e, cart.CompleteCheckout(e.Ctx, destination, "order"))
		assert.Equal(e, e.Exists(destination), false)
	})
}

func TestCart_Merge_ConcurrentLargeCartsMoveEachUnitOnce(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const lineCount = 1001
		cart := newCart(e)
		assert.RunConcurrently(e, 4, func(caller int) {
			name := strconv.Itoa(caller)
			keys := []string{e.Key("guest" + name), e.Key("user" + name), e.KeyWithTag(name)}
			for _, key := range keys {
				fillCart(e, key, lineCount, strings.Repeat("x", 70))
			}
			assert.Must(cart.Merge(e.Ctx, keys[0], keys[1]))
			assert.Must(cart.Merge(e.Ctx, keys[1], keys[2]))
			items := assert.Must(cart.Checkout(e.Ctx, keys[2], "order"))
			assert.Equal(e, []int64{int64(items.Lines()), items.Units()}, []int64{lineCount, 3 * lineCount})
			assert.NoError(e, cart.CompleteCheckout(e.Ctx, keys[2], "order"))
			assert.Equal(e, slices.ContainsFunc(keys, e.Exists), false)
		})
	})
}

func TestCart_Merge_RejectsOversizedKeyBeforeSending(t *testing.T) {
	oversizedKey := strings.Repeat("k", 32<<20+1)
	suite.Run(t, func(e *suite.Env) {
		cart, key := newCart(e), e.Key("cart")
		e.AssertCommandsOnce("", func() {
			assert.ErrorIs(e, assert.GetError(cart.Merge(e.Ctx, key, oversizedKey)), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError(cart.Merge(e.Ctx, oversizedKey, key)), rediskit.ErrInvalid)
		})
	})
}

// teaOverflowRecord is the overflow record of a merge that discarded tea:2.
const teaOverflowRecord = "3:cut2:id0:14:1:53:tea1:31:4"

// A wait would starve a caller whose deadline is shorter than the wait.
func TestCart_Merge_DoesNotWaitForOldOverflowRecord(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart, source := newCart(e), e.Key("guest")
		// The scripts find the record, delete it, and merge the cart.
		e.AssertCommands("set evalsha evalsha evalsha", func() {
			e.Do("set", getTransferKey(source), teaOverflowRecord, "px", (cartRecordTTL - time.Second).Milliseconds())
			assert.Equal(e, assert.Must(cart.Merge(e.Ctx, source, e.Key("user"))), counter.Items{"tea": 2})
		})
	})
}

func TestCart_Merge_RejectsMalformedTransferRecord(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		cart := newCart(e)
		forEachKeyPair(e, func(source, destination string) {
			for _, record := range []string{"text", "7:unknown2:id0:0:", "3:cut2:id0:1:x"} {
				e.Do("hset", source, "tea", 1)
				e.Do("set", getTransferKey(source), record)
				err := assert.GetError(cart.Merge(e.Ctx, source, destination))
				assert.True(e, errors.Is(err, rediskit.ErrCorrupt), "record %q: actual error %v, expected ErrCorrupt", record, err)
				assertItems(e, source, counter.Items{"tea": 1})
				assert.NoError(e, cart.Clear(e.Ctx, source))
				assert.Equal(e, e.Exists(getTransferKey(source)), false)
			}
		})
	})
}
