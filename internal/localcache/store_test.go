package localcache

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

const testMaxAge = time.Minute

// fixture is a Store whose reads return their sequence number, starting at 1.
type fixture struct {
	*Store[int64]
	registry  *Registry
	readCount atomic.Int64
	// ttl, err and latency apply to the reads that begin after they are set.
	ttl, latency time.Duration
	err          error
}

func newFixture(config Config) *fixture {
	if config.MaxBytes == 0 {
		config.MaxBytes = 1 << 20
	}
	registry := new(Registry)
	return &fixture{Store: NewStore[int64](registry, config), registry: registry, ttl: NoTTL}
}

func (f *fixture) read(ctx context.Context, keys []string) []Result[int64] {
	result := Result[int64]{Value: f.readCount.Add(1), TTL: f.ttl, Err: f.err, IsCacheable: true}
	select {
	case <-time.After(f.latency):
	case <-ctx.Done():
		result.Err = ctx.Err()
	}
	results := make([]Result[int64], len(keys))
	for i := range results {
		results[i] = result
	}
	return results
}

func (f *fixture) fetchKey(ctx context.Context, key string) Result[int64] {
	return f.Fetch(ctx, []string{key}, "field", testMaxAge, f.read)[0]
}

// startFetch returns once the Fetch has blocked. The returned function waits for its result.
func (f *fixture) startFetch(ctx context.Context, keys ...string) func() Result[int64] {
	results := make(chan Result[int64], 1)
	go func() { results <- f.Fetch(ctx, keys, "field", testMaxAge, f.read)[0] }()
	synctest.Wait()
	return func() Result[int64] { return <-results }
}

func (f *fixture) isCached(key string) bool {
	value, _ := f.Get(key, "field", testMaxAge)
	return value != nil
}

func runWithFixture(t *testing.T, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(Config{})) })
}

func TestStore_Get_DeadlinesCountFromStartOfRead(t *testing.T) {
	for _, ttl := range []time.Duration{10 * time.Second, time.Hour, NoTTL} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.ttl, f.latency = ttl, time.Second
			f.fetchKey(t.Context(), "key")
			time.Sleep(min(ttl, testMaxAge) - f.latency - 1)
			value, remaining := f.Get("key", "field", testMaxAge)
			assert.Equal(t, *value, 1)
			assert.Equal(t, remaining, ttl-min(ttl, testMaxAge)+1)
			time.Sleep(time.Nanosecond)
			assert.Equal(t, f.isCached("key"), false)
		})
	}
}

func TestRegistry_Invalidate_ReachesAllFieldsAndStores(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		other := NewStore[int64](f.registry, Config{MaxBytes: 1 << 20})
		other.Fetch(t.Context(), []string{"key"}, "other field", testMaxAge, f.read)
		f.Fetch(t.Context(), []string{"key", "unrelated"}, "field", testMaxAge, f.read)
		f.registry.Invalidate([]string{"key"}, nil, false)
		value, _ := other.Get("key", "other field", testMaxAge)
		assert.Equal(t, []bool{value != nil, f.isCached("key"), f.isCached("unrelated")}, []bool{false, false, true})
	})
}

func TestRegistry_Invalidate_SelectsByField(t *testing.T) {
	const fieldCount = 3 * maxRetainedSiblings
	for _, target := range []int{0, fieldCount - 5, fieldCount - 1} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			for i := range fieldCount {
				f.Fetch(t.Context(), []string{"key"}, strconv.Itoa(i), testMaxAge, f.read)
			}
			listCachedFields := func() (fields []int) {
				for i := range fieldCount {
					if value, _ := f.Get("key", strconv.Itoa(i), testMaxAge); value != nil {
						fields = append(fields, i)
					}
				}
				return fields
			}
			f.registry.Invalidate([]string{"key"}, []string{"unread", strconv.Itoa(target)}, false)
			actual := listCachedFields()
			assert.True(t, len(actual) == maxRetainedSiblings && !slices.Contains(actual, target), "fields %v are cached after invalidating %d", actual, target)
			f.index.InvalidateAll()
			assert.Equal(t, []int{len(listCachedFields()), len(f.index.heads)}, []int{0, 0})
		})
	}
}

func TestRegistry_Invalidate_UnknownOutcomeBypassesStore(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.registry.Invalidate([]string{"key"}, nil, true)
		time.Sleep(unknownWriteWindow - 1)
		f.fetchKey(t.Context(), "key")
		assert.Equal(t, f.isCached("key"), false)
		time.Sleep(time.Nanosecond)
		f.fetchKey(t.Context(), "key")
		assert.Equal(t, f.isCached("key"), true)

		for i := range 1000 {
			f.registry.Invalidate([]string{strconv.Itoa(i)}, nil, true)
			time.Sleep(time.Second)
		}
		assert.True(t, len(f.index.bypassUntil) < 30, "bypassUntil has %d keys, expected fewer than 30", len(f.index.bypassUntil))
	})
}

func TestRegistry_DoesNotRetainStores(t *testing.T) {
	registry := new(Registry)
	for range 10 {
		NewStore[int](registry, Config{MaxBytes: 1})
	}
	assert.WaitUntil(t, "the Stores are collected", func() bool {
		runtime.GC()
		NewStore[int](registry, Config{MaxBytes: 1})
		return len(*registry.indexes.Load()) == 1
	})
}

func TestStore_Fetch_ReadInFlightDuringInvalidationIsNotStoredOrJoined(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.latency = time.Second
		waitForFirst := f.startFetch(t.Context(), "key")
		f.registry.Invalidate([]string{"key"}, nil, false)
		f.latency = 2 * time.Second
		waitForSecond := f.startFetch(t.Context(), "key")
		assert.Equal(t, waitForFirst().Value, 1)
		assert.Equal(t, f.isCached("key"), false)
		assert.Equal(t, waitForSecond().Value, 2)
		assert.Equal(t, f.isCached("key"), true)
	})
}

func TestStore_Fetch_ConcurrentMissesShareOneRead(t *testing.T) {
	for _, readErr := range []error{nil, errors.New("read failed")} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			f.latency, f.err = time.Second, readErr
			var callers sync.WaitGroup
			for range 50 {
				callers.Go(func() {
					for _, result := range f.Fetch(t.Context(), []string{"a", "b", "a"}, "field", testMaxAge, f.read) {
						assert.True(t, errors.Is(result.Err, readErr), "Err is %v, expected %v", result.Err, readErr)
					}
				})
				synctest.Wait()
			}
			callers.Wait()
			assert.Equal(t, f.readCount.Load(), 1)
			assert.Equal(t, f.isCached("b"), readErr == nil)
		})
	}
}

func TestStore_Fetch_DoesNotReturnOutdatedSharedRead(t *testing.T) {
	for name, ttl := range map[string]time.Duration{"TTL elapsed": time.Second, "maxAge elapsed": NoTTL} {
		t.Run(name, func(t *testing.T) {
			runWithFixture(t, func(t *testing.T, f *fixture) {
				f.ttl, f.latency = ttl, 2*testMaxAge
				waitForFirst := f.startFetch(t.Context(), "key")
				time.Sleep(min(ttl, testMaxAge))
				f.latency = 0
				assert.Equal(t, f.fetchKey(t.Context(), "key").Value, 2)
				assert.Equal(t, waitForFirst().Value, 1)
			})
		})
	}
}

func TestStore_Fetch_CancellationAffectsOnlyItsCaller(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.latency = time.Second
		ctx, cancel := context.WithCancel(t.Context())
		waitForLeader, waitForCanceled, waitForOther := f.startFetch(ctx, "key"), f.startFetch(ctx, "key"), f.startFetch(t.Context(), "key")
		cancel()
		assertErrorIs(t, waitForLeader().Err, context.Canceled)
		assertErrorIs(t, waitForCanceled().Err, context.Canceled)
		assert.NoError(t, waitForOther().Err)
	})
}

func TestStore_Fetch_LeaderPanicReleasesOtherCallers(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		go func() {
			defer func() { assert.Equal[any](t, recover(), "codec panic") }()
			f.Fetch(t.Context(), []string{"key"}, "field", testMaxAge, func(context.Context, []string) []Result[int64] {
				time.Sleep(time.Second)
				panic("codec panic")
			})
		}()
		synctest.Wait()
		assert.Equal(t, f.fetchKey(t.Context(), "key").Value, 1)
	})
}

func TestStore_Fetch_SlowMultiShardReadDelaysAndOverwritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(Config{IsSharded: true})
		f.latency = 10 * time.Second
		waitForBatch := f.startFetch(t.Context(), "key", "key on a stalled shard")
		time.Sleep(time.Second)
		f.latency = 0
		assert.Equal(t, f.fetchKey(t.Context(), "key").Value, 2)
		waitForBatch()
		value, _ := f.Get("key", "field", testMaxAge)
		assert.Equal(t, *value, 2)
	})
}

func TestStore_HeapUsageStaysNearMaxBytes(t *testing.T) {
	const maxBytes = 4 << 20
	getHeapBytes := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, registry := getHeapBytes(), new(Registry)
	store := NewStore[string](registry, Config{MaxBytes: maxBytes})
	for i := range 50_000 {
		key := "user:" + strconv.Itoa(i%40_000)
		store.Fetch(t.Context(), []string{key}, "field", testMaxAge, func(context.Context, []string) []Result[string] {
			return []Result[string]{{Value: strings.Repeat("v", 64), Size: 64, TTL: NoTTL, IsCacheable: i%7 != 0}}
		})
		if i%5 == 0 {
			registry.Invalidate([]string{key}, nil, false)
		}
	}
	actual := getHeapBytes() - before
	assert.True(t, actual > maxBytes/2 && actual < maxBytes*11/10, "the Store uses %d heap bytes, expected about %d", actual, maxBytes)
	store.entries.InvalidateAll()
	assert.Equal(t, []int{len(store.index.heads), len(store.flights)}, []int{0, 0})
}

// assertErrorIs is assert.ErrorIs for errors that no public call has wrapped in an OpError.
func assertErrorIs(t *testing.T, actual, expected error) {
	t.Helper()
	assert.True(t, errors.Is(actual, expected), "error is %v, expected %v", actual, expected)
}
