package fieldcache

import (
	"context"
	"errors"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
)

// applyChange calls send, which may change the value or the TTL of fields in each of keys. A nil
// fields means every field. Every write, delete and expiry change goes through here, and may
// have been applied even if send returns an error. It invalidates the local tiers of the client.
// send must return ErrOutcomeUnknown if any of its writes may still be applied later.
func (c *Cache) applyChange(keys, fields []string, send func() error) error {
	err := send()
	if !c.local.registry.IsEmpty() {
		c.local.registry.Invalidate(keys, fields, errors.Is(err, rediskit.ErrOutcomeUnknown))
	}
	return err
}

// callResult is the result of one of several independent calls.
type callResult[R any] struct {
	value R
	err   error
}

// sendOne makes one call with the operation that selectOp returns; see [Cache.withCommands].
func (c *Cache) sendOne[A, R any](ctx context.Context, needsFieldTTL bool, selectOp func(commandSet) (*engine.Op[A, R], error), input engine.Input[A]) (result R, err error) {
	err = c.withCommands(ctx, needsFieldTTL, func(commands commandSet) error {
		op, err := selectOp(commands)
		if err != nil {
			return err
		}
		result, err = op.Do(ctx, c.engine, input)
		return err
	})
	return result, err
}

// sendEach is sendOne for count independent calls, in one round trip to each server. A fallback
// to other commands repeats only the calls that need it.
func (c *Cache) sendEach[A, R any](ctx context.Context, needsFieldTTL bool, selectOp func(commandSet) (*engine.Op[A, R], error), count int, getInput func(i int) engine.Input[A]) []callResult[R] {
	results := make([]callResult[R], count)
	switch count {
	case 0:
		return results
	case 1:
		// Op.Do reuses pooled memory, and Op.DoEach does not.
		results[0].value, results[0].err = c.sendOne(ctx, needsFieldTTL, selectOp, getInput(0))
		return results
	}
	pending := make([]int, count)
	for i := range pending {
		pending[i] = i
	}
	err := c.withCommands(ctx, needsFieldTTL, func(commands commandSet) error {
		op, err := selectOp(commands)
		if err != nil {
			return err
		}
		var (
			stillPending []int
			fallbackErr  error
		)
		err = op.DoEach(ctx, c.engine, len(pending),
			func(i int) engine.Input[A] { return getInput(pending[i]) },
			func(i int, value R, err error) error {
				if needsFallback(err) {
					stillPending, fallbackErr = append(stillPending, pending[i]), err
				} else {
					results[pending[i]] = callResult[R]{value, err}
				}
				return nil
			})
		if err != nil {
			return err
		}
		pending = stillPending
		return fallbackErr
	})
	for _, i := range pending {
		results[i].err = err
	}
	return results
}

// needsFallback reports whether a call that failed with err may succeed with other commands.
func needsFallback(err error) bool {
	return errors.Is(err, errEmulatedValue) || errors.Is(err, rediskit.ErrUnsupported) && !errors.Is(err, rediskit.ErrOutcomeUnknown)
}
