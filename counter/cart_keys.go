package counter

import (
	"strconv"
	"time"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
)

// The key names, digest inputs and constants in this file are part of the stored format.
// lua/cart/constants.lua repeats the constants.
const (
	// transferMarkerField is "0" in a cart whose lines are in a transfer record.
	transferMarkerField = reservedPrefix + "merge"
	// recordTTL is the TTL of a snapshot, a checkout log, an overflow record and a finished transfer's receipt.
	recordTTL = 7 * 24 * time.Hour
)

// maxCartKeyBytes keeps every cart request within the engine's 512 MiB: an auxiliary key can contain
// its cart's key twice, so an atomic merge contains its two keys up to ten times.
const maxCartKeyBytes = 32 << 20

// checkCartKeySize returns ErrInvalid for a key above maxCartKeyBytes. Call it before building an
// auxiliary key, and before the first step of a transfer, whose later requests are larger.
func checkCartKeySize(key string) error {
	return fail.CheckLimit("bytes in a cart's key", len(key), maxCartKeyBytes)
}

// getCheckoutLogKey returns the key of the hash that lua/cart/checkout_log.lua describes. The suffix
// distinguishes the carts "a" and "a{a}". It is a length, not a digest, because every write computes it.
func getCheckoutLogKey(key string) string {
	return engine.ColocatedKey(key, "cart", strconv.Itoa(len(key)))
}

func getSnapshotKey(key, orderID string) string {
	return engine.ColocatedKey(key, "order", engine.ComputeDigest(key, orderID))
}

func getTransferKey(source string) string {
	return engine.ColocatedKey(source, "merge", engine.ComputeDigest(source, "hold"))
}
