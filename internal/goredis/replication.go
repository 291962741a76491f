package goredis

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
)

// replicaTimeout bounds WAIT, and separately the time spent queued for a connection to run it on.
const replicaTimeout = 2 * time.Second

// advanceOffsetScript returns 0 unless the server's replication ID is ARGV[1]. Otherwise it creates
// and deletes KEYS[1], because WAIT covers the replication stream only up to the last write of its
// own connection. The first DEL exempts SET from maxmemory.
const advanceOffsetScript = `
if not string.find(redis.call('info', 'replication'), 'master_replid:' .. ARGV[1], 1, true) then
  return 0
end
redis.call('del', KEYS[1])
redis.call('set', KEYS[1], '', 'px', '60000')
return redis.call('del', KEYS[1])`

// WaitForReplica returns nil once a replica has every write that the primary of key has applied,
// or if WAIT is denied or missing. It returns an error if no replica acknowledges them within
// replicaTimeout, or if the primary's master_replid is no longer replicationID. temporaryKey must be
// unused and in the slot of key.
func (c *Client) WaitForReplica(ctx context.Context, key, temporaryKey, replicationID string) error {
	primary, err := c.getPrimary(ctx, key)
	if err != nil {
		return Translate(err)
	}
	// WAIT blocks its connection, so leave most of the pool to other calls.
	release, err := waitLimiter.acquire(ctx, poolID{c, c.GetShardAddr(ctx, key)}, max(c.PoolSize/4, 1))
	if err != nil {
		return err
	}
	// go-redis does not interrupt a read when ctx is canceled.
	done := make(chan error, 1)
	go func() {
		defer release()
		// The deadline bounds the reads of a client that has no ReadTimeout.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(c.PoolTimeout, poolTimeoutWithoutReadTimeout))
		defer cancel()
		done <- recoverPanic(func() error {
			if primary == nil {
				// WATCH is the only way to pin a connection to a key's server through an unknown client.
				return c.rdb.Watch(ctx, func(tx *redis.Tx) error { return writeAndWait(ctx, tx, temporaryKey, replicationID) }, temporaryKey)
			}
			conn := primary.Conn()
			defer conn.Close()
			return writeAndWait(ctx, conn, temporaryKey, replicationID)
		})
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err = Translate(err); errors.Is(err, rediskit.ErrDenied) || errors.Is(err, rediskit.ErrUnsupported) {
		return nil
	}
	return err
}

// nodeClient is a client of one server.
type nodeClient interface{ Conn() *redis.Conn }

// getPrimary returns the client of the primary that owns key, or nil for TopologyUnknown.
func (c *Client) getPrimary(ctx context.Context, key string) (nodeClient, error) {
	switch {
	case c.cluster != nil:
		return c.cluster.MasterForKey(ctx, key)
	case c.ring != nil:
		shard, err := c.ring.GetShardClientForKey(key)
		if err == nil && shard != c.getShard(ctx, key) {
			err = errShardDown
		}
		return shard, err
	}
	primary, _ := unwrapAutoPipeliner(c.rdb).(nodeClient)
	return primary, nil
}

// pinnedConn sends all commands on one connection.
type pinnedConn interface {
	Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd
	Wait(ctx context.Context, replicaCount int, timeout time.Duration) *redis.IntCmd
}

func writeAndWait(ctx context.Context, conn pinnedConn, temporaryKey, replicationID string) error {
	hasWritten, err := conn.Eval(ctx, advanceOffsetScript, []string{temporaryKey}, replicationID).Bool()
	if err != nil {
		return err
	}
	if !hasWritten {
		return errors.New("the key's primary has changed")
	}
	replicaCount, err := conn.Wait(ctx, 1, replicaTimeout).Result()
	if err == nil && replicaCount == 0 {
		return fmt.Errorf("no replica acknowledged the write within %v", replicaTimeout)
	}
	return err
}

var waitLimiter = poolLimiter{semaphores: map[poolID]*poolSemaphore{}}

// poolID identifies a connection pool. shardAddr is empty except for a Cluster or Ring.
type poolID struct {
	client    *Client
	shardAddr string
}

// poolLimiter has a semaphore for each connection pool that is in use.
type poolLimiter struct {
	mu         sync.Mutex
	semaphores map[poolID]*poolSemaphore
}

type poolSemaphore struct {
	permits chan struct{}
	// userCount counts the holders and the waiters. It is guarded by poolLimiter.mu.
	userCount int
}

// acquire waits for one of the capacity permits of pool, for at most replicaTimeout.
func (l *poolLimiter) acquire(ctx context.Context, pool poolID, capacity int) (release func(), err error) {
	l.mu.Lock()
	semaphore := l.semaphores[pool]
	if semaphore == nil {
		semaphore = &poolSemaphore{permits: make(chan struct{}, capacity)}
		l.semaphores[pool] = semaphore
	}
	semaphore.userCount++
	l.mu.Unlock()
	removeUser := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if semaphore.userCount--; semaphore.userCount == 0 {
			delete(l.semaphores, pool)
		}
	}
	select {
	case semaphore.permits <- struct{}{}:
		return func() { <-semaphore.permits; removeUser() }, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(replicaTimeout):
		err = fmt.Errorf("no connection for WAIT within %v: %d other calls are waiting for a replica", replicaTimeout, capacity)
	}
	removeUser()
	return nil, err
}
