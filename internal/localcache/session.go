package localcache

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/goredis"
)

const (
	heartbeatInterval = time.Second
	// heartbeatTimeout is how long a session counts as alive after it sent a PING that got
	// a reply. It bounds the staleness that a silent connection can cause.
	heartbeatTimeout = 3 * time.Second
	connectTimeout   = 5 * time.Second
)

var errHeartbeatTimeout = fmt.Errorf("no reply within the timeout (%v to connect, %v for a heartbeat)", connectTimeout, heartbeatTimeout)

// session is the lifetime of one tracking connection. An entry is valid only while the
// session that was alive when its read began is still alive.
type session struct {
	listener *Listener
	primary  *redis.Client
	cancel   context.CancelCauseFunc
	// aliveUntil is relative to Listener.epoch. It is 0 before the first PONG, and -1 after stop.
	aliveUntil atomic.Int64
	// connected is closed at the first PONG, and done when the session's goroutines have ended.
	connected, done chan struct{}

	// node sends commands to primary without following redirects. It is set before the first
	// PONG, and only on a Cluster. probeKey is the key that primary most recently confirmed.
	node     *engine.Handle
	probeKey atomic.Pointer[string]

	// Reads wait for connected until waitDeadline.
	startedAt, waitDeadline time.Time
	// The next session may start reconnectDelay after endedAt, which Listener.mu guards.
	endedAt        time.Time
	reconnectDelay time.Duration
}

func (s *session) isAlive(now time.Duration) bool { return int64(now) < s.aliveUntil.Load() }

// stop invalidates the session's entries and closes its connection. The first cause is kept.
func (s *session) stop(cause error) {
	s.aliveUntil.Store(-1)
	s.cancel(cause)
}

// run returns the reason why the session ended.
func (s *session) run(ctx context.Context) error {
	watchdog := time.AfterFunc(connectTimeout, func() { s.stop(errHeartbeatTimeout) })
	defer watchdog.Stop()
	conn, err := goredis.DialTracking(ctx, s.primary, s.listener.prefixes, s.listener.index)
	if err != nil {
		s.stop(err)
		return context.Cause(ctx)
	}
	defer conn.Close()
	pongs := make(chan struct{}, 1)
	var reader sync.WaitGroup
	reader.Go(func() {
		for ctx.Err() == nil {
			if err := conn.ReceivePong(ctx); err != nil {
				s.stop(err)
				return
			}
			select {
			case pongs <- struct{}{}:
			case <-ctx.Done():
			}
		}
	})
	s.stop(s.runHeartbeat(ctx, conn, pongs, watchdog))
	reader.Wait()
	return context.Cause(ctx)
}

// runHeartbeat extends aliveUntil for each PONG. The server writes invalidations and replies
// in order, so a PONG also proves that the earlier invalidations have been applied.
func (s *session) runHeartbeat(ctx context.Context, conn *goredis.TrackingConn, pongs <-chan struct{}, watchdog *time.Timer) (err error) {
	if s.listener.client.Topology == goredis.TopologyCluster {
		if s.node, err = engine.NewHandle(s.primary, engine.DefaultSettings()); err != nil {
			return err
		}
	}
	for sentAt := time.Now(); ; { // DialTracking sent the first PING.
		select {
		case <-pongs:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := conn.CheckPrimary(ctx); err != nil {
			return err
		}
		// After a failover or in a minority partition, the node replies MOVED or CLUSTERDOWN.
		if key := s.probeKey.Load(); key != nil {
			if _, err := keyExistsOp.Do(ctx, s.node, engine.PlainInput{Key: *key}); err != nil {
				return err
			}
		}
		deadline, previous := sentAt.Add(heartbeatTimeout), s.aliveUntil.Load()
		if previous < 0 || !s.aliveUntil.CompareAndSwap(previous, int64(deadline.Sub(s.listener.epoch))) {
			return nil // stop has been called, and sets the cause.
		}
		if previous == 0 {
			close(s.connected)
		}
		watchdog.Reset(time.Until(deadline))
		select {
		case <-time.After(time.Until(sentAt.Add(heartbeatInterval))):
		case <-ctx.Done():
			return ctx.Err()
		}
		sentAt = time.Now()
		if err := conn.SendPing(ctx); err != nil {
			return err
		}
	}
}

var keyExistsOp = &engine.Op[engine.NoArgs, bool]{
	Kind: engine.Read, Coalesce: engine.CoalesceIdentical,
	Encode: func(r *engine.Request, in engine.PlainInput) { r.Args("pttl", in.Key) },
	Decode: func(reply engine.Reply, _ engine.PlainInput) (bool, error) {
		millis, err := engine.As[int64](reply.Value)
		return millis != -2, err
	},
}

// startOwnerChecks checks, in the background, whether each Cluster session's node has its
// keys. A read follows MOVED and ASK, so it may be served by a node that sessions[i] does
// not track. If the node has keys[i], a later migration invalidates the key there. The
// returned function waits for the check of keys[i], and is true for other topologies.
func startOwnerChecks(ctx context.Context, keys []string, sessions []*session) (isTracked func(i int) bool) {
	indexesBySession := map[*session][]int{}
	for i, s := range sessions {
		if s != nil && s.node != nil {
			indexesBySession[s] = append(indexesBySession[s], i)
		}
	}
	if len(indexesBySession) == 0 {
		return func(int) bool { return true }
	}
	var checks sync.WaitGroup
	exists := make([]bool, len(keys))
	for s, indexes := range indexesBySession {
		checks.Go(func() {
			// After an error, exists stays false.
			_ = keyExistsOp.DoEach(ctx, s.node, len(indexes),
				func(j int) engine.PlainInput { return engine.PlainInput{Key: keys[indexes[j]]} },
				func(j int, found bool, err error) error {
					if exists[indexes[j]] = found && err == nil; exists[indexes[j]] {
						s.probeKey.Store(new(keys[indexes[j]]))
					}
					return nil
				})
		})
	}
	return func(i int) bool {
		checks.Wait()
		return exists[i]
	}
}
