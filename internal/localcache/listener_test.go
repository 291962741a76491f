package localcache

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// trackingServer replies to a listener's commands over net.Pipe, so that it can run in a synctest bubble.
type trackingServer struct {
	mu sync.Mutex
	// replies maps a command name to its RESP reply. A command without one gets no reply.
	replies         map[string]string
	conns           []net.Conn
	trackingCommand string
	failures        []error
}

func (s *trackingServer) dial(context.Context, string, string) (net.Conn, error) {
	clientConn, conn := net.Pipe()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = append(s.conns, conn)
	go func() {
		for reader := bufio.NewReader(conn); ; {
			var argCount, length int
			if _, err := fmt.Fscanf(reader, "*%d\r\n", &argCount); err != nil {
				return
			}
			args := make([]string, argCount)
			for i := range args {
				_, _ = fmt.Fscanf(reader, "$%d\r\n", &length)
				buffer := make([]byte, length+2)
				_, _ = io.ReadFull(reader, buffer)
				args[i] = string(buffer[:length])
			}
			s.mu.Lock()
			reply := s.replies[args[0]]
			if args[0] == "client" {
				s.trackingCommand = strings.Join(args, " ")
			}
			s.mu.Unlock()
			if reply != "" {
				_, _ = io.WriteString(conn, reply)
			}
		}
	}()
	return clientConn, nil
}

func (s *trackingServer) setReply(command, reply string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies[command] = reply
}

func (s *trackingServer) sendInvalidation(encodedKeys string) {
	_, _ = io.WriteString(s.conns[len(s.conns)-1], ">2\r\n$10\r\ninvalidate\r\n"+encodedKeys)
	synctest.Wait()
}

type listenerFixture struct {
	*fixture
	server *trackingServer
	rdb    *redis.Client
}

func runWithListener(t *testing.T, prefixes []string, test func(t *testing.T, f listenerFixture)) {
	synctest.Test(t, func(t *testing.T) {
		server := &trackingServer{replies: map[string]string{"hello": "%1\r\n+role\r\n+master\r\n", "client": "+OK\r\n", "ping": "+PONG\r\n"}}
		rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: server.dial})
		defer rdb.Close()
		listener := NewListener(goredis.NewClient(rdb), prefixes, func(err error) {
			server.mu.Lock()
			defer server.mu.Unlock()
			server.failures = append(server.failures, err)
		})
		test(t, listenerFixture{newFixture(Config{Listener: listener}), server, rdb})
		assert.NoError(t, listener.Shutdown(t.Context()))
	})
}

// fetchAndCheckCached reports whether a read of key is stored.
func (f listenerFixture) fetchAndCheckCached(ctx context.Context, key string) bool {
	f.fetchKey(ctx, key)
	synctest.Wait()
	return f.isCached(key)
}

func TestListener_ServesOnlyKeysWithPrefix(t *testing.T) {
	runWithListener(t, []string{"user:1", "config:", "user:", "user:"}, func(t *testing.T, f listenerFixture) {
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "session:1"), false)
		assert.Equal(t, len(f.server.conns), 0)
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "user:2"), true)
		assert.Equal(t, f.server.trackingCommand, "client tracking on bcast prefix config: prefix user:")
	})
}

func TestListener_AppliesInvalidations(t *testing.T) {
	runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
		f.Fetch(t.Context(), []string{"a", "b", "c"}, "field", testMaxAge, f.read)
		time.Sleep(testMaxAge / 2) // Heartbeats keep the session alive.
		f.server.sendInvalidation("*2\r\n$1\r\na\r\n$1\r\nb\r\n")
		assert.Equal(t, []bool{f.isCached("a"), f.isCached("b"), f.isCached("c")}, []bool{false, false, true})
		f.server.sendInvalidation("_\r\n")
		assert.Equal(t, f.isCached("c"), false)
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "c"), true)
	})
}

func TestListener_InvalidationOvertakesReply(t *testing.T) {
	for _, encodedKeys := range []string{"*1\r\n$3\r\nkey\r\n", "_\r\n"} {
		runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
			f.latency = time.Second
			waitForResult := f.startFetch(t.Context(), "key")
			f.server.sendInvalidation(encodedKeys)
			assert.NoError(t, waitForResult().Err)
			assert.Equal(t, f.isCached("key"), false)
		})
	}
}

func TestListener_DisconnectInvalidatesEntriesAndReads(t *testing.T) {
	runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "stored"), true)
		f.latency = time.Second
		waitForResult := f.startFetch(t.Context(), "in flight")
		f.latency = 0
		assert.NoError(t, f.server.conns[0].Close())
		synctest.Wait()
		assert.Equal(t, f.isCached("stored"), false)
		assert.Equal(t, len(f.server.failures), 1)

		time.Sleep(minReconnectDelay)
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "new"), false) // It began before the reconnection.
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "new"), true)
		waitForResult()
		assert.Equal(t, []bool{f.isCached("stored"), f.isCached("in flight")}, []bool{false, false})
	})
}

func TestListener_SilentConnectionEndsAtHeartbeatTimeout(t *testing.T) {
	runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
		f.fetchKey(t.Context(), "key")
		f.server.setReply("ping", "")
		time.Sleep(heartbeatTimeout - 1)
		assert.Equal(t, f.isCached("key"), true)
		time.Sleep(time.Nanosecond)
		assert.Equal(t, f.isCached("key"), false)
		synctest.Wait()
		assertErrorIs(t, f.server.failures[0], errHeartbeatTimeout)
	})
}

func TestListener_RejectedHandshakeIsReportedAndRetriedWithBackoff(t *testing.T) {
	for _, test := range []struct {
		command, reply string
		expected       error
	}{
		{"client", "-NOPERM no permissions to run the 'client|tracking' command\r\n", rediskit.ErrDenied},
		{"ping", "-NOPERM no permissions to run the 'ping' command\r\n", rediskit.ErrDenied},
		{"hello", "-ERR unknown command 'hello'\r\n", rediskit.ErrUnsupported},
		{"hello", "", errHeartbeatTimeout},
	} {
		runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
			original := f.server.replies[test.command]
			f.server.setReply(test.command, test.reply)
			for range 600 {
				assert.Equal(t, f.fetchAndCheckCached(t.Context(), "key"), false)
				time.Sleep(100 * time.Millisecond)
			}
			synctest.Wait()
			assert.True(t, len(f.server.conns) <= 12, "%d connections in a minute, expected at most 12", len(f.server.conns))
			assertErrorIs(t, f.server.failures[0], test.expected)

			f.server.setReply(test.command, original)
			time.Sleep(connectTimeout + maxReconnectDelay)
			f.fetchAndCheckCached(t.Context(), "key")
			assert.Equal(t, f.fetchAndCheckCached(t.Context(), "key"), true)
		})
	}
}

func TestListener_ConnectWaitLeavesTimeForRead(t *testing.T) {
	runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
		f.server.setReply("hello", "")
		startedAt := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		assert.NoError(t, f.Fetch(ctx, []string{"a", "b", "c"}, "field", testMaxAge, f.read)[2].Err)
		assert.Equal(t, time.Since(startedAt), 10*time.Millisecond)
		f.fetchKey(t.Context(), "a")
		assert.Equal(t, time.Since(startedAt), maxConnectWait)
	})
}

func TestListener_Shutdown_StopsServing(t *testing.T) {
	runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "key"), true)
		assert.NoError(t, f.listener.Shutdown(t.Context()))
		time.Sleep(maxReconnectDelay)
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "key"), false)
		assert.Equal(t, []int{len(f.server.conns), len(f.server.failures)}, []int{1, 0})
	})
}

func TestListener_EndsWhenClientIsClosed(t *testing.T) {
	runWithListener(t, nil, func(t *testing.T, f listenerFixture) {
		f.fetchKey(t.Context(), "key")
		assert.NoError(t, f.rdb.Close())
		time.Sleep(heartbeatInterval)
		synctest.Wait()
		assert.Equal(t, f.listener.sessions[f.rdb].endedAt, time.Now())
		assert.Equal(t, f.fetchAndCheckCached(t.Context(), "key"), false)
	})
}

func TestListener_WrappedClient(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	defer rdb.Close()
	embedding := NewListener(goredis.NewClient(&struct{ *redis.Client }{rdb}), nil, nil)
	assert.True(t, embedding.getPrimary("key") == rdb, "getPrimary did not return the embedded client")

	var failures []error
	opaque := NewListener(goredis.NewClient(struct{ redis.UniversalClient }{rdb}), nil, func(err error) { failures = append(failures, err) })
	f := newFixture(Config{Listener: opaque})
	f.fetchKey(t.Context(), "key")
	f.fetchKey(t.Context(), "key")
	assert.Equal(t, f.isCached("key"), false)
	assert.Equal(t, len(failures), 1)
	assertErrorIs(t, failures[0], rediskit.ErrUnsupported)
}
