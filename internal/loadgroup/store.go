package loadgroup

import (
	"context"
	"slices"
	"time"
)

// LeaseStore is a cache, shared between processes, that grants one lease for each key.
// A write or a delete of a key invalidates its lease.
//
// Each method receives leases of one shard, and returns one result for each, in order.
type LeaseStore interface {
	// Acquire requests leases. It must not apply a request twice, because a late duplicate
	// could restore a lease that was invalidated.
	Acquire(ctx context.Context, leases []Lease, terms Terms) []Acquisition
	// Renew restarts the TTL and the heartbeat timeout of leases, but not their duration.
	Renew(ctx context.Context, leases []Lease, terms Terms) []Confirmation
	// Complete ends leases. It applies a completion only if its lease is still held.
	Complete(ctx context.Context, completions []Completion) []Confirmation
}

// Lease identifies the right of one load to fill one key.
type Lease struct {
	Key, Token string
	// Replaces is [Item.Replaces].
	Replaces string
}

// Terms are the time limits of a lease.
type Terms struct {
	// Duration is the time from acquisition after which another caller may take over.
	Duration time.Duration
	// HeartbeatTimeout is the time without a renewal after which another caller may take over.
	HeartbeatTimeout time.Duration
	// TTL is the time without a renewal after which the store deletes the lease.
	TTL time.Duration
	// IsRefresh requests a lease only if the value named by Lease.Replaces is due for a refresh.
	IsRefresh bool
}

// AcquireStatus is the store's reply to a lease request.
type AcquireStatus uint8

const (
	// Acquired means that the lease was granted.
	Acquired AcquireStatus = iota + 1
	// Held means that another load has the lease.
	Held
	// Cached means that the key has a value other than the one named by Lease.Replaces.
	Cached
	// CachedNotFound means that the key has a not-found marker.
	CachedNotFound
	// NotDue means that a refresh is unnecessary or is backing off.
	NotDue
)

// Acquisition is the result of a lease request.
type Acquisition struct {
	Status AcquireStatus
	// HolderToken is set for Held, and Encoded for Cached.
	HolderToken, Encoded string
	// FailureCount is the number of consecutive failed refreshes before an Acquired refresh.
	FailureCount int
	// Err matches rediskit.ErrOutcomeUnknown if the lease may have been granted.
	Err error
}

// Action is what completes a lease.
type Action uint8

const (
	// Release only deletes the lease.
	Release Action = iota
	// Fill stores Completion.Encoded with Completion.TTL, which is zero for no expiry.
	Fill
	// MarkNotFound deletes a value that was being refreshed, and stores a not-found marker
	// unless Completion.TTL is zero.
	MarkNotFound
	// BackOff keeps the value, records Completion.FailureCount, and makes refreshes NotDue
	// for Completion.TTL.
	BackOff
)

// Completion describes how one lease ends.
type Completion struct {
	Lease
	Action       Action
	Encoded      string
	TTL          time.Duration
	FailureCount int
}

// storesResult reports whether c writes a value or a not-found marker.
func (c *Completion) storesResult() bool {
	return c.Action == Fill || c.Action == MarkNotFound && c.TTL > 0
}

// Confirmation is the result of renewing or completing a lease.
type Confirmation struct {
	// WasHeld reports that the lease had not been invalidated, taken over or deleted by its TTL.
	WasHeld bool
	Err     error
}

// bypassStore is the store of items with Item.Bypass. It grants every lease and confirms
// none, so a caller shares only a load that starts after it has arrived.
type bypassStore struct{}

func (bypassStore) Acquire(_ context.Context, leases []Lease, _ Terms) []Acquisition {
	return slices.Repeat([]Acquisition{{Status: Acquired}}, len(leases))
}

func (bypassStore) Renew(_ context.Context, leases []Lease, _ Terms) []Confirmation {
	return make([]Confirmation, len(leases))
}

func (bypassStore) Complete(_ context.Context, completions []Completion) []Confirmation {
	return make([]Confirmation, len(completions))
}
