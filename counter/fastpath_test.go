package counter

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rediskit/rediskit/internal/script"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

var (
	// Half of the numbers are small enough for the fast paths, and the rest are near their limits.
	storedValueGenerator = rapid.OneOf(rapid.SampledFrom([]string{"1", "2"}), rapid.SampledFrom([]string{
		"0", "-1", "", "x", "03", " 3", "1e1", "999999999999999", "1000000000000000", "9007199254740993", "999999999999999999", "9223372036854775807",
	}))
	amountGenerator = rapid.OneOf(rapid.Int64Range(1, 2), rapid.SampledFrom([]int64{0, -1, -4, 999_999_999_999_999, 1<<53 + 1, math.MaxInt64}))
	limitGenerator  = rapid.OneOf(rapid.Int64Range(3, 4), rapid.SampledFrom([]int64{math.MaxInt64, 1_000_000_000_000_000, 1<<53 + 1}))
	expiryGenerator = rapid.SampledFrom([]Expiry{Window(time.Hour), Idle(time.Hour), Until(time.Now().Add(5 * time.Hour))})
)

// assertFastPathMatches checks that a call has the same result and stores the same data with
// and without its fast path. prepare draws a case, and returns the call and the initial hash.
func assertFastPathMatches(t *testing.T, prepare func(e *suite.Env, t *rapid.T) (call func(key string, skipFastPath bool) (any, error), stored map[string]string)) {
	suite.Run(t, func(e *suite.Env) {
		run := 0
		rapid.Check(e.T, func(t *rapid.T) {
			for range 8 {
				run++
				call, stored := prepare(e, t)
				ttl := rapid.SampledFrom([]time.Duration{20 * time.Minute, 0, 9 * time.Hour}).Draw(t, "ttl")
				outcome := func(skipFastPath bool) string {
					key := e.Key(fmt.Sprint(run, skipFastPath))
					for field, value := range stored {
						e.Do("hset", key, field, value)
					}
					if ttl > 0 {
						e.Do("pexpire", key, ttl.Milliseconds())
					}
					result, err := call(key, skipFastPath)
					after := e.Hash(key)
					if after["oldest"] != "" {
						after["takes"], after["oldest"] = "random", "random"
					}
					return fmt.Sprint(result, errors.Unwrap(err), after, roundTTL(e.KeyTTL(key)))
				}
				assert.Equal(t, outcome(false), outcome(true))
			}
		})
	}, isRealOrRedistest80)
}

// isRealOrRedistest80 selects the real servers and one in-process target, because miniredis's
// Lua is slow.
func isRealOrRedistest80(t suite.Target) bool {
	return !t.PlainMiniredis && !t.NoHello && (!strings.HasPrefix(t.Label, "redistest") || strings.HasPrefix(t.Version, "8.0"))
}

// roundTTL rounds a PTTL reply to 20 minutes, so that the duration of the test does not affect it.
func roundTTL(millis int64) int64 {
	if millis < 0 {
		return millis
	}
	return int64((time.Duration(millis) * time.Millisecond).Round(20 * time.Minute).Minutes())
}

func drawHash(t *rapid.T, fields ...string) map[string]string {
	hash := map[string]string{}
	for _, field := range fields {
		if rapid.IntRange(0, 3).Draw(t, "presence") != 3 {
			hash[field] = storedValueGenerator.Draw(t, field)
		}
	}
	return hash
}

func drawExpiryOption(t *rapid.T) Option {
	if rapid.Bool().Draw(t, "expires") {
		return WithExpiry(expiryGenerator.Draw(t, "expiry"))
	}
	return nil
}

func TestHash_Add_FastPathMatchesFullScript(t *testing.T) {
	fullScripts := map[*script.Operation]*script.Operation{}
	for _, addScript := range []*script.Operation{defaultScripts.add, boundedScripts.add} {
		fullScripts[addScript] = declareWithoutFastPath(addScript)
	}
	assertFastPathMatches(t, func(e *suite.Env, t *rapid.T) (func(string, bool) (any, error), map[string]string) {
		minValue := rapid.SampledFrom([]int64{math.MinInt64, 0, 1}).Draw(t, "minValue")
		opts := []Option{WithBounds(minValue, limitGenerator.Draw(t, "maxValue")), drawExpiryOption(t)}
		if rapid.Bool().Draw(t, "has no options") {
			opts = nil
		}
		delta, once := amountGenerator.Draw(t, "delta"), rapid.Bool().Draw(t, "once")
		return func(key string, skipFastPath bool) (any, error) {
			h := assert.Must(New(e.Redis, opts...))
			if skipFastPath {
				h.addCheckedOp.Script = fullScripts[h.addCheckedOp.Script]
			}
			if once {
				_, _ = h.AddOnce(e.Ctx, key, "f", delta, "id") // The replay returns the same result.
				return h.AddOnce(e.Ctx, key, "f", delta, "id")
			}
			return h.AddChecked(e.Ctx, key, "f", delta)
		}, drawHash(t, "f")
	})
}

func TestQuota_Take_FastPathMatchesFullScript(t *testing.T) {
	fullScript := declareWithoutFastPath(takeScript)
	assertFastPathMatches(t, func(e *suite.Env, t *rapid.T) (func(string, bool) (any, error), map[string]string) {
		window, n, limit := expiryGenerator.Draw(t, "window"), amountGenerator.Draw(t, "n"), limitGenerator.Draw(t, "limit")
		stored := drawHash(t, "used", "takes")
		if rapid.Bool().Draw(t, "has sequence") {
			stored["takes"] = "1024000000000001"
		}
		return func(key string, skipFastPath bool) (any, error) {
			q := assert.Must(NewQuota(e.Redis, window))
			if skipFastPath {
				q.takeOp.Script = fullScript
			}
			usage, err := q.Take(e.Ctx, key, n, limit)
			isLatest := string(usage.Ticket) == fmt.Sprint(e.Hash(key)["takes"], ":", n)
			return fmt.Sprint(usage.Allowed, usage.Used, roundTTL(usage.ResetsIn.Milliseconds()), isLatest), err
		}, stored
	})
}

func TestQuota_TakeAll_FastPathMatchesFullScript(t *testing.T) {
	fullScript := declareWithoutFastPath(claimsScript)
	assertFastPathMatches(t, func(e *suite.Env, t *rapid.T) (func(string, bool) (any, error), map[string]string) {
		window, n, limit := expiryGenerator.Draw(t, "window"), amountGenerator.Draw(t, "n"), limitGenerator.Draw(t, "limit")
		stored, hasRequestID := drawHash(t, "used", "takes"), rapid.Bool().Draw(t, "has request id")
		if rapid.Bool().Draw(t, "has sequence") {
			stored["takes"] = "1024000000000001"
		}
		return func(key string, skipFastPath bool) (any, error) {
			q := assert.Must(NewQuota(e.Redis, Window(time.Hour)))
			if skipFastPath {
				q.claimsOp.Script = fullScript
			}
			claims := []Claim{{Key: key + ":first", N: 1, Limit: 9}, {Key: key, N: n, Limit: limit, Window: window}}
			assert.Must(q.TakeAll(e.Ctx, claims[0]))
			takeAll := func() (Decision, error) { return q.TakeAll(e.Ctx, claims...) }
			if hasRequestID {
				takeAll = func() (Decision, error) { return q.TakeAllOnce(e.Ctx, "id", claims...) }
				_, _ = takeAll() // The replay returns the same result.
			}
			decision, err := takeAll()
			results := []any{decision.Refused, e.Hash(claims[0].Key)["used"]}
			for i, usage := range decision.Usages {
				isLatest := strings.HasPrefix(string(usage.Ticket), e.Hash(claims[i].Key)["takes"]+":")
				results = append(results, usage.Allowed, usage.Used, usage.Remaining, roundTTL(usage.ResetsIn.Milliseconds()), isLatest)
			}
			return results, err
		}, stored
	})
}

func declareWithoutFastPath(op *script.Operation) *script.Operation {
	definition := op.Definition
	definition.FastPath = script.Source{}
	return script.Declare(definition)
}
