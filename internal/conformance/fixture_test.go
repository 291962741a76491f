package conformance_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

// proxyFixture is a server behind a fault-injecting proxy. Env.Redis bypasses the proxy, and so
// reads what is actually stored.
type proxyFixture struct {
	*suite.Env
	proxy *respproxy.Proxy
	// closeCount counts the connections that the clients from newClient have closed.
	closeCount atomic.Int64
}

// isFullSingleServer selects the unsharded servers that support every call. It selects one
// protocol, because no fault depends on it.
func isFullSingleServer(target suite.Target) bool {
	return target.Client == suite.Plain && !target.Sharded && target.Protocol != 2 && target.HasFieldTTL && !target.PlainMiniredis
}

// runWithProxy is suite.Run with a proxyFixture.
func runWithProxy(t *testing.T, body func(f *proxyFixture)) {
	suite.Run(t, func(e *suite.Env) {
		f := &proxyFixture{Env: e}
		f.startProxy(f.getServerAddr())
		body(f)
	}, isFullSingleServer)
}

func (f *proxyFixture) getServerAddr() string {
	direct, _ := f.Redis.(*redis.Client) // isFullSingleServer guarantees the type.
	addr := direct.Options().Addr
	if route, ok := f.Routes[addr]; ok {
		return route
	}
	return addr
}

func (f *proxyFixture) startProxy(backends ...string) {
	f.proxy = assert.Must(respproxy.Start(backends...))
	f.Cleanup(f.proxy.Close)
}

// newClient returns a client of the proxy. ReadTimeout defaults to a minute, so that a slow
// machine causes no timeout.
func (f *proxyFixture) newClient(options redis.Options) *redis.Client {
	options.Addr = f.proxy.Addr()
	if options.ReadTimeout == 0 {
		options.ReadTimeout = time.Minute
	}
	options.Dialer = countCloses(new(net.Dialer).DialContext, &f.closeCount)
	return closeOnCleanup(f.T, redis.NewClient(&options))
}

// newClusterClient returns a client that treats the proxy as a cluster of one node.
func (f *proxyFixture) newClusterClient(options redis.ClusterOptions) *redis.ClusterClient {
	options.ReadTimeout = time.Minute
	options.ClusterSlots = func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: f.proxy.Addr()}}}}, nil
	}
	return closeOnCleanup(f.T, redis.NewClusterClient(&options))
}

// newInMemoryClient returns a client of an in-memory server with the given options. It adds each
// connection that it closes to closeCount.
func newInMemoryClient(t *testing.T, server *redistest.Server, options redis.Options, closeCount *atomic.Int64) *redis.Client {
	defaults := server.NewClient(t).Options()
	options.Addr, options.MaintNotificationsConfig = defaults.Addr, defaults.MaintNotificationsConfig
	options.Dialer = countCloses(defaults.Dialer, closeCount)
	return closeOnCleanup(t, redis.NewClient(&options))
}

func closeOnCleanup[C redis.UniversalClient](t *testing.T, rdb C) C {
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// countCloses wraps dial so that closing a connection increments closeCount.
func countCloses(dial dialFunc, closeCount *atomic.Int64) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return closeCountingConn{conn, closeCount}, nil
	}
}

type closeCountingConn struct {
	net.Conn
	closeCount *atomic.Int64
}

func (c closeCountingConn) Close() error {
	c.closeCount.Add(1)
	return c.Conn.Close()
}

// prepareKey runs c.prepare on key, and returns key.
func (c publicCall) prepareKey(ctx context.Context, key string) string {
	if c.prepare != nil {
		c.prepare(ctx, key)
	}
	return key
}

// forEachCall runs body as a subtest for each of calls, with a prepared key. The call has already
// succeeded on its baseline key, so feature probing is complete and its script is cached.
func (f *proxyFixture) forEachCall(calls []publicCall, body func(t *testing.T, c publicCall, key string)) {
	for _, c := range calls {
		f.Run(c.name, func(t *testing.T) {
			defer assert.RecoverMust(t)
			f.proxy.SetRule(nil)
			assert.NoError(t, c.run(f.Ctx, c.prepareKey(f.Ctx, f.getBaselineKey(c))))
			body(t, c, c.prepareKey(f.Ctx, f.Key(c.name+":faulty")))
		})
	}
}

// getBaselineKey returns the key on which forEachCall ran c without a fault.
func (f *proxyFixture) getBaselineKey(c publicCall) string { return f.Key(c.name + ":baseline") }

// runAcrossTags runs each of calls concurrently on keys with different hash tags. The keys
// start with keyPrefix.
func (f *proxyFixture) runAcrossTags(keyPrefix string, calls []publicCall) {
	for _, c := range calls {
		keys := make([]string, 6)
		assert.RunConcurrently(f, len(keys), func(i int) { keys[i] = c.prepareKey(f.Ctx, f.KeyWithTag(fmt.Sprint(keyPrefix, c.name, i))) })
		assert.RunConcurrently(f, len(keys), func(i int) {
			err := c.run(f.Ctx, keys[i])
			assert.True(f, err == nil, "%s: %v", c.name, err)
		})
	}
}

// readUserData returns the content of key, without the metadata fields of a quota. A string is
// returned under the empty field name.
func (f *proxyFixture) readUserData(key string) map[string]string {
	if f.Do("type", key) == "string" {
		return map[string]string{"": f.Do("get", key).(string)}
	}
	hash := f.Hash(key)
	maps.DeleteFunc(hash, func(field, _ string) bool {
		return field == "oldest" || field == "takes" || strings.HasPrefix(field, "settled")
	})
	return hash
}

// isLeaseInvalidation reports whether request is the HDEL that precedes the write of a Set.
func isLeaseInvalidation(request respproxy.Request) bool {
	return request.Name() == "hdel" && !slices.ContainsFunc(request[0][2:], func(field string) bool {
		return !strings.HasPrefix(field, "__rediskit__:")
	})
}

// isFaultTarget reports whether request is on key, and is not a step that precedes a call's write:
// a lease invalidation, or the read of Modify. The keys of forEachCall contain the call's name.
func isFaultTarget(request respproxy.Request, key string) bool {
	isModifyRead := strings.Contains(key, ".Modify") && !strings.HasPrefix(request.Name(), "eval")
	return slices.Contains(request.Keys(), key) && !isLeaseInvalidation(request) && !isModifyRead
}

// injectFaultOnce applies action to the next request for which isFaultTarget is true.
// The returned counter is the number of times that the same command is sent on key, including
// the first.
func (f *proxyFixture) injectFaultOnce(key string, action respproxy.Action) *atomic.Int64 {
	var (
		sendCount atomic.Int64
		firstName atomic.Pointer[string]
	)
	f.proxy.SetRule(func(request respproxy.Request) respproxy.Action {
		if !isFaultTarget(request, key) {
			return respproxy.Forward()
		}
		if strings.Contains(key, ".Modify") && !strings.HasPrefix(request.Name(), "eval") {
			return respproxy.Forward() // The fault is for Modify's write, not for the read before it.
		}
		name := strings.TrimSuffix(request.Name(), "sha") // An EVALSHA may be resent as EVAL.
		firstName.CompareAndSwap(nil, &name)
		if *firstName.Load() == name && sendCount.Add(1) == 1 {
			return action
		}
		return respproxy.Forward()
	})
	return &sendCount
}

// newBarrier returns a channel that is closed by release, or at the end of the test.
func (f *proxyFixture) newBarrier() (released <-chan struct{}, release func()) {
	barrier := make(chan struct{})
	release = sync.OnceFunc(func() { close(barrier) })
	f.Cleanup(release)
	return barrier, release
}

// commandHook is a go-redis hook that is called with each command before it is sent. If it
// returns an error, the command's whole pipeline fails unsent.
type commandHook func(cmd redis.Cmder) error

func (h commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h(cmd); err != nil {
			cmd.SetErr(err)
			return err
		}
		return next(ctx, cmd)
	}
}

func (h commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if err := h(cmd); err != nil {
				for _, cmd := range cmds {
					cmd.SetErr(err)
				}
				return err
			}
		}
		return next(ctx, cmds)
	}
}
