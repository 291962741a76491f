package loadgroup

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// Random calls, invalidations, timeouts and store faults: no call may return a version of the
// source that was invalidated before the call began, and no state may be left.
func TestGroup_Load_NeverReturnsInvalidatedValue(t *testing.T) {
	for seed := range uint64(20) {
		runInBubble(t, func(f *fixture) { runRandomCalls(f, seed) })
	}
}

func runRandomCalls(f *fixture, seed uint64) {
	var (
		mu                   sync.Mutex
		generator            = rand.New(rand.NewPCG(seed, 0))
		version, oldestValid atomic.Int64
		keys                 = []string{"a/1", "a/2", "b/1"}
		groups               = []*Group{f.group, f.addGroup()}
	)
	getRandom := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return generator.IntN(n)
	}
	getDelay := func() time.Duration { return time.Millisecond << getRandom(10) }
	f.request.LeaseDuration = 200 * time.Millisecond
	f.store.setIntercept(func(context.Context, string, string) error {
		time.Sleep(getDelay() / 4)
		if getRandom(20) == 0 {
			return rediskit.ErrOutcomeUnknown
		}
		return nil
	})
	load := func(ctx context.Context) (string, error) {
		return returnAfter(getDelay(), strconv.FormatInt(version.Load(), 10), []error{nil, nil, nil, errSource}[getRandom(4)])(ctx)
	}

	assert.RunConcurrently(f, 8, func(caller int) {
		for range 30 {
			g, request, items := groups[getRandom(2)], f.newRequest(load), newItems(keys[getRandom(3):]...)
			request.OutageTimeout = time.Duration(getRandom(2)) * 100 * time.Millisecond
			items[0].Bypass = getRandom(8) == 0
			switch oldest := oldestValid.Load(); caller {
			case 0:
				next := version.Add(1)
				for _, key := range keys {
					f.store.invalidate(key)
				}
				oldestValid.Store(next)
				time.Sleep(getDelay())
			case 1:
				g.Refresh(f.Context(), request, []Item{{Key: items[0].Key, Replaces: f.store.getValue(items[0].Key)}})
				time.Sleep(getDelay())
			default:
				for _, result := range assert.Must(g.Load(f.withTimeout(2*getDelay()), request, items)) {
					if text, _ := result.Decoded.(string); result.Err == nil {
						actual := assert.Must(strconv.ParseInt(text+result.Encoded, 10, 64))
						assert.True(f, actual >= oldest, "seed %d: version %d, expected at least %d", seed, actual, oldest)
					}
				}
			}
		}
	})
	for _, g := range groups {
		_ = g.Shutdown(f.withTimeout(getDelay())) // Both outcomes must leave no state.
	}
	time.Sleep(time.Minute)
}
