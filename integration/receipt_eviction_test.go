package integration_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

// listOnceCalls returns each kind of call that stores a receipt.
func listOnceCalls(rdb redis.UniversalClient) map[string]func(key string) error {
	type record struct {
		Points uint8 `packed:"u8"`
	}
	ctx := backgroundCtx
	hash, cart := assert.Must(counter.New(rdb)), assert.Must(counter.NewCart(rdb))
	quota, initializer := assert.Must(counter.NewQuota(rdb, counter.Window(time.Hour))), assert.Must(initkeys.New(rdb))
	layout := assert.Must(packed.NewLayout[record]())
	store, points := assert.Must(packed.New(rdb, layout)), assert.Must(packed.NewField[uint8](layout, "Points"))
	array := assert.Must(packed.NewArray[uint8](rdb, "u8", 8))
	return map[string]func(key string) error{
		"Hash.AddOnce": func(key string) error { return assert.GetError(hash.AddOnce(ctx, key, "f", 1, "id")) },
		"Hash.AddAllOnce": func(key string) error {
			return assert.GetError(hash.AddAllOnce(ctx, key, map[string]int64{"f": 1, "g": 1}, "id"))
		},
		"Cart.AddOnce":   func(key string) error { return assert.GetError(cart.AddOnce(ctx, key, "f", 1, "id")) },
		"Quota.TakeOnce": func(key string) error { return assert.GetError(quota.TakeOnce(ctx, key, 1, 10, "id")) },
		"Quota.TakeAllOnce": func(key string) error {
			return assert.GetError(quota.TakeAllOnce(ctx, "id", counter.Claim{Key: key, N: 1, Limit: 10}, counter.Claim{Key: key + "2", N: 1, Limit: 10}))
		},
		"CreateOnce": func(key string) error {
			return initializer.CreateOnce(ctx, "id", initkeys.String(key, "v").WithTTL(time.Hour))
		},
		"Store.UpdateOnce": func(key string) error { return assert.GetError(store.UpdateOnce(ctx, key, "id", points.Add(1))) },
		"Array.AddOnce":    func(key string) error { return assert.GetError(array.AddOnce(ctx, key, 0, 1, "id")) },
	}
}

// evictVolatileKeys makes a volatile-lru server evict every key that has a TTL.
func (n *node) evictVolatileKeys(t *testing.T) {
	n.mustDo("set", "volatile", "v", "ex", 3600)
	n.mustDo("config", "set", "maxmemory", 1)
	assert.WaitUntil(t, "no key has a TTL", func() bool {
		keyspace := fmt.Sprint(n.mustDo("info", "keyspace"))
		return !strings.Contains(keyspace, "db0") || strings.Contains(keyspace, ",expires=0")
	})
	n.mustDo("config", "set", "maxmemory", 0)
}

// dumpKey returns the serialized value of key, or "" if it does not exist.
func (n *node) dumpKey(key string) string { return n.admin.Dump(backgroundCtx, key).Val() }

func TestOnceCall_RetryUnderVolatileLRU(t *testing.T) {
	for _, release := range []servers.Release{servers.Redis62, servers.Redis88, servers.Valkey91} {
		t.Run(release.String(), func(t *testing.T) {
			t.Parallel()
			n := startNode(t, release, "maxmemory-policy volatile-lru")
			for name, test := range map[string]struct {
				// The first attempt loses its reply, or its request if loseRequest is set. Eviction
				// happens before that attempt or between it and the retry.
				loseRequest, evictBefore, evictBetween, denyInfo bool
				expectedErr                                      error
			}{
				"receipt evicted":                 {evictBetween: true, expectedErr: rediskit.ErrOutcomeUnknown},
				"receipt evicted, INFO denied":    {evictBetween: true, denyInfo: true, expectedErr: rediskit.ErrOutcomeUnknown},
				"other keys evicted":              {evictBefore: true},
				"other keys evicted, INFO denied": {evictBefore: true, denyInfo: true},
				"request lost, nothing evicted":   {loseRequest: true},
				"request lost, INFO denied":       {loseRequest: true, denyInfo: true, expectedErr: rediskit.ErrOutcomeUnknown},
			} {
				aclRule := "+@all"
				if test.denyInfo {
					aclRule += " -info"
				}
				var (
					rdb                  = n.newACLClient(t, aclRule)
					key, dumpBeforeRetry string
					isFirstAttempt       bool
				)
				rdb.AddHook(pipelineHook(func(cmds []redis.Cmder, send func() error) error {
					if !strings.HasPrefix(cmds[0].Name(), "eval") || !isFirstAttempt {
						return send()
					}
					isFirstAttempt = false
					if test.loseRequest {
						cmds[0].Clone() // The library must assume that the hook sent the clone.
					} else {
						assert.NoError(t, send())
					}
					if test.evictBetween {
						n.evictVolatileKeys(t)
					}
					dumpBeforeRetry = n.dumpKey(key)
					cmds[0].SetErr(io.EOF)
					return io.EOF
				}))
				for callName, call := range listOnceCalls(rdb) {
					t.Run(name+"/"+callName, func(t *testing.T) {
						n.mustDo("flushall")
						n.mustDo("config", "resetstat")
						if test.evictBefore {
							n.evictVolatileKeys(t)
						}
						key, isFirstAttempt = "app:{k}", true
						err := call(key)
						assert.True(t, errors.Is(err, test.expectedErr), "actual %v, expected %v", err, test.expectedErr)
						retryApplied := n.dumpKey(key) != dumpBeforeRetry
						assert.Equal(t, retryApplied, test.loseRequest && test.expectedErr == nil)
					})
				}
			}
		})
	}
}
