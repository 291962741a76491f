package model

import (
	"fmt"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
)

const (
	cartMaxQuantity = 5
	cartMaxLines    = 2
	cartOrderCount  = 4
)

// cartItems is in byte order, the order in which a merge assigns free lines.
var cartItems = [...]string{"jam", "oil", "tea"}

// quantities has the quantity of each of cartItems.
type quantities [len(cartItems)]int16

func (q *quantities) toItems() counter.Items {
	items := counter.Items{}
	for i, quantity := range q {
		if quantity > 0 {
			items[cartItems[i]] = int64(quantity)
		}
	}
	return items
}

// orderSet has one bit for each order.
type orderSet uint8

func (s orderSet) contains(order int) bool { return s&(1<<order) != 0 }

func getOrderID(order int) string { return fmt.Sprint("order", order) }

type orderModel struct {
	snapshot    quantities
	isCompleted bool
	// overlappingOrders have a unit in common with this order.
	overlappingOrders orderSet
	// conflict is the order id or the merge destination that first removed one of its units, or "".
	conflict string
}

// cartModel tracks each unit individually, unlike the library's low-water marks.
type cartModel struct {
	quantities
	// unitOrders has, for each unit of each line from the oldest, the orders that contain it.
	unitOrders [len(cartItems)][cartMaxQuantity]orderSet
	orders     [cartOrderCount]orderModel
	receipts   receipts
}

// setQuantity removes the newest units of a line, or adds units that are in no order.
func (c *cartModel) setQuantity(itemIndex int, quantity int64) error {
	if quantity > cartMaxQuantity {
		return rediskit.ErrOutOfRange
	}
	c.quantities[itemIndex] = int16(quantity)
	clear(c.unitOrders[itemIndex][quantity:])
	if len(c.toItems()) > cartMaxLines {
		return counter.ErrCartFull
	}
	return nil
}

func (c *cartModel) clearLines() {
	clear(c.quantities[:])
	clear(c.unitOrders[:])
}

func (c *cartModel) openOrder(order int) (counter.Items, error) {
	o := &c.orders[order]
	if o.snapshot != (quantities{}) {
		return o.snapshot.toItems(), nil
	}
	if c.quantities == (quantities{}) {
		return nil, rediskit.ErrNotFound
	}
	o.snapshot = c.quantities
	for i, quantity := range c.quantities {
		for unit := range quantity {
			o.overlappingOrders |= c.unitOrders[i][unit]
			c.unitOrders[i][unit] |= 1 << order
		}
	}
	for other := range c.orders {
		if o.overlappingOrders.contains(other) {
			c.orders[other].overlappingOrders |= 1 << order
		}
	}
	return o.snapshot.toItems(), nil
}

// completeOrder returns the order's conflict, or "" if it is completed.
func (c *cartModel) completeOrder(order int) (conflict string, err error) {
	o := &c.orders[order]
	switch {
	case o.snapshot == quantities{}:
		return "", rediskit.ErrNotFound
	case o.isCompleted || o.conflict != "":
		return o.conflict, nil
	}
	o.isCompleted = true
	c.recordConflict(o.overlappingOrders, getOrderID(order))
	for i, quantity := range c.quantities {
		remainingUnits := slices.DeleteFunc(c.unitOrders[i][:quantity], func(orders orderSet) bool { return orders.contains(order) })
		c.quantities[i] = int16(len(remainingUnits))
	}
	return "", nil
}

func (c *cartModel) recordConflict(orders orderSet, conflict string) {
	for order := range c.orders {
		if o := &c.orders[order]; orders.contains(order) && o.conflict == "" {
			o.conflict = conflict
		}
	}
}

// extractLines empties the cart for a merge into the key destination.
func (c *cartModel) extractLines(destination string) quantities {
	extracted := c.quantities
	for _, line := range c.unitOrders {
		for _, orders := range line {
			c.recordConflict(orders, destination)
		}
	}
	c.clearLines()
	return extracted
}

func (c *cartModel) addLines(lines quantities) (overflow quantities) {
	for i, quantity := range lines {
		added := min(quantity, cartMaxQuantity-c.quantities[i])
		if c.quantities[i] == 0 && len(c.toItems()) == cartMaxLines {
			added = 0
		}
		c.quantities[i] += added
		overflow[i] = quantity - added
	}
	return overflow
}

type cartState struct {
	carts [keyCount]cartModel
	// sharedOverflow is, for each source, what a merge may return in addition to its own overflow.
	sharedOverflow [keyCount]quantities
	// transfers has the extracted lines of each merge, by the serial number of its call.
	transfers [maxSerial + keyCount]struct {
		lines       quantities
		isExtracted bool
	}
	// pendingTransfer is, for each source, the serial number of the merge that must finish next, or 0.
	pendingTransfer [keyCount]int
}

// deleteCart also discards the cart's pending transfer.
func (s *cartState) deleteCart(keyIndex int) {
	s.carts[keyIndex].clearLines()
	s.pendingTransfer[keyIndex] = 0
}
