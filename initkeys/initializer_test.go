package initkeys_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func newInitializer(e *suite.Env) *initkeys.Initializer { return assert.Must(initkeys.New(e.Redis)) }

// newStringEntries returns a string entry for each of keys. A ttl of 0 means no TTL.
func newStringEntries(keys []string, value string, ttl time.Duration) []initkeys.Entry {
	entries := make([]initkeys.Entry, len(keys))
	for i, key := range keys {
		if entries[i] = initkeys.String(key, value); ttl > 0 {
			entries[i] = entries[i].WithTTL(ttl)
		}
	}
	return entries
}

func TestInitializer_Create_UsesMSETNXAndNeverOverwrites(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, profile, quota := newInitializer(e), e.Key("profile"), e.Key("quota")
		e.AssertCommandsOnce("msetnx", func() {
			assert.NoError(e, initializer.Create(e.Ctx, initkeys.String(profile, suite.BinaryText), initkeys.String(quota, "")))
		})
		err := initializer.Create(e.Ctx, initkeys.String(profile, "secret"), initkeys.String(quota, "secret"))
		assert.ErrorIs(e, err, rediskit.ErrExists)
		conflict := assert.ErrorAs[*initkeys.ConflictError](e, err)
		assert.Equal(e, []bool{conflict.Complete(), conflict.Partial(), strings.Contains(err.Error(), "secret")}, []bool{true, false, false})
		assert.Equal(e, e.Do("mget", profile, quota), any([]any{suite.BinaryText, ""}))
	})
}

func TestInitializer_Create_ConflictListsKeysAndWritesNothing(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, keys := newInitializer(e), e.Keys(3)
		e.Do("rpush", keys[1], "x")
		expected := initkeys.Report{Existing: keys[1:2], Missing: []string{keys[0], keys[2]}, Types: map[string]string{keys[1]: "list"}}
		for _, err := range []error{
			initializer.Create(e.Ctx, newStringEntries(keys, "v", 0)...), initializer.Create(e.Ctx, newStringEntries(keys, "v", time.Hour)...),
			initializer.CreateOnce(e.Ctx, "id", newStringEntries(keys, "v", 0)...),
		} {
			conflict := assert.ErrorAs[*initkeys.ConflictError](e, err)
			assert.Equal(e, initkeys.Report(*conflict), expected)
			assert.Equal(e, []bool{conflict.Complete(), conflict.Partial()}, []bool{false, true})
		}
		assert.Equal(e, assert.Must(initializer.Inspect(e.Ctx, keys...)), expected)
		assert.Equal(e, e.KeyTTL(keys[1]), -1)
	})
}

func TestInitializer_Create_WritesHashesAndTTLs(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		keys, manyFields := e.Keys(4), map[string]string{}
		for n := range 9000 {
			manyFields[fmt.Sprint(n)] = suite.BinaryText
		}
		assert.NoError(e, newInitializer(e).Create(e.Ctx, initkeys.String(keys[0], "").WithTTL(time.Hour), initkeys.Hash(keys[1], manyFields),
			initkeys.Counters(keys[2], map[string]int64{"coins": 1<<53 + 1}).WithTTL(2*time.Hour), initkeys.String(keys[3], "v")))
		e.AssertTTLNear(e.KeyTTL(keys[0]), time.Hour)
		e.AssertTTLNear(e.KeyTTL(keys[2]), 2*time.Hour)
		assert.Equal(e, []int64{e.KeyTTL(keys[1]), e.KeyTTL(keys[3]), assert.Must(assert.Must(counter.New(e.Redis)).Add(e.Ctx, keys[2], "coins", 1))}, []int64{-1, -1, 1<<53 + 2})
		assert.Equal(e, e.Hash(keys[1]), manyFields)
	})
}

func TestInitializer_RejectsInvalidInputBeforeSending(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, valid := newInitializer(e), initkeys.String(e.Key("a"), "v")
		e.AssertCommandsOnce("", func() {
			for _, entries := range [][]initkeys.Entry{
				nil, {valid, valid}, {{}}, {valid.WithTTL(0)}, {valid.WithTTL(-time.Second)}, {initkeys.Hash(e.Key("h"), nil)},
				newStringEntries(e.Keys(initkeys.MaxKeys+1), "v", 0),
			} {
				assert.ErrorIs(e, initializer.Create(e.Ctx, entries...), rediskit.ErrInvalid)
			}
			assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "", valid), rediskit.ErrInvalid)
			assert.ErrorIs(e, assert.GetError(initializer.Inspect(e.Ctx)), rediskit.ErrInvalid)
		})
	})
}

func TestInitializer_RejectsCrossSlotKeysOnlyIfSharded(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, keys := newInitializer(e), []string{e.KeyWithTag("a"), e.KeyWithTag("b")}
		if !e.Sharded {
			assert.NoError(e, initializer.Create(e.Ctx, newStringEntries(keys, "v", 0)...))
			return
		}
		e.AssertCommandsOnce("", func() {
			assert.ErrorIs(e, initializer.Create(e.Ctx, newStringEntries(keys, "v", 0)...), rediskit.ErrCrossSlot)
			assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "id", newStringEntries(keys, "v", 0)...), rediskit.ErrCrossSlot)
			assert.ErrorIs(e, assert.GetError(initializer.Inspect(e.Ctx, keys...)), rediskit.ErrCrossSlot)
		})
	})
}

func TestNewGroup_AcceptsAnyID(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		for _, id := range []string{"42", "", "%", "}", "{", "{}", "%7D", "a}b{c", suite.BinaryText} {
			group := initkeys.NewGroup(e.Prefix, id)
			assert.NoError(e, newInitializer(e).Create(e.Ctx, initkeys.String(group.Key("a"), "v"), initkeys.String(group.Key("{b}"), "v")))
		}
	})
}

func TestInitializer_CreateOnce_ReplaysSameRequest(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, a, b := newInitializer(e), initkeys.String(e.Key("a"), "1"), initkeys.Counters(e.Key("b"), map[string]int64{"x": 1, "y": 2})
		assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", a, b))
		assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", b, a))
		assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "id", a.WithTTL(time.Hour), b), rediskit.ErrInvalid)
		assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "other", a, b), rediskit.ErrExists)
	})
}

func TestInitializer_CreateOnce_CreatesStringsOfAnyCount(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, allKeys := newInitializer(e), e.Keys(34)
		for _, keys := range [][]string{allKeys[:1], allKeys[1:17], allKeys[17:]} {
			entries := newStringEntries(keys, suite.BinaryText, 0)
			assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", entries...))
			assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", entries...))
			assert.Equal(e, assert.ErrorAs[*initkeys.ConflictError](e, initializer.CreateOnce(e.Ctx, "other", entries...)).Existing, keys)
			assert.Equal(e, e.Do("get", keys[len(keys)-1]), suite.BinaryText)
		}
	})
}

func TestInitializer_Create_AcceptsTenThousandKeys(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, keys := newInitializer(e), e.Keys(20_000)
		for ttl, keys := range map[time.Duration][]string{0: keys[:10_000], time.Hour: keys[10_000:]} {
			assert.NoError(e, initializer.Create(e.Ctx, newStringEntries(keys, "v", ttl)...))
			assert.Equal(e, assert.ErrorAs[*initkeys.ConflictError](e, initializer.Create(e.Ctx, newStringEntries(keys, "v", ttl)...)).Existing, keys)
		}
	})
}

func TestInitializer_Create_IsAtomicUnderConcurrency(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		initializer, keys := newInitializer(e), e.Keys(5)
		var successCount atomic.Int32
		assert.RunConcurrently(e, 120, func(caller int) {
			if caller%6 == 0 {
				assert.Equal(e, assert.Must(initializer.Inspect(e.Ctx, keys...)).Partial(), false)
			} else if err := initializer.Create(e.Ctx, newStringEntries(keys, fmt.Sprint(caller), time.Duration(caller%2)*time.Hour)...); err == nil {
				successCount.Add(1)
			} else {
				assert.Equal(e, assert.ErrorAs[*initkeys.ConflictError](e, err).Complete(), true)
			}
		})
		assert.Equal(e, successCount.Load(), 1)
		assert.Equal(e, e.Do("get", keys[0]), e.Do("get", keys[4]))
	})
}
