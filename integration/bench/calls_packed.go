package main

import (
	"context"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var (
	seedArray     = []string{"bitfield $key set u40 #5 1 set u40 #9 1"}
	playerCommand = newCommand(integerListReply, "bitfield_ro $key get u8 0 get u40 8 get u16 48")
)

const bitfieldLua = `return redis.call('bitfield', KEYS[1], unpack(ARGV))`

// swapStringLua writes ARGV[1] if the key equals ARGV[2], or is absent and ARGV[2] is not given.
const swapStringLua = `
if redis.call('get', KEYS[1]) ~= (ARGV[2] or false) then return 0 end
redis.call('set', KEYS[1], ARGV[1], 'keepttl')
return 1`

var playerGet = job{
	name: "Store.Get", seed: seedPlayer,
	peers: sendCommands(playerCommand),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return requireFound(h.players.Get(ctx, key))
	},
}

var packedCalls = []job{
	playerGet,
	{
		name: "Store.GetFields", seed: seedPlayer,
		peers: sendCommands(newCommand(integerListReply, "bitfield_ro $key get u40 8")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireFound(h.players.GetFields(ctx, key, coins))
		},
	},
	{
		name: "Store.GetMany, 10 keys", seed: seedPlayer,
		peers: sendForKeyBatch(playerCommand),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.players.GetMany(ctx, getKeyBatch(key)))
		},
	},
	{
		name: "Store.Set", seed: seedPlayer,
		peers: sendCommands(newCommand(integerListReply, "bitfield $key set u8 0 1 set u40 8 1000 set u16 48 3")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return h.players.Set(ctx, key, player{Level: 1, Coins: 1000, Streak: 3})
		},
	},
	{
		name: "Store.UpdateOnce", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerListReply, withReceipt(bitfieldLua), "2 $key $unique "+updateArgs)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.players.UpdateOnce(ctx, key, newID(), coins.Add(1)))
		},
	},
	{
		name: "Store.Modify, new key", needsFlush: true,
		peers: sendCommands(newCommand(stringOrNilReply, "get $unique"), newScriptCommand(integerReply, swapStringLua, "1 $unique 8bytes..")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.players.Modify(ctx, newUniqueKey(key), func(p *player) error {
				p.Coins++
				return nil
			}))
		},
	},
	{
		name: "Array.Get", seed: seedArray,
		peers: sendCommands(newCommand(integerListReply, "bitfield_ro $key get u40 #5")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.array.Get(ctx, key, 5))
		},
	},
	{
		name: "Store.Delete", seed: seedPlayer,
		peers:    sendCommands(newCommand(integerReply, "del $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error { return h.players.Delete(ctx, key) },
	},
	{
		name: "Array.Delete", seed: seedArray,
		peers:    sendCommands(newCommand(integerReply, "del $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error { return h.array.Delete(ctx, key) },
	},
	{
		name: "Array.Range", seed: seedArray,
		peers: sendCommands(newCommand(stringReply, "getrange $key 0 49")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.array.Range(ctx, key, 0, 10))
		},
	},
	{
		name: "Array.Set", seed: seedArray,
		peers: sendCommands(newCommand(integerListReply, "bitfield $key set u40 #5 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return h.array.Set(ctx, key, 5, 1)
		},
	},
	{
		name: "Array.Add", seed: seedArray,
		peers: sendCommands(newCommand(integerListReply, "bitfield $key overflow fail incrby u40 #5 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.array.Add(ctx, key, 5, 1))
		},
	},
	{
		name: "Array.AddOnce", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerListReply, withReceipt(bitfieldLua), "2 $key $unique overflow fail incrby u40 #5 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.array.AddOnce(ctx, key, 5, 1, newID()))
		},
	},
}
