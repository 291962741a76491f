package fieldcache_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

// newValueByKey returns a map from each key to itself.
func newValueByKey(keys []string) map[string]string {
	values := make(map[string]string, len(keys))
	for _, key := range keys {
		values[key] = key
	}
	return values
}

// listFailedKeys returns the keys that an error of SetMany or DeleteMany reports.
func listFailedKeys(t assert.TB, err error) (keys []string) {
	type joinedError interface {
		error
		Unwrap() []error
	}
	for _, failure := range assert.ErrorAs[joinedError](t, err).Unwrap() {
		keys = append(keys, assert.ErrorAs[*rediskit.OpError](t, failure).Key)
	}
	return keys
}

func TestField_SetManyAndDeleteMany_AcrossSlots(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		f := newStringField(c, "f", fixedHour)
		var keys []string
		for i := range 8 {
			keys = append(keys, e.KeyWithTag(fmt.Sprint(i)))
			e.Do("hset", keys[i], fieldcache.ReservedPrefix+"f", "not found")
		}
		assert.NoError(e, f.SetMany(e.Ctx, newValueByKey(keys)))
		for _, key := range keys {
			assert.Equal(e, getHash(e, key), map[string]string{"f": key})
			e.AssertTTLNear(getFieldTTL(e, key, "f"), time.Hour)
		}

		e.Do("hset", keys[1], fieldcache.ReservedPrefix+"f", "not found")
		assert.NoError(e, f.DeleteMany(e.Ctx, slices.Concat(keys[1:], []string{keys[1], e.Key("absent")})))
		for i, key := range keys {
			assert.Equal(e, e.Exists(key), i == 0)
		}
		assert.NoError(e, f.SetMany(e.Ctx, nil))
		assert.NoError(e, f.DeleteMany(e.Ctx, nil))
	}))
}

func TestField_SetManyAndDeleteMany_ReportFailedKeys(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		f, hashKey, stringKeys := newStringField(c, "f", fixedHour), e.Key("hash"), []string{e.Key("a"), e.Key("b")}
		for _, key := range stringKeys {
			e.Do("set", key, "x")
		}
		for i, write := range []func(keys []string) error{
			func(keys []string) error { return f.SetMany(e.Ctx, newValueByKey(keys)) },
			func(keys []string) error { return f.DeleteMany(e.Ctx, keys) },
		} {
			assert.ErrorIs(e, write(stringKeys), rediskit.ErrWrongType)

			err := write([]string{stringKeys[1], hashKey, stringKeys[0]})
			assert.ErrorIs(e, err, rediskit.ErrOutcomeUnknown)
			assert.True(e, errors.Is(err, rediskit.ErrWrongType) && strings.Contains(err.Error(), "2 of 3 keys"), "unexpected error %v", err)
			assert.Equal(e, listFailedKeys(e, err), stringKeys)
			assert.Equal(e, e.Exists(hashKey), i == 0)
		}
	}))
}

func TestField_SetMany_InvalidValueWritesNothing(t *testing.T) {
	_, rdb, c := startServer(t)
	f := assert.Must(fieldcache.NewField(c, "f", fieldcache.JSON[float64](), fixedHour))
	err := f.SetMany(t.Context(), map[string]float64{"a": 1, "b": math.NaN(), "c": 3})
	assert.ErrorIs(t, err, rediskit.ErrInvalid)
	assert.Equal(t, assert.ErrorAs[*rediskit.OpError](t, err).Key, "b")
	assert.ErrorIs(t, f.DeleteMany(t.Context(), make([]string, 100_001)), rediskit.ErrInvalid)
	assert.Equal(t, rdb.DBSize(t.Context()).Val(), 0)
}

func TestField_SetManyAndDeleteMany_OneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = time.Second
		server := redistest.StartInMemory(t)
		f := newStringField(assert.Must(fieldcache.New(server.NewClient(t))), "f", fixedHour)
		keys := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
		assert.NoError(t, f.SetMany(t.Context(), newValueByKey(keys))) // Connects and probes.
		server.SetLatency(latency)
		start := time.Now()
		assert.NoError(t, f.SetMany(t.Context(), newValueByKey(keys)))
		assert.NoError(t, f.DeleteMany(t.Context(), keys))
		assert.Equal(t, time.Since(start), 2*latency)
	})
}
