package fieldcache_test

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
	"github.com/rediskit/rediskit/versioncheck"
)

// appendText returns an update function for Modify.
func appendText(suffix string) func(string, bool) (string, error) {
	return func(current string, _ bool) (string, error) { return current + suffix, nil }
}

func TestField_Modify_ConcurrentUpdatesAreAllApplied(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const callerCount = 20
		key, f := e.Key("h"), newStringField(newCache(e), "f", slidingHour)
		lengths := make([]int, callerCount)
		assert.RunConcurrently(e, callerCount, func(caller int) { lengths[caller] = len(assert.Must(f.Modify(e.Ctx, key, appendText("x")))) })
		slices.Sort(lengths)
		assert.Equal(e, len(slices.Compact(lengths)), callerCount)
		e.AssertTTLNear(getFieldTTL(e, key, "f"), time.Hour)
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), newHit(strings.Repeat("x", callerCount)))
	})
}

func TestField_Modify_CallsUpdateAgainAfterConflict(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key, f := e.Key("h"), newStringField(newCache(e), "f", fixedHour)
		conflicts := []func() error{
			func() error { return f.Set(e.Ctx, key, "") },
			func() error { return f.Delete(e.Ctx, key) },
			func() error { return f.Set(e.Ctx, key, "a") },
			func() error { return f.Set(e.Ctx, key, "b") },
			func() error { return f.Named("other").Set(e.Ctx, key, "not a conflict") },
		}
		var seen []fieldcache.Result[string]
		actual, err := f.Modify(e.Ctx, key, func(current string, found bool) (string, error) {
			seen = append(seen, fieldcache.Result[string]{Value: current, Found: found})
			return current + "!", conflicts[len(seen)-1]()
		})
		assert.NoError(e, err)
		assert.Equal(e, actual, "b!")
		assert.Equal(e, seen, []fieldcache.Result[string]{miss, newHit(""), miss, newHit("a"), newHit("b")})
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), newHit("b!"))
	})
}

func TestField_Modify_DoesNotRecreateExpiredValue(t *testing.T) {
	for _, disabled := range [][]versioncheck.Feature{nil, {versioncheck.FieldTTL}} {
		server, rdb, _ := startServer(t)
		f := newStringField(newCacheWithout(rdb, disabled, fieldcache.WithKeyTTL(5*time.Hour)), "f", fixedHour)
		assert.NoError(t, f.Set(t.Context(), "h", "session"))
		_, err := f.Modify(t.Context(), "h", func(current string, found bool) (string, error) {
			if !found {
				return "", rediskit.ErrNotFound
			}
			server.FastForward(time.Hour)
			return current, nil
		})
		assert.ErrorIs(t, err, rediskit.ErrNotFound)
		assert.Equal(t, mustGet(f.Get(t.Context(), "h")), miss)
	}
}

func TestField_Modify_ErrorWritesNothing(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		f := newStringField(c, "f", fixedHour)
		assert.NoError(e, f.Set(e.Ctx, key, "v"))
		assert.ErrorIs(e, assert.GetError(f.Modify(e.Ctx, key, func(string, bool) (string, error) { return "new", io.EOF })), io.EOF)
		assert.ErrorIs(e, assert.GetError(f.Modify(e.Ctx, key, nil)), rediskit.ErrInvalid)
		noTTL := f.WithTTLFrom(func(string) time.Duration { return 0 })
		assert.ErrorIs(e, assert.GetError(noTTL.Modify(e.Ctx, key, appendText("x"))), rediskit.ErrInvalid)
		number := assert.Must(fieldcache.NewField(c, "f", fieldcache.Int64(), fixedHour))
		assert.ErrorIs(e, assert.GetError(number.Modify(e.Ctx, key, func(int64, bool) (int64, error) { return 1, nil })), rediskit.ErrCorrupt)

		ctx, cancel := context.WithCancel(e.Ctx)
		assert.ErrorIs(e, assert.GetError(f.Modify(ctx, key, func(string, bool) (string, error) {
			cancel()
			return "new", nil
		})), context.Canceled)
		assert.Equal(e, getHash(e, key), map[string]string{"f": "v"})
	})
}

func TestField_Modify_LostReplyIsAppliedOnce(t *testing.T) {
	server := redistest.Start(t)
	f := newStringField(assert.Must(fieldcache.New(server.NewClient(t))), "f", fixedHour)
	updateCount := 0
	_, err := f.Modify(t.Context(), "h", func(current string, _ bool) (string, error) {
		updateCount++
		server.LoseNextReply()
		return current + "x", nil
	})
	assert.ErrorIs(t, err, rediskit.ErrOutcomeUnknown)
	assert.Equal(t, updateCount, 1)
	assert.Equal(t, mustGet(f.Get(t.Context(), "h")), newHit("x"))
}
