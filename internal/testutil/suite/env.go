package suite

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// ShortTTL is the TTL that [Env.ExpireShortTTL] expires. On a real server it can elapse at any
// time, so a test must not expect the key or field to exist before that call.
const ShortTTL = 30 * time.Millisecond

// BinaryText breaks any code that splices text into a command or a script.
const BinaryText = "a b\r\n\x00\xff'\"]]--%s{é}"

// Env is one run of a test on one target. Its methods fail the test on an error.
type Env struct {
	*testing.T
	Target
	// Ctx is canceled when the test ends.
	Ctx context.Context
	// Redis is a client that no other test uses.
	Redis redis.UniversalClient
	// Prefix is random, and contains a hash tag.
	Prefix string

	advanceTime func(time.Duration)
	recorder    commandRecorder
}

// Key returns a key that no other test uses. All of a test's keys from Key share a slot.
func (e *Env) Key(name string) string { return e.Prefix + name }

// Keys returns count different keys that share a slot.
func (e *Env) Keys(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = e.Key(strconv.Itoa(i))
	}
	return keys
}

// KeyWithTag returns a key that no other test uses, with name as its hash tag.
func (e *Env) KeyWithTag(name string) string { return "{" + name + "}" + e.Prefix }

// AdvanceTime advances an in-process server's clock by d, or sleeps for d on a real server.
func (e *Env) AdvanceTime(d time.Duration) { e.advanceTime(d) }

// ExpireShortTTL advances the server's time by more than [ShortTTL].
func (e *Env) ExpireShortTTL() {
	if e.PlainMiniredis {
		e.advanceTime(time.Second) // It lacks HPEXPIRE, so the library rounds field TTLs up to seconds.
	}
	e.advanceTime(ShortTTL + 10*time.Millisecond)
}

// Do runs a raw command. A nil reply is returned as nil.
func (e *Env) Do(args ...any) any {
	e.Helper()
	reply, err := e.Redis.Do(e.Ctx, args...).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		e.Fatalf("%v: %v", args[0], err)
	}
	return reply
}

// Hash returns the hash at key as it is stored.
func (e *Env) Hash(key string) map[string]string {
	return assert.Must(e.Redis.HGetAll(e.Ctx, key).Result())
}

// Exists reports whether key exists.
func (e *Env) Exists(key string) bool { return e.Do("exists", key) == int64(1) }

// KeyTTL returns the remaining milliseconds, -1 for no TTL, or -2 for no key.
func (e *Env) KeyTTL(key string) int64 { return assert.Must(e.Redis.Do(e.Ctx, "pttl", key).Int64()) }

// FieldTTL returns the remaining milliseconds, -1 for no TTL, or -2 for no field.
func (e *Env) FieldTTL(key, field string) int64 {
	return assert.Must(e.Redis.Do(e.Ctx, "hpttl", key, "fields", 1, field).Int64Slice())[0]
}

// AssertTTLNear checks that millis is positive, at most expected, and within a minute of it.
func (e *Env) AssertTTLNear(millis int64, expected time.Duration) {
	e.Helper()
	actual := time.Duration(millis) * time.Millisecond
	assert.True(e, actual <= expected && actual > expected-time.Minute && actual > 0, "TTL is %v, expected about %v", actual, expected)
}

// AssertCommands checks the space-separated names of the commands that call sends. It runs call
// twice and checks the second run, after feature probes and script loading.
func (e *Env) AssertCommands(expected string, call func()) {
	e.Helper()
	call()
	e.AssertCommandsOnce(expected, call)
}

// AssertCommandsOnce is [Env.AssertCommands] with a single run of call.
func (e *Env) AssertCommandsOnce(expected string, call func()) {
	e.Helper()
	e.recorder.drainNames()
	call()
	assert.Equal(e, strings.Join(e.recorder.drainNames(), " "), expected)
}
