// Package servers starts real servers on loopback, as containers or as
// processes. scripts/with-servers chooses which and sets the environment:
//
//	REDISKIT_SERVERS        "containers" or "processes"
//	REDISKIT_SERVERS_DIR    for processes: the directory that contains redis-8.8/bin/redis-server etc.
//	REDISKIT_IMAGE_REDIS_8_8, REDISKIT_IMAGE_VALKEY_9_1, ...  replace the official images
package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Release is a server family and its minor version.
type Release struct{ Family, Version string }

func (r Release) String() string { return r.Family + "-" + r.Version }

// The releases under test.
var (
	Redis88  = Release{"redis", "8.8"}
	Redis86  = Release{"redis", "8.6"}
	Redis74  = Release{"redis", "7.4"}
	Redis72  = Release{"redis", "7.2"}
	Redis62  = Release{"redis", "6.2"}
	Valkey91 = Release{"valkey", "9.1"}

	AllReleases = []Release{Redis88, Redis86, Redis74, Redis72, Redis62, Valkey91}
)

// ErrNoBackend is returned by Start if REDISKIT_SERVERS is neither "containers" nor "processes".
var ErrNoBackend = errors.New("no real servers: run this through make, or set REDISKIT_SERVERS")

// backend runs one server as a container or a process. Its data survives kill, until remove.
type backend interface {
	start() (addr, peerAddr string, err error)
	kill() error
	remove() error
}

// Server is a running server.
type Server struct {
	backend backend

	mu             sync.Mutex
	addr, peerAddr string
}

// Start runs a server on the shared network; see [Network.Start].
func Start(release Release, config ...string) (*Server, error) {
	return Network{}.Start(release, config...)
}

// Start runs a server with the given configuration lines, in Sentinel mode if one of them starts
// with "sentinel". It returns ErrNoBackend, or an error if the server does not start.
func (n Network) Start(release Release, config ...string) (*Server, error) {
	text := "save \"\"\nprotected-mode no\n" + strings.Join(config, "\n") + "\n"
	var flags []string
	if strings.Contains(text, "\nsentinel ") {
		flags = []string{"--sentinel"}
	}
	s := &Server{}
	var err error
	switch os.Getenv("REDISKIT_SERVERS") {
	case "containers":
		s.backend, err = newContainerBackend(n, release, text, flags)
	case "processes":
		s.backend, err = newProcessBackend(release, text, flags)
	default:
		err = ErrNoBackend
	}
	if err != nil {
		return nil, err
	}
	if err := s.Restart(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %v: %w", release, err), s.Close())
	}
	return s, nil
}

// Addr returns the address at which this process reaches the server. A restart may change it.
func (s *Server) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addr
}

// PeerAddr returns the address at which other servers reach it, and which they report to clients.
func (s *Server) PeerAddr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peerAddr
}

// Kill stops the server with SIGKILL.
func (s *Server) Kill() error { return s.backend.kill() }

// Restart starts a killed server with its existing data, and waits up to 30 s for a reply to PING.
func (s *Server) Restart() error {
	addr, peerAddr, err := s.backend.start()
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.addr, s.peerAddr = addr, peerAddr
	s.mu.Unlock()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1})
		err := errors.Join(rdb.Ping(context.Background()).Err(), rdb.Close())
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Close stops the server and deletes its data.
func (s *Server) Close() error { return s.backend.remove() }
