package main

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var seedHash = []string{"hset $key f 1000000000000000"}

var add = job{
	name: "Add", seed: seedHash,
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.hash.Add(ctx, key, "f", 1))
	},
	peers: peers{
		goRedis: func(rdb redis.UniversalClient) callFunc {
			return func(ctx context.Context, key string) error { return rdb.HIncrBy(ctx, key, "f", 1).Err() }
		},
		rueidis: func(c rueidis.Client) callFunc {
			return func(ctx context.Context, key string) error {
				return assert.GetError(c.Do(ctx, c.B().Hincrby().Key(key).Field("f").Increment(1).Build()).AsInt64())
			}
		},
	},
}

// boundedLua is the usual hand-written script. It is not exact beyond 2^53.
const boundedLua = `
local value = tonumber(redis.call('hget', KEYS[1], ARGV[1]) or 0) + ARGV[2]
if value < 0 or value > tonumber(ARGV[3]) then return redis.error_reply('out of range') end
value = redis.call('hincrby', KEYS[1], ARGV[1], ARGV[2])
if redis.call('pttl', KEYS[1]) == -1 then redis.call('pexpire', KEYS[1], ARGV[4]) end
return value`

var boundedAdd = job{
	name: "Bounded, expiring Add", seed: []string{"hset $key f 1"},
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.bounded.Add(ctx, key, "f", 1))
	},
	peers: peers{
		scripts: []string{boundedLua},
		goRedis: func(rdb redis.UniversalClient) callFunc {
			sha := redis.NewScript(boundedLua).Hash()
			return func(ctx context.Context, key string) error {
				return rdb.EvalSha(ctx, sha, []string{key}, "f", 1, 1_000_000_000, 3_600_000).Err()
			}
		},
		rueidis: func(c rueidis.Client) callFunc {
			sha := redis.NewScript(boundedLua).Hash()
			return func(ctx context.Context, key string) error {
				return c.Do(ctx, c.B().Evalsha().Sha1(sha).Numkeys(1).Key(key).Arg("f", "1", "1000000000", "3600000").Build()).Error()
			}
		},
	},
}

// Without HGETEX the peers use a script. On rueidis a MULTI for each call is no
// faster, and the AutoPipeliner does not batch one.
const slidingLua = `
local value = redis.call('hget', KEYS[1], ARGV[1])
if value then redis.call('hpexpire', KEYS[1], ARGV[2], 'fields', '1', ARGV[1]) end
return value`

var slidingGet = job{
	name: "Sliding Get", seed: seedHash,
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return requireFound(h.sliding.Get(ctx, key))
	},
	peers: peers{
		goRedis: func(rdb redis.UniversalClient) callFunc {
			options := &redis.HGetEXOptions{ExpirationType: redis.HGetEXExpirationPX, ExpirationVal: 3_600_000}
			if rdb.HGetEXWithArgs(context.Background(), "none", options, "f").Err() == nil {
				return func(ctx context.Context, key string) error { return rdb.HGetEXWithArgs(ctx, key, options, "f").Err() }
			}
			sha := assert.Must(rdb.ScriptLoad(context.Background(), slidingLua).Result())
			return func(ctx context.Context, key string) error {
				return rdb.EvalSha(ctx, sha, []string{key}, "f", 3_600_000).Err()
			}
		},
		rueidis: func(c rueidis.Client) callFunc {
			hgetex := func(ctx context.Context, key string) error {
				return assert.GetError(c.Do(ctx, c.B().Hgetex().Key(key).Px(3_600_000).Fields().Numfields(1).Field("f").Build()).ToArray())
			}
			if hgetex(context.Background(), "none") == nil {
				return hgetex
			}
			sha := assert.Must(c.Do(context.Background(), c.B().ScriptLoad().Script(slidingLua).Build()).ToString())
			return func(ctx context.Context, key string) error {
				return c.Do(ctx, c.B().Evalsha().Sha1(sha).Numkeys(1).Key(key).Arg("f", "3600000").Build()).Error()
			}
		},
	},
}

var loadHit = job{
	name: "GetOrLoad hit", seed: seedHash,
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.fixed.GetOrLoad(ctx, key, failOnLoad))
	},
	peers: peers{
		goRedis: func(rdb redis.UniversalClient) callFunc {
			return func(ctx context.Context, key string) error { return rdb.HGet(ctx, key, "f").Err() }
		},
		rueidis: func(c rueidis.Client) callFunc {
			return func(ctx context.Context, key string) error {
				return assert.GetError(c.Do(ctx, c.B().Hget().Key(key).Field("f").Build()).ToString())
			}
		},
	},
}

var packedGet = job{
	name: "packed Get, 16 fields", seed: []string{"set $key " + strings.Repeat("\x7f", 16)},
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return requireFound(h.records.Get(ctx, key))
	},
	peers: peers{
		goRedis: func(rdb redis.UniversalClient) callFunc {
			var fields []any
			for i := range 16 {
				fields = append(fields, "u8", 8*i)
			}
			return func(ctx context.Context, key string) error { return rdb.BitFieldRO(ctx, key, fields...).Err() }
		},
		rueidis: func(c rueidis.Client) callFunc {
			var gets []string
			for i := range 16 {
				gets = append(gets, "GET", "u8", strconv.Itoa(8*i))
			}
			return func(ctx context.Context, key string) error {
				return assert.GetError(c.Do(ctx, c.B().Arbitrary("BITFIELD_RO").Keys(key).Args(gets...).ReadOnly()).ToArray())
			}
		},
	},
}

func newAccountKeys() (profile, quota string) {
	id := newID()
	return "{" + id + "}:profile", "{" + id + "}:quota"
}

var create = job{
	name: "Create, 2 keys", needsFlush: true,
	rediskit: func(ctx context.Context, h *handles, _ string) error {
		profile, quota := newAccountKeys()
		return h.initializer.Create(ctx, initkeys.String(profile, "basic"), initkeys.String(quota, "100"))
	},
	peers: peers{
		goRedis: func(rdb redis.UniversalClient) callFunc {
			return func(ctx context.Context, _ string) error {
				profile, quota := newAccountKeys()
				return rdb.MSetNX(ctx, profile, "basic", quota, "100").Err()
			}
		},
		rueidis: func(c rueidis.Client) callFunc {
			return func(ctx context.Context, _ string) error {
				profile, quota := newAccountKeys()
				return c.Do(ctx, c.B().Msetnx().KeyValue().KeyValue(profile, "basic").KeyValue(quota, "100").Build()).Error()
			}
		},
	},
}
