package packed_test

import (
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/packed"
)

func TestDelete_RejectsOtherKeyTypes(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[stats](e)
		array, key := assert.Must(packed.NewArray[uint8](e.Redis, "u4", 8)), e.Key("k")
		for _, deleteKey := range []func() error{
			func() error { return store.Delete(e.Ctx, key) }, func() error { return array.Delete(e.Ctx, key) },
		} {
			e.Do("set", key, "\xff")
			assert.NoError(e, deleteKey())
			assert.NoError(e, deleteKey())
			assert.Equal(e, e.Do("hset", key, "f", "v"), any(int64(1)))
			assert.ErrorIs(e, deleteKey(), rediskit.ErrWrongType)
			assert.Equal(e, e.Exists(key), true)
		}
	})
}
