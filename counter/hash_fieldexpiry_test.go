package counter_test

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// listFieldWrites returns each method that writes the field "f", with n as the delta or the value.
func listFieldWrites(e *suite.Env, h *counter.Hash) map[string]func(key string, n int64) error {
	return map[string]func(key string, n int64) error{
		"Add":        func(key string, n int64) error { return assert.GetError(h.Add(e.Ctx, key, "f", n)) },
		"AddChecked": func(key string, n int64) error { return assert.GetError(h.AddChecked(e.Ctx, key, "f", n)) },
		"AddOnce":    func(key string, n int64) error { return assert.GetError(h.AddOnce(e.Ctx, key, "f", n, rand.Text())) },
		"AddAll": func(key string, n int64) error {
			return assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"f": n}))
		},
		"AddAllOnce": func(key string, n int64) error {
			return assert.GetError(h.AddAllOnce(e.Ctx, key, map[string]int64{"f": n}, rand.Text()))
		},
		"Set": func(key string, n int64) error { return h.Set(e.Ctx, key, "f", n) },
	}
}

func TestHash_WithFieldExpiry_AppliesToEveryWrite(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		zone := time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600) // Local time is about noon, far from a window boundary.
		year, month, day := time.Now().In(zone).Date()
		const margin = 2 * time.Second // Plain miniredis rounds up to seconds.
		for kind, c := range map[string]struct {
			expiry               counter.Expiry
			initialTTL, laterTTL time.Duration
		}{
			"window":  {counter.Window(time.Hour), time.Hour, 10 * time.Minute},
			"idle":    {counter.Idle(time.Hour), time.Hour, time.Hour},
			"daily":   {counter.Daily(zone), time.Until(time.Date(year, month, day+1, 0, 0, 0, 0, zone)) + margin, 10 * time.Minute},
			"monthly": {counter.Monthly(zone), time.Until(time.Date(year, month+1, 1, 0, 0, 0, 0, zone)) + margin, 10 * time.Minute},
			"until":   {counter.Until(time.Now().Add(5 * time.Hour)), 5*time.Hour + margin, 10 * time.Minute},
		} {
			for name, write := range listFieldWrites(e, newHash(e, counter.WithFieldExpiry(c.expiry))) {
				key := e.Key(kind + name)
				e.Do("hset", key, "other", 1)
				assert.NoError(e, write(key, 2))
				e.AssertTTLNear(e.FieldTTL(key, "f"), c.initialTTL)
				e.Do("hexpire", key, 600, "fields", 1, "f")
				assert.NoError(e, write(key, 2))
				e.AssertTTLNear(e.FieldTTL(key, "f"), c.laterTTL)
				e.Do("hpersist", key, "fields", 1, "f")
				assert.NoError(e, write(key, 2))
				e.AssertTTLNear(e.FieldTTL(key, "f"), c.initialTTL)
				assert.Equal(e, e.Hash(key)["f"], map[bool]string{true: "2", false: "6"}[name == "Set"])
				assert.Equal(e, []int64{e.KeyTTL(key), e.FieldTTL(key, "other")}, []int64{-1, -1})
			}
		}
	}, suite.NeedsFieldTTL)
}

func TestHash_WithFieldExpiry_ExpiredFieldCountsAsZero(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		shortLived := newHash(e, counter.WithFieldExpiry(counter.Window(suite.ShortTTL)))
		h := newHash(e, counter.WithBounds(0, 5), counter.WithFieldExpiry(counter.Window(time.Hour)))
		writes := listFieldWrites(e, h)
		for name := range writes {
			assert.Must(h.Add(e.Ctx, e.Key(name), "other", 1))
			assert.Must(shortLived.Add(e.Ctx, e.Key(name), "f", 5))
		}
		e.ExpireShortTTL()
		for name, write := range writes {
			key := e.Key(name)
			assert.Equal(e, assert.Must(h.Len(e.Ctx, key)), 1)
			assert.NoError(e, write(key, 2))
			assert.Equal(e, assert.Must(h.All(e.Ctx, key)), map[string]int64{"f": 2, "other": 1})
			e.AssertTTLNear(e.FieldTTL(key, "f"), time.Hour)
		}
	}, suite.NeedsFieldTTL)
}

func TestHash_WithFieldExpiry_RejectionOnlySetsMissingTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e, counter.WithBounds(0, 5), counter.WithFieldExpiry(counter.Idle(time.Hour))), e.Key("h")
		e.Do("hset", key, "f", 5)
		assert.ErrorIs(e, assert.GetError(h.AddAll(e.Ctx, key, map[string]int64{"a": 1, "f": 1})), rediskit.ErrOutOfRange)
		e.AssertTTLNear(e.FieldTTL(key, "f"), time.Hour)
		e.Do("hexpire", key, 600, "fields", 1, "f")
		assert.Equal(e, *assert.ErrorAs[*counter.BoundError](e, assert.GetError(h.Add(e.Ctx, key, "f", 1))), counter.BoundError{Current: 5, Delta: 1, Bound: 5})
		e.AssertTTLNear(e.FieldTTL(key, "f"), 10*time.Minute)

		for _, write := range listFieldWrites(e, newHash(e, counter.WithFieldExpiry(counter.Until(time.Now().Add(-time.Hour))))) {
			assert.ErrorIs(e, write(e.Key("late"), 1), rediskit.ErrInvalid)
		}
		assert.Equal(e, []any{e.Hash(key), e.Exists(e.Key("late"))}, []any{map[string]string{"f": "5"}, false})
	}, suite.NeedsFieldTTL)
}

func TestHash_WithFieldExpiry_CombinesWithKeyExpiryAndRepair(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e, counter.WithFieldExpiry(counter.Window(time.Hour)), counter.WithExpiry(counter.Idle(2*time.Hour))), e.Key("h")
		e.Do("hset", key, "invalid", "007")
		assert.ErrorIs(e, assert.GetError(h.Add(e.Ctx, key, "invalid", 1)), rediskit.ErrNotInteger)
		assert.Equal(e, assert.Must(h.Repair(e.Ctx, key, counter.ValueError{Field: "invalid", Value: "007"}, 7)), true)
		assert.RunConcurrently(e, 20, func(int) { assert.Must(h.AddAll(e.Ctx, key, map[string]int64{"a": 1, "b": -2})) })
		assert.Equal(e, assert.Must(h.All(e.Ctx, key)), map[string]int64{"invalid": 7, "a": 20, "b": -40})
		for _, field := range []string{"invalid", "a", "b"} {
			e.AssertTTLNear(e.FieldTTL(key, field), time.Hour)
		}
		e.AssertTTLNear(e.KeyTTL(key), 2*time.Hour)
	}, suite.NeedsFieldTTL)
}

func TestHash_WithFieldExpiry_UnsupportedServerWritesNothing(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for _, write := range listFieldWrites(e, newHash(e, counter.WithFieldExpiry(counter.Window(time.Hour)))) {
			err := write(e.Key("h"), 1)
			assert.ErrorIs(e, err, rediskit.ErrUnsupported)
			assert.True(e, !errors.Is(err, rediskit.ErrOutcomeUnknown), "unexpected unknown outcome: %v", err)
			assert.True(e, strings.Contains(err.Error(), "WithFieldExpiry"), "the error does not name the option: %v", err)
		}
		assert.Equal(e, e.Exists(e.Key("h")), false)
	}, suite.OnlyWithoutFieldTTL)
}
