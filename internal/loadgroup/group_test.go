package loadgroup

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestGroup_Load_MissIsOneAcquireAndOneFill(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "k").waitForResult(), Result{Kind: OwnValue, Decoded: "v"})
		assert.Equal(f, f.store.counts, map[string]int{"acquire": 1, "fill": 1})
		assert.Equal(f, f.listEventKinds(), []EventKind{Loaded})
	})
}

func TestGroup_Load_CallersShareOneLoadAndOnePoll(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		var calls []*pendingCall
		for _, g := range []*Group{f.group, f.addGroup()} {
			for range 100 {
				calls = append(calls, f.startCall(f.Context(), g, f.newRequest(returnAfter(time.Second, "v", nil)), newItems("k")))
			}
		}
		for _, call := range calls {
			assert.Equal(f, call.waitForValue(), "v")
			assert.True(f, call.elapsed <= time.Second+maxPollInterval, "a call took %v", call.elapsed)
		}
		assert.Equal(f, f.loadCount.Load(), 1)
		assert.True(f, f.store.getCallCount("acquire") <= 32, "%d polls", f.store.getCallCount("acquire"))
	})
}

func TestGroup_Load_CallerAfterInvalidationGetsNewValue(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		stale := f.startLoad(f.Context(), returnAfter(time.Second, "old", nil), "k")
		f.store.invalidate("k")
		assert.Equal(f, f.startLoad(f.Context(), returnAfter(2*time.Second, "new", nil), "k").waitForValue(), "new")
		assert.Equal(f, stale.waitForValue(), "old")
		assert.Equal(f, f.store.getValue("k"), "new")
		assert.Equal(f, f.listEventKinds(), []EventKind{Loaded, FillRejected, Loaded})
	})
}

func TestGroup_Load_DelayedReplyDoesNotApplyToLaterCaller(t *testing.T) {
	for _, stage := range []string{"after acquire", "after fill"} {
		runInBubble(t, func(f *fixture) {
			f.store.setIntercept(stallAt(stage, "", time.Second))
			early := f.startLoad(f.Context(), returnValue("old"), "k")
			f.store.invalidate("k")
			assert.Equal(f, f.startLoad(f.Context(), returnAfter(5*time.Second, "new", nil), "k").waitForValue(), "new")
			assert.Equal(f, early.waitForValue(), "old")
		})
	}
}

func TestGroup_Load_TakesOverFromDeadProcess(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		crashedCall := f.startCall(f.Context(), f.addGroup(), f.newRequest(returnAfter(time.Minute, "old", nil)), newItems("k"))
		time.Sleep(time.Second)
		f.store.setIntercept(failAt("before renew", errStore))
		call := f.startLoad(f.Context(), returnValue("new"), "k")
		assert.Equal(f, call.waitForValue(), "new")
		assert.True(f, call.elapsed <= baseHeartbeatTimeout+maxPollInterval, "the takeover took %v", call.elapsed)
		crashedCall.waitForResult()
	})
}

func TestGroup_Load_LiveLoaderKeepsLeaseForItsDuration(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		hung := f.startLoad(f.Context(), returnAfter(time.Minute, "old", nil), "k")
		call := f.startLoad(f.Context(), returnValue("new"), "k")
		assert.Equal(f, call.waitForValue(), "new")
		assert.Equal(f, call.elapsed.Truncate(time.Second), f.request.LeaseDuration)
		assert.Equal(f, hung.waitForValue(), "old")
		assert.Equal(f, f.store.getValue("k"), "new")
	})
}

func TestGroup_Load_BackgroundLoadIsStoredUpToTenLeaseDurations(t *testing.T) {
	for delay, expected := range map[time.Duration]string{99 * time.Second: "v", 101 * time.Second: ""} {
		runInBubble(t, func(f *fixture) {
			assertErrorIs(f, f.startLoad(f.withTimeout(time.Millisecond), returnAfter(delay, "v", nil), "k").waitForResult().Err, context.DeadlineExceeded)
			time.Sleep(100 * time.Second)
			synctest.Wait()
			assert.Equal(f, f.store.getValue("k"), expected)
			assert.Equal(f, f.store.getLeaseCount(), 0)
		})
	}
}

func TestGroup_Load_CancelsOldestBackgroundLoads(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		const excessCount = 50
		awaited := f.startLoad(f.Context(), returnAfter(5*time.Second, "v", nil), "awaited")
		for i := range maxBackgroundLoads + excessCount {
			ctx, cancel := context.WithCancel(f.Context())
			call := f.startLoad(ctx, returnAfter(5*time.Second, "v", nil), fmt.Sprint(i))
			cancel()
			call.waitForResult()
		}
		synctest.Wait()
		assert.Equal(f, f.store.getLeaseCount(), maxBackgroundLoads+1)
		assert.Equal(f, awaited.waitForValue(), "v")
		synctest.Wait()
		assert.Equal(f, []string{f.store.getValue(fmt.Sprint(excessCount - 1)), f.store.getValue(fmt.Sprint(excessCount))}, []string{"", "v"})
	})
}

func TestGroup_Load_SharesLoaderError(t *testing.T) {
	for err, kind := range map[error]ResultKind{errSource: Failed, rediskit.ErrNotFound: NotFound} {
		runInBubble(t, func(f *fixture) {
			first := f.startLoad(f.Context(), returnAfter(time.Second, "", err), "k")
			second := f.startLoad(f.Context(), returnValue("v"), "k")
			for _, result := range []Result{first.waitForResult(), second.waitForResult()} {
				assert.Equal(f, result.Kind, kind)
				assertErrorIs(f, result.Err, err)
			}
			assert.Equal(f, f.store.getLeaseCount(), 0)
		})
	}
}

func TestGroup_Load_FailureAfterCallerCanceledIsNotShared(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx := f.withTimeout(time.Second)
		f.startLoad(ctx, func(context.Context) (string, error) {
			<-ctx.Done()
			return "", errors.New("rpc error: code = DeadlineExceeded")
		}, "k")
		var calls []*pendingCall
		for range 50 {
			calls = append(calls, f.startLoad(f.Context(), returnValue("v"), "k"))
		}
		for _, call := range calls {
			assert.Equal(f, call.waitForValue(), "v")
		}
		assert.Equal(f, f.loadCount.Load(), 2)
	})
}

func TestGroup_Load_NotFoundAfterCallerCanceledIsStored(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.request.NotFoundTTL = time.Hour
		f.startLoad(f.withTimeout(time.Millisecond), returnAfter(time.Second, "", rediskit.ErrNotFound), "k")
		time.Sleep(2 * time.Second)
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "k").waitForResult().Kind, NotFound)
	})
}

type wrappingError struct{ cause error }

func (e *wrappingError) Error() string { return e.cause.Error() }
func (e *wrappingError) Unwrap() error { return e.cause }

func TestGroup_Load_ConvertsPanicsToErrors(t *testing.T) {
	for name, load := range map[string]loader{
		"panic":           func(context.Context) (string, error) { panic("loader") },
		"Goexit":          func(context.Context) (string, error) { runtime.Goexit(); return "", nil },
		"typed nil error": func(context.Context) (string, error) { return "", (*wrappingError)(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(f *fixture) {
				for _, result := range assert.Must(f.group.Load(f.Context(), f.newRequest(load), newItems("a/k", "b/k"))) {
					_ = assert.ErrorAs[*PanicError](f, result.Err)
				}
				assert.Equal(f, f.store.getLeaseCount(), 0)
			})
		})
	}
}

func TestGroup_Load_SurvivesObserverPanicAndGoexit(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		var eventCount atomic.Int64
		f.request.Observe = func(context.Context, Event) {
			if eventCount.Add(1)%2 == 0 {
				runtime.Goexit()
			}
			panic("observer")
		}
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "a", "b", "c").waitForValue(), "v")
		assert.Equal(f, eventCount.Load(), 3)
	})
}

func TestGroup_Load_ObserverCanLoadTheSameKeys(t *testing.T) {
	for _, bypass := range []bool{false, true} {
		runInBubble(t, func(f *fixture) {
			items := newItems("a/k", "b/k")
			items[0].Bypass, items[1].Bypass = bypass, bypass
			nested := f.newRequest(returnValue("nested"))
			f.request.Observe = func(ctx context.Context, _ Event) {
				for _, result := range assert.Must(f.group.Load(ctx, nested, items)) {
					assert.NoError(f, result.Err)
				}
			}
			call := f.startCall(f.Context(), f.group, f.newRequest(returnValue("v")), items)
			assert.Equal(f, call.waitForValue(), "v")
			assert.True(f, call.elapsed <= maxPollInterval, "the call took %v", call.elapsed)
		})
	}
}

func TestGroup_Load_RejectsRecursiveLoad(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		inner := f.newRequest(func(ctx context.Context) (string, error) {
			return "", assert.GetError(f.group.Load(ctx, f.newRequest(returnValue("v")), newItems("outer")))
		})
		result := f.startLoad(f.Context(), func(ctx context.Context) (string, error) {
			return "", assert.Must(f.group.Load(ctx, inner, newItems("inner")))[0].Err
		}, "outer").waitForResult()
		assertErrorIs(f, result.Err, ErrRecursiveLoad)
	})
}

func TestGroup_Load_StoresPartialBatch(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		request := f.request
		request.Load = func(context.Context, []string) ([]Value, error) {
			time.Sleep(time.Second)
			return []Value{newValue("v"), {}}, errSource
		}
		batch := f.startCall(f.Context(), f.group, request, newItems("loaded", "failed"))
		assert.Equal(f, f.startLoad(f.Context(), returnValue("other"), "loaded").waitForValue(), "v")
		assert.Equal(f, batch.waitForResult().Decoded, any("v"))
		assertErrorIs(f, batch.results[0].Err, errSource)
		assert.Equal(f, batch.results[1].Kind, Failed)
		assert.Equal(f, f.store.values, map[string]string{"loaded": "v"})
	})
}

func TestGroup_Load_CallsLoaderOnceForAllShards(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(stallAt("before acquire", "slow/", maxShardWait/2))
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "fast/k", "slow/k").waitForValue(), "v")
		assert.Equal(f, f.loadCount.Load(), 1)
	})
}

func TestGroup_Load_StalledShardDelaysNoOtherKey(t *testing.T) {
	for _, stage := range []string{"before acquire", "after acquire", "before fill"} {
		for _, isRemote := range []bool{false, true} {
			runInBubble(t, func(f *fixture) {
				f.store.setIntercept(stallAt(stage, "slow/", 5*time.Second))
				batch := f.startLoad(f.Context(), returnAfter(10*time.Millisecond, "v", nil), "slow/k", "fast/k")
				g, limit := f.group, 2*shardCheckInterval
				if isRemote {
					g, limit = f.addGroup(), maxShardWait+2*maxPollInterval
				}
				single := f.startCall(f.Context(), g, f.newRequest(returnValue("other")), newItems("fast/k"))
				assert.Equal(f, single.waitForValue(), "v")
				assert.True(f, single.elapsed <= limit, "stalled %s, the call took %v", stage, single.elapsed)
				assert.Equal(f, batch.waitForValue(), "v")
			})
		}
	}
}

func TestGroup_Load_PollOfStalledShardDelaysNoOtherKey(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		remote := f.startCall(f.Context(), f.addGroup(), f.newRequest(returnAfter(time.Second, "v", nil)), newItems("fast/k"))
		f.store.setIntercept(stallAt("before acquire", "slow/", time.Minute))
		batch := f.startLoad(f.Context(), returnValue("v"), "slow/k", "fast/k")
		single := f.startLoad(f.Context(), returnValue("other"), "fast/k")
		assert.Equal(f, single.waitForValue(), "v")
		assert.True(f, single.elapsed <= time.Second+maxPollInterval, "the call took %v", single.elapsed)
		remote.waitForResult()
		batch.waitForResult()
	})
}

func TestGroup_Load_NextWaiterLeadsAfterCancellation(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(stallAt("before acquire", "", time.Second))
		canceled := f.startLoad(f.withTimeout(time.Millisecond), returnValue("canceled"), "k")
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "k").waitForValue(), "v")
		assertErrorIs(f, canceled.waitForResult().Err, context.DeadlineExceeded)
	})
}

func TestGroup_Load_ReleasesLeaseOfCanceledLeader(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(func(context.Context, string, string) error { time.Sleep(10 * time.Millisecond); return nil })
		f.startLoad(f.withTimeout(time.Millisecond), returnValue("v"), "k").waitForResult()
		time.Sleep(time.Second)
		assert.Equal(f, []int{int(f.loadCount.Load()), f.store.getLeaseCount()}, []int{0, 0})
	})
}

func TestGroup_Load_LimitsLostReplies(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(failAt("after acquire", rediskit.ErrOutcomeUnknown))
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "k").waitForResult().Kind, StoreFailed)
		synctest.Wait()
		assert.Equal(f, []int{f.store.getCallCount("acquire"), f.store.getLeaseCount()}, []int{maxLostReplies + 1, 0})
	})
}

func TestGroup_Load_ReleasesOwnUnusedLease(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(failAt("before release", errStore))
		f.startLoad(f.Context(), returnAfter(0, "", errSource), "k").waitForResult()
		f.store.setIntercept(nil)
		call := f.startLoad(f.Context(), returnValue("v"), "k")
		assert.Equal(f, call.waitForValue(), "v")
		assert.Equal(f, call.elapsed, minPollInterval)
	})
}

func TestGroup_Load_FailedFillReturnsValueAndReleasesLease(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(failAt("before fill", errStore))
		assert.Equal(f, f.startLoad(f.Context(), returnValue("v"), "k").waitForValue(), "v")
		assert.Equal(f, f.listEventKinds(), []EventKind{Loaded, FillFailed})
		assert.Equal(f, f.store.getLeaseCount(), 0)
	})
}

func TestGroup_Load_StoreErrorDoesNotFailWaitersOfRunningLoad(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startLoad(f.Context(), returnAfter(time.Second, "v", nil), "k")
		confirmed := f.startLoad(f.Context(), returnValue("other"), "k")
		f.store.setIntercept(failAt("before acquire", errStore))
		assertErrorIs(f, f.startLoad(f.Context(), returnValue("other"), "k").waitForResult().Err, errStore)
		assert.Equal(f, confirmed.waitForValue(), "v")
	})
}

func TestGroup_Load_OutageTimeout(t *testing.T) {
	for stage, expected := range map[string]ResultKind{"before acquire": StoreFailed, "before fill": OwnValue} {
		runInBubble(t, func(f *fixture) {
			f.request.OutageTimeout = 300 * time.Millisecond
			f.store.setIntercept(stallAt(stage, "", time.Second))
			calls := []*pendingCall{f.startLoad(f.Context(), returnValue("v"), "k"), f.startLoad(f.Context(), returnValue("v"), "k")}
			assert.Equal(f, calls[0].waitForResult().Kind, expected)
			for _, call := range calls {
				call.waitForResult()
				assert.Equal(f, call.elapsed, f.request.OutageTimeout)
			}
			assert.NoError(f, f.group.Shutdown(f.Context()))
		})
	}
}

func TestGroup_Load_BypassingCallersShareTheNextLoad(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		var calls []*pendingCall
		for i := range 10 {
			request := f.newRequest(returnAfter(time.Second, fmt.Sprint(i), nil))
			calls = append(calls, f.startCall(f.Context(), f.group, request, []Item{{Key: "k", Bypass: true}}))
		}
		for i, call := range calls {
			assert.Equal(f, call.waitForValue(), fmt.Sprint(min(i, 1)))
		}
		assert.Equal(f, calls[9].elapsed, 2*time.Second)
		assert.Equal(f, len(f.store.counts), 0)
		assert.Equal(f, f.listEventKinds(), []EventKind{Loaded, Loaded})
	})
}

func TestGroup_Load_BypassingCallerTakesOverFromHungLoad(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		items := []Item{{Key: "k", Bypass: true}}
		hung := f.startCall(f.Context(), f.group, f.newRequest(returnAfter(time.Hour, "old", nil)), items)
		call := f.startCall(f.Context(), f.group, f.newRequest(returnValue("new")), items)
		assert.Equal(f, call.waitForValue(), "new")
		assert.Equal(f, call.elapsed, f.request.LeaseDuration)
		hung.waitForResult()
	})
}

func TestGroup_Refresh_BacksOffAcrossProcesses(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.values["k"] = "old"
		groups := []*Group{f.group, f.addGroup(), f.addGroup(), f.addGroup()}
		refreshFor := func(duration time.Duration, load loader) {
			for range duration / (20 * time.Millisecond) {
				for _, g := range groups {
					g.Refresh(f.Context(), f.newRequest(load), []Item{{Key: "k", Replaces: "old"}})
				}
				time.Sleep(20 * time.Millisecond)
			}
		}
		refreshFor(2*time.Second, returnAfter(0, "", errSource))
		assert.True(f, slices.Contains([]int64{3, 4, 5}, f.loadCount.Load()), "%d loads in 2s", f.loadCount.Load())
		assert.True(f, f.store.getCallCount("acquire") <= 4*20, "%d lease requests in 2s", f.store.getCallCount("acquire"))
		refreshFor(5*time.Second, returnValue("new"))
		assert.Equal(f, f.store.getValue("k"), "new")
	})
}

func TestGroup_Refresh_ReportsFailedLeaseRequest(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.setIntercept(failAt("before acquire", errStore))
		f.group.Refresh(f.Context(), f.newRequest(returnValue("v")), newItems("k"))
		synctest.Wait()
		assert.Equal(f, f.listEventKinds(), []EventKind{RefreshFailed})
	})
}

func TestGroup_Refresh_PrunesOldAttempts(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		for i := range 1000 {
			f.group.Refresh(f.Context(), f.newRequest(returnValue("v")), []Item{{Key: fmt.Sprint(i), Replaces: "absent"}})
			time.Sleep(minRefreshInterval)
		}
		assert.True(f, len(f.group.refreshes.attempts) <= 100, "%d attempts are retained", len(f.group.refreshes.attempts))
	})
}

func TestGroup_Shutdown_WaitsForBackgroundLoadsAndRefreshes(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.store.values["due"] = "old"
		f.startLoad(f.withTimeout(time.Millisecond), returnAfter(time.Second, "v", nil), "k").waitForResult()
		f.group.Refresh(f.Context(), f.newRequest(returnAfter(2*time.Second, "new", nil)), []Item{{Key: "due", Replaces: "old"}})
		time.AfterFunc(time.Second, func() {
			assert.Must(f.group.Load(f.withTimeout(time.Millisecond), f.newRequest(returnAfter(5*time.Second, "v", nil)), newItems("late")))
		})
		for range 2 {
			assert.NoError(f, f.group.Shutdown(f.Context()))
			assert.Equal(f, f.store.values, map[string]string{"k": "v", "due": "new", "late": "v"})
		}
	})
}

func TestGroup_Shutdown_ReleasesLeasesWhenContextEnds(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		var isCanceled atomic.Bool
		f.startLoad(f.withTimeout(time.Millisecond), func(ctx context.Context) (string, error) {
			<-ctx.Done()
			isCanceled.Store(true)
			time.Sleep(time.Minute) // Shutdown must not wait for a loader that is slow to return.
			return "v", nil
		}, "k").waitForResult()
		f.store.setIntercept(stallAt("before acquire", "", time.Hour))
		f.group.Refresh(f.Context(), f.newRequest(returnValue("v")), newItems("due"))

		startedAt := time.Now()
		assertErrorIs(f, f.group.Shutdown(f.withTimeout(time.Second)), context.DeadlineExceeded)
		assert.Equal(f, time.Since(startedAt), time.Second)
		assert.Equal(f, f.store.getLeaseCount(), 0)
		assert.NoError(f, f.group.Shutdown(f.withTimeout(0)))
		time.Sleep(2 * time.Minute)
		assert.True(f, isCanceled.Load(), "the loader's context was not canceled")
		assert.Equal(f, f.store.getCallCount("fill"), 0)
	})
}

func TestGroup_Shutdown_LaterCallsLeaveNoBackgroundWork(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		assert.NoError(f, f.group.Shutdown(f.Context()))
		f.group.Refresh(f.Context(), f.newRequest(returnValue("v")), newItems("due"))
		assert.Equal(f, f.startLoad(f.Context(), returnAfter(time.Second, "v", nil), "k").waitForValue(), "v")
		f.startLoad(f.withTimeout(time.Millisecond), returnAfter(time.Second, "v", nil), "canceled").waitForResult()
		synctest.Wait()
		assert.Equal(f, f.store.values, map[string]string{"k": "v"})
		assert.Equal(f, f.store.getLeaseCount(), 0)
	})
}
