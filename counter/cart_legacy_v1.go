package counter

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// This file finishes transfers of storage format 1; see docs/formats.md.
// lua/cart/legacy_v1_snapshot.lua completes snapshots of that format.

// transferLegacy is the state of a format 1 transfer record. Its lines follow the header directly,
// and are a copy of lines that are still in the source. It has a receipt only once it was applied or cancelled.
const transferLegacy transferState = "open"

var legacyTransferDeleteScript = script.Declare(script.Definition{
	Name: "counter/cart_legacy_v1_transfer_delete", Files: luaFiles, ManagesReceipts: true,
	Source: script.Source{File: "cart/legacy_v1_transfer_delete", Includes: []string{
		"lib/integer", "lib/expiry", "cart/settings", "cart/constants", "cart/line", "cart/checkout_log",
		"cart/decode", "cart/parse_quantity", "cart/read_values",
	}},
	Params:         []script.Param{script.Key, script.Key, script.Key, script.Arg, script.Arg},
	SharedArgCount: cartSettingCount,
})

// completeLegacyTransfer subtracts the lines of t from the source if the destination has applied them.
// Otherwise it deletes the record, and the next iteration of run merges the source's current lines.
func (m *mergeCall) completeLegacyTransfer(ctx context.Context, t transfer) error {
	items, err := newRecordDecoder(t.body).readItems()
	if err != nil {
		return err
	}
	result, err := m.cancelTransfer(ctx, t) // A format 1 receipt is never pending, so this only reads it.
	if err != nil {
		return err
	}
	if result == receiptLost || result == receiptCancelled {
		return m.replaceTransfer(ctx, t, transfer{})
	}
	return m.finishAppliedTransfer(ctx, t, convertLegacyReceipt(result, items, m.cart.bounds.max), m.replaceLegacyTransfer)
}

// convertLegacyReceipt returns the encoded overflow for the result in a format 1 receipt. That result
// has the old quantity or "full" for each of items in byte order, separated by spaces. It is empty
// after clearReceiptOverflow.
func convertLegacyReceipt(result string, items Items, maxQuantity int64) string {
	if result == "" {
		return ""
	}
	maxQuantityText := strconv.FormatInt(maxQuantity, 10)
	texts := []string{maxQuantityText}
	for _, item := range slices.Sorted(maps.Keys(items)) {
		var oldQuantity string
		if oldQuantity, result, _ = strings.Cut(result, " "); oldQuantity == "full" {
			oldQuantity = maxQuantityText
		}
		texts = append(texts, item, strconv.FormatInt(items[item], 10), oldQuantity)
	}
	return encodeRecord(texts...)
}

// replaceLegacyTransfer is replaceTransfer, and also subtracts the lines of t from the source.
func (m *mergeCall) replaceLegacyTransfer(ctx context.Context, t, replacement transfer) error {
	_, err := m.cart.runOp(ctx, m.cart.deleteLegacyTransferOp, newStepInput(m.source, t, deleteArgs{replacement.encode()}))
	return err
}

func (c *Cart) newDeleteLegacyTransferOp() *engine.Op[deleteArgs, engine.NoArgs] {
	return &engine.Op[deleteArgs, engine.NoArgs]{
		Script: legacyTransferDeleteScript, EncodeShared: c.encodeSettings, Bulk: true,
		Fingerprint: addStepFingerprint[deleteArgs], Decode: c.decodeEmptyReply[deleteArgs],
		Encode: func(r *engine.Request, in engine.Input[deleteArgs]) {
			r.Keys(in.Key, getCheckoutLogKey(in.Key), getTransferKey(in.Key)).Args(in.Once.ID, in.Args.replacement)
		},
	}
}
