package counter

import (
	"context"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// This file declares the scripts that Merge sends. cart_transfer.go describes their order.
// The strings that the Fingerprint functions add are part of the stored format.

var (
	// addLinesIncludes is cart/add_lines and the files that it requires.
	addLinesIncludes = []string{
		"lib/integer", "lib/expiry", "lib/join", "cart/settings", "cart/constants", "cart/line", "cart/capacity",
		"cart/checkout_log", "cart/encode", "cart/parse_quantity", "cart/read_values", "cart/add_lines",
	}
	// mergeSourceIncludes are the files for emptying the source of a merge.
	mergeSourceIncludes = []string{"cart/read_lines", "cart/record_completion", "cart/record_merge", "cart/transfer_record"}

	cartMergeScript = script.Declare(script.Definition{
		Name: "counter/cart_merge", Files: luaFiles,
		Source:         script.Source{Includes: slices.Concat(addLinesIncludes, mergeSourceIncludes), File: "cart/merge"},
		Params:         []script.Param{script.Key, script.Key, script.Key, script.Key, script.Key, script.Arg},
		SharedArgCount: cartSettingCount,
	})
	transferPrepareScript = script.Declare(script.Definition{
		Name: "counter/cart_transfer_prepare", Files: luaFiles, ManagesReceipts: true,
		Source:         script.Source{Includes: []string{"lib/integer", "lib/expiry", "cart/settings", "cart/parse_quantity"}, File: "cart/transfer_prepare"},
		Params:         []script.Param{script.Key},
		SharedArgCount: cartSettingCount,
	})
	transferExtractScript = script.Declare(script.Definition{
		Name: "counter/cart_transfer_extract", Files: luaFiles,
		Source: script.Source{File: "cart/transfer_extract", Includes: slices.Concat([]string{
			"lib/integer", "lib/join", "cart/constants", "cart/checkout_log", "cart/encode", "cart/parse_quantity", "cart/read_values",
		}, mergeSourceIncludes)},
		Params: []script.Param{script.Key, script.Key, script.Key, script.Arg, script.Arg, script.List},
	})
	transferApplyScript = script.Declare(script.Definition{
		Name: "counter/cart_transfer_apply", Files: luaFiles, ManagesReceipts: true,
		Source:         script.Source{Includes: addLinesIncludes, File: "cart/transfer_apply"},
		Params:         []script.Param{script.Key, script.Key, script.List},
		SharedArgCount: cartSettingCount,
	})
	transferDeleteScript = script.Declare(script.Definition{
		Name: "counter/cart_transfer_delete", Files: luaFiles, ManagesReceipts: true,
		Source: script.Source{Includes: []string{"cart/constants", "cart/decode"}, File: "cart/transfer_delete"},
		Params: []script.Param{script.Key, script.Key, script.Arg, script.Arg},
	})
	transferCleanupScript = script.Declare(script.Definition{
		Name: "counter/cart_transfer_cleanup", Files: luaFiles, ManagesReceipts: true,
		Source: script.Source{Includes: []string{"cart/constants"}, File: "cart/transfer_cleanup"},
		Params: []script.Param{script.Key, script.Arg},
	})
	transferFindScript = script.Declare(script.Definition{
		Name: "counter/cart_transfer_find", Files: luaFiles,
		Source: script.Source{Includes: []string{"lib/join", "cart/constants", "cart/encode", "cart/transfer_record"}, File: "cart/transfer_find"},
		Params: []script.Param{script.Key, script.Key},
	})
)

// newStepInput returns the input of a step of t that runs on key. The token is its request id, so the
// engine retries the step after a lost reply and passes it the key of the transfer's receipt. The
// scripts manage that receipt themselves, because it must not have a TTL.
func newStepInput[A any](key string, t transfer, args A) engine.Input[A] {
	return engine.Input[A]{Key: key, Args: args, Once: &engine.Once{ID: t.token, Window: recordTTL}}
}

// addStepFingerprint is the Fingerprint of each step that newStepInput applies to.
func addStepFingerprint[A any](d *engine.Digest, _ engine.Input[A]) { d.Text("merge") }

// decodeTransferReply decodes the reply of a script that empties the source or finds a transfer there.
func (c *Cart) decodeTransferReply(reply engine.Reply, destination string) (transfer, error) {
	switch reply.Rejection {
	case "":
		result, err := engine.As[string](reply.Value)
		if err != nil {
			return transfer{}, err
		}
		return decodeFoundTransfer(result)
	case "destination type":
		return transfer{}, &destinationError{rediskit.ErrWrongType, destination}
	}
	err := c.decodeRejection(reply, 0)
	// The rejection of a non-integer line in the destination has the destination key as its third detail.
	if details, _ := reply.Value.([]any); len(details) == 3 {
		err = &destinationError{err, destination}
	}
	return transfer{}, err
}

type mergeArgs struct{ destination string }

// mergeAtomically merges the carts in one script, and returns the overflow record if it stored one.
// If the source already has a transfer record, it returns that and moves nothing. m.ownToken is the
// request id, so that a delayed duplicate cannot move items that were added later.
func (m *mergeCall) mergeAtomically(ctx context.Context) (transfer, error) {
	in := engine.Input[mergeArgs]{Key: m.source, Args: mergeArgs{m.destination}, Once: &engine.Once{ID: m.ownToken}}
	return m.cart.runOp(ctx, m.cart.mergeOp, in)
}

func (c *Cart) newMergeOp() *engine.Op[mergeArgs, transfer] {
	return &engine.Op[mergeArgs, transfer]{
		Script: cartMergeScript, EncodeShared: c.encodeSettings, Bulk: true,
		Encode: func(r *engine.Request, in engine.Input[mergeArgs]) {
			destination := in.Args.destination
			r.Keys(in.Key, getCheckoutLogKey(in.Key), getTransferKey(in.Key), destination, getCheckoutLogKey(destination)).Args(in.Once.ID)
		},
		Fingerprint: func(d *engine.Digest, _ engine.Input[mergeArgs]) { d.Text("merge at once") },
		Decode: func(reply engine.Reply, in engine.Input[mergeArgs]) (transfer, error) {
			return c.decodeTransferReply(reply, in.Args.destination)
		},
	}
}

// prepareTransfer stores the pending receipt of t. It returns the destination's non-integer lines, which
// fail the merge only if the extract step finds the same items in the source.
func (m *mergeCall) prepareTransfer(ctx context.Context, t transfer) (invalidLines []string, err error) {
	invalidLines, err = m.cart.runOp(ctx, m.cart.prepareTransferOp, newStepInput(t.destination, t, engine.NoArgs{}))
	if err != nil {
		return nil, &destinationError{err, t.destination}
	}
	return invalidLines, nil
}

func (c *Cart) newPrepareTransferOp() *engine.Op[engine.NoArgs, []string] {
	return &engine.Op[engine.NoArgs, []string]{
		Script: transferPrepareScript, EncodeShared: c.encodeSettings, Bulk: true,
		Fingerprint: addStepFingerprint[engine.NoArgs],
		Encode:      func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key) },
		Decode: func(reply engine.Reply, _ engine.PlainInput) ([]string, error) {
			if err := c.decodeRejection(reply, 0); err != nil {
				return nil, err
			}
			return engine.AsStrings(reply.Value)
		},
	}
}

type extractArgs struct {
	destination             string
	invalidDestinationLines []string
}

// extractItems moves the source's lines into a record with the token and the destination of own, and returns
// it. If the source already has a record, it returns that. The token is the request id, as in mergeAtomically.
func (m *mergeCall) extractItems(ctx context.Context, own transfer, invalidDestinationLines []string) (transfer, error) {
	in := engine.Input[extractArgs]{Key: m.source, Args: extractArgs{own.destination, invalidDestinationLines}, Once: &engine.Once{ID: own.token}}
	return m.cart.runOp(ctx, m.cart.extractItemsOp, in)
}

func (c *Cart) newExtractItemsOp() *engine.Op[extractArgs, transfer] {
	return &engine.Op[extractArgs, transfer]{
		Script: transferExtractScript, Bulk: true,
		Encode: func(r *engine.Request, in engine.Input[extractArgs]) {
			r.Keys(in.Key, getCheckoutLogKey(in.Key), getTransferKey(in.Key))
			r.Args(in.Once.ID, in.Args.destination, len(in.Args.invalidDestinationLines)).Strings(in.Args.invalidDestinationLines)
		},
		Fingerprint: func(d *engine.Digest, _ engine.Input[extractArgs]) { d.Text("take") },
		Decode: func(reply engine.Reply, in engine.Input[extractArgs]) (transfer, error) {
			return c.decodeTransferReply(reply, in.Args.destination)
		},
	}
}

type applyArgs struct{ lines []string }

// applyTransfer adds lines to the destination if the receipt of t is pending. It returns the result in the
// receipt: the encoded overflow, receiptCancelled or receiptLost.
func (m *mergeCall) applyTransfer(ctx context.Context, t transfer, lines []string) (string, error) {
	result, err := m.cart.runOp(ctx, m.cart.applyTransferOp, newStepInput(t.destination, t, applyArgs{lines}))
	if err != nil {
		return "", &destinationError{err, t.destination}
	}
	return result, nil
}

// cancelTransfer changes a pending receipt to receiptCancelled, and returns the same results as applyTransfer.
func (m *mergeCall) cancelTransfer(ctx context.Context, t transfer) (string, error) {
	return m.applyTransfer(ctx, t, nil)
}

func (c *Cart) newApplyTransferOp() *engine.Op[applyArgs, string] {
	return &engine.Op[applyArgs, string]{
		Script: transferApplyScript, EncodeShared: c.encodeSettings, Bulk: true, Fingerprint: addStepFingerprint[applyArgs],
		Encode: func(r *engine.Request, in engine.Input[applyArgs]) {
			r.Keys(in.Key, getCheckoutLogKey(in.Key)).Args(len(in.Args.lines)).Strings(in.Args.lines)
		},
		Decode: func(reply engine.Reply, _ engine.Input[applyArgs]) (string, error) {
			if err := c.decodeRejection(reply, 0); err != nil {
				return "", err
			}
			return engine.As[string](reply.Value)
		},
	}
}

type deleteArgs struct{ replacement string }

// replaceTransfer is the delete step. It replaces the record of t, or deletes it if replacement is
// the zero transfer. It does not change a record that has another token.
func (m *mergeCall) replaceTransfer(ctx context.Context, t, replacement transfer) error {
	_, err := deleteTransferOp.Do(ctx, m.cart.engine, newStepInput(m.source, t, deleteArgs{replacement.encode()}))
	return err
}

var deleteTransferOp = &engine.Op[deleteArgs, string]{
	Script: transferDeleteScript, Bulk: true, Fingerprint: addStepFingerprint[deleteArgs], Decode: engine.DecodeValue[deleteArgs, string],
	Encode: func(r *engine.Request, in engine.Input[deleteArgs]) {
		r.Keys(in.Key, getTransferKey(in.Key)).Args(in.Once.ID, in.Args.replacement)
	},
}

// receiptAction is what the cleanup step does to a transfer receipt.
type receiptAction string

const (
	// deleteReceipt applies if no transfer record was created for the receipt.
	deleteReceipt receiptAction = "delete"
	// expireReceipt applies once the record is deleted. The receipt remains for recordTTL, for concurrent
	// calls that have read the record, delayed requests, and a failover that restores the record.
	expireReceipt receiptAction = "expire"
	// clearReceiptOverflow applies if the delete step failed after the caller received the overflow. It
	// keeps the Merge that repeats that step from returning the overflow again.
	clearReceiptOverflow receiptAction = "clear overflow"
)

// cleanUpReceipt is the cleanup step. No item depends on it, so its failure does not fail the call.
func (c *Cart) cleanUpReceipt(ctx context.Context, t transfer, action receiptAction) {
	_, _ = cleanUpReceiptOp.Do(ctx, c.engine, newStepInput(t.destination, t, action))
}

var cleanUpReceiptOp = &engine.Op[receiptAction, string]{
	Script: transferCleanupScript, Fingerprint: addStepFingerprint[receiptAction], Decode: engine.DecodeValue[receiptAction, string],
	Encode: func(r *engine.Request, in engine.Input[receiptAction]) { r.Keys(in.Key).Args(string(in.Args)) },
}

// findTransfer reads the source's transfer record.
func (m *mergeCall) findTransfer(ctx context.Context) (transfer, error) {
	result, err := findTransferOp.Do(ctx, m.cart.engine, engine.PlainInput{Key: m.source})
	if err != nil {
		return transfer{}, err
	}
	return decodeFoundTransfer(result)
}

var findTransferOp = &engine.Op[engine.NoArgs, string]{
	Kind: engine.Read, Script: transferFindScript, Bulk: true, Decode: engine.DecodeValue[engine.NoArgs, string],
	Encode: func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key, getTransferKey(in.Key)) },
}
