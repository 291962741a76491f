package fieldcache_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

// leaseField is the lease field of the field "f".
const leaseField = fieldcache.ReservedPrefix + "f"

var (
	fixedHour = fieldcache.Fixed(time.Hour)
	hourLease = fieldcache.WithLease(time.Hour)

	errSource      = errors.New("source unavailable")
	errCircuitOpen = errors.New("circuit open")
)

type loader = func(context.Context) (string, error)

func returnValue(v string) loader { return func(context.Context) (string, error) { return v, nil } }

func returnError(err error) loader { return func(context.Context) (string, error) { return "", err } }

// echoKeys is a batch loader that returns each key as its own value.
func echoKeys(_ context.Context, keys []string) (map[string]string, error) {
	values := map[string]string{}
	for _, key := range keys {
		values[key] = key
	}
	return values, nil
}

// blockedLoad is a GetOrLoad whose loader has started and blocks until finish is called.
type blockedLoad struct {
	unblock chan struct{}
	caller  sync.WaitGroup
	value   string
	err     error
}

// startBlockedLoad returns once the loader has started, or the call has returned without it.
func startBlockedLoad(ctx context.Context, f *fieldcache.Field[string], key string, load loader) *blockedLoad {
	l, started := &blockedLoad{unblock: make(chan struct{})}, make(chan struct{}, 2)
	l.caller.Go(func() {
		l.value, l.err = f.GetOrLoad(ctx, key, func(ctx context.Context) (string, error) {
			started <- struct{}{}
			<-l.unblock
			return load(ctx)
		})
		started <- struct{}{}
	})
	<-started
	return l
}

func (l *blockedLoad) finish() (string, error) {
	close(l.unblock)
	l.caller.Wait()
	return l.value, l.err
}

// startBackgroundLoad is startBlockedLoad for a caller that is then canceled.
func startBackgroundLoad(ctx context.Context, f *fieldcache.Field[string], key string, load loader) *blockedLoad {
	ctx, cancel := context.WithCancel(ctx)
	l := startBlockedLoad(ctx, f, key, load)
	cancel()
	l.caller.Wait()
	return l
}

// eventRecorder is an observer that records the kinds of events.
type eventRecorder struct {
	mu    sync.Mutex
	kinds []fieldcache.EventKind
}

func (r *eventRecorder) newOption() fieldcache.Option {
	return fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.kinds = append(r.kinds, event.Kind)
	})
}

func (r *eventRecorder) listKinds() []fieldcache.EventKind {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.kinds)
}

func (r *eventRecorder) countKind(kind fieldcache.EventKind) int {
	return len(slices.DeleteFunc(r.listKinds(), func(other fieldcache.EventKind) bool { return other != kind }))
}

// withDeadlockTimeout returns a context that ends long before hourLease.
func withDeadlockTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func listStoredFields(e *suite.Env, key string) []string {
	return slices.Sorted(maps.Keys(getHash(e, key)))
}

// hasLease reports whether the field "f" of key has a lease.
func hasLease(e *suite.Env, key string) bool {
	return strings.HasPrefix(getHash(e, key)[leaseField], "lease:")
}

// isLeaseRequest reports whether r requests a lease.
func isLeaseRequest(r respproxy.Request) bool {
	return slices.ContainsFunc(r[0], func(arg string) bool { return strings.HasPrefix(arg, "lease:") })
}

// countLeaseRequests returns a rule that forwards every request.
func countLeaseRequests(count *atomic.Int64) respproxy.Rule {
	return func(r respproxy.Request) respproxy.Action {
		if isLeaseRequest(r) {
			count.Add(1)
		}
		return respproxy.Forward()
	}
}

// openCircuit is a redis.Limiter that rejects every command.
type openCircuit struct{}

func (openCircuit) Allow() error       { return errCircuitOpen }
func (openCircuit) ReportResult(error) {}

func newUnreachableClient(t *testing.T) *redis.Client {
	server, _, _ := startServer(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), Limiter: openCircuit{}})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// startBubbleServer returns a client of an in-memory server that follows the clock of the current
// synctest bubble, and a function that returns a Cache with a client of its own.
func startBubbleServer(t *testing.T) (rdb *redis.Client, newProcess func(...fieldcache.Option) *fieldcache.Cache) {
	server := redistest.StartInMemory(t)
	server.FollowRealTime()
	return server.NewClient(t), func(opts ...fieldcache.Option) *fieldcache.Cache {
		return assert.Must(fieldcache.New(server.NewClient(t), opts...))
	}
}
