package model

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/redistest"
)

type cartHandles struct {
	*counter.Cart
	direct redis.UniversalClient
	// isCrossSlot gives each cart its own hash tag, so that Merge uses a transfer.
	isCrossSlot bool
}

func (h cartHandles) getKey(gen generator, keyIndex int) string {
	if h.isCrossSlot {
		return strings.Replace(gen.getKey(keyIndex), "}", fmt.Sprint(keyIndex, "}"), 1)
	}
	return gen.getKey(keyIndex)
}

func (h cartHandles) sampleKey(gen generator) (keyIndex int, key string) {
	keyIndex, _ = gen.sampleKey()
	return keyIndex, h.getKey(gen, keyIndex)
}

func sampleCartItem(gen generator) (itemIndex int, item string) {
	itemIndex = gen.IntN(len(cartItems))
	return itemIndex, cartItems[itemIndex]
}

// newAddCall returns a call of add, which is Add or AddOnce.
func (h cartHandles) newAddCall(gen generator, add func(ctx context.Context, key, item string, qty int64) (int64, error)) (_ call[cartState], keyIndex int) {
	keyIndex, key := h.sampleKey(gen)
	itemIndex, item := sampleCartItem(gen)
	delta := gen.sampleInRange(-2, 4)
	return newAtomicCall(formatArguments(keyIndex, item, delta),
		func(ctx context.Context) (int64, error) { return add(ctx, key, item, delta) },
		func(s *cartState) (int64, error) {
			quantity := max(int64(s.carts[keyIndex].quantities[itemIndex])+delta, 0)
			return quantity, s.carts[keyIndex].setQuantity(itemIndex, quantity)
		}), keyIndex
}

func (h cartHandles) newItemsCall(gen generator, keyIndex int) call[cartState] {
	return newAtomicCall(formatArguments(keyIndex),
		func(ctx context.Context) (counter.Items, error) { return h.Items(ctx, h.getKey(gen, keyIndex)) },
		func(s *cartState) (counter.Items, error) { return s.carts[keyIndex].toItems(), nil })
}

// newDeleteCall returns a call of deleteKey, which deletes a cart.
func (h cartHandles) newDeleteCall(gen generator, deleteKey func(ctx context.Context, key string) error) call[cartState] {
	keyIndex, key := h.sampleKey(gen)
	return newErrorOnlyCall(formatArguments(keyIndex),
		func(ctx context.Context) error { return deleteKey(ctx, key) },
		func(s *cartState) error {
			s.deleteCart(keyIndex)
			return nil
		})
}

// newMergeCall returns one atomic step, or for a transfer the extract step and the apply step.
//
// A merge must return its own overflow. It may add the overflow of an atomic merge that had an unknown
// outcome or took longer than the grace period, and of any transfer, which it may have helped to finish.
func (h cartHandles) newMergeCall(gen generator, source int) call[cartState] {
	const gracePeriod = 100 * time.Millisecond
	destination := 1 - source
	var (
		actualOverflow    counter.Items
		isUnknown, isSlow bool
	)
	// Each step returns "", or the reason why the model does not allow it.
	extractLines := func(s *cartState) string {
		if s.pendingTransfer[source] != 0 {
			return "an earlier transfer is pending"
		}
		transfer := &s.transfers[gen.serial]
		transfer.lines, transfer.isExtracted = s.carts[source].extractLines(h.getKey(gen, destination)), true
		if transfer.lines != (quantities{}) {
			s.pendingTransfer[source] = gen.serial
		}
		return ""
	}
	applyLines := func(s *cartState) (violation string) {
		transfer := &s.transfers[gen.serial]
		if !transfer.isExtracted {
			return "the lines were not extracted"
		}
		overflow := s.carts[destination].addLines(transfer.lines)
		transfer.lines, transfer.isExtracted = quantities{}, false
		if s.pendingTransfer[source] == gen.serial {
			s.pendingTransfer[source] = 0
		}
		for i, item := range cartItems {
			if extra := actualOverflow[item] - int64(overflow[i]); !isUnknown && (extra < 0 || extra > int64(s.sharedOverflow[source][i])) {
				violation = "the overflow is incorrect"
			}
			if isUnknown || isSlow || h.isCrossSlot {
				s.sharedOverflow[source][i] += overflow[i]
			}
		}
		return violation
	}
	c := call[cartState]{arguments: formatArguments(source, destination)}
	if h.isCrossSlot {
		c.steps = []step[cartState]{
			func(s *cartState) (string, error) { return extractLines(s), nil },
			func(s *cartState) (string, error) { return applyLines(s), nil },
		}
	} else {
		c.steps = []step[cartState]{func(s *cartState) (string, error) { return extractLines(s) + applyLines(s), nil }}
	}
	c.run = func(ctx context.Context) (_ []string, err error) {
		start := time.Now()
		actualOverflow, err = h.Merge(ctx, h.getKey(gen, source), h.getKey(gen, destination))
		isUnknown, isSlow = errors.Is(err, rediskit.ErrOutcomeUnknown), time.Since(start) >= gracePeriod
		return nil, err
	}
	return c
}

var cartOperations = map[string]func(cartHandles, generator) call[cartState]{
	"Cart.Add": func(h cartHandles, gen generator) call[cartState] {
		c, _ := h.newAddCall(gen, h.Add)
		return c
	},
	"Cart.AddOnce": func(h cartHandles, gen generator) call[cartState] {
		id, gen := gen.sampleRequest()
		c, keyIndex := h.newAddCall(gen, func(ctx context.Context, key, item string, qty int64) (int64, error) {
			return h.AddOnce(ctx, key, item, qty, id.String())
		})
		return withReceipt(c, id, func(s *cartState) *receipts { return &s.carts[keyIndex].receipts })
	},
	"Cart.Set": func(h cartHandles, gen generator) call[cartState] {
		keyIndex, key := h.sampleKey(gen)
		itemIndex, item := sampleCartItem(gen)
		quantity := gen.sampleInRange(0, cartMaxQuantity+1)
		return newErrorOnlyCall(formatArguments(keyIndex, item, quantity),
			func(ctx context.Context) error { return h.Set(ctx, key, item, quantity) },
			func(s *cartState) error { return s.carts[keyIndex].setQuantity(itemIndex, quantity) })
	},
	"Cart.Remove": func(h cartHandles, gen generator) call[cartState] {
		keyIndex, key := h.sampleKey(gen)
		itemIndex, item := sampleCartItem(gen)
		return newErrorOnlyCall(formatArguments(keyIndex, item),
			func(ctx context.Context) error { return h.Remove(ctx, key, item) },
			func(s *cartState) error { return s.carts[keyIndex].setQuantity(itemIndex, 0) })
	},
	"Cart.Clear": func(h cartHandles, gen generator) call[cartState] { return h.newDeleteCall(gen, h.Clear) },
	"key expiry": func(h cartHandles, gen generator) call[cartState] {
		// An empty cart has a key during a transfer, so the model cannot predict whether it had a TTL.
		return h.newDeleteCall(gen, func(ctx context.Context, key string) error { return assert.GetError(shortenTTL(ctx, h.direct, key, 0)) })
	},
	"Cart.Items": func(h cartHandles, gen generator) call[cartState] { return h.newItemsCall(gen, gen.IntN(keyCount)) },
	"Cart.Merge": func(h cartHandles, gen generator) call[cartState] { return h.newMergeCall(gen, gen.IntN(keyCount)) },
	"interrupted merge": func(h cartHandles, gen generator) call[cartState] {
		// It stops before the apply, delete or cleanup step.
		c, scriptCount := h.newMergeCall(gen, gen.IntN(keyCount)), gen.sampleInRange(2, 4)
		runMerge := c.run
		c.run = func(ctx context.Context) ([]string, error) {
			budget := new(atomic.Int64)
			budget.Store(scriptCount)
			return runMerge(context.WithValue(ctx, scriptBudgetKey{}, budget))
		}
		return c
	},
	"Cart.Checkout": func(h cartHandles, gen generator) call[cartState] {
		keyIndex, key := h.sampleKey(gen)
		order := gen.IntN(cartOrderCount)
		return newAtomicCall(formatArguments(keyIndex, order),
			func(ctx context.Context) (counter.Items, error) { return h.Checkout(ctx, key, getOrderID(order)) },
			func(s *cartState) (counter.Items, error) { return s.carts[keyIndex].openOrder(order) })
	},
	"Cart.CompleteCheckout": func(h cartHandles, gen generator) call[cartState] {
		keyIndex, key := h.sampleKey(gen)
		order := gen.IntN(cartOrderCount)
		return newAtomicCall(formatArguments(keyIndex, order),
			func(ctx context.Context) (string, error) {
				err := h.CompleteCheckout(ctx, key, getOrderID(order))
				if conflict, ok := errors.AsType[*counter.CheckoutConflictError](err); ok {
					return conflict.OrderID + conflict.MergedInto, nil
				}
				return "", err
			},
			func(s *cartState) (string, error) { return s.carts[keyIndex].completeOrder(order) })
	},
}

// newSetupCall adds a line to each cart, and opens two orders for it.
func (h cartHandles) newSetupCall(gen generator) call[cartState] {
	const quantity, orderCount = 3, 2
	return newErrorOnlyCall("",
		func(ctx context.Context) (err error) {
			for keyIndex := range keyCount {
				key := h.getKey(gen, keyIndex)
				err = errors.Join(err, h.Set(ctx, key, cartItems[0], quantity))
				for order := range orderCount {
					err = errors.Join(err, assert.GetError(h.Checkout(ctx, key, getOrderID(order))))
				}
			}
			return err
		},
		func(s *cartState) (err error) {
			for keyIndex := range keyCount {
				err = errors.Join(err, s.carts[keyIndex].setQuantity(0, quantity))
				for order := range orderCount {
					err = errors.Join(err, assert.GetError(s.carts[keyIndex].openOrder(order)))
				}
			}
			return err
		})
}

// scriptBudgetKey is the context key of the number of scripts that a call may still send. Retries
// finish most merges despite the injected faults, so few would otherwise be interrupted.
type scriptBudgetKey struct{}

// scriptBudgetHook fails the scripts of a call that has exhausted its budget.
type scriptBudgetHook struct{}

func (scriptBudgetHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (scriptBudgetHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if exceedsScriptBudget(ctx, cmd) {
			return context.Canceled
		}
		return next(ctx, cmd)
	}
}

func (scriptBudgetHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if exceedsScriptBudget(ctx, cmds[0]) {
			return context.Canceled
		}
		return next(ctx, cmds)
	}
}

func exceedsScriptBudget(ctx context.Context, cmd redis.Cmder) bool {
	budget, hasBudget := ctx.Value(scriptBudgetKey{}).(*atomic.Int64)
	return hasBudget && strings.HasPrefix(cmd.Name(), "eval") && budget.Add(-1) < 0
}

// unknownTopologyClient hides the client's type, so that only keys with one hash tag are written together.
type unknownTopologyClient struct{ redis.UniversalClient }

func newCartSpec(isCrossSlot bool) modelSpec[cartHandles, cartState] {
	return modelSpec[cartHandles, cartState]{
		newHandles: func(rdb, direct redis.UniversalClient) cartHandles {
			if isCrossSlot {
				rdb.AddHook(scriptBudgetHook{})
				if _, isCluster := rdb.(*redis.ClusterClient); !isCluster {
					rdb = unknownTopologyClient{rdb}
				}
			}
			return cartHandles{direct: direct, isCrossSlot: isCrossSlot, Cart: assert.Must(counter.NewCart(rdb,
				counter.WithMaxQuantity(cartMaxQuantity), counter.WithMaxLines(cartMaxLines), counter.WithExpiry(counter.Idle(time.Hour))))}
		},
		operations:         cartOperations,
		useHashTag:         true,
		coalescedOperation: "Cart.Add",
		initialCall:        cartHandles.newSetupCall,
		finalReads: func(h cartHandles, gen generator) []call[cartState] {
			calls := []call[cartState]{h.newItemsCall(gen, 0), h.newItemsCall(gen, 1)}
			// These merges finish any interrupted transfer, so that its lines are read too.
			for source := range keyCount {
				gen.serial = maxSerial + source
				calls = append(calls, h.newMergeCall(gen, source), h.newItemsCall(gen, 1-source))
			}
			return calls
		},
	}
}

// A conflict needs a long sequence of calls on one cart, which few of the concurrent histories have.
func TestCart_CompleteCheckout_MatchesModelOverLongHistories(t *testing.T) {
	defer assert.RecoverMust(t)
	rdb, _ := newProxyTarget(redistest.Start(t).Addr())(t)
	spec := newCartSpec(false)
	handles, names := spec.newHandles(rdb, rdb), spec.listOperations()
	for range 3 {
		names = append(names, "Cart.Add", "Cart.Set", "Cart.Checkout", "Cart.CompleteCheckout")
	}
	for run := range uint64(5 * *rounds) {
		gen := generator{Rand: rand.New(rand.NewPCG(*seed, run)), prefix: fmt.Sprint("{", run, "}"), serial: 1, singleKey: true}
		h := history[cartState]{startTime: time.Now()}
		var state cartState
		for i := range 40 {
			name := names[gen.IntN(len(names))]
			_ = h.record(t.Context(), name, spec.operations[name](handles, gen)) // The model checks the error.
			var isLegal bool
			if isLegal, state = h.events[i].applyToModel(state); !isLegal {
				t.Fatalf("the result of the last call differs from the model:\n%v", &h)
			}
		}
	}
}
