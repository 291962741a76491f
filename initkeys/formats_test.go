package initkeys_test

import (
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// The keys of each fixture in testdata exist, so CreateOnce can succeed only by replaying a receipt.

func runForEachFormat(t *testing.T, test func(e *suite.Env, format string), conditions ...suite.Need) {
	suite.Run(t, func(e *suite.Env) {
		test(e, "format1")
		test(e, "format2")
	}, conditions...)
}

func TestInitializer_CreateOnce_ReplaysFixtureOfOneKey(t *testing.T) {
	runForEachFormat(t, func(e *suite.Env, format string) {
		initializer := newInitializer(e)
		suite.ForEachFixtureResult(e, format, "one key", func(r struct{ Key string }) {
			assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", initkeys.String(r.Key, "v")))
			assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "id", initkeys.String(r.Key, "changed")), rediskit.ErrInvalid)
			assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "another id", initkeys.String(r.Key, "v")), rediskit.ErrExists)
			assert.Equal(e, e.Do("get", r.Key), "v")
		})
	})
}

// assertReplayOfAllEntryTypes replays a recorded CreateOnce that has every type of entry.
func assertReplayOfAllEntryTypes(e *suite.Env, getKey func(name string) string) {
	initializer := newInitializer(e)
	name, empty := initkeys.String(getKey("name"), "a\x00\xff").WithTTL(time.Hour), initkeys.String(getKey("empty"), "")
	profile := initkeys.Hash(getKey("profile"), map[string]string{"b": "3:a b\r\n{é}", "a": ""})
	coins := initkeys.Counters(getKey("coins"), map[string]int64{"gold": 1<<53 + 1, "debt": -2}).WithTTL(2 * time.Hour)
	assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", name, empty, profile, coins))
	assert.NoError(e, initializer.CreateOnce(e.Ctx, "id", coins, profile, empty, name))
	assert.ErrorIs(e, initializer.CreateOnce(e.Ctx, "id", name, empty.WithTTL(time.Hour), profile, coins), rediskit.ErrInvalid)
	conflict := assert.ErrorAs[*initkeys.ConflictError](e, initializer.CreateOnce(e.Ctx, "another id", name, empty, profile, coins))
	assert.Equal(e, conflict.Complete(), true)
}

func TestInitializer_CreateOnce_ReplaysFixtureOfGroup(t *testing.T) {
	runForEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "a group")
		assertReplayOfAllEntryTypes(e, initkeys.NewGroup(format, "a}b{%").Key)
	})
}

func TestInitializer_CreateOnce_ReplaysFixtureWithoutCommonHashTag(t *testing.T) {
	runForEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "keys without a common tag")
		assertReplayOfAllEntryTypes(e, func(name string) string { return format + ":apart:" + name })
	}, suite.NotSharded)
}

func TestInitializer_CreateOnce_ReplaysFixtureWithFieldTTLs(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		e.LoadFixture("format2", "field TTLs")
		entry := initkeys.Hash("format2:{ttl}:h", map[string]string{"name": "n", "token": "t", "code": "c"}).WithFieldTTL(time.Hour, "token")
		assert.NoError(e, newInitializer(e).CreateOnce(e.Ctx, "id", entry.WithFieldTTL(10*time.Minute, "code")))
		assert.ErrorIs(e, newInitializer(e).CreateOnce(e.Ctx, "id", entry), rediskit.ErrInvalid)
	}, suite.NeedsFieldTTL)
}
