package loadgroup

import (
	"context"
	"time"
)

// Request describes how to load the keys of one field.
type Request struct {
	// Field and Item.Key together identify a value.
	Field string
	Store LeaseStore
	// Load returns one Value for each key. With an error it may return nil, or the values
	// that it did load. It runs on a goroutine of the Group, and may panic or call
	// runtime.Goexit.
	Load func(ctx context.Context, keys []string) ([]Value, error)
	// Observe, if set, receives the events of this request's loads. It runs after their leases
	// have ended, so it may call the Group. It may panic or call runtime.Goexit.
	Observe func(ctx context.Context, event Event)
	// LeaseDuration is Terms.Duration.
	LeaseDuration time.Duration
	// NotFoundTTL is the TTL of not-found markers, or zero to store none.
	NotFoundTTL time.Duration
	// OutageTimeout, unless zero, limits the wait for a lease request and for a fill.
	OutageTimeout time.Duration
}

// Item is a key to load or to refresh.
type Item struct {
	Key string
	// Shard names the key's server. Each shard gets its own store calls, so that a stalled
	// shard does not delay the keys of another.
	Shard string
	// Replaces is the digest of a cached value that the load may overwrite, or empty.
	Replaces string
	// RemainingTTL is the TTL of the value to refresh.
	RemainingTTL time.Duration
	// Bypass loads the key without the store.
	Bypass bool
}

// Value is what Request.Load returns for one key. The zero Value means that the source
// has none.
type Value struct {
	IsFound bool
	// Decoded goes to the caller whose loader ran.
	Decoded any
	// Encoded is stored and goes to the other callers. Without IsEncoded they load for themselves.
	Encoded   string
	IsEncoded bool
	TTL       time.Duration
	// FillErr, if set, is the reason why the value cannot be stored.
	FillErr error
	// Err, if set, goes to all callers in place of the value.
	Err error
}

// ResultKind says which fields of a [Result] are set.
type ResultKind uint8

const (
	// OwnValue is a Decoded value from the caller's own loader. Err is set if the loader
	// returned an error together with it.
	OwnValue ResultKind = iota + 1
	// SharedValue is an Encoded value from the store or from another caller's loader.
	SharedValue
	// NotFound has an Err that matches rediskit.ErrNotFound.
	NotFound
	// Failed has the Err of a loader.
	Failed
	// Canceled has the Err of the caller's context.
	Canceled
	// StoreFailed has the Err of a lease request, or context.DeadlineExceeded after
	// Request.OutageTimeout.
	StoreFailed
)

// Result is the outcome of [Group.Load] for one item.
type Result struct {
	Kind    ResultKind
	Decoded any
	Encoded string
	Err     error
}

// EventKind identifies an [Event].
type EventKind uint8

const (
	// Loaded is reported for each key when a loader has returned.
	Loaded EventKind = iota
	// FillRejected reports that a result was not stored because its lease was lost.
	FillRejected
	// FillFailed reports that a result was not stored because of an error.
	FillFailed
	// RefreshFailed reports a failed lease request for a refresh.
	RefreshFailed
)

// Event is passed to Request.Observe.
type Event struct {
	Kind EventKind
	Key  string
	// Duration is the run time of the loader, for Loaded.
	Duration time.Duration
	Err      error
}
