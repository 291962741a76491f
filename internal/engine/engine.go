// Package engine runs operations. It is the only path from the feature packages to Redis:
// it batches and coalesces concurrent calls, sends each write at most once, retries what is
// safe to retry, and reports to the tracer.
//
// A feature package declares an [Op] and runs it through a [Handle].
//
// A script run is one EVAL or EVALSHA, which may contain several calls. A head is the first call of
// a linked list of calls that share a command. A rejection is a reply which proves that a call
// changed no user data.
package engine

import (
	"context"
	"hash/maphash"
	"reflect"
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
)

// Settings are the options that the public packages have in common.
type Settings struct {
	// Unbatched sends each call in its own round trip.
	Unbatched bool
	// SingleServer declares that one command may write any keys on this endpoint.
	SingleServer bool
	// ReceiptWindow is the TTL of the receipts of Once calls.
	ReceiptWindow time.Duration
	Tracer        rediskit.Tracer

	// alwaysRetries retries even if the client's own retries are disabled.
	alwaysRetries bool
}

// DefaultSettings returns the settings that apply without options.
func DefaultSettings() Settings { return Settings{ReceiptWindow: time.Hour} }

// Handle is a client's engine with the settings of one public handle. It is immutable
// and safe for concurrent use.
type Handle struct {
	*engine
	settings Settings
}

// NewHandle does no I/O. It returns ErrInvalid for a nil client or an invalid setting.
func NewHandle(rdb redis.UniversalClient, settings Settings) (*Handle, error) {
	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fail.Invalid("client is nil")
	}
	if _, err := ToMillis("WithReceiptWindow: window", settings.ReceiptWindow); err != nil {
		return nil, err
	}
	e := getEngine(rdb)
	if topology := e.client.Topology; settings.SingleServer && (topology == goredis.TopologyCluster || topology == goredis.TopologyRing) {
		return nil, fail.Invalid("WithSingleServer does not apply to a %T", rdb)
	}
	return &Handle{e, settings}, nil
}

// ListNodes returns the servers behind the client; see [goredis.Client.ListNodes].
func (h *Handle) ListNodes(ctx context.Context) ([]goredis.Node, error) {
	return h.client.ListNodes(ctx)
}

// GetShardAddr returns the address of the Cluster or Ring server that owns key. It is empty
// for other clients, and while the owner is unknown.
func (h *Handle) GetShardAddr(ctx context.Context, key string) string {
	return h.client.GetShardAddr(ctx, key)
}

// engine is the state that all handles of one client share.
type engine struct {
	rdb    redis.UniversalClient
	client *goredis.Client
	topologyState
	replySizes replySizeCache

	// defaultServer serves a client with one address, and calls whose shard is unknown.
	defaultServer *server
	// shards maps the address of each Cluster or Ring server to its *server.
	shards sync.Map
	// shared contains the state that feature packages keep for each client.
	shared sync.Map
}

var (
	hashSeed = maphash.MakeSeed()

	// engines maps the hash of a client's identity to its engine. It keeps neither
	// reachable, so an engine needs no Close.
	engines   = map[uint64]weak.Pointer[engine]{}
	enginesMu sync.Mutex
)

func getEngine(rdb redis.UniversalClient) *engine {
	if !reflect.ValueOf(rdb).Comparable() {
		return newEngine(rdb) // A wrapper struct that contains a slice or a map has no identity.
	}
	id := maphash.Comparable(hashSeed, rdb)
	enginesMu.Lock()
	defer enginesMu.Unlock()
	if e := engines[id].Value(); e != nil && e.rdb == rdb {
		return e
	}
	e := newEngine(rdb)
	engines[id] = weak.Make(e)
	runtime.AddCleanup(e, deleteEngine, id)
	return e
}

func deleteEngine(id uint64) {
	enginesMu.Lock()
	defer enginesMu.Unlock()
	// A new engine may have replaced the collected one.
	if engines[id].Value() == nil {
		delete(engines, id)
	}
}

func newEngine(rdb redis.UniversalClient) *engine {
	e := &engine{rdb: rdb, client: goredis.NewClient(rdb)}
	e.setKeyRule(getInitialKeyRule(e.client.Topology))
	e.defaultServer = e.newServer()
	return e
}
