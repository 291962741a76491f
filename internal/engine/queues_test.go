package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func TestQueues_LargeCallHasOwnPipeline(t *testing.T) {
	f, large := newFixture(t, engine.DefaultSettings()), strings.Repeat("v", 1<<20)
	f.direct.HSet(t.Context(), "large", "f", large)
	read := engine.PlainInput{Key: "large", Field: "f"}
	assert.Must(engine.HashGet.Do(t.Context(), f.Handle, read))
	f.intercept(func(cmds []redis.Cmder, send func() error) error {
		for _, cmd := range cmds {
			key, _ := cmd.Args()[1].(string)
			assert.True(t, len(cmds) == 1 || key == "small", "a large call shared its pipeline")
		}
		return send()
	})
	assert.RunConcurrently(t, 100, func(caller int) {
		switch caller % 10 {
		case 0:
			assert.Must(engine.HashGet.Do(t.Context(), f.Handle, read))
		case 1:
			assert.NoError(t, f.add(t.Context(), large, 1))
		default:
			assert.NoError(t, f.add(t.Context(), "small", 1))
		}
	})
}

// runAtHighConcurrency runs do on 100 goroutines, and returns the commands of each
// pipeline as "name key". The pipelines are delayed, so that the callers queue.
func runAtHighConcurrency(f *fixture, do func(caller int)) (pipelines [][]string) {
	var mu sync.Mutex
	f.intercept(func(cmds []redis.Cmder, send func() error) error {
		var commands []string
		for _, cmd := range cmds {
			commands = append(commands, fmt.Sprint(cmd.Name(), " ", cmd.Args()[1]))
		}
		mu.Lock()
		pipelines = append(pipelines, commands)
		mu.Unlock()
		time.Sleep(50 * time.Millisecond)
		return send()
	})
	assert.RunConcurrently(f.t, 100, do)
	return pipelines
}

func TestQueues_SmallDoEachSharesBatch(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	pipelines := runAtHighConcurrency(f, func(caller int) {
		a, b, n := fmt.Sprint("a", caller), fmt.Sprint("b", caller), int64(caller)
		if caller%4 == 0 {
			assert.NoError(t, f.add(t.Context(), a, 1))
		} else {
			assert.Equal(t, runInOnePipeline(f, add, newAddInput(a, n), newAddInput(b, -n)), []string{fmt.Sprint(n), fmt.Sprint(-n)})
		}
	})
	assert.True(t, len(pipelines) < 75, "100 callers took %d pipelines", len(pipelines))
}

func TestQueues_SmallDoEachDoesNotWaitOnDistantServer(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.intercept(func(cmds []redis.Cmder, send func() error) error {
		assert.True(t, len(cmds) == 2, "%d callers waited for the in-flight limit", len(cmds)/2)
		time.Sleep(50 * time.Millisecond)
		return send()
	})
	addToTwoKeys := func(caller int) {
		input := func(i int) engine.PlainInput { return newAddInput(fmt.Sprint(caller, ":", i), 1) }
		// A caller that cannot be canceled is sent inline below the in-flight limit.
		assert.NoError(t, add.DoEach(context.Background(), f.Handle, 2, input, func(_ int, _ int64, err error) error { return err }))
	}
	addToTwoKeys(0) // This measures the round-trip time.
	assert.RunConcurrently(t, 8, addToTwoKeys)
}

func TestQueues_BulkCallsHaveOwnSmallBatches(t *testing.T) {
	f, readAll := newFixture(t, engine.DefaultSettings()), engine.HashGetAll
	pipelines := runAtHighConcurrency(f, func(caller int) {
		if caller%4 == 0 {
			assert.NoError(t, f.add(t.Context(), "small", 1))
		} else {
			assert.Must(readAll.Do(t.Context(), f.Handle, engine.PlainInput{Key: "h"}))
		}
	})
	assert.True(t, len(pipelines) < 75, "100 callers took %d pipelines", len(pipelines))
	for _, commands := range pipelines {
		assert.True(t, len(commands) <= 32 && len(slices.Compact(commands)) == 1, "one pipeline had %v", commands)
	}
}

func TestQueues_UnbatchedBulkCallsLeaveConnectionsForOtherCalls(t *testing.T) {
	settings := engine.DefaultSettings()
	settings.Unbatched = true
	f, release := newFixture(t, settings), make(chan struct{})
	var inFlight atomic.Int32
	f.intercept(func(cmds []redis.Cmder, send func() error) error {
		if cmds[0].Name() == "hgetall" {
			inFlight.Add(1)
			<-release
		}
		return send()
	})
	assert.RunConcurrently(t, 100, func(caller int) {
		if caller > 0 {
			assert.Must(engine.HashGetAll.Do(t.Context(), f.Handle, engine.PlainInput{Key: "h"}))
			return
		}
		defer close(release)
		assert.WaitUntil(t, "bulk calls are in flight", func() bool { return inFlight.Load() >= 5 })
		assert.NoError(t, f.add(t.Context(), "small", 1))
		assert.True(t, inFlight.Load() <= 10, "%d bulk calls were in flight", inFlight.Load())
	})
}
