package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

// incrementLog records the outcomes of the calls that add 1 to one counter.
type incrementLog struct {
	mu sync.Mutex
	// results has the value that each successful call returned.
	results      []int64
	unknownCount int64
}

func (l *incrementLog) record(result int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.results = append(l.results, result)
	} else if errors.Is(err, rediskit.ErrOutcomeUnknown) {
		l.unknownCount++
	}
}

// incrementCall adds 1 to a field of key, and returns the new value.
type incrementCall struct {
	field string
	run   func(ctx context.Context, key, requestID string) (int64, error)
}

const chaosBound = 12

func listIncrementCalls(rdb redis.UniversalClient) map[string]incrementCall {
	plain, unbatched := assert.Must(counter.New(rdb)), assert.Must(counter.New(rdb, counter.WithoutBatching()))
	bounded, quota := assert.Must(counter.New(rdb, counter.WithBounds(0, chaosBound))), assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour)))
	return map[string]incrementCall{
		"Add":       {"f", func(ctx context.Context, key, _ string) (int64, error) { return plain.Add(ctx, key, "f", 1) }},
		"unbatched": {"f", func(ctx context.Context, key, _ string) (int64, error) { return unbatched.Add(ctx, key, "f", 1) }},
		"bounded":   {"f", func(ctx context.Context, key, _ string) (int64, error) { return bounded.Add(ctx, key, "f", 1) }},
		"AddOnce":   {"f", func(ctx context.Context, key, id string) (int64, error) { return plain.AddOnce(ctx, key, "f", 1, id) }},
		"AddAll": {"f", func(ctx context.Context, key, _ string) (int64, error) {
			values, err := plain.AddAll(ctx, key, map[string]int64{"f": 1, "g": 1})
			return values["f"], err
		}},
		"TakeAllOnce": {"used", func(ctx context.Context, key, id string) (int64, error) {
			const limit = 1 << 20
			decision, err := quota.TakeAllOnce(ctx, id, counter.Claim{Key: key, N: 1, Limit: limit}, counter.Claim{Key: key + ":day", N: 1, Limit: limit})
			if err != nil {
				return 0, err
			}
			return decision.Usages[0].Used, nil
		}},
	}
}

// injectRandomFaults injects faults into server until ctx ends, and leaves it reachable.
func injectRandomFaults(ctx context.Context, server *redistest.Server, admin *redis.Client, random *rand.Rand) {
	for ctx.Err() == nil {
		time.Sleep(time.Duration(random.IntN(15)) * time.Millisecond)
		switch random.IntN(6) {
		case 0, 1:
			server.LoseNextReply()
		case 2:
			server.Down()
			time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
			server.Up()
		case 3:
			admin.ScriptFlush(ctx)
		default:
			server.SetLatency(time.Duration(1+random.IntN(20)) * time.Millisecond)
		}
	}
}

// Whatever the interleaving of batching, cancellation and faults, a counter must lie between its
// acknowledged increments and those plus the unknown ones, and no two calls may get one value.
func TestIncrements_ConsistentUnderFaultsAndCancellation(t *testing.T) {
	const callerCount, callsPerCaller, keysPerCall = 120, 6, 2
	for seed, options := range []redis.Options{
		{},
		{PoolSize: 2, PipelinePoolSize: -1, PoolTimeout: 30 * time.Millisecond, ReadTimeout: 18 * time.Millisecond, ContextTimeoutEnabled: true},
	} {
		runInBubble(t, func(t *testing.T) {
			server := redistest.StartInMemory(t)
			server.SetLatency(10 * time.Millisecond)
			rdb, admin := newInMemoryClient(t, server, options, new(atomic.Int64)), server.NewClient(t)
			calls, reader := listIncrementCalls(rdb), assert.Must(counter.New(rdb))
			names := slices.Sorted(maps.Keys(calls))
			getKey := func(name string, index int) string { return fmt.Sprint("{", index, "}", name) }
			outcomeLogs := map[string]*incrementLog{}
			for _, name := range names {
				for i := range keysPerCall {
					outcomeLogs[getKey(name, i)] = new(incrementLog)
				}
			}

			faultCtx, stopFaults := context.WithCancel(t.Context())
			var faults sync.WaitGroup
			faults.Go(func() { injectRandomFaults(faultCtx, server, admin, rand.New(rand.NewPCG(uint64(seed), callerCount))) })
			assert.RunConcurrently(t, callerCount, func(caller int) {
				random := rand.New(rand.NewPCG(uint64(seed), uint64(caller)))
				for i := range callsPerCaller {
					ctx, cancel := context.Background(), func() {}
					if random.IntN(3) == 0 {
						ctx, cancel = context.WithTimeout(ctx, time.Duration(random.IntN(30))*time.Millisecond)
					}
					name := names[random.IntN(len(names))]
					key := getKey(name, random.IntN(keysPerCall))
					result, err := calls[name].run(ctx, key, fmt.Sprint(caller, "/", i))
					outcomeLogs[key].record(result, err)
					if err == nil {
						// A coalesced read must not return a value older than the caller's own write.
						values, readErr := reader.GetMany(ctx, []string{key, "absent"}, calls[name].field)
						assert.True(t, readErr != nil || values[0] >= result, "%s: read %v after writing %d", key, values, result)
					}
					cancel()
				}
			})
			stopFaults()
			faults.Wait()
			time.Sleep(time.Minute) // Round trips whose callers have returned complete.
			assert.Equal(t, findLibraryGoroutine(), "")

			var successTotal, unknownTotal int64
			for _, name := range names {
				for i := range keysPerCall {
					key := getKey(name, i)
					outcomeLog := outcomeLogs[key]
					stored, _ := admin.HGet(t.Context(), key, calls[name].field).Int64()
					successCount := int64(len(outcomeLog.results))
					assert.True(t, successCount <= stored && stored <= successCount+outcomeLog.unknownCount,
						"%s: %d stored, %d acknowledged, %d unknown", key, stored, successCount, outcomeLog.unknownCount)
					assert.True(t, name != "bounded" || stored <= chaosBound, "%s: %d exceeds the bound", key, stored)
					slices.Sort(outcomeLog.results)
					assert.Equal(t, int64(len(slices.Compact(outcomeLog.results))), successCount)
					successTotal, unknownTotal = successTotal+successCount, unknownTotal+outcomeLog.unknownCount
				}
			}
			assert.True(t, successTotal > 0 && unknownTotal > 0, "%d calls succeeded and %d had an unknown outcome", successTotal, unknownTotal)
		})
	}
}
