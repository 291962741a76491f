// Package redistest runs an in-process Redis server for tests. It is miniredis with the
// commands that this library needs added, and with corrections where miniredis differs from
// real servers.
//
// The added commands include BITFIELD, BITFIELD_RO, HGETEX, HGETDEL, the HPEXPIRE family and
// COMMAND INFO. HINCRBY rejects overflow and non-canonical integers such as "007". All of this
// also applies inside MULTI and scripts.
//
// TTLs decrease only through [Server.FastForward], [Server.SetTime] or [Server.FollowRealTime].
// [Server.LoseNextReply], [Server.Down] and [Server.SetLatency] inject faults.
package redistest

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/rediskit/rediskit/internal/fail"
)

// Server is a running server. It is safe for concurrent use.
type Server struct {
	listener   net.Listener // nil for an in-memory server
	goroutines sync.WaitGroup
	latency    atomic.Int64 // a time.Duration
	runID      string

	backend    *miniredis.Miniredis
	dispatcher *server.Server // backend's command dispatcher

	// mu guards the fields below, and is held while a client's command runs. An added command
	// is therefore atomic even if it runs several backend commands.
	mu      sync.Mutex
	version Version
	clock   clock
	// bypassHook makes interceptCommand pass the next command to miniredis's implementation.
	bypassHook bool
	// effects describes the client command that is running.
	effects commandEffects

	connections      map[*connection]struct{}
	isDown, isClosed bool
	repliesToLose    int

	totalConnections, totalCommands int
}

// Start runs a server on a loopback port until the test ends. It fails the test if it cannot
// listen.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s, err := Run()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Close)
	return s
}

// StartInMemory runs a server that opens no socket, until the test ends. Connect to it with
// [Server.NewClient].
//
// It works inside synctest.Test. There, after [Server.FollowRealTime], time.Sleep expires keys
// and fields without taking real time.
func StartInMemory(tb testing.TB) *Server {
	tb.Helper()
	s, err := newServer()
	if err != nil {
		tb.Fatal(fail.Op("redistest.StartInMemory", "", "", err))
	}
	tb.Cleanup(s.Close)
	return s
}

// Run starts a server on a loopback port outside a test. The caller must close it. Run returns
// an error if it cannot listen.
func Run() (*Server, error) {
	s, err := newServer()
	if err != nil {
		return nil, fail.Op("redistest.Run", "", "", err)
	}
	if s.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		s.Close()
		return nil, fail.Op("redistest.Run", "", "", err)
	}
	s.goroutines.Go(s.acceptConnections)
	return s, nil
}

func newServer() (*Server, error) {
	backend := miniredis.NewMiniRedis()
	// Dial is the only call that starts miniredis without a listener.
	unusedConn, err := backend.Dial()
	if err != nil {
		return nil, err
	}
	s := &Server{
		runID:       newRunID(),
		backend:     backend,
		dispatcher:  backend.Server(),
		clock:       newClock(),
		connections: map[*connection]struct{}{},
	}
	if err := errors.Join(unusedConn.Close(), s.registerHandlers()); err != nil {
		backend.Close()
		return nil, err
	}
	return s, nil
}

// Addr returns the host and port to connect to. For a server from [StartInMemory], it returns a
// placeholder that cannot be dialed.
func (s *Server) Addr() string {
	if s.listener == nil {
		return inMemoryAddr
	}
	return s.listener.Addr().String()
}

// Close stops the server, closes its connections and waits for its goroutines.
func (s *Server) Close() {
	s.mu.Lock()
	s.isClosed = true
	s.disconnectAll()
	s.mu.Unlock()
	if s.listener != nil {
		_ = s.listener.Close() // It fails only on a second Close.
	}
	s.backend.Close() // This unblocks commands such as BLPOP.
	s.goroutines.Wait()
}

// PoseAs makes the server report version v, and reject the commands that v lacks. It may be
// called at any time, for example to simulate a failover to another version.
func (s *Server) PoseAs(v Version) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version = v
}
