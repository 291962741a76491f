package engine

import (
	"sync"

	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// Kind determines whether an operation may be resent after a lost reply.
type Kind uint8

const (
	// Write is applied at most once.
	Write Kind = iota
	// Read changes nothing.
	Read
	// Idempotent is a write that is harmless if repeated or delayed, such as renewing a TTL.
	Idempotent
)

// Coalesce determines which concurrent calls of an operation are sent as one. They must have
// the same Key and Field. CoalesceIdentical and CoalesceSum also require equal Args, so that
// type must be comparable, and small: its size counts toward no limit.
type Coalesce uint8

const (
	// CoalesceNone sends every call.
	CoalesceNone Coalesce = iota
	// CoalesceIdentical sends one call, and gives its reply to all.
	CoalesceIdentical
	// CoalesceSum sends one call with the sum of the Amounts that have the same sign.
	CoalesceSum
	// CoalesceOverwrite sends one call, as if it had overwritten the others. A call that does
	// more than replace one field must leave Field empty, which disables coalescing.
	CoalesceOverwrite
)

// Input is the arguments of one call.
type Input[A any] struct {
	// Key selects the server, and the receipt of a Once call.
	Key   string
	Field string
	// Amount is the value that CoalesceSum adds.
	Amount int64
	Args   A
	// Once, if set, stores a receipt with the call. The operation must have a Script.
	Once *Once
}

type (
	// NoArgs is the Args of an operation that needs only Key, Field and Amount.
	NoArgs = struct{}
	// PlainInput is the Input of such an operation.
	PlainInput = Input[NoArgs]
)

// Op declares an operation with arguments A and result R. After its first call it must not
// be changed or copied. It is safe for concurrent use.
type Op[A, R any] struct {
	Kind     Kind
	Coalesce Coalesce
	// Atomic wraps the commands in MULTI.
	Atomic bool
	// Bulk sends the calls through the bulk queue. Set it if the server's work or the reply
	// can grow with the stored data.
	Bulk bool
	// Script is nil for a plain command. Concurrent calls share one script run.
	Script *script.Operation

	// EncodeShared adds the Script.SharedArgCount arguments that apply to a whole script run.
	EncodeShared func(r *Request)
	// Encode adds a plain command, or the keys and arguments of one scripted call.
	// The last argument of a plain write must not be its key.
	Encode func(r *Request, in Input[A])
	// Decode converts a reply, or a rejection, to the result.
	Decode func(reply Reply, in Input[A]) (R, error)
	// Fingerprint is required for Once calls. It adds the operation's name and the arguments
	// that a replay must repeat. Its input is part of the stored format.
	Fingerprint func(d *Digest, in Input[A])
	// IsRejection, if set, reports whether the reply to a plain command is a rejection.
	IsRejection func(value any) bool
	// SucceedsUncoalesced, if set, is called when a coalesced sum is rejected. It reports
	// whether this call's Amount might succeed by itself. The default is true.
	SucceedsUncoalesced func(rejection Reply, in Input[A]) bool

	parser   goredis.Parser
	callPool sync.Pool // of *typedCall[A, R]
}
