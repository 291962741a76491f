package goredis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func newIdleRing(t *testing.T) *redis.Ring {
	ring := redis.NewRing(&redis.RingOptions{
		Addrs:       map[string]string{"a": "a", "b": "b", "c": "c"},
		HeartbeatFn: func(context.Context, *redis.Client) bool { return true }, // Nothing dials.
	})
	t.Cleanup(func() { _ = ring.Close() })
	return ring
}

// This test fails if a go-redis upgrade changes the private fields that the guard reads.
func TestRingGuard_GetOwner_MatchesRingRouting(t *testing.T) {
	ring := newIdleRing(t)
	guard := getRingGuard(ring)
	assert.True(t, guard != nil && guard == getRingGuard(struct{ redis.UniversalClient }{ring}), "the Ring does not have exactly one guard")
	for i := range 100 {
		key := fmt.Sprint("key{", i, "}")
		assert.True(t, guard.getOwner(key) == assert.Must(ring.GetShardClientForKey(key)), "wrong owner of %s", key)
	}
	assert.NoError(t, ring.Close())
	assert.True(t, guard.getOwner("key") == nil, "a closed Ring has an owner")
}

func TestShardHook_RemoveMisrouted_FailsSplitMessage(t *testing.T) {
	guard := getRingGuard(newIdleRing(t))
	messages := make([]Message, 2)
	for i := range messages {
		m := &messages[i]
		m.Init(t.Context(), []any{"hset", "k", "f", "v"}, 3, nil)
		m.AddCommands(t.Context(), []any{"pexpire", "k", 1000}, []int{3})
		m.commands[0].route, m.commands[1].route = ringRoute{guard, m}, ringRoute{guard, m}
	}
	split, complete := messages[0].commands, messages[1].commands
	accepted := shardHook{guard, guard.getOwner("k")}.removeMisrouted([]redis.Cmder{&split[0], &complete[0], &complete[1]})
	assert.True(t, slices.Equal(accepted, []redis.Cmder{&complete[0], &complete[1]}), "accepted %v", accepted)
	assert.True(t, errors.Is(split[0].Err(), errShardDown), "the split message has the error %v", split[0].Err())
}
