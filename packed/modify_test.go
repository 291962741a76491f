package packed_test

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/redistest"
)

func addLife(record *saveV10) error {
	record.Lives++
	return nil
}

func TestStore_Modify_ConcurrentCallsAreSerializable(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[player](e)
		key, errAlreadyClaimed := e.Key("player"), errors.New("already claimed")
		var claimCount atomic.Int32
		assert.RunConcurrently(e, 20, func(int) {
			_, err := store.Modify(e.Ctx, key, func(record *player) error {
				if record.Online {
					return errAlreadyClaimed
				}
				record.Online, record.Coins = true, record.Coins+50
				return nil
			})
			if err == nil {
				claimCount.Add(1)
			} else {
				assert.ErrorIs(e, err, errAlreadyClaimed)
			}
			assert.Must(store.Modify(e.Ctx, key, func(record *player) error {
				record.Level++
				return nil
			}))
		})
		assert.Equal(e, claimCount.Load(), 1)
		assert.Equal(e, mustResult(store.Get(e.Ctx, key)), foundResult(player{Level: 20, Coins: 50, Online: true}))
	}, suite.NotOnPlainMiniredis)
}

func TestStore_Modify_PreservesUndeclaredBitsAndNewerMinorVersion(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[saveV10](e)
		key := e.Key("save")
		e.Do("set", key, "\x17\x2f\xab\xcd")
		assert.Equal(e, assert.Must(store.Modify(e.Ctx, key, addLife)).Lives, 3)
		assert.Equal(e, e.Do("get", key), "\x17\x3f\xab\xcd")
	})
}

func TestStore_Modify_AppliesDefaultsToAbsentAndOlderRecords(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		v10, _ := newStore[saveV10](e)
		v11, _ := newStore[saveV11](e)
		key := e.Key("save")
		assert.Equal(e, assert.Must(v10.Modify(e.Ctx, key, addLife)).Lives, 4)
		assert.Equal(e, e.Do("get", key), "\x10\x40")
		assert.Equal(e, assert.Must(v11.Modify(e.Ctx, key, func(*saveV11) error { return nil })), saveV11{Lives: 4, Mana: 50})
		assert.Equal(e, e.Do("get", key), "\x11\x43\x20")
	})
}

func TestStore_Modify_RetriesAfterConcurrentWrite(t *testing.T) {
	type counter struct {
		Count uint16 `packed:"u16,default=7"`
	}
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[counter](e)
		key := e.Key("counter")
		// One command runs during each call of the update function.
		commands := [][]any{{"set", key, ""}, {"del", key}, {"set", key, "\x01"}, {"set", key, "\x01\x02"}, {"append", key, "undeclared"}}
		var observed []uint16
		assert.Must(store.Modify(e.Ctx, key, func(record *counter) error {
			e.Do(commands[len(observed)]...)
			observed = append(observed, record.Count)
			record.Count++
			return nil
		}))
		assert.Equal(e, observed, []uint16{7, 0, 7, 0x100, 0x102})
		assert.Equal(e, e.Do("get", key), "\x01\x03undeclared")
	})
}

func TestStore_Modify_RenewsTTLOnlyWithOption(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		plain, _ := newStore[saveV10](e)
		expiring, _ := newStore[saveV10](e, packed.WithTTL(time.Hour))
		key := e.Key("save")
		e.Do("set", key, "\x10\x00", "px", 600_000)
		assert.Must(plain.Modify(e.Ctx, key, addLife))
		e.AssertTTLNear(e.KeyTTL(key), 10*time.Minute)
		assert.Must(expiring.Modify(e.Ctx, key, addLife))
		e.AssertTTLNear(e.KeyTTL(key), time.Hour)
	})
}

func TestStore_Modify_WritesNothingOnError(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		store, _ := newStore[saveV10](e)
		key, errUpdate := e.Key("save"), errors.New("update failed")
		assert.ErrorIs(e, assert.GetError(store.Modify(e.Ctx, key, nil)), rediskit.ErrInvalid)
		assert.ErrorIs(e, assert.GetError(store.Modify(e.Ctx, key, func(*saveV10) error { return errUpdate })), errUpdate)
		_, err := store.Modify(e.Ctx, key, func(record *saveV10) error {
			record.Lives = 16
			return nil
		})
		assert.ErrorIs(e, err, rediskit.ErrOutOfRange)
		assert.Equal(e, assert.ErrorAs[*rediskit.OpError](e, err).Field, "Lives")
		ctx, cancel := context.WithCancel(e.Ctx)
		defer cancel()
		assert.ErrorIs(e, assert.GetError(store.Modify(ctx, key, func(*saveV10) error { cancel(); return nil })), context.Canceled)
		assert.Equal(e, e.Exists(key), false)

		e.Do("set", key, "\x20\x00")
		assert.ErrorIs(e, assert.GetError(store.Modify(e.Ctx, key, addLife)), rediskit.ErrCorrupt)
		assert.Equal(e, e.Do("get", key), "\x20\x00")
		e.Do("hset", e.Key("hash"), "f", "v")
		assert.ErrorIs(e, assert.GetError(store.Modify(e.Ctx, e.Key("hash"), addLife)), rediskit.ErrWrongType)
	})
}

func TestStore_Modify_DoesNotRepeatWriteAfterLostReply(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		addr := e.Redis.(*redis.Client).Options().Addr //nolint:errcheck // The target is a plain Client.
		proxy := assert.Must(respproxy.Start(cmp.Or(e.Routes[addr], addr)))
		defer proxy.Close()
		rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
		defer rdb.Close()
		store, key := assert.Must(packed.New(rdb, assert.Must(packed.NewLayout[saveV10]()))), e.Key("save")
		_, err := store.Modify(e.Ctx, key, func(record *saveV10) error {
			proxy.SetRule(func(request respproxy.Request) respproxy.Action {
				if request.Name() == "eval" || request.Name() == "evalsha" {
					return respproxy.ApplyThenClose()
				}
				return respproxy.Forward()
			})
			return addLife(record)
		})
		assert.ErrorIs(e, err, rediskit.ErrOutcomeUnknown)
		assert.Equal(e, e.Do("get", key), "\x10\x40")
	}, func(target suite.Target) bool { return target.Client == suite.Plain && !target.Sharded })
}

func TestStore_Modify_ReadsPrimary(t *testing.T) {
	primary, laggingReplica := redistest.Start(t), redistest.Start(t)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ReadOnly: true, ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: primary.Addr()}, {Addr: laggingReplica.Addr()}}}}, nil
	}})
	t.Cleanup(func() { _ = rdb.Close() })
	store := assert.Must(packed.New(rdb, assert.Must(packed.NewLayout[saveV10]())))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for _, expected := range []uint8{4, 5} {
		actual, err := store.Modify(ctx, "k", addLife)
		assert.NoError(t, err)
		assert.Equal(t, actual.Lives, expected)
	}
}
