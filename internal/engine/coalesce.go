package engine

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
)

const (
	// maxRunArgs limits the arguments of the calls in one script run, leaving some for the
	// shared arguments. ElastiCache Serverless accepts 3,999 in a command.
	maxRunArgs = 3900
	// maxRunBytes limits their size, because the server does nothing else during a script.
	maxRunBytes = 1 << 20
	// maxUnencodedArgs is an upper bound for a call that is encoded after coalescing.
	maxUnencodedArgs = 7
)

// coalesceCalls groups calls into commands through their batchLinks, and returns the first call
// of each command in the array of calls. The calls are concurrent, so any order is valid.
func coalesceCalls(calls []*call) (heads []*call) {
	for _, c := range calls {
		c.links = batchLinks{totalAmount: c.request.amount}
	}
	if len(calls) == 1 {
		return calls
	}
	size := 2 << bits.Len(uint(len(calls)))
	buffer := callTablePool.Get().(*callTable) //nolint:errcheck // The pool contains no other type.
	*buffer = slices.Grow(*buffer, 2*size)
	byField, byScript := (*buffer)[:size], (*buffer)[size:2*size]
	heads = calls[:0]
	for _, c := range calls {
		if c.retry.noCoalesce || !byField.tryCoalesce(c) && !byScript.tryJoinScriptRun(c) {
			heads = append(heads, c)
		}
	}
	clear((*buffer)[:2*size])
	callTablePool.Put(buffer)
	return heads
}

// callTable is an open-addressing hash table for the calls of one pipeline.
type callTable []*call

var callTablePool = sync.Pool{New: func() any { return new(callTable) }}

// findOrInsert returns a call for which matches is true, or else inserts c and returns nil.
func (t callTable) findOrInsert(hash uint64, c *call, matches func(*call) bool) *call {
	for mask := uint64(len(t) - 1); ; hash++ {
		other := t[hash&mask]
		if other == nil {
			t[hash&mask] = c
			return nil
		}
		if matches(other) {
			return other
		}
	}
}

// tryCoalesce links c to an earlier call with the same input. Amounts of different signs are not
// summed, so every partial sum lies between the old value and the new one, and is within bounds.
func (t callTable) tryCoalesce(c *call) bool {
	r := &c.request
	if r.coalesce == CoalesceNone {
		return false
	}
	isNegative := r.amount < 0
	head := t.findOrInsert(r.hash, c, func(other *call) bool {
		// The second comparison detects overflow.
		hasSameSign := (other.request.amount < 0) == isNegative && (other.links.totalAmount+r.amount < 0) == isNegative
		return other.request.hash == r.hash && hasSameSign && r.typed.canCoalesce(other.request.typed)
	})
	if head == nil {
		return false
	}
	head.links.totalAmount += r.amount
	head.links.nextCoalesced, c.links.nextCoalesced = c, head.links.nextCoalesced
	return true
}

// tryJoinScriptRun links c to an earlier call of the same operation, because starting a script
// costs the server more than most calls do.
func (t callTable) tryJoinScriptRun(c *call) bool {
	r := &c.request
	if r.script == nil {
		return false
	}
	var hash uint64
	rule := r.handle.getCachedKeyRule()
	if rule != ruleAnyKeys {
		hash = maphash.String(hashSeed, r.key)
	}
	c.links.runArgCount, c.links.runBytes = maxUnencodedArgs, int32(r.size)
	if r.encoded != nil {
		c.links.runArgCount = int32(r.encoded.countArgs())
	}
	head := t.findOrInsert(hash, c, func(other *call) bool {
		o := &other.request
		isWithinLimits := other.links.runArgCount+c.links.runArgCount <= maxRunArgs && other.links.runBytes+c.links.runBytes <= maxRunBytes
		return o.script == r.script && o.variant == r.variant && isWithinLimits && r.typed.hasSameOp(o.typed) &&
			(o.key == r.key || rule == ruleAnyKeys && o.handle.getCachedKeyRule() == ruleAnyKeys)
	})
	if head == nil {
		return false
	}
	head.links.runArgCount += c.links.runArgCount
	head.links.runBytes += c.links.runBytes
	head.links.nextInScript, c.links.nextInScript = c, head.links.nextInScript
	return true
}
