package counter

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// Drain atomically moves the counts of a hash to a batch and passes it to flush. Later adds start
// from zero. It does not call flush if every count is zero. A batch has at most MaxFields counts,
// chosen at random; the rest remain for later calls.
//
// The batch is stored without a TTL until flush returns nil. Until then every Drain of key, in any
// process, passes the same batch with the same batchID. Record batchID in the same transaction as
// the counts, and skip one that is already recorded: no count is then lost or duplicated, unless
// Redis reverts to an earlier state. To prevent that in a failover, Drain waits until a replica has
// the batch, if the primary has a connected replica and permits INFO and WAIT.
//
// It returns the error of flush, ErrInvalid if flush is nil, an error if no replica acknowledges
// the batch within two seconds, and a [*ValueError] for a value that is not an integer, which
// leaves the hash unchanged. It is safe to repeat after any error.
func (h *Hash) Drain(ctx context.Context, key string, flush func(ctx context.Context, batchID string, counts map[string]int64) error) (err error) {
	ctx, span := h.engine.Start(ctx, "counter.Drain", key, "")
	defer span.End(&err)
	if flush == nil {
		return fail.Invalid("flush is nil")
	}
	if err := engine.CheckSize(key, key, key); err != nil { // batchKey contains key up to twice.
		return err
	}
	batchKey := engine.ColocatedKey(key, "drain", engine.ComputeDigest(key, "batch"))
	batch, err := openBatchOp.Do(ctx, h.engine, engine.Input[batchArgs]{Key: key, Args: batchArgs{batchKey, rand.Text()}})
	if err != nil || batch.id == "" {
		span.Field = getFailedField(err)
		return err
	}
	if batch.replicationID != "" {
		// A promoted replica that lacks the batch would return its counts under a second id.
		if err := h.engine.WaitForReplica(ctx, key, batch.replicationID); err != nil {
			return fmt.Errorf("replicating the batch before flush: %w", err)
		}
	}
	if err := flush(ctx, batch.id, batch.counts); err != nil {
		return err
	}
	_, err = closeBatchOp.Do(ctx, h.engine, engine.Input[batchArgs]{Key: key, Args: batchArgs{batchKey, batch.id}})
	return err
}

type batchArgs struct{ batchKey, batchID string }

// drainedBatch is the zero value if the hash had no counts.
type drainedBatch struct {
	id     string
	counts map[string]int64
	// replicationID is the primary's master_replid, or "" if it reported no connected replica.
	replicationID string
}

// openBatchOp is a Write, not Idempotent: a delayed duplicate would create a second batch with an
// id that the consumer has already recorded, and its counts would be skipped.
var openBatchOp = &engine.Op[batchArgs, drainedBatch]{
	Script: script.Declare(script.Definition{
		Name: "counter/drain_open", Files: luaFiles,
		Source:      script.Source{Includes: []string{"lib/integer", "lib/join"}, File: "hash/drain_open"},
		Params:      []script.Param{script.Key, script.Key, script.Arg, script.Arg},
		ResultCount: 2,
	}),
	Bulk: true,
	Encode: func(r *engine.Request, in engine.Input[batchArgs]) {
		r.Keys(in.Key, in.Args.batchKey).Args(in.Args.batchID, MaxFields)
	},
	Decode: func(reply engine.Reply, _ engine.Input[batchArgs]) (drainedBatch, error) {
		if reply.Rejection != "" {
			return drainedBatch{}, decodeValueError(reply)
		}
		if _, err := engine.AsList(reply.Value, 2); err != nil || reply.Detail(0) == "" {
			return drainedBatch{}, err
		}
		batch, err := parseBatch(reply.Detail(0))
		batch.replicationID = reply.Detail(1)
		return batch, err
	},
}

var closeBatchOp = &engine.Op[batchArgs, any]{
	Script: script.Declare(script.Definition{
		Name: "counter/drain_close", Files: luaFiles,
		Source: script.Source{File: "hash/drain_close"},
		Params: []script.Param{script.Key, script.Key, script.Arg},
	}),
	Kind: engine.Idempotent, Bulk: true,
	Encode: func(r *engine.Request, in engine.Input[batchArgs]) {
		r.Keys(in.Key, in.Args.batchKey).Args(in.Args.batchID)
	},
	Decode: engine.DecodeValue[batchArgs, any],
}

var errMalformedBatch = fail.With(rediskit.ErrCorrupt, "the pending batch is malformed")

// parseBatch parses the format that lua/hash/drain_open.lua describes.
func parseBatch(text string) (drainedBatch, error) {
	decoder := newRecordDecoder(text)
	id := decoder.readString()
	counts, err := decoder.readItems()
	if err != nil || id == "" {
		return drainedBatch{}, errMalformedBatch
	}
	return drainedBatch{id: id, counts: counts}, nil
}
