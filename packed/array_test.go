package packed_test

import (
	"math"
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/packed"
)

func TestArray_EnforcesLengthAndElementRange(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		array, key := assert.Must(packed.NewArray[int16](e.Redis, "I12", 1000)), e.Key("a")
		assert.ErrorIs(e, assert.GetError(array.Add(e.Ctx, key, 3, 2048)), rediskit.ErrOutOfRange)
		for _, index := range []int{-1, 1000, math.MaxInt} {
			assert.ErrorIs(e, array.Set(e.Ctx, key, index, 1), rediskit.ErrOutOfRange)
			assert.ErrorIs(e, assert.GetError(array.Get(e.Ctx, key, index)), rediskit.ErrOutOfRange)
		}
		assert.ErrorIs(e, assert.GetError(array.Range(e.Ctx, key, 5, 1001)), rediskit.ErrOutOfRange)
		assert.Equal(e, assert.Must(array.Range(e.Ctx, key, 0, 2)), []int16{0, 0})
		assert.Equal(e, e.Exists(key), false)
		assert.NoError(e, array.Set(e.Ctx, key, 3, -2048))
		assert.Equal(e, assert.Must(array.Add(e.Ctx, key, 3, 4095)), 2047)
		assert.Equal(e, assert.Must(array.Add(e.Ctx, key, 4, -7)), -7)
		assert.Equal(e, assert.Must(array.Get(e.Ctx, key, 4)), -7)
		for range 2 {
			assert.Equal(e, assert.Must(array.AddOnce(e.Ctx, key, 999, 5, "id")), 5)
		}
		assert.ErrorIs(e, assert.GetError(array.Range(e.Ctx, key, 5, 2)), rediskit.ErrInvalid)
		assert.ErrorIs(e, assert.GetError(assert.Must(packed.NewArray[int](e.Redis, "u1", 1<<30)).Range(e.Ctx, key, 0, packed.MaxRange+1)), rediskit.ErrInvalid)
		assert.Equal(e, e.Do("bitfield_ro", key, "get", "i12", "#3"), any([]any{int64(2047)}))
		assert.Equal(e, assert.Must(array.Range(e.Ctx, key, 3, 7)), []int16{2047, -7, 0, 0})
		assert.Equal(e, assert.Must(assert.Must(packed.NewArray[uint8](e.Redis, "u4, saturate", 2)).Add(e.Ctx, e.Key("b"), 1, 99)), 15)
	}, suite.NotOnPlainMiniredis)
}
