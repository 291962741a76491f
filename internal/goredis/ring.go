package goredis

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/slot"
)

var errShardDown = errors.New("not sent: the Ring has marked the key's shard as down, or is reassigning the key")

// ringGuard keeps commands from reaching a substitute shard. When a shard misses its heartbeats,
// a Ring remaps its keys to the other shards, where a write is lost once the shard recovers, a
// read returns a false miss, and a retry finds no receipt.
//
// The check runs in a hook on each shard's client, after go-redis has routed the command, so it
// cannot race with a heartbeat. The hook ignores commands that this package did not create.
type ringGuard struct {
	newHash func(shardNames []string) redis.ConsistentHash

	// These refer to private fields of the Ring, because no method exposes the shard names or a
	// shard that is down. mu guards the other three.
	mu        *sync.RWMutex
	liveHash  *redis.ConsistentHash // over the shards that are up
	liveCount *int
	shards    reflect.Value // a pointer that SetAddrs replaces and Close clears

	table atomic.Pointer[shardTable]
}

// shardTable is an immutable view of all configured shards, whether up or down.
type shardTable struct {
	source  unsafe.Pointer // the value of ringGuard.shards that the table was built from
	clients map[string]*redis.Client
	getHash func() redis.ConsistentHash
}

var (
	// ringGuards ensures that a Ring is instrumented once. Each guard is kept alive by its Ring.
	ringGuards   = map[weak.Pointer[redis.Ring]]weak.Pointer[ringGuard]{}
	ringGuardsMu sync.Mutex
)

// getRingGuard returns the guard of the Ring that rdb is or embeds, and installs it on first
// use. It returns nil if there is no Ring.
func getRingGuard(rdb redis.UniversalClient) *ringGuard {
	ring := findEmbeddedRing(reflect.ValueOf(rdb), maxEmbeddingDepth)
	if ring == nil {
		return nil
	}
	ringGuardsMu.Lock()
	defer ringGuardsMu.Unlock()
	key := weak.Make(ring)
	guard := ringGuards[key].Value()
	if guard == nil {
		guard = installRingGuard(ring)
		ringGuards[key] = weak.Make(guard)
		runtime.AddCleanup(ring, deleteRingGuard, key)
	}
	return guard
}

func deleteRingGuard(key weak.Pointer[redis.Ring]) {
	ringGuardsMu.Lock()
	defer ringGuardsMu.Unlock()
	delete(ringGuards, key)
}

// maxEmbeddingDepth terminates findEmbeddedRing on a cyclic value.
const maxEmbeddingDepth = 32

// findEmbeddedRing returns the Ring that value is, or embeds through structs, pointers and
// interfaces. It returns nil if there is none.
func findEmbeddedRing(value reflect.Value, depth int) *redis.Ring {
	switch {
	case depth == 0 || !value.IsValid():
	case value.Type() == reflect.TypeFor[*redis.Ring]():
		return (*redis.Ring)(value.UnsafePointer())
	case value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface:
		return findEmbeddedRing(value.Elem(), depth-1)
	case value.Kind() == reflect.Struct && value.Type().PkgPath() != reflect.TypeFor[redis.Ring]().PkgPath():
		for i := range value.NumField() {
			if !value.Type().Field(i).Anonymous {
				continue
			}
			if ring := findEmbeddedRing(value.Field(i), depth-1); ring != nil {
				return ring
			}
		}
	}
	return nil
}

// getPrivateField returns a pointer to a field of the struct parent, or nil unless that field
// exists and has type T.
func getPrivateField[T any](parent reflect.Value, name string) *T {
	field := parent.FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}

// installRingGuard adds a shardHook to each current and future shard of ring. It returns nil if
// the private fields of the Ring are not those of the required go-redis version.
func installRingGuard(ring *redis.Ring) *ringGuard {
	sharding := reflect.ValueOf(ring).Elem().FieldByName("sharding")
	if sharding.Kind() != reflect.Pointer || sharding.IsNil() {
		return nil
	}
	sharding = sharding.Elem()
	g := &ringGuard{
		newHash:   ring.Options().NewConsistentHash,
		mu:        getPrivateField[sync.RWMutex](sharding, "mu"),
		liveHash:  getPrivateField[redis.ConsistentHash](sharding, "hash"),
		liveCount: getPrivateField[int](sharding, "numShard"),
		shards:    sharding.FieldByName("shards"),
	}
	setAddrsMu := getPrivateField[sync.Mutex](sharding, "setAddrsMu")
	if g.mu == nil || g.liveHash == nil || g.liveCount == nil || setAddrsMu == nil || !isShardMapPointer(g.shards) {
		return nil
	}
	// A concurrent SetAddrs could otherwise add a shard that neither step below sees.
	setAddrsMu.Lock()
	defer setAddrsMu.Unlock()
	addHook := func(shard *redis.Client) { shard.AddHook(shardHook{g, shard}) }
	ring.OnNewNode(addHook)
	for _, shard := range g.listShards() {
		addHook(shard)
	}
	return g
}

// isShardMapPointer reports whether shards is a *struct{ m map[string]*struct{ Client *redis.Client } }.
func isShardMapPointer(shards reflect.Value) bool {
	if !shards.IsValid() {
		return false
	}
	getFieldType := func(pointer reflect.Type, name string) reflect.Type {
		if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
			return nil
		}
		field, _ := pointer.Elem().FieldByName(name)
		return field.Type
	}
	shardMap := getFieldType(shards.Type(), "m")
	return shardMap != nil && shardMap.Kind() == reflect.Map && shardMap.Key().Kind() == reflect.String &&
		getFieldType(shardMap.Elem(), "Client") == reflect.TypeFor[*redis.Client]()
}

// getTable returns the current shards, which are none after Close. The caller must hold g.mu.
func (g *ringGuard) getTable() *shardTable {
	source := g.shards.UnsafePointer()
	if table := g.table.Load(); table != nil && table.source == source {
		return table
	}
	clients := make(map[string]*redis.Client)
	if source != nil {
		for name, shard := range g.shards.Elem().FieldByName("m").Seq2() {
			clients[name.String()] = (*redis.Client)(shard.Elem().FieldByName("Client").UnsafePointer())
		}
	}
	table := &shardTable{source, clients, sync.OnceValue(func() redis.ConsistentHash {
		return g.newHash(slices.Sorted(maps.Keys(clients)))
	})}
	g.table.Store(table)
	return table
}

// listShards returns the client of each configured shard, whether up or down.
func (g *ringGuard) listShards() []*redis.Client {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Values(g.getTable().clients))
}

// getOwner returns the shard that key maps to when all shards are up, or nil if there are none.
func (g *ringGuard) getOwner(key string) *redis.Client {
	g.mu.RLock()
	defer g.mu.RUnlock()
	table, hash := g.getTable(), *g.liveHash
	if len(table.clients) == 0 {
		return nil
	}
	if *g.liveCount < len(table.clients) {
		hash = table.getHash()
	}
	return table.clients[hash.Get(slot.Tag(key))]
}

// ringRoute is shared by the commands of one Message that is sent through a Ring.
type ringRoute struct {
	guard   *ringGuard
	message *Message
}

// getRingRoute returns the route of cmd, or the zero value if cmd was not sent through a Ring by
// this package.
func getRingRoute(cmd redis.Cmder) ringRoute {
	switch cmd := cmd.(type) {
	case *command:
		return cmd.route
	case noRetryCommand:
		return cmd.route
	}
	return ringRoute{}
}

// getFirstKey returns the key that go-redis routes cmd by. It is read from the arguments,
// because a user's hook may have rewritten it.
func getFirstKey(cmd redis.Cmder) string {
	args, index := cmd.Args(), 1
	if name := cmd.Name(); name == "eval" || name == "evalsha" {
		index = 3
	}
	if index >= len(args) {
		return ""
	}
	return formatArg(args[index])
}

// shardHook fails the commands that go-redis routed to shard although it does not own their key.
type shardHook struct {
	guard *ringGuard
	shard *redis.Client
}

func (h shardHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h shardHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if getRingRoute(cmd).guard == h.guard && h.guard.getOwner(getFirstKey(cmd)) != h.shard {
			cmd.SetErr(errShardDown)
			return errShardDown
		}
		return next(ctx, cmd)
	}
}

func (h shardHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		accepted := h.removeMisrouted(cmds)
		if len(accepted) == len(cmds) {
			return next(ctx, cmds)
		}
		if slices.ContainsFunc(accepted, func(cmd redis.Cmder) bool { return cmd.Name() != "multi" && cmd.Name() != "exec" }) {
			return next(ctx, accepted)
		}
		return errShardDown
	}
}

// removeMisrouted fails each message that does not belong on h.shard, and returns the other
// commands. go-redis routes a pipeline one command at a time, so a concurrent heartbeat can
// also split a message between two shards. Both parts then fail.
func (h shardHook) removeMisrouted(cmds []redis.Cmder) []redis.Cmder {
	var accepted []redis.Cmder // nil until a message fails
	for start, end := 0, 0; start < len(cmds); start = end {
		route := getRingRoute(cmds[start])
		end = start + 1
		for route.guard == h.guard && end < len(cmds) && getRingRoute(cmds[end]) == route {
			end++
		}
		if route.guard != h.guard || end-start == route.message.CommandCount() && h.guard.getOwner(getFirstKey(cmds[start])) == h.shard {
			if accepted != nil {
				accepted = append(accepted, cmds[start:end]...)
			}
			continue
		}
		if accepted == nil {
			accepted = append(make([]redis.Cmder, 0, len(cmds)), cmds[:start]...)
		}
		for _, cmd := range cmds[start:end] {
			cmd.SetErr(errShardDown)
		}
	}
	if accepted == nil {
		return cmds
	}
	return accepted
}
