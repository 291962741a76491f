package main

import (
	"context"
	"time"

	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var initkeysCalls = []job{
	{
		name: "Initializer.Create, 2 new keys with TTLs", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerReply, createLua, "2 $unique:profile $unique:quota basic 100 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			account := newUniqueKey(key)
			return h.initializer.Create(ctx,
				initkeys.String(account+":profile", "basic").WithTTL(time.Hour),
				initkeys.String(account+":quota", "100").WithTTL(time.Hour))
		},
	},
	{
		name: "Initializer.CreateOnce, 2 new keys", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerReply, withReceipt(msetnxLua), "3 $unique:profile $unique:receipt $unique:quota basic 100")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			account := newUniqueKey(key)
			return h.initializer.CreateOnce(ctx, "signup",
				initkeys.String(account+":profile", "basic"), initkeys.String(account+":quota", "100"))
		},
	},
	{
		name: "Initializer.Inspect, 2 keys", seed: []string{"mset $key:profile basic $key:quota 100"},
		peers: sendCommands(newScriptCommand(listReply, inspectLua, "2 $key:profile $key:quota")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.initializer.Inspect(ctx, key+":profile", key+":quota"))
		},
	},
}

const createLua = `
if redis.call('exists', KEYS[1], KEYS[2]) > 0 then return 0 end
redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[3])
redis.call('set', KEYS[2], ARGV[2], 'px', ARGV[3])
return 1`

// msetnxLua reserves KEYS[2] for the receipt.
const msetnxLua = `return redis.call('msetnx', KEYS[1], ARGV[1], KEYS[3], ARGV[2])`

const inspectLua = `return {redis.call('type', KEYS[1]), redis.call('type', KEYS[2])}`
