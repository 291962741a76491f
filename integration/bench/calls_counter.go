package main

import (
	"context"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var (
	seedCounters = []string{"hset $key f 1 g 2 h 3"}
	deltas       = map[string]int64{"f": 1, "g": 2, "h": 3}
)

var hashGet = job{
	name: "Hash.Get", seed: seedCounters,
	peers: sendCommands(newCommand(stringReply, "hget $key f")),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.hash.Get(ctx, key, "f"))
	},
}

var cartItems = job{
	name: "Cart.Items", seed: seedCart,
	peers: sendCommands(newCommand(mapReply, "hgetall $key")),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.cart.Items(ctx, key))
	},
}

// A call that deletes its data shares a job with the call that restores it.
var counterCalls = []job{
	{
		name: "Hash.AddChecked", seed: seedCounters,
		peers: sendCommands(newCommand(integerReply, "hincrby $key f 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.AddChecked(ctx, key, "f", 1))
		},
	},
	{
		name: "Hash.AddAll", seed: seedCounters,
		peers: sendCommands(newScriptCommand(integerListReply, addAllLua, "1 $key f 1 g 2 h 3")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.AddAll(ctx, key, deltas))
		},
	},
	{
		name: "Hash.AddAllOnce", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerListReply, withReceipt(addAllLua), "2 $key $unique f 1 g 2 h 3")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.AddAllOnce(ctx, key, deltas, newID()))
		},
	},
	hashGet,
	{
		name: "Hash.GetStruct", seed: seedCounters,
		peers: sendCommands(newCommand(listReply, "hmget $key f g h")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.GetStruct[threeCounters](ctx, key))
		},
	},
	{
		name: "Hash.Add, WithFieldExpiry", seed: []string{"hsetex $key px 3600000 fields 1 f 1"},
		peers: sendCommands(newScriptCommand(integerReply, addWithFieldTTLLua, "1 $key f 1 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.withFieldExpiry.Add(ctx, key, "f", 1))
		},
	},
	{
		name: "Hash.GetMany, 10 keys", seed: seedCounters,
		peers: sendForKeyBatch(newCommand(stringReply, "hget $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.GetMany(ctx, getKeyBatch(key), "f"))
		},
	},
	{
		name: "Hash.Has", seed: seedCounters,
		peers: sendCommands(newCommand(integerReply, "hexists $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireApplied(h.hash.Has(ctx, key, "f"))
		},
	},
	{
		name: "Hash.Len", seed: seedCounters,
		peers: sendCommands(newCommand(integerReply, "hlen $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.Len(ctx, key))
		},
	},
	{
		name: "Hash.All", seed: seedCounters,
		peers: sendCommands(newCommand(mapReply, "hgetall $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.All(ctx, key))
		},
	},
	{
		name: "Hash.Scan", seed: seedCounters,
		peers: sendCommands(newCommand(listReply, "hscan $key 0 count 1000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			for _, err := range h.hash.Scan(ctx, key) {
				if err != nil {
					return err
				}
			}
			return nil
		},
	},
	{
		name: "Hash.Validate", seed: seedCounters,
		peers: sendCommands(newCommand(listReply, "hscan $key 0 count 1000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.Validate(ctx, key))
		},
	},
	{
		name: "Hash.Repair", seed: seedCounters,
		peers: sendCommands(newScriptCommand(integerReply, replaceLua, "1 $key f 1 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireApplied(h.hash.Repair(ctx, key, counter.ValueError{Field: "f", Value: "1"}, 1))
		},
	},
	{
		name: "Hash.Set", seed: seedCounters,
		peers: sendCommands(newCommand(integerReply, "hset $key f 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return h.hash.Set(ctx, key, "f", 1)
		},
	},
	{
		name: "Hash.Set + Delete", seed: seedCounters,
		peers: sendCommands(newCommand(integerReply, "hset $key f 1"), newCommand(integerReply, "hdel $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := h.hash.Set(ctx, key, "f", 1); err != nil {
				return err
			}
			return assert.GetError(h.hash.Delete(ctx, key, "f"))
		},
	},
	{
		name: "Quota.TakeOnce", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerListReply, withReceipt(takeLua), "2 $key $unique 1 "+limitText+" pexpire 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireAllowed(h.hourly.TakeOnce(ctx, key, 1, limit, newID()))
		},
	},
	{
		name: "Quota.Peek", seed: seedQuota,
		peers: sendCommands(newScriptCommand(integerListReply, peekLua, "1 $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireAllowed(h.hourly.Peek(ctx, key, limit))
		},
	},
	{
		name: "Quota.Take + Refund", needsFlush: true,
		peers: sendCommands(takeCommand, newScriptCommand(integerReply, refundLua, "2 $key $unique 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			usage, err := h.hourly.Take(ctx, key, 1, limit)
			if err != nil {
				return err
			}
			return requireApplied(h.hourly.Refund(ctx, key, usage.Ticket))
		},
	},
	{
		name: "Quota.Take + Settle", needsFlush: true,
		peers: sendCommands(takeCommand, newScriptCommand(integerReply, refundLua, "2 $key $unique 1")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			usage, err := h.hourly.Take(ctx, key, 1, limit)
			if err != nil {
				return err
			}
			return requireApplied(h.hourly.Settle(ctx, key, usage.Ticket, 3))
		},
	},
	{
		name: "Quota.TakeAll, 3 claims", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerListReply, takeAllLua, "3 $key $key:day $key:month "+limitText)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			decision, err := h.hourly.TakeAll(ctx, makeThreeClaims(key)...)
			return requireApplied(decision.Allowed, err)
		},
	},
	{
		name: "Quota.TakeAllOnce, 3 claims", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerListReply, withReceipt("local KEYS = {KEYS[1], KEYS[3], KEYS[4]}"+takeAllLua), "4 $key $unique $key:day $key:month "+limitText)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			decision, err := h.hourly.TakeAllOnce(ctx, newID(), makeThreeClaims(key)...)
			return requireApplied(decision.Allowed, err)
		},
	},
	{
		name:  "Hash.Add + Drain",
		peers: sendCommands(newCommand(integerReply, "hincrby $key f 1"), newScriptCommand(listReply, drainLua, "2 $key $key:batch"), newCommand(integerReply, "del $key:batch")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if _, err := h.hash.Add(ctx, key, "f", 1); err != nil {
				return err
			}
			return h.hash.Drain(ctx, key, func(context.Context, string, map[string]int64) error { return nil })
		},
	},
	{
		name:  "Quota.Take + Reset",
		peers: sendCommands(takeCommand, newCommand(integerReply, "del $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := requireAllowed(h.hourly.Take(ctx, key, 1, limit)); err != nil {
				return err
			}
			return h.hourly.Reset(ctx, key)
		},
	},
	{
		name: "Cart.AddOnce", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerReply, withReceipt(cartAddLua), "2 $key $unique"+cartAddArgs)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.cart.AddOnce(ctx, key, "book", 1, newID()))
		},
	},
	cartItems,
	{
		name: "Cart.Set", seed: seedCart,
		peers: sendCommands(newScriptCommand(integerReply, cartSetLua, "1 $key book 2 100 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return h.cart.Set(ctx, key, "book", 2)
		},
	},
	{
		name: "Cart.Add + Remove", seed: seedCart,
		peers: sendCommands(newScriptCommand(integerReply, cartAddLua, "1 $key"+cartAddArgs), newScriptCommand(integerReply, cartRemoveLua, "1 $key book 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := assert.GetError(h.cart.Add(ctx, key, "book", 1)); err != nil {
				return err
			}
			return h.cart.Remove(ctx, key, "book")
		},
	},
	{
		name:  "Cart.Add + Clear",
		peers: sendCommands(newScriptCommand(integerReply, cartAddLua, "1 $key"+cartAddArgs), newCommand(integerReply, "del $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := assert.GetError(h.cart.Add(ctx, key, "book", 1)); err != nil {
				return err
			}
			return h.cart.Clear(ctx, key)
		},
	},
	{
		name: "Cart.Checkout", seed: seedCart, needsFlush: true,
		peers: sendCommands(newScriptCommand(listReply, checkoutLua, "2 $key $unique")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.cart.Checkout(ctx, key, newID()))
		},
	},
	{
		name: "Cart.Add + Checkout + CompleteCheckout, new cart", needsFlush: true,
		peers: sendCommands(
			newScriptCommand(integerReply, cartAddLua, "1 $unique"+cartAddArgs),
			newScriptCommand(listReply, checkoutLua, "2 $unique $unique:order"),
			newScriptCommand(integerReply, completeLua, "2 $unique $unique:order"),
		),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			cart := newUniqueKey(key)
			if err := assert.GetError(h.cart.Add(ctx, cart, "book", 1)); err != nil {
				return err
			}
			if err := assert.GetError(h.cart.Checkout(ctx, cart, "order")); err != nil {
				return err
			}
			return h.cart.CompleteCheckout(ctx, cart, "order")
		},
	},
	{
		name: "Cart.Add + Merge, from a new cart", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerReply, cartAddLua, "1 $unique"+cartAddArgs), newScriptCommand(integerReply, mergeLua, "2 $unique $key 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			guest := newUniqueKey(key)
			if err := assert.GetError(h.cart.Add(ctx, guest, "book", 1)); err != nil {
				return err
			}
			return assert.GetError(h.cart.Merge(ctx, guest, key))
		},
	},
}

// withReceipt makes a script idempotent through a receipt at KEYS[2].
func withReceipt(lua string) string {
	return `
local receipt = redis.call('get', KEYS[2])
if receipt then return cmsgpack.unpack(receipt) end
local result = (function() ` + lua + ` end)()
redis.call('set', KEYS[2], cmsgpack.pack(result), 'px', '3600000')
return result`
}

type threeCounters struct {
	F int64 `redis:"f"`
	G int64 `redis:"g"`
	H int64 `redis:"h"`
}

const addWithFieldTTLLua = `
local value = redis.call('hincrby', KEYS[1], ARGV[1], ARGV[2])
redis.call('hpexpire', KEYS[1], ARGV[3], 'nx', 'fields', '1', ARGV[1])
return value`

const addAllLua = `
local values = {}
for i = 1, #ARGV, 2 do values[#values + 1] = redis.call('hincrby', KEYS[1], ARGV[i], ARGV[i + 1]) end
return values`

const replaceLua = `
if redis.call('hget', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
redis.call('hset', KEYS[1], ARGV[1], ARGV[3])
return 1`

const peekLua = `return {tonumber(redis.call('hget', KEYS[1], 'used') or 0), redis.call('pttl', KEYS[1])}`

const refundLua = `
if tonumber(redis.call('hget', KEYS[1], 'used') or 0) < tonumber(ARGV[1]) then return 0 end
if not redis.call('set', KEYS[2], '1', 'nx', 'px', '3600000') then return 0 end
redis.call('hincrby', KEYS[1], 'used', '-' .. ARGV[1])
return 1`

const cartSetLua = `
if redis.call('hexists', KEYS[1], ARGV[1]) == 0 and redis.call('hlen', KEYS[1]) >= tonumber(ARGV[3]) then
  return redis.error_reply('cart full')
end
redis.call('hset', KEYS[1], ARGV[1], ARGV[2])
return redis.call('pexpire', KEYS[1], ARGV[4])`

const cartRemoveLua = `
redis.call('hdel', KEYS[1], ARGV[1])
return redis.call('pexpire', KEYS[1], ARGV[2])`

const checkoutLua = `
if redis.call('copy', KEYS[1], KEYS[2]) == 1 then redis.call('pexpire', KEYS[2], '604800000') end
return redis.call('hgetall', KEYS[2])`

const completeLua = `
local lines = redis.call('hgetall', KEYS[2])
for i = 1, #lines, 2 do
  if redis.call('hincrby', KEYS[1], lines[i], '-' .. lines[i + 1]) <= 0 then redis.call('hdel', KEYS[1], lines[i]) end
end
return redis.call('del', KEYS[2])`

// mergeLua needs both carts in one slot, which Cart.Merge does not.
const mergeLua = `
local lines = redis.call('hgetall', KEYS[1])
for i = 1, #lines, 2 do redis.call('hincrby', KEYS[2], lines[i], lines[i + 1]) end
redis.call('pexpire', KEYS[2], ARGV[1])
return redis.call('del', KEYS[1])`

func makeThreeClaims(key string) []counter.Claim {
	return []counter.Claim{{Key: key, N: 1, Limit: limit}, {Key: key + ":day", N: 1, Limit: limit}, {Key: key + ":month", N: 1, Limit: limit}}
}

const takeAllLua = `
for _, key in ipairs(KEYS) do
  if tonumber(redis.call('hget', key, 'used') or 0) >= tonumber(ARGV[1]) then return {} end
end
local counts = {}
for i, key in ipairs(KEYS) do
  counts[i] = redis.call('hincrby', key, 'used', 1)
  if redis.call('pttl', key) < 0 then redis.call('pexpire', key, 3600000) end
end
return counts`

const drainLua = `
if redis.call('exists', KEYS[2]) == 0 and redis.call('exists', KEYS[1]) == 1 then redis.call('rename', KEYS[1], KEYS[2]) end
return redis.call('hgetall', KEYS[2])`
