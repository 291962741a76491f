package counter

import (
	"context"
	"errors"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

var (
	cartLineIncludes = []string{
		"lib/integer", "lib/expiry", "lib/repair_ttl",
		"cart/settings", "cart/constants", "cart/line", "cart/capacity", "cart/checkout_log",
	}
	cartAddScript = script.Declare(script.Definition{
		Name: "counter/cart_add", Files: luaFiles,
		Source:         script.Source{Includes: cartLineIncludes, File: "cart/add"},
		FastPath:       script.Source{Includes: []string{"lib/add_fast"}, File: "cart/add_fast"},
		Params:         []script.Param{script.Key, script.Key, script.Arg, script.Arg},
		SharedArgCount: cartSettingCount + 1,
	})
	cartSetScript = script.Declare(script.Definition{
		Name: "counter/cart_set", Files: luaFiles,
		Source:         script.Source{Includes: cartLineIncludes, File: "cart/set"},
		Params:         []script.Param{script.Key, script.Key, script.Arg, script.Arg, script.Arg},
		SharedArgCount: cartSettingCount + 1,
	})
	cartClearScript = script.Declare(script.Definition{
		Name: "counter/cart_clear", Files: luaFiles,
		Source: script.Source{Includes: []string{"lib/integer", "cart/checkout_log"}, File: "cart/clear"},
		Params: []script.Param{script.Key, script.Key, script.Key},
	})
)

// lineOp is a write of one line. It takes constant time unless a large cart has maxLines fields,
// and must be scanned for fields that are not lines. The regular Op then returns errBulkRequired,
// and writeLine runs the bulk Op.
type lineOp[A, R any] struct{ regular, bulk *engine.Op[A, R] }

var errBulkRequired = errors.New("counting the cart's lines requires the bulk queue")

// newLineOp calls newOp for each queue, and adds isBulk to the shared arguments.
func newLineOp[A, R any](c *Cart, newOp func() *engine.Op[A, R]) lineOp[A, R] {
	newVariant := func(isBulk bool) *engine.Op[A, R] {
		op := newOp()
		decode := op.Decode
		op.Bulk = isBulk
		op.EncodeShared = func(r *engine.Request) {
			c.encodeSettings(r)
			r.Args(isBulk)
		}
		op.Decode = func(reply engine.Reply, in engine.Input[A]) (result R, err error) {
			if reply.Rejection == "bulk required" {
				return result, errBulkRequired
			}
			return decode(reply, in)
		}
		return op
	}
	return lineOp[A, R]{regular: newVariant(false), bulk: newVariant(true)}
}

// writeLine validates the key and the item of in, and runs op.
func (c *Cart) writeLine[A, R any](ctx context.Context, op lineOp[A, R], in engine.Input[A]) (result R, err error) {
	if in.Field == transferMarkerField {
		return result, fail.Invalid("item %q is reserved", transferMarkerField)
	}
	if err := checkCartKeySize(in.Key); err != nil {
		return result, err
	}
	result, err = c.runOp(ctx, op.regular, in)
	if errors.Is(err, errBulkRequired) && !errors.Is(err, rediskit.ErrOutcomeUnknown) {
		return c.runOp(ctx, op.bulk, in)
	}
	return result, err
}

// Add adds qty, which may be negative, to an item's quantity and returns the new quantity. If that
// would be zero or less, the line is removed and the result is 0.
//
// It returns a [*BoundError] above WithMaxQuantity, [ErrCartFull] above WithMaxLines, a
// [*ValueError] for a line that is not an integer, and ErrWrongType for a key that is not a hash.
func (c *Cart) Add(ctx context.Context, key, item string, qty int64) (quantity int64, err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.Add", key, item)
	defer span.End(&err)
	quantity, err = c.writeLine(ctx, c.addOp, engine.PlainInput{Key: key, Field: item, Amount: qty})
	return max(quantity, 0), err
}

// AddOnce is [Cart.Add] with the request id, and the additional errors, of [Hash.AddOnce].
func (c *Cart) AddOnce(ctx context.Context, key, item string, qty int64, id string) (quantity int64, err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.AddOnce", key, item)
	defer span.End(&err)
	quantity, err = c.writeLine(ctx, c.addOp, engine.PlainInput{Key: key, Field: item, Amount: qty, Once: &engine.Once{ID: id}})
	return max(quantity, 0), err
}

func (c *Cart) newAddLineOp() *engine.Op[engine.NoArgs, int64] {
	op := c.newAddOp(cartAddScript, "cart add", nil)
	op.Encode = func(r *engine.Request, in engine.PlainInput) {
		r.Keys(in.Key, getCheckoutLogKey(in.Key)).Args(in.Field, in.Amount)
	}
	return op
}

// Set sets an item's quantity to qty; zero removes the line. Like HSET, it clears the field's TTL.
//
// It returns ErrOutOfRange if qty is negative or above WithMaxQuantity, [ErrCartFull] above WithMaxLines,
// a [*ValueError] for a line that is not an integer, and ErrWrongType for a key that is not a hash.
func (c *Cart) Set(ctx context.Context, key, item string, qty int64) (err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.Set", key, item)
	defer span.End(&err)
	if qty < 0 || qty > c.bounds.max {
		return fail.With(rediskit.ErrOutOfRange, "qty must be between 0 and %d, got %d", c.bounds.max, qty)
	}
	_, err = c.writeLine(ctx, c.setOp, engine.Input[setArgs]{Key: key, Field: item, Amount: qty})
	return err
}

// Remove deletes an item's line, even if it is not an integer.
// It returns ErrWrongType for a key that is not a hash.
func (c *Cart) Remove(ctx context.Context, key, item string) (err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.Remove", key, item)
	defer span.End(&err)
	_, err = c.writeLine(ctx, c.setOp, engine.Input[setArgs]{Key: key, Field: item, Args: setArgs{skipValidation: true}})
	return err
}

type setArgs struct {
	// skipValidation accepts a stored value that is not an integer.
	skipValidation bool
}

func (c *Cart) newSetLineOp() *engine.Op[setArgs, engine.NoArgs] {
	return &engine.Op[setArgs, engine.NoArgs]{
		Script: cartSetScript, Decode: c.decodeEmptyReply[setArgs],
		Encode: func(r *engine.Request, in engine.Input[setArgs]) {
			r.Keys(in.Key, getCheckoutLogKey(in.Key)).Args(in.Field, in.Amount, in.Args.skipValidation)
		},
	}
}

// Clear deletes the cart, including the items of an interrupted [Cart.Merge] out of it. The
// snapshots of its orders remain. It returns ErrWrongType for a key that is not a hash.
func (c *Cart) Clear(ctx context.Context, key string) (err error) {
	ctx, span := c.engine.Start(ctx, "counter.Cart.Clear", key, "")
	defer span.End(&err)
	if err := checkCartKeySize(key); err != nil {
		return err
	}
	record, err := clearCartOp.Do(ctx, c.engine, engine.PlainInput{Key: key})
	if record != "" {
		// The cart is deleted, so a malformed record is not an error.
		if deleted, err := decodeTransfer(record); err == nil && deleted.state == transferPending {
			c.cleanUpReceipt(ctx, deleted, expireReceipt)
		}
	}
	return err
}

// clearCartOp returns the transfer record that it deleted, or "".
var clearCartOp = &engine.Op[engine.NoArgs, string]{
	Script: cartClearScript, Bulk: true, Decode: engine.DecodeValue[engine.NoArgs, string],
	Encode: func(r *engine.Request, in engine.PlainInput) {
		r.Keys(in.Key, getCheckoutLogKey(in.Key), getTransferKey(in.Key))
	},
}
