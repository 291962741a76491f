package counter_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
)

// batchRecorder is a Drain consumer that records the id and the counts of each batch.
type batchRecorder struct {
	mu      sync.Mutex
	batches map[string]map[string]int64
	order   []string
}

func (recorder *batchRecorder) flush(_ context.Context, id string, counts map[string]int64) error {
	recorder.mu.Lock()
	defer recorder.mu.Unlock()
	if recorder.batches == nil {
		recorder.batches = map[string]map[string]int64{}
	}
	recorder.batches[id], recorder.order = counts, append(recorder.order, id)
	return nil
}

func TestHash_Drain_RepeatsPendingBatch(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e, counter.WithExpiry(counter.Idle(time.Hour))), e.Key("h")
		var recorder batchRecorder
		expected := map[string]int64{suite.BinaryText: math.MinInt64, "": 1<<53 + 1, "3:": -2}
		assert.Must(h.AddAll(e.Ctx, key, expected))
		assert.Must(h.Add(e.Ctx, key, "zero", 0))
		assert.ErrorIs(e, h.Drain(e.Ctx, key, func(ctx context.Context, id string, counts map[string]int64) error {
			assert.Equal(e, e.Exists(key), false)
			return errors.Join(recorder.flush(ctx, id, counts), assert.GetError(h.Add(ctx, key, "later", 7)), errFlush)
		}), errFlush)
		assert.Equal(e, e.Do("eval", "return redis.call('pttl', KEYS[1])", 1, key+":rk:drain:"+computeDigest(key, "batch")), any(int64(-1)))
		for range 3 {
			assert.NoError(e, h.Drain(e.Ctx, key, recorder.flush))
		}
		assert.Equal(e, len(recorder.order), 3)
		assert.Equal(e, recorder.batches, map[string]map[string]int64{recorder.order[1]: expected, recorder.order[2]: {"later": 7}})
		assert.Equal(e, e.Exists(key), false)
	})
}

func TestHash_Drain_DeletesZerosAndPreservesInvalidValues(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		var recorder batchRecorder
		e.Do("hset", key, "zero", 0, "invalid", "1.5")
		err := h.Drain(e.Ctx, key, recorder.flush)
		assert.Equal(e, *assert.ErrorAs[*counter.ValueError](e, err), counter.ValueError{Field: "invalid", Value: "1.5"})
		assert.Equal(e, assert.Must(h.Delete(e.Ctx, key, "invalid")), 1)
		assert.NoError(e, h.Drain(e.Ctx, key, recorder.flush))
		assert.Equal(e, []any{len(recorder.order), e.Exists(key)}, []any{0, false})
		assert.ErrorIs(e, h.Drain(e.Ctx, key, nil), rediskit.ErrInvalid)
		e.Do("set", key, "text")
		assert.ErrorIs(e, h.Drain(e.Ctx, key, recorder.flush), rediskit.ErrWrongType)
	})
}

func TestHash_Drain_ConcurrentCallsPreserveTotal(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		var (
			recorder    batchRecorder
			writerCount atomic.Int32
		)
		writerCount.Store(10)
		assert.RunConcurrently(e, 13, func(caller int) {
			if caller >= 10 {
				for writerCount.Load() > 0 {
					assert.NoError(e, h.Drain(e.Ctx, key, recorder.flush))
				}
				return
			}
			defer writerCount.Add(-1)
			for range 30 {
				assert.Must(h.Add(e.Ctx, key, "f", 1))
			}
		})
		assert.NoError(e, h.Drain(e.Ctx, key, recorder.flush))
		var total int64
		for _, counts := range recorder.batches {
			total += counts["f"]
		}
		assert.Equal(e, total, 300)
	})
}

// isRedis86RESP3 selects one real server, for tests that would take minutes in miniredis's Lua.
func isRedis86RESP3(t suite.Target) bool { return t.Version == "8.6" && t.Protocol == 3 }

func TestHash_Drain_LimitsBatchToMaxFields(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		assert.Must(h.AddAll(e.Ctx, key, newUnitCounts(counter.MaxFields)))
		assert.Must(h.AddAll(e.Ctx, key, map[string]int64{"a": 1, "b": 1}))
		var recorder batchRecorder
		assert.NoError(e, errors.Join(h.Drain(e.Ctx, key, recorder.flush), h.Drain(e.Ctx, key, recorder.flush)))
		first, second := recorder.batches[recorder.order[0]], recorder.batches[recorder.order[1]]
		assert.Equal(e, []int{len(first), len(second)}, []int{counter.MaxFields, 2})
		maps.Copy(first, second)
		assert.Equal(e, []any{len(first), e.Exists(key)}, []any{counter.MaxFields + 2, false})
	}, isRedis86RESP3)
}

func TestHash_Drain_RecreatedFieldsDoNotStarveOthers(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		h, key := newHash(e), e.Key("h")
		assert.Must(h.AddAll(e.Ctx, key, newUnitCounts(counter.MaxFields)))
		assert.Must(h.Add(e.Ctx, key, "extra", 1))
		var remainingFields []string
		for range 3 {
			// Recreate the drained fields immediately, as frequent writers do.
			assert.NoError(e, h.Drain(e.Ctx, key, func(ctx context.Context, _ string, counts map[string]int64) error {
				remainingFields = append(remainingFields, assert.Must(e.Redis.HKeys(ctx, key).Result())...)
				return assert.GetError(h.AddAll(ctx, key, counts))
			}))
		}
		assert.True(e, len(slices.Compact(remainingFields)) > 1, "every batch omitted the field %v", remainingFields[0])
	}, isRedis86RESP3)
}

func newUnitCounts(fieldCount int) map[string]int64 {
	counts := make(map[string]int64, fieldCount)
	for i := range fieldCount {
		counts[strconv.Itoa(i)] = 1
	}
	return counts
}

var errFlush = errors.New("the database is down")

func TestHash_Drain_RejectsMalformedBatch(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		key := e.Key("h")
		for _, batch := range []string{"x", "2:id1:f", "2:id1:f1:x", "0:1:f1:1"} {
			e.Do("set", key+":rk:drain:"+computeDigest(key, "batch"), batch)
			assert.ErrorIs(e, newHash(e).Drain(e.Ctx, key, new(batchRecorder).flush), rediskit.ErrCorrupt)
		}
	})
}
