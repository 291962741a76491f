package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis/rueidisaside"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// serviceMix is the calls of a typical service.
var serviceMix = jobMix{"Mix", []weightedJob{
	{takeHourly, 1}, {sessionGet, 1}, {profileHit, 1}, {settingsHit, 1},
	{add, 1}, {update, 1}, {cartAdd, 1}, {fieldSet, 1},
}}

// readMix has other calls and weights, to detect tuning that benefits only serviceMix.
var readMix = jobMix{"Read-heavy mix", []weightedJob{
	{profileHit, 8}, {sessionGet, 3}, {playerGet, 2}, {cartItems, 2}, {hashGet, 1},
	{takeDaily, 2}, {boundedExpiringAdd, 1}, {fieldSet, 1},
}}

const value = `{"name":"a-typical-cached-value","plan":"basic","visits":123456}`

var (
	midnightText = strconv.FormatInt(midnight.UnixMilli(), 10)

	// Seeded keys have their TTLs already, as those of a running service do.
	seedQuota  = []string{"hset $key used 1 takes 1024000000000001 oldest 1000000000000", "pexpire $key 3600000"}
	seedCart   = []string{"hset $key book 1 pen 2 lamp 1", "pexpire $key 3600000"}
	seedFields = []string{"hsetex $key px 3600000 fields 2 f " + value + " g " + value}
	seedPlayer = []string{"bitfield $key set u8 0 1 set u40 8 1000 set u16 48 3"}
)

// takeLua returns whether the take was allowed, the count and the remaining TTL.
// ARGV[3] and ARGV[4] are the command that ends the window, and its argument.
const takeLua = `
local used = tonumber(redis.call('hget', KEYS[1], 'used') or 0)
if used + ARGV[1] > tonumber(ARGV[2]) then return {0, used, redis.call('pttl', KEYS[1])} end
used = redis.call('hincrby', KEYS[1], 'used', ARGV[1])
local ttl = redis.call('pttl', KEYS[1])
if ttl < 0 then
  redis.call(ARGV[3], KEYS[1], ARGV[4])
  ttl = redis.call('pttl', KEYS[1])
end
return {1, used, ttl}`

func requireAllowed(usage counter.Usage, err error) error { return requireApplied(usage.Allowed, err) }

var takeCommand = newScriptCommand(integerListReply, takeLua, "1 $key 1 "+limitText+" pexpire 3600000")

var takeHourly = job{
	name: "Take, Window", seed: seedQuota, peers: sendCommands(takeCommand),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return requireAllowed(h.hourly.Take(ctx, key, 1, limit))
	},
}

// The peers compute midnight once, not for each call.
var takeDaily = job{
	name: "Take, Daily", seed: []string{seedQuota[0], "pexpireat $key " + midnightText},
	peers: sendCommands(newScriptCommand(integerListReply, takeLua, "1 $key 1 "+limitText+" pexpireat "+midnightText)),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return requireAllowed(h.daily.Take(ctx, key, 1, limit))
	},
}

// cartAddLua takes the item, the change, the maximum quantity, the maximum line count and the idle TTL.
const cartAddLua = `
local old = redis.call('hget', KEYS[1], ARGV[1])
local quantity = tonumber(old or 0) + ARGV[2]
if quantity > tonumber(ARGV[3]) then return redis.error_reply('too many') end
if not old and redis.call('hlen', KEYS[1]) >= tonumber(ARGV[4]) then return redis.error_reply('cart full') end
if quantity > 0 then redis.call('hincrby', KEYS[1], ARGV[1], ARGV[2]) else redis.call('hdel', KEYS[1], ARGV[1]) end
redis.call('pexpire', KEYS[1], ARGV[5])
return math.max(quantity, 0)`

const cartAddArgs = " book 1 " + limitText + " 100 3600000"

var cartAdd = job{
	name: "Cart.Add", seed: seedCart, peers: sendCommands(newScriptCommand(integerReply, cartAddLua, "1 $key"+cartAddArgs)),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.cart.Add(ctx, key, "book", 1))
	},
}

const addOnceLua = `
local receipt = redis.call('get', KEYS[2])
if receipt then return tonumber(receipt) end
local value = redis.call('hincrby', KEYS[1], ARGV[1], ARGV[2])
redis.call('set', KEYS[2], value, 'px', ARGV[3])
return value`

var addOnce = job{
	name: "AddOnce", needsFlush: true, peers: sendCommands(newScriptCommand(integerReply, addOnceLua, "2 $key $unique f 1 3600000")),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.hash.AddOnce(ctx, key, "f", 1, newID()))
	},
}

// Calls that differ only in their keys share their arguments. These two jobs name the item or
// the field after the key, to show calls that have nothing to share.
var (
	cartAddOwnItem = job{
		name: "Cart.Add, an item for each key", seed: append([]string{"hset $key $key 1"}, seedCart...),
		peers: sendCommands(newScriptCommand(integerReply, cartAddLua, "1 $key"+strings.Replace(cartAddArgs, "book", "$key", 1))),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.cart.Add(ctx, key, key, 1))
		},
	}
	addOnceOwnField = job{
		name: "AddOnce, a field for each key", needsFlush: true,
		peers: sendCommands(newScriptCommand(integerReply, addOnceLua, "2 $key $unique $key 1 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.hash.AddOnce(ctx, key, key, 1, newID()))
		},
	}
)

var setCommand = newCommand(integerReply, "hsetex $key px 3600000 fields 1 f "+value)

var fieldSet = job{
	name: "Field.Set", seed: seedFields, peers: sendCommands(setCommand),
	rediskit: func(ctx context.Context, h *handles, key string) error { return h.fixed.Set(ctx, key, value) },
}

const updateArgs = "overflow fail incrby u40 8 1 get u8 0 get u16 48"

var update = job{
	name: "packed Update", seed: seedPlayer, peers: sendCommands(newCommand(integerListReply, "bitfield $key "+updateArgs)),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.players.Update(ctx, key, coins.Add(1)))
	},
}

var (
	sessionGet         = slidingGet.withSeed(seedFields)
	profileHit         = loadHit.withSeed(seedFields)
	boundedExpiringAdd = boundedAdd.withSeed([]string{"hset $key f 1", "pexpire $key 3600000"})
)

var settingsHit = job{
	name: "GetOrLoad hit, second field", seed: seedFields, peers: sendCommands(newCommand(stringReply, "hget $key g")),
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.secondField.GetOrLoad(ctx, key, failOnLoad))
	},
}

// loadMiss does not flush between samples, because FLUSHALL deletes the liveness key of rueidisaside.
var loadMiss = job{
	name: "GetOrLoad miss",
	rediskit: func(ctx context.Context, h *handles, key string) error {
		return assert.GetError(h.fixed.GetOrLoad(ctx, newUniqueKey(key), loadValue))
	},
	peers: peers{aside: func(c rueidisaside.CacheAsideClient) callFunc {
		load := func(context.Context, string) (string, error) { return value, nil }
		return func(ctx context.Context, key string) error {
			return assert.GetError(c.Get(ctx, time.Hour, newUniqueKey(key), load))
		}
	}},
}
