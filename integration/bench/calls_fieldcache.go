package main

import (
	"context"
	"time"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

var fieldcacheCalls = []job{
	{
		name: "Field.Get", seed: seedFields,
		peers: sendCommands(newCommand(stringReply, "hget $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireFound(h.fixed.Get(ctx, key))
		},
	},
	{
		name: "Field.GetMany, 10 keys", seed: seedFields,
		peers: sendForKeyBatch(newCommand(stringReply, "hget $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.fixed.GetMany(ctx, getKeyBatch(key)))
		},
	},
	{
		name: "Field.GetOrLoad miss, new key", needsFlush: true,
		peers: sendCommands(newCommand(stringOrNilReply, "hget $unique f"), newCommand(integerReply, "hsetex $unique px 3600000 fields 1 f "+value)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.fixed.GetOrLoad(ctx, newUniqueKey(key), loadValue))
		},
	},
	{
		name: "Field.SetIfAbsent, new key", needsFlush: true,
		peers: sendCommands(newCommand(integerReply, "hsetex $unique fnx px 3600000 fields 1 f "+value)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireApplied(h.fixed.SetIfAbsent(ctx, newUniqueKey(key), value))
		},
	},
	{
		name: "Field.Set + Delete", seed: seedFields,
		peers: sendCommands(setCommand, newCommand(integerReply, "hdel $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := h.fixed.Set(ctx, key, value); err != nil {
				return err
			}
			return h.fixed.Delete(ctx, key)
		},
	},
	{
		name: "Field.Set + GetAndPersist", seed: seedFields,
		peers: sendCommands(setCommand, newCommand(listReply, "hgetex $key persist fields 1 f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := h.fixed.Set(ctx, key, value); err != nil {
				return err
			}
			return requireFound(h.fixed.GetAndPersist(ctx, key))
		},
	},
	{
		name: "Field.Modify, new key", needsFlush: true,
		peers: sendCommands(newCommand(stringOrNilReply, "hget $unique f"), newScriptCommand(integerReply, swapFieldLua, "1 $unique f "+value+" 3600000")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.fixed.Modify(ctx, newUniqueKey(key), func(string, bool) (string, error) { return value, nil }))
		},
	},
	{
		name: "Field.SetMany, 10 keys", seed: seedFields, peers: sendForKeyBatch(setCommand),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			values := make(map[string]string, batchSize)
			for _, batchKey := range getKeyBatch(key) {
				values[batchKey] = value
			}
			return h.fixed.SetMany(ctx, values)
		},
	},
	{
		name: "Field.DeleteMany, 10 keys", seed: seedFields, peers: sendForKeyBatch(newCommand(integerReply, "hdel $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return h.fixed.DeleteMany(ctx, getKeyBatch(key))
		},
	},
	{
		name: "Field.Peek", seed: seedFields,
		peers: sendCommands(newCommand(stringReply, "hget $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireFound(h.sliding.Peek(ctx, key))
		},
	},
	{
		name: "Field.GetOrLoadMany hits, 10 keys", seed: seedFields,
		peers: sendForKeyBatch(newCommand(stringReply, "hget $key f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.fixed.GetOrLoadMany(ctx, getKeyBatch(key), func(context.Context, []string) (map[string]string, error) { return nil, nil }))
		},
	},
	{
		name: "Field.List", seed: seedFields,
		peers: sendCommands(newCommand(listReply, "hscan $key 0 count 1000 match f*")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.fixed.List(ctx, key, "f"))
		},
	},
	{
		name: "Field.Set + GetAndDelete", seed: seedFields,
		peers: sendCommands(setCommand, newCommand(listReply, "hgetdel $key fields 1 f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := h.fixed.Set(ctx, key, value); err != nil {
				return err
			}
			return assert.GetError2(h.fixed.GetAndDelete(ctx, key))
		},
	},
	{
		name: "Field.Set + Cache.Clear", seed: seedFields,
		peers: sendCommands(setCommand, newCommand(integerReply, "del $key")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := h.fixed.Set(ctx, key, value); err != nil {
				return err
			}
			return h.cache.Clear(ctx, key)
		},
	},
	{
		name: "Field.TTL", seed: seedFields,
		peers: sendCommands(newCommand(integerListReply, "hpttl $key fields 1 f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.fixed.TTL(ctx, key))
		},
	},
	{
		name: "Cache.Read", seed: seedFields,
		peers: sendCommands(newCommand(listReply, "hmget $key f g")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			var f, g fieldcache.Result[string]
			err := h.cache.Read(ctx, key, h.fixed.Into(&f), h.secondField.Into(&g))
			return requireApplied(f.Found && g.Found, err)
		},
	},
	{
		name: "Cache.Write", seed: seedFields,
		peers: sendCommands(newCommand(integerReply, "hsetex $key px 3600000 fields 2 f "+value+" g "+value)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return h.cache.Write(ctx, key, h.fixed.To(value), h.secondField.To(value))
		},
	},
	{
		name: "Cache.WriteWhile", seed: seedFields,
		peers: sendCommands(newScriptCommand(integerReply, writeWhileLua, "1 $key g 3600000 f "+value)),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return requireApplied(h.cache.WriteWhile(ctx, key, h.secondField, h.fixed.To(value)))
		},
	},
	{
		name: "Cache.Expire", seed: seedFields,
		peers: sendCommands(newCommand(integerListReply, "hpexpire $key 3600000 fields 1 f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.cache.Expire(ctx, key, time.Hour, fieldcache.Always, "f"))
		},
	},
	{
		name: "Cache.ExpireAt", seed: seedFields,
		peers: sendCommands(newCommand(integerListReply, "hpexpireat $key "+midnightText+" fields 1 f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.cache.ExpireAt(ctx, key, midnight, fieldcache.Always, "f"))
		},
	},
	{
		name: "Cache.Expire + Persist", seed: seedFields,
		peers: sendCommands(newCommand(integerListReply, "hpexpire $key 3600000 fields 1 f"), newCommand(integerListReply, "hpersist $key fields 1 f")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			if err := assert.GetError(h.cache.Expire(ctx, key, time.Hour, fieldcache.Always, "f")); err != nil {
				return err
			}
			return assert.GetError(h.cache.Persist(ctx, key, "f"))
		},
	},
	{
		name: "Cache.Audit", seed: seedFields,
		peers: sendCommands(newCommand(listReply, "hscan $key 0 count 1000 novalues"), newCommand(integerListReply, "hpttl $key fields 2 f g")),
		rediskit: func(ctx context.Context, h *handles, key string) error {
			return assert.GetError(h.cache.Audit(ctx, key, time.Minute))
		},
	},
}

func loadValue(context.Context) (string, error) { return value, nil }

// swapFieldLua writes ARGV[2] if the field equals ARGV[4], or is absent and ARGV[4] is not given.
const swapFieldLua = `
if redis.call('hget', KEYS[1], ARGV[1]) ~= (ARGV[4] or false) then return 0 end
return redis.call('hsetex', KEYS[1], 'px', ARGV[3], 'fields', '1', ARGV[1], ARGV[2])`

const writeWhileLua = `
if redis.call('hexists', KEYS[1], ARGV[1]) == 0 then return 0 end
return redis.call('hsetex', KEYS[1], 'px', ARGV[2], 'fields', '1', ARGV[3], ARGV[4])`
