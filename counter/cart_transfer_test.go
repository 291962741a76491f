package counter_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

var teaOverflow = counter.Items{"tea": 2}

func TestCart_Merge_TransferSendsFiveScripts(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		steps := make(chan transferStep, 100)
		f.setRule(func(step transferStep) respproxy.Action {
			steps <- step
			return respproxy.Forward()
		})
		assert.Equal(f, assert.Must(f.merge()), teaOverflow)
		// There is no plain read, which a ReadOnly cluster client could send to a lagging replica.
		assert.Equal(f, len(steps), 5)
		for expected := prepareStep; len(steps) > 0; expected++ {
			assert.Equal(f, <-steps, expected)
		}
		f.assertTea(0, 5)
		f.assertNoLeak()
	})
}

func TestCart_Merge_RetriesLostOrDelayedStep(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for step := prepareStep; step <= cleanupStep; step++ {
			for _, action := range []respproxy.Action{respproxy.ApplyThenClose(), respproxy.DelayThenClose()} {
				f.reset()
				f.injectFault(step, action)
				assert.Equal(f, assert.Must(f.merge()), teaOverflow)
				f.Do("hset", f.source, "tea", 1)
				f.Do("hset", f.destination, "tea", 1)
				assert.Must(f.proxy.DeliverDelayed())
				f.assertTea(1, 1)
				assert.Equal(f, f.Exists(getTransferKey(f.source)), false)
				assert.Equal(f, f.Hash(f.source), map[string]string{"tea": "1"})
				f.assertNoLeak()
			}
		}
	})
}

func TestCart_Merge_DelayedPrepareAndApplyAddNothing(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		f.Do("hset", f.destination, "tea", 1)
		var isDelayed [cleanupStep + 1]atomic.Bool
		f.setRule(func(step transferStep) respproxy.Action {
			if (step == prepareStep || step == applyStep) && !isDelayed[step].Swap(true) {
				return respproxy.DelayThenClose()
			}
			return respproxy.Forward()
		})
		assert.Must(f.merge())
		assert.Equal(f, assert.Must(f.proxy.DeliverDelayed()), 2)
		f.assertTea(0, 4)
	})
}

func TestCart_Merge_FinishesInterruptedTransfer(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		atomicCart := newCart(f.Env, counter.WithMaxQuantity(5))
		for step := prepareStep; step <= deleteStep; step++ {
			f.reset()
			f.injectFault(step, rejectWithoutRetry)
			overflow, err := f.merge()
			assert.Equal(f, []bool{err == nil, errors.Is(err, rediskit.ErrOutcomeUnknown)}, []bool{step == deleteStep, step == applyStep})
			if step < applyStep {
				f.assertTea(3, 4)
			}
			assert.Must(f.cart.Add(f.Ctx, f.source, "tea", 1))
			nextOverflow := assert.Must(atomicCart.Merge(f.Ctx, f.source, f.destination))
			assert.Equal(f, overflow["tea"]+nextOverflow["tea"], 3)
			assert.Equal(f, assert.Must(f.merge()), nil)
			f.assertTea(0, 5)
			f.assertNoLeak()
		}
	})
}

func TestCart_Merge_TransferRecordsHaveNoTTLUntilFinished(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for _, sourceTTL := range []time.Duration{30 * 24 * time.Hour, 0} {
			f.reset()
			if sourceTTL > 0 {
				f.Do("pexpire", f.source, sourceTTL.Milliseconds())
			}
			f.mergeUntil(applyStep)
			if sourceTTL > 0 {
				f.AssertTTLNear(f.KeyTTL(f.source), sourceTTL)
			} else {
				assert.Equal(f, f.KeyTTL(f.source), -1)
			}
			receiptKey := f.getReceiptKey()
			assert.Equal(f, []int64{f.KeyTTL(getTransferKey(f.source)), f.KeyTTL(receiptKey)}, []int64{-1, -1})
			f.mergeUntil(deleteStep)
			assert.Equal(f, []int64{f.KeyTTL(getTransferKey(f.source)), f.KeyTTL(receiptKey)}, []int64{-1, -1})
			assert.Must(f.merge())
			f.AssertTTLNear(f.KeyTTL(receiptKey), cartRecordTTL)
			f.assertTea(0, 5)
			f.assertNoLeak()
		}
	})
}

func TestCart_Merge_SurvivesEvictionOfVolatileKeys(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		evictVolatileKeys := func() {
			for _, key := range f.listAuxiliaryKeys(func(ttlMillis int64) bool { return ttlMillis >= 0 }) {
				f.Do("del", key)
			}
		}
		for step := extractStep; step <= cleanupStep; step++ {
			f.reset()
			f.runBefore(step, evictVolatileKeys)
			assert.Equal(f, assert.Must(f.merge()), teaOverflow)
			f.assertTea(0, 5)

			f.reset()
			f.Do("hset", f.destination, "tea", 1)
			f.mergeUntil(step)
			evictVolatileKeys()
			assert.Must(f.merge())
			f.assertTea(0, 4)
		}
	})
}

func TestCart_Merge_ReportsNoLossAfterConcurrentCallFinishesTransfer(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		f.Do("hset", f.destination, "tea", 1)
		f.runBefore(applyStep, func() {
			receiptKey := f.getReceiptKey()
			_, _ = newCart(f.Env).Merge(f.Ctx, f.source, f.destination) // assertTea checks the result.
			f.Do("del", receiptKey)                                     // It has a TTL now, so it can be evicted.
		})
		err := assert.GetError(f.merge())
		assert.ErrorIs(f, err, rediskit.ErrOutcomeUnknown)
		_, isLost := errors.AsType[*counter.LostMergeError](err)
		assert.Equal(f, isLost, false)
		f.assertTea(0, 4)
	})
}

func TestCart_WithMaxLines_DoesNotCountTransferMarker(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for _, maxLines := range []int{2, 200} {
			f.reset()
			f.mergeUntil(applyStep)
			cart := newCart(f.Env, counter.WithMaxLines(maxLines))
			fillCart(f.Env, f.source, maxLines-1, "")
			assert.Must(cart.Add(f.Ctx, f.source, "last", 1))
			assert.ErrorIs(f, assert.GetError(cart.Add(f.Ctx, f.source, "extra", 1)), counter.ErrCartFull)
			assert.Equal(f, assert.Must(cart.Checkout(f.Ctx, f.source, fmt.Sprint(maxLines))).Lines(), maxLines)
			assert.Must(f.merge())
			f.assertTea(0, 5)
		}
	})
}

func TestCart_WithMaxLines_AppliesAfterTransferMarkerIsDeleted(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		const maxLines = 200
		cart := newCart(f.Env, counter.WithMaxLines(maxLines))
		f.runBefore(deleteStep, func() {
			fillCart(f.Env, f.source, maxLines-1, "")
			_, _ = cart.Add(f.Ctx, f.source, "last", 1) // The length of the hash is checked below.
		})
		assert.Must(f.merge())
		assert.Equal(f, len(f.Hash(f.source)), maxLines)
		assert.ErrorIs(f, assert.GetError(cart.Add(f.Ctx, f.source, "extra", 1)), counter.ErrCartFull)
	})
}

func TestCart_Merge_ContinuesAfterCancellation(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for step := extractStep; step <= deleteStep; step++ {
			f.reset()
			ctx, cancel := context.WithCancel(f.Ctx)
			returned := make(chan struct{})
			f.runBefore(step, func() {
				cancel()
				<-returned
			})
			overflow, err := f.cart.Merge(ctx, f.source, f.destination)
			close(returned)
			if step < deleteStep {
				assert.ErrorIs(f, err, rediskit.ErrOutcomeUnknown)
				assert.WaitUntil(f, "the overflow is stored", func() bool { return f.Do("getrange", getTransferKey(f.source), 0, 4) == "3:cut" })
				f.AssertTTLNear(f.KeyTTL(getTransferKey(f.source)), cartRecordTTL)
				f.assertTea(0, 5)
				overflow, err = f.merge()
			}
			assert.NoError(f, err)
			assert.Equal(f, overflow, teaOverflow)
			assert.WaitUntil(f, "the transfer is cleaned up", func() bool { return len(f.listPersistentKeys()) == 0 })
			assert.Equal(f, f.Exists(getTransferKey(f.source)), false)
			f.assertTea(0, 5)
		}
	})
}

func TestCart_Merge_StopsOnCancellationBeforeExtract(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		ctx, cancel := context.WithCancel(f.Ctx)
		defer cancel()
		var isCleanupSent atomic.Bool
		f.setRule(func(step transferStep) respproxy.Action {
			cancel()
			isCleanupSent.Store(step == cleanupStep)
			return respproxy.Forward()
		})
		err := assert.GetError(f.cart.Merge(ctx, f.source, f.destination))
		assert.True(f, errors.Is(err, context.Canceled), "actual error %v, expected context.Canceled", err)
		assert.WaitUntil(f, "the receipt is deleted", func() bool { return isCleanupSent.Load() && len(f.listPersistentKeys()) == 0 })
		f.assertTea(3, 4)
		assert.ErrorIs(f, assert.GetError(f.cart.Merge(ctx, f.source, f.destination)), context.Canceled)
	})
}

func TestCart_Merge_FinishesOwnTransferAfterRecordEviction(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for _, step := range []transferStep{applyStep, deleteStep} {
			f.reset()
			f.runBefore(step, func() { f.Do("del", getTransferKey(f.source)) })
			assert.Equal(f, assert.Must(f.merge()), teaOverflow)
			f.assertTea(0, 5)
			f.assertNoLeak()
		}
	})
}

func TestCart_Merge_KeepsConcurrentWriteToSource(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for _, step := range []transferStep{applyStep, deleteStep} {
			f.reset()
			f.runBefore(step, func() { f.Do("hset", f.source, "tea", 1) })
			assert.Must(f.merge())
			f.assertTea(1, 5)
		}
	})
}

func TestCart_Merge_RedirectsOnlyIfOriginalDestinationIsInvalid(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		other := f.KeyWithTag("other")
		f.mergeUntil(applyStep)
		assert.NoError(f, f.cart.Set(f.Ctx, f.source, "tea", 1))
		assert.Equal(f, assert.Must(f.cart.Merge(f.Ctx, f.source, other)), teaOverflow)
		f.assertTea(0, 5)
		assert.Equal(f, f.Hash(other), map[string]string{"tea": "1"})

		f.reset()
		f.mergeUntil(applyStep)
		f.Do("hset", f.destination, "tea", "invalid")
		err := assert.GetError(f.merge())
		assert.ErrorIs(f, err, rediskit.ErrOutcomeUnknown)
		assert.Equal(f, assert.ErrorAs[*counter.ValueError](f, err).Field, "tea")
		assert.Equal(f, assert.ErrorAs[*rediskit.OpError](f, err).Key, f.destination)
		assert.Must(f.cart.Merge(f.Ctx, f.source, other))
		f.Do("hdel", f.destination, "tea")
		assert.Must(f.merge())
		f.assertTea(0, 0)
		assert.Equal(f, f.Hash(other), map[string]string{"tea": "4"})
		f.assertNoLeak()
	})
}

func TestCart_Merge_RejectionLeavesNoAuxiliaryKey(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		f.usedKeys.Clear()
		f.Do("hset", f.destination, "tea", "invalid")
		assert.ErrorIs(f, assert.GetError(f.merge()), rediskit.ErrNotInteger)
		assert.Equal(f, f.listAuxiliaryKeys(func(ttlMillis int64) bool { return ttlMillis != -2 }), nil)
	})
}

func TestCart_Merge_ReportsDeletedRecordOnceAndAddsNothing(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for step, addedTea := range map[transferStep]int64{applyStep: 0, deleteStep: 3} {
			for _, isReceiptDeleted := range []bool{true, false} {
				f.reset()
				f.Do("hset", f.destination, "tea", 1)
				f.mergeUntil(step)
				deletedKey, expected := getTransferKey(f.source), counter.LostMergeError{}
				if isReceiptDeleted {
					deletedKey, expected = f.getReceiptKey(), counter.LostMergeError{Destination: f.destination, Items: counter.Items{"tea": 3}}
				}
				f.Do("del", deletedKey)
				err := assert.GetError(f.merge())
				f.assertTea(0, 1+addedTea)
				assert.ErrorIs(f, err, rediskit.ErrOutcomeUnknown)
				assert.Equal(f, *assert.ErrorAs[*counter.LostMergeError](f, err), expected)
				assert.Equal(f, assert.Must(f.merge()), nil)
				f.assertTea(0, 1+addedTea)
				assert.Equal(f, f.Exists(f.source), false)
			}
		}
	})
}

func TestCart_Merge_DiscardsTransferOfDeletedSource(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		for _, cart := range []*counter.Cart{f.cart, newCart(f.Env)} {
			for _, deleteSource := range []func(){
				func() { assert.NoError(f, f.cart.Clear(f.Ctx, f.source)); f.assertNoLeak() },
				func() { f.Do("del", f.source) },
				func() { f.Do("pexpire", f.source, suite.ShortTTL.Milliseconds()); f.ExpireShortTTL() },
			} {
				f.reset()
				f.mergeUntil(applyStep)
				deleteSource()
				f.Do("del", f.destination)
				assert.Must(cart.Add(f.Ctx, f.source, "tea", 2))
				assert.Equal(f, assert.Must(cart.Merge(f.Ctx, f.source, f.destination)), nil)
				f.assertTea(0, 2)
				f.assertNoLeak()
			}
		}
	})
}

func TestCart_Merge_AtomicReturnsOverflowAfterLostReply(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		f.useSameSlot()
		for _, step := range []transferStep{extractStep, deleteStep} {
			f.reset()
			f.injectFault(step, respproxy.ApplyThenClose())
			assert.Equal(f, assert.Must(f.merge()), teaOverflow)
			assert.Equal(f, assert.Must(f.merge()), nil)
		}

		f.reset()
		var requestCount atomic.Int64
		f.setRule(func(transferStep) respproxy.Action {
			if requestCount.Add(1) == 1 {
				return respproxy.ApplyThenClose()
			}
			return rejectWithoutRetry
		})
		assert.ErrorIs(f, assert.GetError(f.merge()), rediskit.ErrOutcomeUnknown)
		f.forwardAll()
		// A Merge in another process can only get the overflow from Redis.
		f.AssertTTLNear(f.KeyTTL(getTransferKey(f.source)), cartRecordTTL)
		f.Do("hset", f.source, "tea", 1)
		assert.Equal(f, assert.Must(newCart(f.Env, counter.WithMaxQuantity(5)).Merge(f.Ctx, f.source, f.destination)), counter.Items{"tea": 3})
		assert.Equal(f, assert.Must(f.merge()), nil)
		f.assertTea(0, 5)
	})
}

func TestCart_Merge_WaitsForRecentOverflowRecordOfAnotherCall(t *testing.T) {
	runTransferTest(t, func(f *transferFixture) {
		f.useSameSlot()
		f.Do("del", f.source)
		// A TTL above cartRecordTTL keeps the record recent however slowly the test runs.
		f.Do("set", getTransferKey(f.source), teaOverflowRecord, "px", (cartRecordTTL + time.Hour).Milliseconds())
		var mergeCount atomic.Int64
		f.setRule(func(step transferStep) respproxy.Action {
			if step == extractStep && mergeCount.Add(1) == 2 {
				f.Do("del", getTransferKey(f.source)) // As the call that stored it would.
			}
			return respproxy.Forward()
		})
		assert.Equal(f, assert.Must(f.merge()), nil)
		assert.Equal(f, mergeCount.Load(), 2)
	})
}
