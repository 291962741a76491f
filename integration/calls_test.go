package integration_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
	"github.com/rediskit/rediskit/versioncheck"
)

// pair is a public call and the equivalent hand-written commands, which often
// lack its checks and its atomicity.
type pair struct {
	rediskit, raw func() error
	before        func() // runs untimed before each call
}

// pairs adds the pairs for an input of size n.
type pairs func(rdb *redis.Client, n int, add func(name string, p pair))

// BenchmarkCalls times each public call for one caller. The sides of a pair
// alternate, and "speed" is the ratio of their median times.
func BenchmarkCalls(b *testing.B) {
	server := startNode(b, servers.Redis88)
	for _, group := range []struct {
		sizes []int
		pairs pairs
	}{
		{[]int{1}, addSmallCalls},
		{[]int{10, 10_000, 100_000}, addHashCalls},
		{[]int{10, 1000, 10_000}, addManyKeyCalls},
		{[]int{10, 100, 1000}, addManyFieldCalls},
		{[]int{16, 1000, 100_000, 1_000_000, 10_000_000}, addValueCalls},
	} {
		for _, n := range group.sizes {
			server.mustDo("flushall")
			rdb := closeOnCleanup(b, redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: time.Minute}))
			group.pairs(rdb, n, func(name string, p pair) { b.Run(fmt.Sprint(name, "/", n), p.run) })
		}
	}
}

func (p pair) run(b *testing.B) {
	prepare := func() {
		if p.before != nil {
			p.before()
		}
	}
	var times [2][]time.Duration
	for b.Loop() {
		for range 3 {
			for side, call := range []func() error{p.rediskit, p.raw} {
				prepare()
				start := time.Now()
				assert.NoError(b, call())
				times[side] = append(times[side], time.Since(start))
			}
		}
	}
	median := func(side int) float64 {
		slices.Sort(times[side])
		return float64(times[side][len(times[side])/2])
	}
	var before, after runtime.MemStats
	prepare()
	runtime.ReadMemStats(&before)
	assert.NoError(b, p.rediskit())
	runtime.ReadMemStats(&after)
	b.ReportMetric(median(0), "ns/op")
	b.ReportMetric(median(1)/median(0), "speed")
	b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc), "bytes")
}

var lastID int

func newID() string {
	lastID++
	return strconv.Itoa(lastID)
}

func makeNames(n int) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprint("name:", i)
	}
	return list
}

func newPipelineFunc(rdb *redis.Client, atomic bool, seed func(p redis.Pipeliner)) func() error {
	return func() error {
		p := rdb.Pipeline()
		if atomic {
			p = rdb.TxPipeline()
		}
		seed(p)
		return assert.GetError(p.Exec(backgroundCtx))
	}
}

func addSmallCalls(rdb *redis.Client, _ int, add func(string, pair)) {
	h, cart := assert.Must(counter.New(rdb)), assert.Must(counter.NewCart(rdb))
	quota, store := assert.Must(counter.NewQuota(rdb, counter.Daily(time.UTC))), assert.Must(packed.New(rdb, statsLayout))
	array, f := assert.Must(packed.NewArray[uint32](rdb, "u32", 100)), newStringField(rdb, fieldcache.Fixed(time.Hour))
	flag := assert.Must(assert.Must(versioncheck.New(rdb)).Flag("f", versioncheck.HGetEx))
	do := func(args ...any) func() error { return func() error { return rdb.Do(backgroundCtx, args...).Err() } }
	incr, set := do("hincrby", "h", "f", 1), do("hset", "h", "f", 1)
	once := newPipelineFunc(rdb, true, func(p redis.Pipeliner) {
		p.SetNX(backgroundCtx, newID(), 1, time.Hour)
		p.HIncrBy(backgroundCtx, "h", "f", 1)
	})
	take := newPipelineFunc(rdb, true, func(p redis.Pipeliner) {
		p.HIncrBy(backgroundCtx, "q", "used", 1)
		p.ExpireNX(backgroundCtx, "q", time.Hour)
	})
	update := do("bitfield", "p", "incrby", "i13", 3, 0, "get", "u3", 0)
	var ticket counter.Ticket
	claim := counter.Claim{Key: "q", N: 1, Limit: 1e9}
	seed := func() { assert.Must(0, set()); assert.Must(0, store.Set(backgroundCtx, "p", stats{1, 100})) }
	for _, c := range []struct {
		name string
		pair
	}{
		{"Hash.Add", pair{func() error { return assert.GetError(h.Add(backgroundCtx, "h", "f", 1)) }, incr, nil}},
		{"Hash.AddChecked", pair{func() error { return assert.GetError(h.AddChecked(backgroundCtx, "h", "f", 1)) }, incr, nil}},
		{"Hash.AddOnce", pair{func() error { return assert.GetError(h.AddOnce(backgroundCtx, "h", "f", 1, newID())) }, once, nil}},
		{"Hash.Get", pair{func() error { return assert.GetError(h.Get(backgroundCtx, "h", "f")) }, do("hget", "h", "f"), seed}},
		{"Hash.Has", pair{func() error { return assert.GetError(h.Has(backgroundCtx, "h", "f")) }, do("hexists", "h", "f"), nil}},
		{"Hash.Len", pair{func() error { return assert.GetError(h.Len(backgroundCtx, "h")) }, do("hlen", "h"), nil}},
		{"Hash.Set", pair{func() error { return h.Set(backgroundCtx, "h", "f", 1) }, set, nil}},
		{"Hash.Repair", pair{func() error {
			return assert.GetError(h.Repair(backgroundCtx, "h", counter.ValueError{Field: "f", Value: "1"}, 1))
		}, set, nil}},
		{"Quota.Take", pair{func() error { return assert.GetError(quota.Take(backgroundCtx, "q", 1, 1e9)) }, take, nil}},
		{"Quota.TakeOnce", pair{func() error { return assert.GetError(quota.TakeOnce(backgroundCtx, "q", 1, 1e9, newID())) }, take, nil}},
		{"Quota.Peek", pair{func() error { return assert.GetError(quota.Peek(backgroundCtx, "q", 1e9)) }, newPipelineFunc(rdb, true, func(p redis.Pipeliner) { p.HMGet(backgroundCtx, "q", "used"); p.PTTL(backgroundCtx, "q") }), nil}},
		{"Quota.Refund", pair{func() error { return assert.GetError(quota.Refund(backgroundCtx, "q", ticket)) }, do("hincrby", "q", "used", -1), func() { ticket = assert.Must(quota.Take(backgroundCtx, "q", 1, 1e9)).Ticket }}},
		{"Quota.Settle", pair{func() error { return assert.GetError(quota.Settle(backgroundCtx, "q", ticket, 3)) }, do("hincrby", "q", "used", 2), func() { ticket = assert.Must(quota.Take(backgroundCtx, "q", 1, 1e9)).Ticket }}},
		{"Quota.TakeAll", pair{func() error { return assert.GetError(quota.TakeAll(backgroundCtx, claim)) }, take, nil}},
		{"Quota.TakeAllOnce", pair{func() error { return assert.GetError(quota.TakeAllOnce(backgroundCtx, newID(), claim)) }, take, nil}},
		{"Store.Delete", pair{func() error { return store.Delete(backgroundCtx, "p") }, do("del", "p"), seed}},
		{"Quota.Reset", pair{func() error { return quota.Reset(backgroundCtx, "q") }, do("del", "q"), nil}},
		{"Cart.Add", pair{func() error { return assert.GetError(cart.Add(backgroundCtx, "h", "f", 1)) }, incr, nil}},
		{"Cart.AddOnce", pair{func() error { return assert.GetError(cart.AddOnce(backgroundCtx, "h", "f", 1, newID())) }, once, nil}},
		{"Cart.Set", pair{func() error { return cart.Set(backgroundCtx, "h", "f", 1) }, set, nil}},
		{"Cart.Remove", pair{func() error { return cart.Remove(backgroundCtx, "h", "f") }, do("hdel", "h", "f"), seed}},
		{"Cart.Clear", pair{func() error { return cart.Clear(backgroundCtx, "h") }, do("del", "h"), seed}},
		{"Field.TTL", pair{func() error { return assert.GetError(f.TTL(backgroundCtx, "h")) }, do("hpttl", "h", "fields", 1, "f"), seed}},
		{"Store.Get", pair{func() error { return assert.GetError2(store.Get(backgroundCtx, "p")) }, do("bitfield_ro", "p", "get", "u3", 0, "get", "i13", 3), seed}},
		{"Store.GetFields", pair{func() error { return assert.GetError2(store.GetFields(backgroundCtx, "p", statsCoins)) }, do("bitfield_ro", "p", "get", "i13", 3), seed}},
		{"Store.Set", pair{func() error { return store.Set(backgroundCtx, "p", stats{1, 1}) }, do("bitfield", "p", "set", "u3", 0, 1, "set", "i13", 3, 1), nil}},
		{"Store.Update", pair{func() error {
			return assert.GetError(store.Update(backgroundCtx, "p", statsCoins.Add(1), statsCoins.Add(-1)))
		}, update, nil}},
		{"Store.UpdateOnce", pair{func() error { return assert.GetError(store.UpdateOnce(backgroundCtx, "p", newID(), statsCoins.Add(0))) }, update, nil}},
		{"Array.Get", pair{func() error { return assert.GetError(array.Get(backgroundCtx, "a", 5)) }, do("bitfield_ro", "a", "get", "u32", "#5"), nil}},
		{"Array.Set", pair{func() error { return array.Set(backgroundCtx, "a", 5, 1) }, do("bitfield", "a", "set", "u32", "#5", 1), nil}},
		{"Array.Add", pair{func() error { return assert.GetError(array.Add(backgroundCtx, "a", 5, 1)) }, do("bitfield", "a", "incrby", "u32", "#5", 1), nil}},
		{"Array.AddOnce", pair{func() error { return assert.GetError(array.AddOnce(backgroundCtx, "a", 5, 1, newID())) }, do("bitfield", "a", "incrby", "u32", "#5", 1), nil}},
		{"Flag.Why", pair{func() error { return flag.Why(backgroundCtx) }, do("command", "info", "hgetex"), nil}},
	} {
		add(c.name, c.pair)
	}
}

func addHashCalls(rdb *redis.Client, n int, add func(string, pair)) {
	h, cart, cache := assert.Must(counter.New(rdb)), assert.Must(counter.NewCart(rdb)), assert.Must(fieldcache.New(rdb))
	array, fields, deltas, seedArgs := assert.Must(packed.NewArray[uint16](rdb, "u12", n)), makeNames(n), map[string]int64{}, []any{}
	var elementArgs []any
	for i, field := range fields {
		deltas[field], seedArgs, elementArgs = 1, append(seedArgs, field, 1000), append(elementArgs, "u12", 12*i)
	}
	seed := func() { assert.Must(rdb.HSet(backgroundCtx, "h", seedArgs...).Result()) }
	seed()
	assert.Must(0, array.Set(backgroundCtx, "a", n-1, 1))
	parseAll := func() error {
		texts, err := rdb.HGetAll(backgroundCtx, "h").Result()
		values := make(map[string]int64, len(texts))
		for field, text := range texts {
			values[field] = assert.Must(strconv.ParseInt(text, 10, 64))
		}
		return err
	}
	scan := func(each func(page []string)) func() error {
		return func() error {
			for cursor := uint64(0); ; {
				page, next, err := rdb.HScan(backgroundCtx, "h", cursor, "", 1000).Result()
				if each(page); err != nil || next == 0 {
					return err
				}
				cursor = next
			}
		}
	}
	parseScan := scan(func(page []string) {
		for pair := range slices.Chunk(page, 2) {
			assert.Must(strconv.ParseInt(pair[1], 10, 64))
		}
	})
	incrAll := func(key string, delta int64) func() error {
		return newPipelineFunc(rdb, true, func(p redis.Pipeliner) {
			for _, field := range fields {
				p.HIncrBy(backgroundCtx, key, field, delta)
			}
		})
	}
	chainCalls := func(first, second func() error) func() error {
		return func() error { assert.Must(0, first()); return second() }
	}
	var order string
	add("Hash.All", pair{func() error { return assert.GetError(h.All(backgroundCtx, "h")) }, parseAll, nil})
	add("Hash.Scan", pair{func() error {
		for entry, err := range h.Scan(backgroundCtx, "h") {
			assert.Must(entry, err)
		}
		return nil
	}, parseScan, nil})
	add("Hash.Validate", pair{func() error { return assert.GetError(h.Validate(backgroundCtx, "h")) }, parseScan, nil})
	add("Hash.AddAll", pair{func() error { return assert.GetError(h.AddAll(backgroundCtx, "h", deltas)) }, incrAll("h", 1), nil})
	add("Hash.AddAllOnce", pair{func() error { return assert.GetError(h.AddAllOnce(backgroundCtx, "h", deltas, newID())) }, incrAll("h", 1), nil})
	add("Cache.Audit", pair{func() error { return assert.GetError(cache.Audit(backgroundCtx, "h", time.Minute)) }, scan(func(page []string) {
		var fields []string
		for pair := range slices.Chunk(page, 2) {
			fields = append(fields, pair[0])
		}
		rdb.HPTTL(backgroundCtx, "h", fields...)
	}), nil})
	add("Array.Range", pair{func() error { return assert.GetError(array.Range(backgroundCtx, "a", 0, n)) }, func() error { return rdb.BitFieldRO(backgroundCtx, "a", elementArgs...).Err() }, nil})
	add("Cart.Items", pair{func() error { return assert.GetError(cart.Items(backgroundCtx, "h")) }, parseAll, nil})
	add("Cart.Checkout", pair{func() error { return assert.GetError(cart.Checkout(backgroundCtx, "h", newID())) }, parseAll, nil})
	add("Cart.CompleteCheckout", pair{func() error { return cart.CompleteCheckout(backgroundCtx, "h", order) }, incrAll("h", -1), func() {
		seed()
		order = newID()
		assert.Must(cart.Checkout(backgroundCtx, "h", order))
	}})
	rawMerge := chainCalls(chainCalls(parseAll, incrAll("user", 1)), func() error { return rdb.Del(backgroundCtx, "h").Err() })
	add("Cart.Merge", pair{func() error { return assert.GetError(cart.Merge(backgroundCtx, "h", "user")) }, rawMerge, seed})
	// A wrapper may hide a Ring, so its merges use the cross-slot protocol.
	sharded := assert.Must(counter.NewCart(struct{ redis.UniversalClient }{rdb}))
	add("Cart.Merge across slots", pair{func() error { return assert.GetError(sharded.Merge(backgroundCtx, "h", "user")) }, rawMerge, seed})
	full := assert.Must(counter.NewCart(rdb, counter.WithMaxLines(n)))
	add("Cart.Add when full", pair{func() error {
		if _, err := full.Add(backgroundCtx, "h", "one more", 1); !errors.Is(err, counter.ErrCartFull) {
			return errors.Join(errors.New("the cart was not full"), err)
		}
		return nil
	}, func() error { return rdb.HLen(backgroundCtx, "h").Err() }, seed})
	add("Hash.Drain", pair{func() error {
		return h.Drain(backgroundCtx, "h", func(context.Context, string, map[string]int64) error { return nil })
	}, chainCalls(parseAll, func() error { return rdb.Del(backgroundCtx, "h").Err() }), seed})
	add("Hash.Delete", pair{func() error { return assert.GetError(h.Delete(backgroundCtx, "h", fields...)) }, func() error { return rdb.HDel(backgroundCtx, "h", fields...).Err() }, seed})
}

func addManyKeyCalls(rdb *redis.Client, n int, add func(string, pair)) {
	h, store, i := assert.Must(counter.New(rdb)), assert.Must(packed.New(rdb, statsLayout)), assert.Must(initkeys.New(rdb))
	f, keys := newStringField(rdb, fieldcache.Fixed(time.Hour)), makeNames(n)
	each := func(atomic bool, command func(p redis.Pipeliner, key string)) func() error {
		return newPipelineFunc(rdb, atomic, func(p redis.Pipeliner) {
			for _, key := range keys {
				command(p, key)
			}
		})
	}
	var plain, withTTL []initkeys.Entry
	var seedArgs []any
	for _, key := range keys {
		entry := initkeys.String(key, "v")
		plain, withTTL, seedArgs = append(plain, entry), append(withTTL, entry.WithTTL(time.Hour)), append(seedArgs, key, "v")
	}
	deleteKeys := func() { rdb.Del(backgroundCtx, keys...) }
	setEach := each(true, func(p redis.Pipeliner, key string) { p.SetNX(backgroundCtx, key, "v", time.Hour) })
	add("Initializer.Create", pair{func() error { return i.Create(backgroundCtx, plain...) }, func() error { return rdb.MSetNX(backgroundCtx, seedArgs...).Err() }, deleteKeys})
	add("Initializer.Create+TTL", pair{func() error { return i.Create(backgroundCtx, withTTL...) }, setEach, deleteKeys})
	add("Initializer.CreateOnce", pair{func() error { return i.CreateOnce(backgroundCtx, newID(), withTTL...) }, setEach, deleteKeys})
	add("Initializer.Inspect", pair{func() error { return assert.GetError(i.Inspect(backgroundCtx, keys...)) }, each(true, func(p redis.Pipeliner, key string) { p.Type(backgroundCtx, key) }), nil})
	assert.Must(rdb.MSet(backgroundCtx, seedArgs...).Result())
	add("Store.GetMany", pair{func() error { return assert.GetError(store.GetMany(backgroundCtx, keys)) }, each(false, func(p redis.Pipeliner, key string) { p.BitFieldRO(backgroundCtx, key, "u3", 0, "i13", 3) }), nil})
	deleteKeys()
	assert.Must(0, each(false, func(p redis.Pipeliner, key string) { p.HSet(backgroundCtx, key, "f", 1000) })())
	getEach := each(false, func(p redis.Pipeliner, key string) { p.HGet(backgroundCtx, key, "f") })
	add("Hash.GetMany", pair{func() error { return assert.GetError(h.GetMany(backgroundCtx, keys, "f")) }, getEach, nil})
	add("Field.GetOrLoadMany", pair{func() error {
		return assert.GetError(f.GetOrLoadMany(backgroundCtx, keys, func(context.Context, []string) (map[string]string, error) { return nil, nil }))
	}, getEach, nil})
	add("Field.GetMany", pair{func() error { return assert.GetError(f.GetMany(backgroundCtx, keys)) }, getEach, nil})
}

func addManyFieldCalls(rdb *redis.Client, n int, add func(string, pair)) {
	cache, fields := assert.Must(fieldcache.New(rdb)), makeNames(n)
	f := assert.Must(fieldcache.NewField(cache, "f", fieldcache.String(), fieldcache.Fixed(time.Hour)))
	var (
		values   []fieldcache.Value
		targets  []fieldcache.Target
		seedArgs = []any{"hsetex", "h", "px", 3_600_000, "fields", n}
	)
	for _, name := range fields {
		values, targets, seedArgs = append(values, f.Named(name).To("v")), append(targets, f.Named(name).Into(new(fieldcache.Result[string]))), append(seedArgs, name, "v")
	}
	write, at := func() error { return rdb.Do(backgroundCtx, seedArgs...).Err() }, time.Now().Add(time.Hour)
	seed := func() { assert.Must(0, write()) }
	add("Cache.Write", pair{func() error { return cache.Write(backgroundCtx, "h", values...) }, write, nil})
	add("Cache.WriteWhile", pair{func() error {
		return assert.GetError(cache.WriteWhile(backgroundCtx, "h", f.Named(fields[0]), values...))
	}, write, seed})
	add("Cache.Read", pair{func() error { return cache.Read(backgroundCtx, "h", targets...) }, func() error { return rdb.HMGet(backgroundCtx, "h", fields...).Err() }, seed})
	add("Cache.Expire", pair{func() error {
		return assert.GetError(cache.Expire(backgroundCtx, "h", time.Hour, fieldcache.Always, fields...))
	}, func() error { return rdb.HPExpire(backgroundCtx, "h", time.Hour, fields...).Err() }, seed})
	add("Cache.ExpireAt", pair{func() error {
		return assert.GetError(cache.ExpireAt(backgroundCtx, "h", at, fieldcache.Always, fields...))
	}, func() error { return rdb.HPExpireAt(backgroundCtx, "h", at, fields...).Err() }, seed})
	add("Cache.Persist", pair{func() error { return assert.GetError(cache.Persist(backgroundCtx, "h", fields...)) }, func() error { return rdb.HPersist(backgroundCtx, "h", fields...).Err() }, seed})
}

func addValueCalls(rdb *redis.Client, n int, add func(string, pair)) {
	fixed, sliding, value := newStringField(rdb, fieldcache.Fixed(time.Hour)), newStringField(rdb, fieldcache.Sliding(time.Hour)), strings.Repeat("v", n)
	do := func(args ...any) func() error { return func() error { return rdb.Do(backgroundCtx, args...).Err() } }
	set, get := do("hsetex", "h", "px", 3_600_000, "fields", 1, "f", value), do("hget", "h", "f")
	seed, deleteKeys := func() { assert.Must(0, set()) }, func() { rdb.Del(backgroundCtx, "h") }
	getOrLoad := func() error {
		return assert.GetError(fixed.GetOrLoad(backgroundCtx, "h", func(context.Context) (string, error) { return value, nil }))
	}
	add("Field.Set", pair{func() error { return fixed.Set(backgroundCtx, "h", value) }, set, nil})
	seed()
	add("Field.Get", pair{func() error { return assert.GetError2(fixed.Get(backgroundCtx, "h")) }, get, nil})
	add("Field.Get+sliding", pair{func() error { return assert.GetError2(sliding.Get(backgroundCtx, "h")) }, do("hgetex", "h", "px", 3_600_000, "fields", 1, "f"), nil})
	cache := assert.Must(fieldcache.New(rdb))
	add("Cache.Write+value", pair{func() error { return cache.Write(backgroundCtx, "h", fixed.To(value)) }, set, nil})
	add("Cache.WriteWhile+value", pair{func() error { return assert.GetError(cache.WriteWhile(backgroundCtx, "h", fixed, fixed.To(value))) }, set, nil})
	add("Cache.Read+value", pair{func() error { return cache.Read(backgroundCtx, "h", fixed.Into(new(fieldcache.Result[string]))) }, get, nil})
	add("Field.GetMany+value", pair{func() error { return assert.GetError(fixed.GetMany(backgroundCtx, []string{"h"})) }, get, nil})
	add("Field.GetAndPersist", pair{func() error { return assert.GetError2(fixed.GetAndPersist(backgroundCtx, "h")) }, do("hgetex", "h", "persist", "fields", 1, "f"), nil})
	add("Field.GetOrLoad+hit", pair{getOrLoad, get, nil})
	add("Field.GetOrLoad+miss", pair{getOrLoad, func() error { rdb.HGet(backgroundCtx, "h", "f"); return set() }, deleteKeys})
	add("Field.SetIfAbsent", pair{func() error { return assert.GetError(fixed.SetIfAbsent(backgroundCtx, "h", value)) }, do("hsetex", "h", "fnx", "px", 3_600_000, "fields", 1, "f", value), deleteKeys})
	add("Field.Peek", pair{func() error { return assert.GetError2(sliding.Peek(backgroundCtx, "h")) }, get, seed})
	add("Field.List", pair{func() error { return assert.GetError(fixed.List(backgroundCtx, "h", "f")) }, do("hscan", "h", 0, "match", "f*"), seed})
	add("Field.GetAndDelete", pair{func() error { return assert.GetError2(fixed.GetAndDelete(backgroundCtx, "h")) }, do("hgetdel", "h", "fields", 1, "f"), seed})
	add("Cache.Clear", pair{func() error { return cache.Clear(backgroundCtx, "h") }, do("del", "h"), seed})
	add("Field.Delete", pair{func() error { return fixed.Delete(backgroundCtx, "h") }, do("hdel", "h", "f"), seed})
}
