package counter_test

import (
	"fmt"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/internal/testutil/sample"
)

func ExampleCart() {
	ctx, rdb, stop := sample.StartRedis()
	defer stop()

	cart, _ := counter.NewCart(rdb, counter.WithMaxQuantity(5))
	_, _ = cart.Add(ctx, "cart:guest", "tea", 4)
	_, _ = cart.Add(ctx, "cart:42", "tea", 3)
	overflow, _ := cart.Merge(ctx, "cart:guest", "cart:42")

	order, _ := cart.Checkout(ctx, "cart:42", "order-1")
	_, _ = cart.Add(ctx, "cart:42", "cup", 1) // Added during the payment.
	_ = cart.CompleteCheckout(ctx, "cart:42", "order-1")

	remaining, _ := cart.Items(ctx, "cart:42")
	fmt.Println(overflow, order, remaining) // map[tea:2] map[tea:5] map[cup:1]
	// Output: map[tea:2] map[tea:5] map[cup:1]
}
