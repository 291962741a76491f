package recipes

import (
	"context"
	"errors"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
)

// placeOrder subtracts an order's items from the stock and from the cart. It is idempotent.
func placeOrder(ctx context.Context, cart *counter.Cart, stock *counter.Hash, cartKey, orderID string) error {
	items, err := cart.Checkout(ctx, cartKey, orderID)
	if err != nil {
		return err
	}
	// From here, a canceled request must not leave the stock reserved and the order open.
	ctx = context.WithoutCancel(ctx)
	deltas := map[string]int64{}
	for item, quantity := range items {
		deltas[item] = -quantity
	}
	if _, err := stock.AddAllOnce(ctx, "stock", deltas, "take "+cartKey+" "+orderID); err != nil {
		return err
	}
	err = cart.CompleteCheckout(ctx, cartKey, orderID)
	_, isConflict := errors.AsType[*counter.CheckoutConflictError](err)
	if (isConflict || errors.Is(err, rediskit.ErrNotFound)) && !errors.Is(err, rediskit.ErrOutcomeUnknown) {
		if _, err := stock.AddAllOnce(ctx, "stock", items, "return "+cartKey+" "+orderID); err != nil {
			return err
		}
	}
	return err
}
