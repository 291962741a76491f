package redistest

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// inMemoryAddr has port 0, so dialing it fails. It is an IP address because redis.NewClient
	// resolves a host name through DNS even if there is a custom Dialer.
	inMemoryAddr = "127.0.0.1:0"
	// inMemoryPoolSize is large so that no command waits for a connection. go-redis times that wait
	// with timers from a global sync.Pool, and reusing one outside its synctest bubble is fatal.
	inMemoryPoolSize = 1024
)

// NewClient returns a client of s that is closed when the test ends. It has go-redis's default
// timeouts and retries. To reach an in-memory server with other options, create a client with
// [Server.Addr] and this client's Options().Dialer.
func (s *Server) NewClient(tb testing.TB) *redis.Client {
	options := &redis.Options{
		Addr: s.Addr(),
		// The server lacks maintenance notifications, and go-redis would log that for each client.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if s.listener == nil {
		options.Dialer, options.PoolSize = s.dialInMemory, inMemoryPoolSize
	}
	client := redis.NewClient(options)
	tb.Cleanup(func() {
		_ = client.Close() // It fails only if the test has closed the client.
		if s.listener == nil && isClockFake() {
			// Close can leave a background command, such as a feature probe, in go-redis's retry
			// backoff. A bubble's clock stops when its test ends, so that would be a deadlock.
			time.Sleep(5 * time.Second)
		}
	})
	return client
}

// isClockFake reports whether the caller is in a synctest bubble, where a sleep is exact.
func isClockFake() bool {
	const duration = time.Millisecond + time.Nanosecond
	start := time.Now()
	time.Sleep(duration)
	return time.Since(start) == duration
}

func (s *Server) dialInMemory(context.Context, string, string) (net.Conn, error) {
	clientEnd, serverEnd := net.Pipe()
	c := s.addConnection(serverEnd)
	if c == nil {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: syscall.ECONNREFUSED}
	}
	return &inMemoryConn{Conn: clientEnd, peer: c}, nil
}

// inMemoryConn is the client's end of a net.Pipe. It reports a disconnection as a TCP socket
// does, so that go-redis discards and retries in the same cases with either transport.
type inMemoryConn struct {
	net.Conn
	peer *connection
}

// Read implements net.Conn.
func (c *inMemoryConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = &net.OpError{Op: "read", Net: "pipe", Err: net.ErrClosed}
	}
	return n, err
}

// Write implements net.Conn. A write to a closed pipe is discarded; the next Read fails.
func (c *inMemoryConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, io.ErrClosedPipe) {
		return len(p), nil
	}
	return n, err
}

// SetReadDeadline implements net.Conn. It ignores a closed pipe, which the next Read reports.
func (c *inMemoryConn) SetReadDeadline(deadline time.Time) error {
	_ = c.Conn.SetReadDeadline(deadline)
	return nil
}

// SetWriteDeadline implements net.Conn. It ignores a closed pipe, which the next Read reports.
func (c *inMemoryConn) SetWriteDeadline(deadline time.Time) error {
	_ = c.Conn.SetWriteDeadline(deadline)
	return nil
}

// SyscallConn implements syscall.Conn, through which go-redis checks a pooled connection before
// reusing it. Without it, the first write after [Server.Up] would use a closed connection, and
// its outcome would be unknown.
func (c *inMemoryConn) SyscallConn() (syscall.RawConn, error) {
	if c.peer.isDisconnected() {
		return nil, io.EOF
	}
	return noopRawConn{}, nil
}

// noopRawConn has no file descriptor, so it never runs a callback.
type noopRawConn struct{}

func (noopRawConn) Control(func(uintptr)) error    { return nil }
func (noopRawConn) Read(func(uintptr) bool) error  { return nil }
func (noopRawConn) Write(func(uintptr) bool) error { return nil }
