package counter

import (
	"context"
	"math"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
)

// Cart treats Redis hashes as shopping carts. A line is a field that maps an item to a positive
// quantity; a field that another client set to zero or less counts as absent. Writing the item
// "__rediskit__:merge", or a key longer than 32 MiB, is ErrInvalid. A Cart is safe for concurrent use.
type Cart struct {
	handle
	maxLines int

	addOp      lineOp[engine.NoArgs, int64]
	setOp      lineOp[setArgs, engine.NoArgs]
	checkoutOp *engine.Op[orderArgs, Items]
	completeOp *engine.Op[orderArgs, engine.NoArgs]

	mergeOp                *engine.Op[mergeArgs, transfer]
	prepareTransferOp      *engine.Op[engine.NoArgs, []string]
	extractItemsOp         *engine.Op[extractArgs, transfer]
	applyTransferOp        *engine.Op[applyArgs, string]
	deleteLegacyTransferOp *engine.Op[deleteArgs, engine.NoArgs]
}

// NewCart returns a Cart. It does no I/O, and returns ErrInvalid for a nil client or an invalid option.
func NewCart(rdb redis.UniversalClient, opts ...CartOption) (*Cart, error) {
	base, config, err := newHandle("counter.NewCart", rdb, opts, "WithMaxQuantity", "WithMaxLines", "WithExpiry")
	if err != nil {
		return nil, err
	}
	c := &Cart{handle: base, maxLines: config.maxLines}
	c.addOp, c.setOp = newLineOp(c, c.newAddLineOp), newLineOp(c, c.newSetLineOp)
	c.checkoutOp, c.completeOp, c.mergeOp = c.newCheckoutOp(), c.newCompleteCheckoutOp(), c.newMergeOp()
	c.prepareTransferOp, c.extractItemsOp, c.applyTransferOp = c.newPrepareTransferOp(), c.newExtractItemsOp(), c.newApplyTransferOp()
	c.deleteLegacyTransferOp = c.newDeleteLegacyTransferOp()
	return c, nil
}

// cartSettingCount is the number of arguments that encodeSettings adds.
const cartSettingCount = 5

// encodeSettings adds the shared arguments of lua/cart/settings.lua.
func (c *Cart) encodeSettings(r *engine.Request) {
	r.Args(c.bounds.max, c.maxLines)
	c.expiry.encode(r, c.clock)
}

// decodeEmptyReply is the Decode of an operation that has no result.
func (c *Cart) decodeEmptyReply[A any](reply engine.Reply, in engine.Input[A]) (engine.NoArgs, error) {
	return engine.NoArgs{}, c.decodeRejection(reply, in.Amount)
}

// Items maps each item of a cart to its quantity.
type Items map[string]int64

// Lines returns the number of distinct items.
func (i Items) Lines() int { return len(i) }

// Units returns the sum of the quantities, saturating at math.MaxInt64.
func (i Items) Units() int64 {
	var units int64
	for _, quantity := range i {
		units += min(quantity, math.MaxInt64-units)
	}
	return units
}

// addAll adds the quantities of other to i, saturating at math.MaxInt64.
func (i Items) addAll(other Items) {
	for item, quantity := range other {
		i[item] += min(quantity, math.MaxInt64-i[item])
	}
}

// Items returns the cart's lines. It does not renew an Idle expiry.
//
// It returns a [*ValueError] for a line that is not an integer, and ErrWrongType for a key that is not a hash.
func (c *Cart) Items(ctx context.Context, key string) (items Items, err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.Items", key, "")
	defer span.End(&err)
	fields, err := engine.HashGetAll.Do(ctx, c.engine, engine.PlainInput{Key: key})
	if err != nil {
		return nil, err
	}
	items = make(Items, len(fields))
	for item, value := range fields {
		quantity, err := parseInteger(item, value)
		if err != nil && !isReservedField(item) {
			span.Field = item
			return nil, err
		}
		if quantity > 0 {
			items[item] = quantity
		}
	}
	return items, nil
}
