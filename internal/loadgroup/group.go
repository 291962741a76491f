// Package loadgroup deduplicates the loads of a cache: among the callers of one process
// through wait queues, and among processes through the leases of a [LeaseStore].
//
// A call of [Group.Load] adds a waiter to the queue of each key. The first waiter of a queue
// is its leader. The leader's call polls the store for the lease, in one batch for each shard.
// The leases that those batches acquire form one load, which calls the leader's loader,
// renews the leases meanwhile, and completes them with the results.
//
// No caller may receive a value that was invalidated before its call began. Each call
// therefore gets a sequence number, and a reply from the store applies only to the waiters
// that were registered before the request was sent.
//
// An idle Group has no goroutine and no timer.
package loadgroup

import (
	"container/list"
	"crypto/rand"
	"strings"
	"sync"
)

const (
	// A token is Group.tokenPrefix followed by random characters, 5 bits each. It is short
	// because a lease of more than 64 bytes would convert a compact Redis hash.
	tokenPrefixLength = 8
	tokenRandomLength = 12
)

// Group coordinates the loads of one cache. It is safe for concurrent use.
type Group struct {
	// tokenPrefix lets the Group recognize a lease of its own that no load is using.
	tokenPrefix string

	// mu guards the fields below, and the mutable fields of every entry, call, waiter, round,
	// batch, lease and load. Methods with the suffix Locked require it.
	mu           sync.Mutex
	lastSequence uint64
	entries      map[entryKey]*entry
	// batches contains the batches that have not finished.
	batches map[*batch]struct{}
	// backgroundLoads lists the running loads that have no waiter, oldest first.
	backgroundLoads list.List
	refreshes       refreshLimiter
	state           groupState
}

type groupState uint8

const (
	stateOpen groupState = iota
	// stateDraining starts no refresh.
	stateDraining
	// stateClosed also aborts a load as soon as it has no waiter.
	stateClosed
)

// New returns an empty Group.
func New() *Group {
	return &Group{
		tokenPrefix: rand.Text()[:tokenPrefixLength],
		entries:     map[entryKey]*entry{},
		batches:     map[*batch]struct{}{},
	}
}

func (g *Group) generateToken() string { return g.tokenPrefix + rand.Text()[:tokenRandomLength] }

func (g *Group) isOwnToken(token string) bool { return strings.HasPrefix(token, g.tokenPrefix) }
