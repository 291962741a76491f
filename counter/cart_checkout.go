package counter

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

var (
	cartCheckoutScript = script.Declare(script.Definition{
		Name: "counter/cart_checkout", Files: luaFiles,
		Source: script.Source{File: "cart/checkout", Includes: []string{
			"lib/integer", "lib/join", "cart/constants", "cart/encode", "cart/parse_quantity", "cart/read_lines",
		}},
		Params: []script.Param{script.Key, script.Key, script.Key, script.Arg},
	})
	cartCompleteScript = script.Declare(script.Definition{
		Name: "counter/cart_complete", Files: luaFiles,
		Source: script.Source{File: "cart/complete", Includes: []string{
			"lib/integer", "lib/expiry", "lib/join", "cart/settings", "cart/constants", "cart/line", "cart/encode", "cart/decode",
			"cart/parse_quantity", "cart/read_values", "cart/record_completion", "cart/legacy_v1_snapshot",
		}},
		Params:         []script.Param{script.Key, script.Key, script.Key, script.Arg},
		SharedArgCount: cartSettingCount,
	})
)

// CheckoutConflictError reports an order that can never be completed, because another order or a
// Merge has removed some of its units since its Checkout. It matches ErrExists.
type CheckoutConflictError struct {
	// OrderID is the order that was completed first. It is empty if a Merge removed the units.
	OrderID string
	// MergedInto is the destination key of that Merge. It is empty if OrderID is set.
	MergedInto string
}

// Error implements error.
func (e *CheckoutConflictError) Error() string {
	if e.OrderID == "" {
		return fmt.Sprintf("the order's items were merged into the cart %q", rediskit.Shorten(e.MergedInto))
	}
	return fmt.Sprintf("the order's items were already sold in the order %q", rediskit.Shorten(e.OrderID))
}

// Unwrap returns ErrExists.
func (e *CheckoutConflictError) Unwrap() error { return rediskit.ErrExists }

// Checkout stores a snapshot of the cart for an order and returns it, without changing the cart.
// For seven days, the same orderID returns the same snapshot. It reserves nothing, so an abandoned
// order blocks no other order.
//
// It returns ErrNotFound for an empty cart, ErrInvalid for an empty orderID, a [*ValueError] for a line
// that is not an integer, and ErrWrongType for a key that is not a hash. It is safe to retry after any error.
func (c *Cart) Checkout(ctx context.Context, key, orderID string) (Items, error) {
	return c.runOrderOp(ctx, "counter.Cart.Checkout", c.checkoutOp, key, orderID)
}

// CompleteCheckout removes an order's units from the cart. It is idempotent. Units that were added
// after the Checkout remain. Units that have since been removed or have expired are skipped.
//
// It returns a [*CheckoutConflictError] if another completed order or a Merge has removed any of the
// same units, ErrNotFound if the order is unknown, expired or evicted, and otherwise Checkout's errors.
func (c *Cart) CompleteCheckout(ctx context.Context, key, orderID string) error {
	_, err := c.runOrderOp(ctx, "counter.Cart.CompleteCheckout", c.completeOp, key, orderID)
	return err
}

type orderArgs struct{ orderID string }

// runOrderOp validates the arguments of the public method called name, and runs op.
func (c *Cart) runOrderOp[R any](ctx context.Context, name string, op *engine.Op[orderArgs, R], key, orderID string) (result R, err error) {
	ctx, span := c.engine.Start(ctx, name, key, "")
	defer span.End(&err)
	if orderID == "" {
		return result, fail.Invalid("orderID must not be empty")
	}
	if err := cmp.Or(checkCartKeySize(key), engine.CheckSize(orderID)); err != nil {
		return result, err
	}
	result, err = c.runOp(ctx, op, engine.Input[orderArgs]{Key: key, Args: orderArgs{orderID}})
	if err != nil {
		span.Field = getFailedField(err)
	}
	return result, err
}

func (c *Cart) newCheckoutOp() *engine.Op[orderArgs, Items] {
	return &engine.Op[orderArgs, Items]{
		Script: cartCheckoutScript, Bulk: true,
		Encode: func(r *engine.Request, in engine.Input[orderArgs]) {
			newLogID := rand.Text()
			r.Keys(in.Key, getCheckoutLogKey(in.Key), getSnapshotKey(in.Key, in.Args.orderID)).Args(newLogID)
		},
		Decode: func(reply engine.Reply, _ engine.Input[orderArgs]) (Items, error) {
			if err := c.decodeRejection(reply, 0); err != nil {
				return nil, err
			}
			snapshot, err := engine.As[string](reply.Value)
			if err != nil {
				return nil, err
			}
			if snapshot == "" {
				return nil, fail.With(rediskit.ErrNotFound, "the cart is empty")
			}
			decoder := newRecordDecoder(snapshot)
			for range recordHeaderLength {
				decoder.readString() // Only the scripts use the header.
			}
			return decoder.readItems()
		},
	}
}

func (c *Cart) newCompleteCheckoutOp() *engine.Op[orderArgs, engine.NoArgs] {
	return &engine.Op[orderArgs, engine.NoArgs]{
		Script: cartCompleteScript, EncodeShared: c.encodeSettings, Bulk: true,
		Encode: func(r *engine.Request, in engine.Input[orderArgs]) {
			r.Keys(in.Key, getCheckoutLogKey(in.Key), getSnapshotKey(in.Key, in.Args.orderID)).Args(in.Args.orderID)
		},
		Decode: func(reply engine.Reply, _ engine.Input[orderArgs]) (result engine.NoArgs, err error) {
			switch {
			case reply.Rejection == "missing":
				return result, fail.With(rediskit.ErrNotFound, "orderID has no checkout, or its records have expired or were evicted")
			case reply.Rejection == "conflict" && reply.Detail(0) == "merge":
				return result, &CheckoutConflictError{MergedInto: reply.Detail(1)}
			case reply.Rejection == "conflict":
				return result, &CheckoutConflictError{OrderID: reply.Detail(1)}
			}
			return result, c.decodeRejection(reply, 0)
		},
	}
}
