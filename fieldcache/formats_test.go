package fieldcache_test

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// runOnEachFormat runs test for testdata/format1.json and testdata/format2.json. The keys of a
// fixture start with the format's name.
func runOnEachFormat(t *testing.T, test func(e *suite.Env, format string), needs ...suite.Need) {
	suite.Run(t, func(e *suite.Env) {
		test(e, "format1")
		test(e, "format2")
	}, needs...)
}

func TestFormats_ValuesOfEveryCodec(t *testing.T) {
	type user struct {
		Name string
		Tags []string
	}
	runOnEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "values")
		c, key := newCache(e, fieldcache.WithKeyTTL(3*time.Hour)), format+":values"
		f := newStringField(c, "string", fixedHour)
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), newHit("3:a b\r\n{é}"))
		assert.Equal(e, mustGet(f.Named("empty").Get(e.Ctx, key)), newHit(""))
		assert.Equal(e, mustGet(assert.Must(fieldcache.NewField(c, "bytes", fieldcache.Bytes(), fixedHour)).Get(e.Ctx, key)), newHit([]byte("\x00\xff")))
		assert.Equal(e, mustGet(assert.Must(fieldcache.NewField(c, "int64", fieldcache.Int64(), fixedHour)).Get(e.Ctx, key)), newHit[int64](math.MinInt64))
		assert.Equal(e, mustGet(assert.Must(fieldcache.NewField(c, "json", fieldcache.JSON[user](), fixedHour)).Get(e.Ctx, key)), newHit(user{"Ada <é>", []string{"x", "y"}}))
		assert.Equal(e, assert.Must(getOrLoadValue(e.Ctx, newStringField(c, "loaded", fieldcache.Sliding(2*time.Hour)), key, "reloaded")), "from the source")
		e.AssertTTLNear(assert.Must(f.TTL(e.Ctx, key)).Remaining.Milliseconds(), time.Hour)
		e.AssertTTLNear(e.KeyTTL(key), 3*time.Hour)
	}, suite.NeedsFieldTTL)
}

func TestFormats_ValueWithoutTTL(t *testing.T) {
	runOnEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "forever")
		assert.Equal(e, mustGet(newForeverField(e, "f").Get(e.Ctx, format+":forever")), newHit("v"))
		assert.Equal(e, mustGet(newStringField(newCache(e), "f", fixedHour).Get(e.Ctx, format+":forever")), newHit("v"))
	})
}

func TestFormats_ValuesThatResembleHeader(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		const key = "format2:prefix"
		e.LoadFixture("format2", "prefix")
		expected := map[string]string{
			"prefix": "\xffrk:ttl:", "short": "\xffrk:ttl:1:v", "signed": "\xffrk:ttl:+0000000000001:v", "zero": "\xffrk:ttl:00000000000000:v",
		}
		for _, c := range []*fieldcache.Cache{newCache(e), newEmulatingCache(e, time.Hour)} {
			f := newStringField(c, "", fixedHour)
			assert.Equal(e, assert.Must(f.List(e.Ctx, key, "")), expected)
			for name, value := range expected {
				assert.Equal(e, mustGet(f.Named(name).Get(e.Ctx, key)), newHit(value))
			}
		}
	})
}

func TestFormats_JSONValues(t *testing.T) {
	type storedRecord struct {
		Name    string `json:"name"`
		At      time.Time
		Timeout time.Duration
		Balance big.Int
		Bytes   []byte
		Digest  [2]byte
		Tags    []string
		Colors  map[color]color
		Count   int64 `json:",string"`
	}
	suite.Run(t, func(e *suite.Env) {
		const key = "format2:json"
		e.LoadFixture("format2", "json")
		c := assert.Must(fieldcache.New(e.Redis))
		// Format 2 did not call the pointer-receiver MarshalJSON, so it stored no cents.
		price := mustGet(assert.Must(fieldcache.NewField(c, "money", fieldcache.JSON[money](), fieldcache.Forever())).Get(e.Ctx, key))
		assert.True(e, price == newHit(money{Currency: "EUR"}), "actual %v, expected EUR 0", price)
		null := mustGet(assert.Must(fieldcache.NewField(c, "null", fieldcache.JSON[*storedRecord](), fieldcache.Forever())).Get(e.Ctx, key))
		assert.True(e, null.Found && null.Value == nil, "actual %v, expected a nil pointer", null)

		codec := fieldcache.JSON[storedRecord]()
		actual := mustGet(assert.Must(fieldcache.NewField(c, "record", codec, fieldcache.Forever())).Get(e.Ctx, key)).Value
		expected := storedRecord{
			"<é>", time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC), time.Second, *big.NewInt(7),
			[]byte{0, 255}, [2]byte{1, 2}, nil, map[color]color{2: 3}, math.MaxInt64,
		}
		assert.Equal(e, fmt.Sprint(actual), fmt.Sprint(expected))
		assert.Equal(e, assert.Must(codec.Encode(expected)), e.Hash(key)["record"])
	})
}

func TestFormats_NotFoundMarkerHoldsUntilDelete(t *testing.T) {
	runOnEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "not found")
		c, key := newCache(e), format+":notfound"
		f := newStringField(c, "f", fixedHour)
		assert.ErrorIs(e, assert.GetError(getOrLoadValue(e.Ctx, f, key, "v")), rediskit.ErrNotFound)
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), miss)
		assert.Equal(e, len(assert.Must(c.Audit(e.Ctx, key, 0)).Fields), 0)
		assert.NoError(e, f.Delete(e.Ctx, key))
		assert.Equal(e, assert.Must(getOrLoadValue(e.Ctx, f, key, "v")), "v")
	}, suite.NeedsFieldTTL)
}

func TestFormats_NotFoundMarkerWithoutTTL(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		e.Do("hset", e.Key("h"), "__rediskit__:f", "not found")
		assert.ErrorIs(e, assert.GetError(getOrLoadValue(e.Ctx, newStringField(newCache(e), "f", fixedHour), e.Key("h"), "v")), rediskit.ErrNotFound)
	})
}

func TestFormats_LeaseBlocksLoadUntilDelete(t *testing.T) {
	runOnEachFormat(t, func(e *suite.Env, format string) {
		e.LoadFixture(format, "lease")
		f, key := newStringField(newCache(e), "f", fixedHour), format+":lease"
		assert.Equal(e, mustGet(f.Get(e.Ctx, key)), miss)
		ctx, cancel := context.WithTimeout(e.Ctx, 100*time.Millisecond)
		defer cancel()
		assert.ErrorIs(e, assert.GetError(getOrLoadValue(ctx, f, key, "too early")), context.DeadlineExceeded)
		e.AssertTTLNear(e.FieldTTL(key, fieldcache.ReservedPrefix+"f"), 10*time.Minute)
		assert.NoError(e, f.Delete(e.Ctx, key))
		assert.Equal(e, assert.Must(getOrLoadValue(e.Ctx, f, key, "v")), "v")
	}, suite.NeedsFieldTTL)
}
