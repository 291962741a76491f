package counter_test

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

type Progress struct {
	Level uint8 `redis:"level"`
}

type playerStats struct {
	Progress
	Wins     int64         `redis:"wins,omitempty" json:"w"`
	Balance  int8          `redis:"balance"`
	Gold     uint64        `redis:"gold"`
	PlayTime time.Duration `redis:"play time"`
	Name     string        `redis:"-"`
	Untagged int
}

func TestHash_GetStruct_ReadsTaggedFieldsWithOneHMGET(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		assert.Equal(e, assert.Must(h.GetStruct[playerStats](e.Ctx, key)), playerStats{})
		e.Do("hset", key, "level", 255, "wins", int64(math.MinInt64), "balance", -128, "play time", 5, "-", "x", "Untagged", 1, "other", "text")
		e.AssertCommands("hmget", func() {
			expected := playerStats{Progress: Progress{255}, Wins: math.MinInt64, Balance: -128, PlayTime: 5}
			assert.Equal(e, assert.Must(h.GetStruct[playerStats](e.Ctx, key)), expected)
		})
		e.Do("set", key, "text")
		assert.ErrorIs(e, assert.GetError(h.GetStruct[playerStats](e.Ctx, key)), rediskit.ErrWrongType)
	})
}

func TestHash_GetStruct_ConcurrentTypesGetTheirOwnFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		e.Do("hset", key, "level", 2, "wins", 3)
		assert.RunConcurrently(e, 30, func(int) {
			assert.Equal(e, assert.Must(h.GetStruct[Progress](e.Ctx, key)), Progress{2})
			assert.Equal(e, assert.Must(h.GetStruct[playerStats](e.Ctx, key)), playerStats{Progress: Progress{2}, Wins: 3})
		})
	})
}

func TestHash_GetStruct_ErrorNamesFieldAndOmitsValue(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		for _, c := range []struct {
			field, value string
			expected     error
		}{
			{"level", "256", rediskit.ErrOutOfRange}, {"balance", "-129", rediskit.ErrOutOfRange}, {"gold", "-12345", rediskit.ErrOutOfRange},
			{"wins", "007", rediskit.ErrNotInteger}, {"wins", "1.5", rediskit.ErrNotInteger}, {"gold", "9223372036854775808", rediskit.ErrNotInteger},
		} {
			key := e.Key("h")
			e.Do("del", key)
			e.Do("hset", key, "level", 1, c.field, c.value)
			actual, err := h.GetStruct[playerStats](e.Ctx, key)
			assert.ErrorIs(e, err, c.expected)
			opErr := assert.ErrorAs[*rediskit.OpError](e, err)
			assert.Equal(e, []any{actual, opErr.Field}, []any{playerStats{}, c.field})
			assert.True(e, !strings.Contains(opErr.Unwrap().Error(), c.value), "%v contains the stored value", err)
		}
	})
}

func assertInvalidType[T any](e *suite.Env, h *counter.Hash, expectedText string) {
	e.Helper()
	_, err := h.GetStruct[T](e.Ctx, e.Key("h"))
	assert.ErrorIs(e, err, rediskit.ErrInvalid)
	assert.True(e, strings.Contains(err.Error(), expectedText), "%v: error %q does not contain %q", reflect.TypeFor[T](), err, expectedText)
}

func TestHash_GetStruct_RejectsInvalidTypes(t *testing.T) {
	type (
		floatField struct {
			Score float64 `redis:"score"`
		}
		pointerField struct {
			Score *int `redis:"score"`
		}
		unexportedField struct {
			score int `redis:"score"` //nolint:unused // GetStruct must reject it.
		}
		paddedName struct {
			Score int `redis:" score"`
		}
		uppercaseKey struct {
			Progress
			Score int `Redis:"score"`
		}
	)
	suite.Run(t, func(e *suite.Env) {
		h := newHash(e)
		e.AssertCommandsOnce("", func() {
			assertInvalidType[int](e, h, "must be a struct, got int")
			assertInvalidType[*Progress](e, h, "must be a struct")
			assertInvalidType[any](e, h, "must be a struct")
			assertInvalidType[struct{ Score int }](e, h, "has no field with")
			assertInvalidType[floatField](e, h, "Score float64")
			assertInvalidType[pointerField](e, h, "Score *int")
			assertInvalidType[unexportedField](e, h, "exported integer, got score")
			assertInvalidType[paddedName](e, h, "Score: the tag must have the form")
			assertInvalidType[uppercaseKey](e, h, "Score: the tag must have the form")
			assertInvalidType[struct{ *Progress }](e, h, "embedded by value")
		})
	})
}
