package fieldcache_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

func TestField_GetOrLoad_TakesOverAfterLeaseDuration(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c := newCache(e)
		for name, waiterCache := range map[string]*fieldcache.Cache{"same cache": c, "other cache": newCache(e)} {
			key := e.Key(name)
			hung := startBlockedLoad(e.Ctx, newStringField(c, "f", fixedHour, fieldcache.WithLease(suite.ShortTTL)), key, returnValue("old"))
			f := newStringField(waiterCache, "f", fixedHour)
			assert.RunConcurrently(e, 4, func(caller int) {
				if caller == 0 {
					time.Sleep(10 * time.Millisecond)
					e.ExpireShortTTL()
				} else {
					assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("new"))), "new")
				}
			})
			assert.Equal(e, assert.Must(hung.finish()), "old")
			assert.Equal(e, mustGet(f.Get(e.Ctx, key)), newHit("new"))
			assert.Equal(e, listStoredFields(e, key), []string{"f"})
		}
	})
}

func TestField_GetOrLoad_TakeoverTime(t *testing.T) {
	for name, test := range map[string]struct {
		closeClient      bool
		version          redistest.Version
		minWait, maxWait time.Duration
	}{
		"live loader":             {false, redistest.Redis80, 7 * time.Second, 7200 * time.Millisecond},
		"live loader, emulated":   {false, redistest.Redis72, 7 * time.Second, 7200 * time.Millisecond},
		"closed client":           {true, redistest.Redis80, time.Second, 2200 * time.Millisecond},
		"closed client, emulated": {true, redistest.Redis72, time.Second, 2200 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := redistest.StartInMemory(t)
				server.PoseAs(test.version)
				server.FollowRealTime()
				newField := func(rdb *redis.Client) *fieldcache.Field[string] {
					return newStringField(assert.Must(fieldcache.New(rdb, fieldcache.WithKeyTTL(time.Hour))), "f", fixedHour)
				}
				loaderClient := server.NewClient(t)
				hung := startBlockedLoad(t.Context(), newField(loaderClient), "h", returnValue("old"))
				time.Sleep(3 * time.Second)
				if test.closeClient {
					assert.NoError(t, loaderClient.Close())
				}
				startedAt := time.Now()
				assert.Equal(t, assert.Must(newField(server.NewClient(t)).GetOrLoad(t.Context(), "h", returnValue("new"))), "new")
				wait := time.Since(startedAt)
				assert.True(t, test.minWait <= wait && wait <= test.maxWait, "waited %v, expected %v to %v", wait, test.minWait, test.maxWait)
				assert.Equal(t, assert.Must(hung.finish()), "old")
			})
		})
	}
}

func TestField_GetOrLoad_TakeoverDoublesLeaseDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rdb, newProcess := startBubbleServer(t)
		f, ctx := newStringField(newProcess(), "f", fixedHour, fieldcache.WithLease(time.Second)), t.Context()
		first := startBlockedLoad(ctx, f, "h", returnValue("first"))
		time.Sleep(1400 * time.Millisecond)
		assert.True(t, rdb.HPTTL(ctx, "h", leaseField).Val()[0] > 700, "the lease was not renewed")
		second := startBlockedLoad(ctx, f, "h", returnValue("second"))
		assert.Equal(t, strings.Split(rdb.HGet(ctx, "h", leaseField).Val(), ":")[2], "2000")
		assert.Equal(t, assert.Must(first.finish()), "first")
		assert.Equal(t, mustGet(f.Get(ctx, "h")), miss)
		assert.Must(second.finish())
		assert.Equal(t, mustGet(f.Get(ctx, "h")), newHit("second"))
	})
}

func TestField_GetOrLoad_StoresBackgroundLoadUpToTenLeaseDurations(t *testing.T) {
	for delay, expected := range map[time.Duration]fieldcache.Result[string]{9900 * time.Millisecond: newHit("v"), 10100 * time.Millisecond: miss} {
		synctest.Test(t, func(t *testing.T) {
			rdb, newProcess := startBubbleServer(t)
			f := newStringField(newProcess(), "f", fixedHour, fieldcache.WithLease(time.Second))
			var loaderErr error
			load := startBackgroundLoad(t.Context(), f, "h", func(ctx context.Context) (string, error) { loaderErr = ctx.Err(); return "v", nil })
			time.Sleep(delay)
			assert.ErrorIs(t, assert.GetError(load.finish()), context.Canceled)
			synctest.Wait()
			assert.Equal(t, mustGet(f.Get(t.Context(), "h")), expected)
			assert.Equal(t, loaderErr == nil, expected.Found)
			assert.Equal(t, rdb.HExists(t.Context(), "h", leaseField).Val(), false)
		})
	}
}

func TestField_GetOrLoad_DoesNotShareErrorOfCanceledLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, newProcess := startBubbleServer(t)
		f := newStringField(newProcess(), "f", fixedHour, fieldcache.WithLease(100*time.Millisecond))
		canceled := startBackgroundLoad(t.Context(), f, "h", func(ctx context.Context) (string, error) { return "", ctx.Err() })
		time.Sleep(2 * time.Second)
		next := startBlockedLoad(t.Context(), f, "h", returnValue("v"))
		_, _ = canceled.finish()
		synctest.Wait()
		assert.Equal(t, assert.Must(next.finish()), "v")
	})
}

// delayingHook makes the first lease request time out, and keeps it for a later delivery.
type delayingHook struct {
	rdb  *redis.Client
	args []any
}

func (*delayingHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*delayingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *delayingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); err != nil || cmd.Name() != "eval" || h.args != nil {
			return err
		}
		for _, arg := range cmd.Args() {
			h.args = append(h.args, fmt.Sprint(arg))
		}
		h.rdb.Del(ctx, "h")
		return os.ErrDeadlineExceeded
	}
}

func TestField_GetOrLoad_LateLeaseRequestDoesNotRestoreInvalidatedLease(t *testing.T) {
	_, rdb, c := startServer(t)
	hook, f := &delayingHook{rdb: rdb}, newStringField(c, "f", slidingHour)
	rdb.AddHook(hook)
	assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "h", func(ctx context.Context) (string, error) {
		return "stale", errors.Join(f.Delete(ctx, "h"), rdb.Do(ctx, hook.args...).Err())
	})), "stale")
	assert.Equal(t, rdb.HExists(t.Context(), "h", "f").Val(), false)
}

func TestField_GetOrLoad_FillBetweenTheCommandsOfSetIsRejected(t *testing.T) {
	var (
		leaseDeleted, filled = make(chan struct{}), make(chan struct{})
		setter               sync.WaitGroup
		rdb                  *redis.Client
	)
	rdb = startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if r.Name() == "hsetex" && slices.Contains(r.Keys(), "h") {
			assert.WaitUntil(t, "the HDEL of Set is applied", func() bool { return !rdb.HExists(t.Context(), "h", leaseField).Val() })
			close(leaseDeleted)
			<-filled
		}
		return respproxy.Forward()
	})
	c := assert.Must(fieldcache.New(rdb))
	// Set writes the bytes that the load replaces, so only the lease shows the invalidation.
	rdb.HSet(t.Context(), "h", "f", "not a number")
	number := assert.Must(fieldcache.NewField(c, "f", fieldcache.Int64(), fixedHour))
	_, err := number.GetOrLoad(withDeadlockTimeout(t), "h", func(context.Context) (int64, error) {
		setter.Go(func() { assert.NoError(t, newStringField(c, "f", fixedHour).Set(t.Context(), "h", "not a number")) })
		<-leaseDeleted
		return 1, nil
	})
	actual := rdb.HGet(t.Context(), "h", "f").Val()
	close(filled)
	setter.Wait()
	assert.NoError(t, err)
	assert.Equal(t, actual, "not a number")
}

func TestField_GetOrLoad_StopsRequestingLeaseAfterCancellation(t *testing.T) {
	var requestCount atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	returned := make(chan struct{})
	rdb := startProxiedServer(t, func(r respproxy.Request) respproxy.Action {
		if !isLeaseRequest(r) {
			return respproxy.Forward()
		}
		if requestCount.Add(1) == 2 { // The first rejection is retried, because the caller still waits.
			cancel()
			<-returned
		}
		return respproxy.Reject("READONLY You can't write against a read only replica.")
	})
	c := assert.Must(fieldcache.New(rdb))
	assert.ErrorIs(t, assert.GetError(newStringField(c, "f", fixedHour).GetOrLoad(ctx, "h", returnValue("v"))), context.Canceled)
	close(returned)
	assert.NoError(t, c.Shutdown(t.Context()))
	assert.Equal(t, requestCount.Load(), 2)
}

func TestField_GetOrLoad_WaitsForFormat2Lease(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		f := newStringField(newCache(e), "f", fixedHour)
		for _, name := range []string{"lease", "refresh"} {
			key := "format2:loader:" + name
			e.LoadFixture("format2_lease", name)
			stored := e.Hash(key)
			if name == "refresh" {
				// LoadFixture takes time, which shifts the two TTLs that the lease relates.
				e.Do("eval", "redis.call('hpexpire', KEYS[1], 600000, 'fields', 1, ARGV[1]); redis.call('hpexpire', KEYS[1], ARGV[2], 'fields', 1, 'f')",
					1, key, leaseField, 600000-assert.Must(strconv.Atoi(strings.Split(stored[leaseField], ":")[4])))
				c := newCache(e)
				refreshing := newStringField(c, "f", fixedHour, fieldcache.WithRefreshAhead(20*time.Minute))
				assert.Equal(e, assert.Must(refreshing.GetOrLoad(e.Ctx, key, returnValue("too early"))), "old")
				assert.NoError(e, c.Shutdown(e.Ctx))
			} else {
				ctx, cancel := context.WithTimeout(e.Ctx, 100*time.Millisecond)
				assert.ErrorIs(e, assert.GetError(f.GetOrLoad(ctx, key, returnValue("too early"))), context.DeadlineExceeded)
				cancel()
			}
			assert.Equal(e, e.Hash(key), stored)
			assert.NoError(e, f.Delete(e.Ctx, key))
			assert.Equal(e, assert.Must(f.GetOrLoad(e.Ctx, key, returnValue("v"))), "v")
		}
	}, suite.NeedsFieldTTL, suite.NotOnPlainMiniredis)
}

func TestField_GetOrLoad_TakesOverFormat2LeaseAfterItsDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rdb, newProcess := startBubbleServer(t)
		// The duration ends when 3 of the 8 seconds of the TTL remain.
		assert.NoError(t, rdb.Do(t.Context(), "hsetex", "h", "px", 8000, "fields", 1, leaseField, "lease:CA2J6DSHLSDRVLJEU3C3MW3FLH:10000:3000").Err())
		startedAt := time.Now()
		assert.Equal(t, assert.Must(newStringField(newProcess(), "f", fixedHour).GetOrLoad(t.Context(), "h", returnValue("v"))), "v")
		assert.Equal(t, time.Since(startedAt).Truncate(time.Second), 5*time.Second)
	})
}
