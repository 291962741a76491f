package respproxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/respproxy"
	"github.com/rediskit/rediskit/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newClient(t *testing.T, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// startProxy returns a proxy, a client of it, and a client of each backend.
func startProxy(t *testing.T, backendCount int) (proxy *respproxy.Proxy, rdb *redis.Client, direct []*redis.Client) {
	var addrs []string
	for range backendCount {
		addr := redistest.Start(t).Addr()
		addrs, direct = append(addrs, addr), append(direct, newClient(t, addr))
	}
	proxy = assert.Must(respproxy.Start(addrs...))
	t.Cleanup(proxy.Close)
	return proxy, newClient(t, proxy.Addr()), direct
}

func TestProxy_RoutesByFirstKey(t *testing.T) {
	proxy, rdb, direct := startProxy(t, 3)
	ctx, usedBackends := t.Context(), map[int]bool{}
	for i := range 20 {
		first, scripted, queued := fmt.Sprint("first", i), fmt.Sprint("scripted", i), fmt.Sprint("queued", i)
		assert.NoError(t, rdb.Eval(ctx, "return redis.call('set', KEYS[2], 1)", []string{first, scripted}).Err())
		assert.Must(rdb.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			tx.Set(ctx, "{"+first+"}:tagged", 1, 0)
			return tx.Set(ctx, queued, 1, 0).Err()
		}))
		assert.Equal(t, direct[proxy.GetBackendIndex(first)].Exists(ctx, scripted, queued).Val(), 2)
		usedBackends[proxy.GetBackendIndex(first)] = true
	}
	assert.Equal(t, len(usedBackends), 3)
}

func TestProxy_RejectsHelloWithSeveralBackends(t *testing.T) {
	for backendCount := 1; backendCount <= 2; backendCount++ {
		_, rdb, _ := startProxy(t, backendCount)
		assert.Equal(t, rdb.Do(t.Context(), "hello", 3).Err() == nil, backendCount == 1)
	}
}

func TestProxy_PreservesReplyOrder(t *testing.T) {
	proxy, rdb, _ := startProxy(t, 2)
	ctx, pipe := t.Context(), rdb.Pipeline()
	values := []string{"", strings.Repeat("\r\n$", 1<<20)}
	for i := range 3000 {
		values = append(values, fmt.Sprint(i))
	}
	var reads []*redis.MapStringStringCmd
	for i, value := range values {
		pipe.HSet(ctx, fmt.Sprint(i), "f", value)
		reads = append(reads, pipe.HGetAll(ctx, fmt.Sprint(i)))
	}
	assert.Must(pipe.Exec(ctx))
	for i, read := range reads {
		assert.True(t, read.Val()["f"] == values[i], "reply %d has the wrong value", i)
	}
	assert.Equal(t, proxy.ConnectionCount(), 1)
}

func TestProxy_SetRule_Actions(t *testing.T) {
	for name, test := range map[string]struct {
		action                                  respproxy.Action
		err                                     string
		countBeforeDelivery, countAfterDelivery int64
	}{
		"Forward":         {respproxy.Forward(), "<nil>", 1, 1},
		"ApplyThenFail":   {respproxy.ApplyThenFail("upstream failure"), "upstream failure", 1, 1},
		"ApplyThenClose":  {respproxy.ApplyThenClose(), "EOF", 1, 1},
		"Reject":          {respproxy.Reject("unsupported command"), "unsupported command", 0, 0},
		"CloseConnection": {respproxy.CloseConnection(), "EOF", 0, 0},
		"DelayThenFail":   {respproxy.DelayThenFail("upstream failure"), "upstream failure", 0, 1},
		"DelayThenClose":  {respproxy.DelayThenClose(), "EOF", 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			proxy, rdb, direct := startProxy(t, 1)
			proxy.SetRule(respproxy.WithKeys(test.action))
			for key, pipe := range map[string]redis.Pipeliner{"plain": rdb.Pipeline(), "transaction": rdb.TxPipeline()} {
				pipe.Incr(t.Context(), key)
				assert.Equal(t, fmt.Sprint(assert.GetError(pipe.Exec(t.Context()))), test.err)
				assert.Equal(t, direct[0].Exists(t.Context(), key).Val(), test.countBeforeDelivery)
				assert.Equal(t, int64(assert.Must(proxy.DeliverDelayed())), test.countAfterDelivery-test.countBeforeDelivery)
				assert.Equal(t, direct[0].Exists(t.Context(), key).Val(), test.countAfterDelivery)
			}
		})
	}
}

func TestProxy_ApplyThenStall_AppliesRestOfPipeline(t *testing.T) {
	proxy, rdb, direct := startProxy(t, 1)
	release, done := make(chan struct{}), make(chan error, 1)
	proxy.SetRule(respproxy.WithKeys(respproxy.ApplyThenStall(release)))
	pipe := rdb.Pipeline()
	pipe.Incr(t.Context(), "n")
	pipe.Incr(t.Context(), "n")
	go func() { done <- assert.GetError(pipe.Exec(t.Context())) }()
	assert.WaitUntil(t, "both commands have run", func() bool { return direct[0].Get(t.Context(), "n").Val() == "2" })
	assert.Equal(t, len(done), 0)
	close(release)
	assert.NoError(t, <-done)
}
