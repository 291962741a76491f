package conformance_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/packed"
)

// The replies of Envoy and twemproxy to a backend timeout.
const (
	envoyTimeout     = "upstream failure"
	twemproxyTimeout = "ERR Connection timed out"
)

// assertAppliedOnce runs every call with a fault that applies a request and hides its reply.
func assertAppliedOnce(f *proxyFixture, rdb redis.UniversalClient, fault respproxy.Action) {
	f.forEachCall(listCalls(rdb), func(t *testing.T, c publicCall, key string) {
		sendCount := f.injectFaultOnce(key, fault)
		err := c.run(f.Ctx, key)
		switch {
		case c.kind == kindWrite:
			assert.ErrorIs(t, err, rediskit.ErrOutcomeUnknown)
			assert.Equal(t, sendCount.Load(), 1)
		case c.kind == kindResumable && errors.Is(err, rediskit.ErrOutcomeUnknown):
			assert.NoError(t, c.run(f.Ctx, key))
		default:
			assert.NoError(t, err)
		}
		assert.Equal(t, f.readUserData(key), f.readUserData(f.getBaselineKey(c)))
	})
}

func TestEveryCall_AppliedOnceAfterProxyTimeoutReply(t *testing.T) {
	for _, reply := range []string{envoyTimeout, twemproxyTimeout} {
		t.Run(reply, func(t *testing.T) {
			runWithProxy(t, func(f *proxyFixture) {
				assertAppliedOnce(f, f.newClient(redis.Options{}), respproxy.ApplyThenFail(reply))
			})
		})
	}
}

func TestEveryCall_AppliedOnceWithHookThatRewritesArguments(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		rdb := f.newClient(redis.Options{})
		rdb.AddHook(commandHook(func(cmd redis.Cmder) error {
			for i, arg := range cmd.Args() {
				if stringer, ok := arg.(fmt.Stringer); ok {
					cmd.Args()[i] = stringer.String()
				}
			}
			return nil
		}))
		assertAppliedOnce(f, rdb, respproxy.ApplyThenClose())
	})
}

func TestCoalescedWrites_NotResentAfterProxyTimeoutReply(t *testing.T) {
	const callers = 64
	runWithProxy(t, func(f *proxyFixture) {
		adds := selectCalls(f.newClient(redis.Options{}), "Hash.Add", "Hash.Add bounded", "Cart.Add", "Quota.Take")
		f.forEachCall(adds, func(t *testing.T, c publicCall, key string) {
			f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
				if len(request.Keys()) == 0 {
					return respproxy.Forward()
				}
				time.Sleep(5 * time.Millisecond) // The other calls are enqueued and coalesced during this delay.
				return respproxy.ApplyThenFail(twemproxyTimeout)
			})
			var unknown atomic.Int64
			assert.RunConcurrently(t, callers, func(int) {
				if errors.Is(c.run(f.Ctx, key), rediskit.ErrOutcomeUnknown) {
					unknown.Add(1)
				}
			})
			assert.Equal(t, unknown.Load(), callers)
			stored := f.readUserData(key)
			assert.Equal(t, cmp.Or(stored[secret], stored["used"]), fmt.Sprint(callers))
		})
	})
}

func TestOnceCall_RejectedRetryOfDelayedAttemptIsUnknown(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		rdb, ctx := f.newClient(redis.Options{}), f.Ctx
		balance := assert.Must(counter.New(rdb, counter.WithBounds(0, 1000)))
		cart := assert.Must(counter.NewCart(rdb, counter.WithMaxQuantity(5)))
		quota := assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour)))
		initializer := assert.Must(initkeys.New(rdb))
		layout := assert.Must(packed.NewLayout[scoreRecord]())
		store, points := assert.Must(packed.New(rdb, layout)), assert.Must(packed.NewField[uint8](layout, "Points"))
		array := assert.Must(packed.NewArray[uint8](rdb, "u4", 8))

		// storeConflict writes a value that makes the server reject call.
		for name, c := range map[string]struct{ storeConflict, call func(key string) error }{
			"Hash.AddOnce": {
				func(key string) error { return balance.Set(ctx, key, "f", 1000) },
				func(key string) error { return assert.GetError(balance.AddOnce(ctx, key, "f", 1, "id")) },
			},
			"Hash.AddAllOnce": {
				func(key string) error { return balance.Set(ctx, key, "f", 1000) },
				func(key string) error {
					return assert.GetError(balance.AddAllOnce(ctx, key, map[string]int64{"f": 1, "g": 1}, "id"))
				},
			},
			"Cart.AddOnce": {
				func(key string) error { return cart.Set(ctx, key, "tea", 5) },
				func(key string) error { return assert.GetError(cart.AddOnce(ctx, key, "tea", 1, "id")) },
			},
			"Quota.TakeOnce": {
				func(key string) error { return assert.GetError(quota.Take(ctx, key, 5, 5)) },
				func(key string) error { return assert.GetError(quota.TakeOnce(ctx, key, 1, 5, "id")) },
			},
			"CreateOnce": {
				func(key string) error { return initializer.Create(ctx, initkeys.String(key, "old")) },
				func(key string) error { return initializer.CreateOnce(ctx, "id", initkeys.String(key, "new")) },
			},
			"Store.UpdateOnce": {
				func(key string) error { return store.Set(ctx, key, scoreRecord{15}) },
				func(key string) error { return assert.GetError(store.UpdateOnce(ctx, key, "id", points.Add(1))) },
			},
			"Array.AddOnce": {
				func(key string) error { return array.Set(ctx, key, 0, 15) },
				func(key string) error { return assert.GetError(array.AddOnce(ctx, key, 0, 1, "id")) },
			},
		} {
			f.Run(name, func(t *testing.T) {
				key, baselineKey := f.Key(name), f.Key(name+":clean")
				assert.NoError(t, c.call(baselineKey))
				assert.NoError(t, c.storeConflict(key))
				f.injectFaultOnce(key, respproxy.DelayThenClose())
				assert.ErrorIs(t, c.call(key), rediskit.ErrOutcomeUnknown)

				f.Do("del", key)
				assert.Equal(t, assert.Must(f.proxy.DeliverDelayed()), 1)
				assert.NoError(t, c.call(key))
				assert.Equal(t, f.readUserData(key), f.readUserData(baselineKey))
			})
		}
	})
}

func TestOnceCall_ErrorReplyToRetryIsUnknown(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		f.forEachCall(listCalls(f.newClient(redis.Options{}), kindOnce), func(t *testing.T, c publicCall, key string) {
			var attemptCount atomic.Int64
			f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
				if !slices.Contains(request.Keys(), key) {
					return respproxy.Forward()
				}
				if attemptCount.Add(1) == 1 {
					return respproxy.ApplyThenFail(envoyTimeout)
				}
				return respproxy.Reject("OOM command not allowed when used memory > 'maxmemory'.")
			})
			assert.ErrorIs(t, c.run(f.Ctx, key), rediskit.ErrOutcomeUnknown)
		})
	})
}
