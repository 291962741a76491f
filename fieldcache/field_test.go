package fieldcache_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestField_PoliciesAreIndependent(t *testing.T) {
	suite.Run(t, forEachCommandSet(func(e *suite.Env, c *fieldcache.Cache) {
		key := e.Key("user")
		forever, sliding, short := newForeverField(e, "forever"), newStringField(c, "sliding", slidingHour), newStringField(c, "short", fieldcache.Fixed(suite.ShortTTL))
		assert.NoError(e, forever.Set(e.Ctx, key, suite.BinaryText))
		assert.NoError(e, sliding.Set(e.Ctx, key, ""))
		assert.NoError(e, short.Set(e.Ctx, key, "v"))
		e.ExpireShortTTL()
		assert.Equal(e, mustGet(short.Get(e.Ctx, key)), miss)
		assert.Equal(e, mustGet(forever.Get(e.Ctx, key)), newHit(suite.BinaryText))
		assert.Equal(e, assert.Must(short.TTL(e.Ctx, key)), fieldcache.TTL{State: fieldcache.Missing})
		assert.Equal(e, assert.Must(short.Named("forever").TTL(e.Ctx, key)), fieldcache.TTL{State: fieldcache.Persistent})

		setFieldTTL(e, key, "sliding", 10*time.Minute)
		ttl := assert.Must(sliding.TTL(e.Ctx, key))
		assert.Equal(e, ttl.State, fieldcache.Expiring)
		e.AssertTTLNear(ttl.Remaining.Milliseconds(), 10*time.Minute)
		assert.Equal(e, mustGet(sliding.Get(e.Ctx, key)), newHit(""))
		e.AssertTTLNear(getFieldTTL(e, key, "sliding"), time.Hour)
		assert.Equal(e, getHash(e, key), map[string]string{"forever": suite.BinaryText, "sliding": ""})
		assert.Equal(e, e.KeyTTL(key), -1)

		assert.NoError(e, sliding.Delete(e.Ctx, key))
		assert.Equal(e, mustGet(sliding.Get(e.Ctx, key)), miss)
		assert.Equal(e, mustGet(sliding.Get(e.Ctx, e.Key("absent"))), miss)
		assert.Equal(e, e.Exists(e.Key("absent")), false)
	}))
}

func TestField_CodecsStorePlainValues(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		type user struct{ Tags []string }
		c, key := newCache(e), e.Key("h")
		number := assert.Must(fieldcache.NewField(c, "number", fieldcache.Int64(), slidingHour))
		binary := assert.Must(fieldcache.NewField(c, "binary", fieldcache.Bytes(), slidingHour))
		object := assert.Must(fieldcache.NewField(c, "object", fieldcache.JSON[user](), slidingHour))
		assert.NoError(e, c.Write(e.Ctx, key, number.To(-1<<63), binary.To([]byte(suite.BinaryText)), object.To(user{[]string{"x"}})))
		assert.Equal(e, getHash(e, key), map[string]string{"number": "-9223372036854775808", "binary": suite.BinaryText, "object": `{"Tags":["x"]}`})
		assert.Equal(e, mustGet(number.Get(e.Ctx, key)), newHit[int64](-1<<63))
		assert.Equal(e, mustGet(binary.Get(e.Ctx, key)), newHit([]byte(suite.BinaryText)))
		assert.Equal(e, mustGet(object.Get(e.Ctx, key)), newHit(user{[]string{"x"}}))

		large := make([]byte, 1<<20)
		assert.NoError(e, binary.Set(e.Ctx, key, large))
		for range 2 { // The second read is sent with a size hint from the first.
			assert.Equal(e, len(mustGet(binary.Get(e.Ctx, key)).Value), len(large))
		}
	})
}

func TestField_CodecErrorOmitsValue(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		c, key := newCache(e), e.Key("h")
		e.Do("hset", key, "number", "secret", "object", "null")
		err := assert.GetError2(assert.Must(fieldcache.NewField(c, "number", fieldcache.Int64(), slidingHour)).Get(e.Ctx, key))
		assert.ErrorIs(e, err, rediskit.ErrCorrupt)
		assert.True(e, !strings.Contains(err.Error(), "secret"), "error %v contains the stored value", err)

		object := assert.Must(fieldcache.NewField(c, "object", fieldcache.JSON[struct{ ID int }](), slidingHour))
		assert.ErrorIs(e, assert.GetError2(object.Get(e.Ctx, key)), rediskit.ErrCorrupt)
		channel := assert.Must(fieldcache.NewField(c, "channel", fieldcache.JSON[chan int](), slidingHour))
		assert.ErrorIs(e, channel.Set(e.Ctx, key, make(chan int)), rediskit.ErrInvalid)
	})
}

func TestField_Named_ReservedPrefix(t *testing.T) {
	_, _, c := startServer(t)
	f := newStringField(c, "f", slidingHour)
	reserved := f.Named(fieldcache.ReservedPrefix + "f")
	for _, err := range []error{
		reserved.Set(t.Context(), "h", "v"),
		reserved.Named("valid").Delete(t.Context(), "h"),
		reserved.SetMany(t.Context(), map[string]string{"h": "v"}),
		reserved.DeleteMany(t.Context(), []string{"h"}),
		assert.GetError(reserved.Modify(t.Context(), "h", appendText("v"))),
		assert.GetError(c.WriteWhile(t.Context(), "h", reserved, f.To("v"))),
	} {
		assert.ErrorIs(t, err, rediskit.ErrInvalid)
	}
}
