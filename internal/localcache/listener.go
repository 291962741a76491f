package localcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
)

const (
	// maxConnectWait is how long reads wait for the first connection to a primary, so that
	// they can be cached.
	maxConnectWait = 250 * time.Millisecond

	minReconnectDelay, maxReconnectDelay = 100 * time.Millisecond, 10 * time.Second
)

// Listener keeps one session for each primary that is in use. Reads start the sessions,
// so nothing reconnects to a server that was removed from the deployment.
type Listener struct {
	client     *goredis.Client
	getPrimary func(key string) *redis.Client // nil if the client does not expose its servers
	prefixes   []string
	onFailure  func(error)
	// NewStore sets index and epoch.
	index *keyIndex
	epoch time.Time

	reportUnsupported sync.Once

	mu       sync.Mutex
	sessions map[*redis.Client]*session // the latest of each primary; it may have ended
	isClosed bool
}

// NewListener returns a Listener for the keys that start with one of prefixes, or for all
// keys if there are none. It does no I/O. onFailure is called, on any goroutine, with the
// reason each time that a session fails to start or ends, except through Shutdown.
func NewListener(client *goredis.Client, prefixes []string, onFailure func(error)) *Listener {
	if len(prefixes) == 0 {
		prefixes = []string{""}
	}
	// Redis rejects overlapping prefixes. After sorting, a prefix directly precedes those that it covers.
	var disjoint []string
	for _, prefix := range slices.Sorted(slices.Values(prefixes)) {
		if len(disjoint) == 0 || !strings.HasPrefix(prefix, disjoint[len(disjoint)-1]) {
			disjoint = append(disjoint, prefix)
		}
	}
	return &Listener{client: client, getPrimary: client.NewPrimaryRouter(), prefixes: disjoint, onFailure: onFailure, sessions: map[*redis.Client]*session{}}
}

// getSessions returns, for each key, the live session that tracks it, or nil. l may be nil.
func (l *Listener) getSessions(ctx context.Context, keys []string) []*session {
	sessions := make([]*session, len(keys))
	if l == nil {
		return sessions
	}
	if l.getPrimary == nil {
		var isFirst bool
		if l.reportUnsupported.Do(func() { isFirst = true }); isFirst {
			l.onFailure(fail.With(rediskit.ErrUnsupported, "the client must be a go-redis Client, ClusterClient or Ring, or embed one"))
		}
		return sessions
	}
	for i, key := range keys {
		if slices.ContainsFunc(l.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			sessions[i] = l.getOrStartSession(l.getPrimary(key))
		}
	}
	for i, s := range sessions {
		if s != nil && !s.isAlive(time.Since(l.epoch)) && !l.waitForConnect(ctx, s) {
			sessions[i] = nil
		}
	}
	return sessions
}

// waitForConnect reports whether s is alive after a wait that leaves at least half of ctx's time for the read.
func (l *Listener) waitForConnect(ctx context.Context, s *session) bool {
	timeout := time.Until(s.waitDeadline)
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, deadline.Sub(s.startedAt)/2-time.Since(s.startedAt))
	}
	if timeout > 0 {
		select {
		case <-s.connected:
		case <-s.done:
		case <-ctx.Done():
		case <-time.After(timeout):
		}
	}
	return s.isAlive(time.Since(l.epoch))
}

func (l *Listener) getOrStartSession(primary *redis.Client) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	if primary == nil || l.isClosed {
		return nil
	}
	now, previous := time.Now(), l.sessions[primary]
	if previous != nil && (previous.endedAt.IsZero() || now.Sub(previous.endedAt) < previous.reconnectDelay) {
		return previous
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	s := &session{
		listener: l, primary: primary, cancel: cancel, startedAt: now, reconnectDelay: minReconnectDelay,
		connected: make(chan struct{}), done: make(chan struct{}),
	}
	if previous == nil {
		s.waitDeadline = now.Add(maxConnectWait)
	} else if previous.endedAt.Sub(previous.startedAt) < maxReconnectDelay {
		s.reconnectDelay = min(2*previous.reconnectDelay, maxReconnectDelay)
	}
	// Delete the sessions of the primaries that no read has used since their session ended.
	maps.DeleteFunc(l.sessions, func(_ *redis.Client, old *session) bool {
		return !old.endedAt.IsZero() && now.Sub(old.endedAt) > 2*maxReconnectDelay
	})
	l.sessions[primary] = s
	go func() {
		defer close(s.done)
		err := s.run(ctx)
		l.mu.Lock()
		s.endedAt = time.Now()
		isClosed := l.isClosed
		l.mu.Unlock()
		if !isClosed && !errors.Is(err, redis.ErrClosed) {
			l.client.ReloadTopology(ctx)
			l.onFailure(fmt.Errorf("invalidation listener for %s: %w", primary.Options().Addr, err))
		}
	}()
	return s
}

// Shutdown closes all sessions, after which the Store serves nothing. It waits for their
// goroutines, and returns ctx's error if ctx ends first. It may be called more than once.
func (l *Listener) Shutdown(ctx context.Context) error {
	l.mu.Lock()
	l.isClosed = true
	sessions := slices.Collect(maps.Values(l.sessions))
	l.mu.Unlock()
	for _, s := range sessions {
		s.stop(redis.ErrClosed)
	}
	for _, s := range sessions {
		select {
		case <-s.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
