package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/rediskit/rediskit/internal/batchqueue"
	"github.com/rediskit/rediskit/internal/goredis"
)

// MaxBatchCalls is the largest number of Do calls in one batch, and so in one coalesced command.
const MaxBatchCalls = 512

const (
	maxBatchBytes = 1 << 20
	// Above callersPerPartition callers, overlapping the client's work with the server's gains more
	// than another batch's system calls cost. The queues of several shards already overlap.
	callersPerPartition, callersPerShardPartition = 12, 100
	minInFlight, maxInFlight, maxExtraInFlight    = 2, 32, 8

	// The bulk queue's limits keep its work well below the read timeout, which covers all
	// replies of a batch and the commands of other connections that the server runs first.
	maxBulkCalls, maxBulkInFlight, maxBulkExtraInFlight = 32, 8, 2
	bulkServiceTime                                     = 250 * time.Millisecond

	// maxUnbatchedCalls bounds the unbatched calls inside go-redis, whose callers may all have
	// returned. An AutoPipeliner would queue them without limit.
	maxUnbatchedCalls = 1024
)

// pipelineKind separates calls that cannot share a pipeline: a pipeline goes to one server,
// and is atomic or not as a whole.
type pipelineKind uint8

const (
	plainPipeline pipelineKind = iota
	transactionPipeline
	replicaPipeline
	pipelineKindCount
)

type queue = batchqueue.Queue[*attempt]

// server has the queues of one Redis server, so that a stalled shard delays no other.
type server struct {
	// bulk is for calls that are large or grow with the stored data, so that they delay no
	// call in regular.
	regular, bulk [pipelineKindCount]*queue
	// These send each call in its own round trip.
	unbatched, unbatchedBulk *queue
	// cachedScripts contains each *script.Script that the server has run. Others are sent
	// with EVAL, because a NOSCRIPT reply costs a round trip and is traced as an error.
	cachedScripts sync.Map
}

func (e *engine) newServer() *server {
	// Batches beyond the pool size would wait inside go-redis, where no call can be added or removed.
	poolSize := cmp.Or(e.client.PoolSize, maxInFlight)
	regular := batchqueue.Config{
		MinInFlight: minInFlight, MaxInFlight: min(poolSize, maxInFlight), MaxExtraInFlight: maxExtraInFlight,
		CallersPerPartition: callersPerPartition, MaxItems: MaxBatchCalls, MaxBytes: maxBatchBytes, QueueTimeout: e.client.PoolTimeout,
	}
	bulk := regular
	bulk.MaxInFlight, bulk.MaxExtraInFlight = max(min(poolSize/2, maxBulkInFlight), 1), min(poolSize/4, maxBulkExtraInFlight)
	bulk.MaxItems, bulk.TargetServiceTime = maxBulkCalls, bulkServiceTime
	if e.client.Topology != goredis.TopologySingleAddr {
		regular.CallersPerPartition = callersPerShardPartition
	}
	unbatched := batchqueue.Config{
		MinInFlight: maxUnbatchedCalls, MaxInFlight: maxUnbatchedCalls, MaxExtraInFlight: maxExtraInFlight,
		CallersPerPartition: 1, MaxItems: 1, QueueTimeout: e.client.PoolTimeout,
	}
	unbatchedBulk := bulk
	unbatchedBulk.MinInFlight, unbatchedBulk.MaxItems = bulk.MaxInFlight, 1
	s := &server{unbatched: batchqueue.New(unbatched, e.sendBatch), unbatchedBulk: batchqueue.New(unbatchedBulk, e.sendBatch)}
	for kind := range pipelineKindCount {
		s.regular[kind], s.bulk[kind] = batchqueue.New(regular, e.sendBatch), batchqueue.New(bulk, e.sendBatch)
	}
	return s
}

// getServer returns the server that owns key, or defaultServer if that is unknown.
func (e *engine) getServer(ctx context.Context, key string) *server {
	addr := e.client.GetShardAddr(ctx, key)
	if addr == "" {
		return e.defaultServer
	}
	value, found := e.shards.Load(addr)
	if !found {
		if value, found = e.shards.LoadOrStore(addr, e.newServer()); !found {
			e.deleteServerAfterRemoval(ctx, key, addr)
		}
	}
	return value.(*server) //nolint:errcheck // shards contains no other type.
}

// deleteServerAfterRemoval frees the queues at addr once go-redis has dropped the shard of key.
func (e *engine) deleteServerAfterRemoval(ctx context.Context, key, addr string) {
	weakEngine := weak.Make(e) // A strong reference would keep the shard reachable.
	e.client.AddShardCleanup(ctx, key, func() {
		if e := weakEngine.Value(); e != nil {
			e.shards.Delete(addr)
		}
	})
}

// enqueue passes a to its queue, and returns as [batchqueue.Queue.Do] does.
func (h *Handle) enqueue(a *attempt) (batchqueue.Status, time.Time) {
	if trace := h.getTrace(a.ctx); trace != nil {
		trace.startAttempt()
		defer trace.endAttempt()
	}
	if len(a.calls) > 1 {
		q, size := h.selectCommonQueue(a)
		return q.Do(a.ctx, a, size)
	}
	c := a.calls[0]
	c.retry.server = h.getServer(a.ctx, c.request.key)
	return h.selectQueue(c).Do(a.ctx, a, c.request.size)
}

// selectQueue returns the queue for a call whose retry.server is set.
func (h *Handle) selectQueue(c *call) *queue {
	s := c.retry.server
	isShardUnknown := s == h.defaultServer && h.client.Topology != goredis.TopologySingleAddr
	isUnbatched := h.settings.Unbatched || isShardUnknown || h.needsOwnPipeline(c)
	isBulk := c.request.bulk || c.request.size >= largeCallBytes
	kind := plainPipeline
	if c.request.atomic {
		kind = transactionPipeline
	} else if c.request.kind == Read && h.client.ReadsReplicas {
		kind = replicaPipeline
	}
	switch {
	case isBulk && isUnbatched:
		return s.unbatchedBulk
	case isBulk:
		return s.bulk[kind]
	case isUnbatched || h.client.DisableBatching:
		return s.unbatched
	}
	return s.regular[kind]
}

// selectCommonQueue returns the queue for the calls of a DoEach, and their size. They are
// batched with other callers' calls only if size < largeCallBytes and all belong in one queue.
func (h *Handle) selectCommonQueue(a *attempt) (q *queue, size int) {
	// A queue counts an attempt as one item, so each call counts as at least this many bytes.
	const minCallBytes = maxBatchBytes / MaxBatchCalls
	isBatchable := len(a.calls)*minCallBytes < largeCallBytes
	for _, c := range a.calls {
		// go-redis routes an unbatched pipeline, so then only cachedScripts needs the server.
		if isBatchable || c.request.script != nil {
			c.retry.server = h.getServer(a.ctx, c.request.key)
		}
		size += max(c.request.size, minCallBytes)
	}
	if size >= largeCallBytes {
		return h.defaultServer.unbatched, 0
	}
	q = h.selectQueue(a.calls[0])
	if slices.ContainsFunc(a.calls[1:], func(c *call) bool { return h.selectQueue(c) != q }) {
		return h.defaultServer.unbatched, 0
	}
	return q, size
}

// needsOwnPipeline reports whether c could be misrouted or misreported in a pipeline with other calls.
func (e *engine) needsOwnPipeline(c *call) bool {
	return c.request.atomic && (c.retry.noCoalesce || !e.canShareTransaction()) ||
		!e.client.CanPipeline(c.request.key) || e.isReplicaReadRetry(c)
}

// isReplicaReadRetry reports the retry of a read that may have gone to a failed replica. Only
// go-redis can select another replica, and only if every command in the pipeline allows a resend.
func (e *engine) isReplicaReadRetry(c *call) bool {
	return c.request.kind == Read && c.retry.failureCount > 0 && e.client.ReadsReplicas
}
