package integration_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/integration/internal/proxy"
	"github.com/rediskit/rediskit/integration/internal/servers"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// loaderEnv makes the test binary run runLoaderProcess on the address that it contains.
const loaderEnv = "REDISKIT_TEST_LOADER"

var fieldTTLReleases = []servers.Release{servers.Redis88, servers.Redis74, servers.Valkey91}

func newStringField(rdb redis.UniversalClient, policy fieldcache.Policy, opts ...fieldcache.FieldOption) *fieldcache.Field[string] {
	return assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb)), "f", fieldcache.String(), policy, opts...))
}

func loadConstant(context.Context) (string, error) { return "v", nil }

// newPortableField returns a field that also works on a server without field TTLs.
func newPortableField(rdb redis.UniversalClient, opts ...fieldcache.Option) *fieldcache.Field[string] {
	c := assert.Must(fieldcache.New(rdb, append(opts, fieldcache.WithKeyTTL(time.Hour))...))
	return assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), fieldcache.Fixed(time.Hour), fieldcache.WithLease(10*time.Minute)))
}

func getUsedMemory(t *testing.T, n *node) int {
	return assert.Must(strconv.Atoi(n.admin.InfoMap(t.Context(), "memory").Item("Memory", "used_memory")))
}

// runLoaderProcess makes 250 concurrent calls for one field. The loader increments "loads", and
// then blocks until the test pushes a value to "source".
func runLoaderProcess(addr string) {
	rdb := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
	f := newPortableField(rdb)
	var callers sync.WaitGroup
	for range 250 {
		callers.Go(func() {
			rdb.Incr(backgroundCtx, "callers")
			actual := assert.Must(f.GetOrLoad(backgroundCtx, "h", func(ctx context.Context) (string, error) {
				rdb.Incr(ctx, "loads")
				return assert.Must(rdb.BLPop(ctx, time.Minute, "source").Result())[1], nil
			}))
			if actual != "loaded" {
				log.Fatalf("GetOrLoad returned %q, expected \"loaded\"", actual)
			}
		})
	}
	callers.Wait()
}

func startLoaderProcess(t *testing.T, n *node) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), assert.Must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), loaderEnv+"="+n.Addr()), os.Stderr
	assert.NoError(t, cmd.Start())
	return cmd
}

func TestField_GetOrLoad_OneLoadAcrossProcesses(t *testing.T) {
	for _, release := range append([]servers.Release{servers.Redis72}, fieldTTLReleases...) {
		t.Run(release.String(), func(t *testing.T) {
			n := startNode(t, release)
			var processes []*exec.Cmd
			for range 4 {
				processes = append(processes, startLoaderProcess(t, n))
			}
			assert.WaitUntil(t, "all callers have started", n.replyContains("1000", "get", "callers"))
			time.Sleep(200 * time.Millisecond)
			n.mustDo("rpush", "source", "loaded", "a second load")
			for _, process := range processes {
				assert.NoError(t, process.Wait())
			}
			assert.Equal(t, n.mustDo("get", "loads"), "1")
		})
	}
}

func TestField_GetOrLoad_TakesOverFromKilledProcess(t *testing.T) {
	n := startNode(t, servers.Redis88)
	process := startLoaderProcess(t, n)
	assert.WaitUntil(t, "the process is loading", n.replyContains("1", "exists", "loads"))
	assert.NoError(t, process.Process.Kill())
	assert.True(t, process.Wait() != nil, "the killed process exited normally")
	// The timeout is far below the lease duration. The unit tests check the exact takeover time.
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	assert.Equal(t, assert.Must(newPortableField(n.admin).GetOrLoad(ctx, "h", loadConstant)), "v")
	assert.Equal(t, n.mustDo("hget", "h", "f"), "v")
}

func TestField_GetOrLoad_SurvivesLostReplies(t *testing.T) {
	nodes := deployment{startNode(t, servers.Redis88)}
	f := newStringField(nodes.newClient(t, time.Minute), fieldcache.Fixed(time.Hour), fieldcache.WithLease(time.Second))
	assert.NoError(t, assert.GetError2(f.Get(t.Context(), "h")))
	nodes.setFaults(proxy.Faults{DropProbability: 0.02})
	assert.RunConcurrently(t, 10, func(caller int) {
		for i := range 100 {
			assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), fmt.Sprint(caller, "/", i), loadConstant)), "v")
		}
	})
	assert.True(t, nodes.countInjectedFaults() > 0, "no reply was lost")
}

func TestField_GetOrLoad_AtMaxmemory(t *testing.T) {
	for _, release := range append([]servers.Release{servers.Redis62}, fieldTTLReleases...) {
		t.Run(release.String(), func(t *testing.T) {
			n := startNode(t, release)
			var outageCount, fillFailureCount atomic.Int64
			observer := fieldcache.WithObserver(func(_ context.Context, event fieldcache.Event) {
				count := map[fieldcache.EventKind]*atomic.Int64{fieldcache.Outage: &outageCount, fieldcache.FillFailed: &fillFailureCount}[event.Kind]
				if count != nil && redis.HasErrorPrefix(event.Err, "OOM") {
					count.Add(1)
				}
			})
			fields := []*fieldcache.Field[string]{newPortableField(n.admin, observer)}
			if release != servers.Redis62 {
				c := assert.Must(fieldcache.New(n.admin, observer))
				fields = append(fields, assert.Must(fieldcache.NewField(c, "f", fieldcache.String(), fieldcache.Fixed(time.Hour))))
			}
			keys := []string{"a", "b", "c"}
			for _, f := range fields {
				n.mustDo("config", "set", "maxmemory", 0)
				// The limit is reached after the leases were acquired, so only the fills can enforce it.
				values := assert.Must(f.GetOrLoadMany(t.Context(), keys, func(context.Context, []string) (map[string]string, error) {
					n.mustDo("config", "set", "maxmemory", 1)
					return map[string]string{"b": "v", "c": "v"}, nil // The release of "a" starts with HDEL.
				}))
				assert.Equal(t, values, map[string]string{"b": "v", "c": "v"})
				assert.Equal(t, fillFailureCount.Swap(0), 2)
				assert.Equal(t, n.mustDo("dbsize"), any(int64(0)))

				assert.RunConcurrently(t, 50, func(caller int) {
					assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), keys[caller%3], loadConstant)), "v")
				})
				assert.Equal(t, outageCount.Swap(0), 50)
				assert.Equal(t, n.mustDo("dbsize"), any(int64(0)))
			}
		})
	}
}

// commandSizeHook records the size of the largest command.
type commandSizeHook struct {
	mu       sync.Mutex
	maxBytes int
}

func (h *commandSizeHook) record(cmds ...redis.Cmder) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, cmd := range cmds {
		size := 0
		for _, arg := range cmd.Args() {
			text, _ := arg.(string)
			size += len(text)
		}
		h.maxBytes = max(h.maxBytes, size)
	}
}

func (*commandSizeHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *commandSizeHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.record(cmd); return next(ctx, cmd) }
}

func (h *commandSizeHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h.record(cmds...); return next(ctx, cmds) }
}

func TestField_GetOrLoadMany_SplitsLargeFillIntoSeveralScripts(t *testing.T) {
	const keyCount, valueSize = 400, 1 << 20
	n := startNode(t, servers.Redis88)
	var hook commandSizeHook
	rdb := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: n.Addr(), ReadTimeout: time.Minute}))
	rdb.AddHook(&hook)
	keys, loaded, value := make([]string, keyCount), map[string]string{}, strings.Repeat("v", valueSize)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
		loaded[keys[i]] = value
	}
	f := newStringField(rdb, fieldcache.Fixed(time.Hour))
	assert.Equal(t, len(assert.Must(f.GetOrLoadMany(t.Context(), keys, func(context.Context, []string) (map[string]string, error) { return loaded, nil }))), keyCount)
	for _, key := range keys {
		assert.Equal(t, n.mustDo("hstrlen", key, "f"), any(int64(valueSize)))
	}
	hook.mu.Lock()
	defer hook.mu.Unlock()
	assert.True(t, valueSize <= hook.maxBytes && hook.maxBytes <= 4*valueSize, "the largest command has %d bytes", hook.maxBytes)
}

func TestField_GetOrLoad_UnresponsiveServer(t *testing.T) {
	nodes := deployment{startNode(t, servers.Redis88)}
	rdb := nodes.newClient(t, time.Hour)
	assert.NoError(t, newStringField(rdb, fieldcache.Fixed(time.Hour)).Set(t.Context(), "connected", "v"))
	nodes.setFaults(proxy.Faults{StallProbability: 1})
	f := newStringField(rdb, fieldcache.Fixed(time.Hour), fieldcache.WithLoadOnOutage(20*time.Millisecond))
	assert.Equal(t, assert.Must(f.GetOrLoad(t.Context(), "h", loadConstant)), "v")
}

func TestField_GetOrLoad_ServerThatRejectsOrPausesWrites(t *testing.T) {
	n := startNode(t, servers.Redis88)
	f := newStringField(deployment{n}.newClient(t, time.Hour), fieldcache.Fixed(time.Hour), fieldcache.WithLoadOnOutage(50*time.Millisecond))
	assert.NoError(t, f.Set(t.Context(), "probed", "v"))
	for key, blockWrites := range map[string][]any{"few replicas": {"config", "set", "min-replicas-to-write", 1}, "paused": {"client", "pause", 60_000, "write"}} {
		n.mustDo(blockWrites...)
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		assert.Equal(t, assert.Must(f.GetOrLoad(ctx, key, loadConstant)), "v")
		cancel()
		n.mustDo("client", "unpause")
		n.mustDo("config", "set", "min-replicas-to-write", 0)
	}
}

func TestField_GetOrLoad_DemotedPrimary(t *testing.T) {
	for _, release := range fieldTTLReleases {
		n, successor := startNode(t, release), startNode(t, release)
		loadOnOutage := fieldcache.WithLoadOnOutage(50 * time.Millisecond)
		fields := []*fieldcache.Field[string]{newStringField(n.admin, fieldcache.Fixed(time.Hour), loadOnOutage), newStringField(n.admin, fieldcache.Sliding(time.Hour), loadOnOutage)}
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		assert.Equal(t, assert.Must(fields[0].GetOrLoad(ctx, "during", func(context.Context) (string, error) {
			host, port := successor.splitPeerAddr()
			n.mustDo("replicaof", host, port)
			return "v", nil
		})), "v")
		for _, f := range fields {
			assert.Equal(t, assert.Must(f.GetOrLoad(ctx, "h", loadConstant)), "v")
			assert.Equal(t, assert.Must(f.GetOrLoadMany(ctx, []string{"a", "b"}, func(context.Context, []string) (map[string]string, error) {
				return map[string]string{"a": "v"}, nil
			})), map[string]string{"a": "v"})
		}
		assert.Equal(t, n.admin.HExists(ctx, "h", "f").Val(), false)
		cancel()
	}
}
