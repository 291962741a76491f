package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/slot"
)

// Once makes a write idempotent, so that it can be retried after a lost reply. The script stores
// a receipt, which is an idempotency record with the request's fingerprint and its result.
type Once struct {
	// ID is the request ID. An empty one is ErrInvalid.
	ID string
	// Window, if not zero, overrides [Settings.ReceiptWindow].
	Window time.Duration
}

var (
	errRetryRejected  = errors.New("a retry was rejected, but an earlier attempt may still arrive")
	errReceiptMissing = errors.New("a retry found no receipt, and the server has evicted keys or denies INFO")
)

// ReceiptError reports a receipt with another fingerprint. It matches ErrInvalid.
type ReceiptError struct {
	// Stored is the receipt's content.
	Stored string
}

// Error implements error.
func (e *ReceiptError) Error() string {
	return rediskit.ErrInvalid.Error() + ": request ID was already used with other arguments"
}

// Unwrap returns ErrInvalid.
func (e *ReceiptError) Unwrap() error { return rediskit.ErrInvalid }

// addReceipt encodes the three parameters that [script.Once] adds.
func (r *callRequest) addReceipt(key string, once *Once, fingerprint string) error {
	if once.ID == "" {
		return fail.Invalid("request ID is empty")
	}
	r.receiptWindow = cmp.Or(once.Window, r.handle.settings.ReceiptWindow)
	millis, err := ToMillis("receipt window", r.receiptWindow)
	r.encoded.Keys(ColocatedKey(key, "once", ComputeDigest(key, once.ID))).Args(fingerprint, millis)
	return err
}

// ColocatedKey returns an auxiliary key that starts with key and is in its slot. It may contain
// key twice. name is usually ComputeDigest(key, id); without key in the digest, "a" and "a{a}"
// would get the same result.
func ColocatedKey(key, kind, name string) string {
	return slot.ColocatedKey(key, ":rk:"+kind+":"+name)
}
