package model

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// drainState is the model of one counter and its pending batch.
type drainState struct {
	count, batch int64
	// batchID is recorded from the first Drain that receives the batch.
	batchID string
	// deletedIDs concatenates the ids of deleted batches, which must never be passed to flush again.
	deletedIDs string
}

// newDrainCall has two steps: creating or finding the batch, and deleting it after flush.
func newDrainCall(h *counter.Hash, gen generator, flushFails bool) call[drainState] {
	var id string
	errFlush := errors.New("the flush failed")
	run := func(ctx context.Context) ([]string, error) {
		var count int64
		err := h.Drain(ctx, gen.getKey(0), func(_ context.Context, batchID string, counts map[string]int64) error {
			id, count = batchID, counts["f"]
			if flushFails {
				return errFlush
			}
			return nil
		})
		switch {
		case err == nil || errors.Is(err, errFlush):
			return []string{fmt.Sprint(count, id), ""}, nil
		case id != "":
			// flush received the batch, and the deletion has an unknown outcome.
			return nil, rediskit.ErrOutcomeUnknown
		}
		return nil, err
	}
	openBatch := func(s *drainState) (string, error) {
		if s.batch == 0 {
			s.count, s.batch = 0, s.count
		}
		if s.batch != 0 && s.batchID == "" && !strings.Contains(s.deletedIDs, id) {
			s.batchID = id
		}
		if s.batch != 0 && s.batchID == "" {
			return "a batch with a new id", nil
		}
		return fmt.Sprint(s.batch, s.batchID), nil
	}
	closeBatch := func(s *drainState) (string, error) {
		if !flushFails && id != "" && s.batchID == id {
			s.batch, s.batchID, s.deletedIDs = 0, "", s.deletedIDs+id
		}
		if !flushFails && id != "" && !strings.Contains(s.deletedIDs, id) {
			return "the batch does not exist yet", nil
		}
		return "", nil
	}
	return call[drainState]{arguments: formatArguments("flush fails:", flushFails), run: run, steps: []step[drainState]{openBatch, closeBatch}}
}

var drainSpec = modelSpec[*counter.Hash, drainState]{
	newHandles: func(rdb, _ redis.UniversalClient) *counter.Hash { return assert.Must(counter.New(rdb)) },
	finalReads: func(h *counter.Hash, gen generator) []call[drainState] {
		return []call[drainState]{newDrainCall(h, gen, false), newDrainCall(h, gen, false), newDrainCall(h, gen, false)}
	},
	operations: map[string]func(*counter.Hash, generator) call[drainState]{
		"Hash.Add": func(h *counter.Hash, gen generator) call[drainState] {
			delta := gen.sampleInRange(-3, 5)
			return newAtomicCall(formatArguments(delta),
				func(ctx context.Context) (int64, error) { return h.Add(ctx, gen.getKey(0), "f", delta) },
				func(s *drainState) (int64, error) {
					s.count += delta
					return s.count, nil
				})
		},
		"Hash.Drain": func(h *counter.Hash, gen generator) call[drainState] { return newDrainCall(h, gen, gen.sampleOneIn(3)) },
	},
}
