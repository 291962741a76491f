package engine

import (
	"slices"
	"sync"
)

// Request collects the keys and arguments that an operation sends. Arguments are strings,
// integers and bools, and are neither copied nor formatted before go-redis writes them. They
// must not be byte slices, because the arguments of a script run are compared with ==.
type Request struct {
	// CallCount is the number of coalesced calls that the Input being encoded represents.
	CallCount int

	keys, args []any
	// extraCommandLengths has the argument count of each command after the first.
	extraCommandLengths []int
}

// Keys adds [script.Key] parameters.
func (r *Request) Keys(keys ...string) *Request {
	for _, key := range keys {
		r.keys = append(r.keys, key)
	}
	return r
}

// KeyList adds a [script.KeyList] parameter.
func (r *Request) KeyList(keys []string) *Request {
	r.keys = slices.Grow(r.keys, len(keys))
	return r.Keys(keys...).Args(len(keys))
}

// Args adds arguments. The first argument of a plain command is its name. A [script.List]
// parameter is its length followed by its elements.
func (r *Request) Args(args ...any) *Request {
	r.args = append(r.args, args...)
	r.extendLastCommand(len(args))
	return r
}

// Strings adds each element of texts as an argument.
func (r *Request) Strings(texts []string) *Request {
	r.Grow(len(texts))
	for _, text := range texts {
		r.args = append(r.args, text)
	}
	r.extendLastCommand(len(texts))
	return r
}

// Grow reserves capacity for count more arguments.
func (r *Request) Grow(count int) *Request {
	r.args = slices.Grow(r.args, count)
	return r
}

// Then starts another plain command on the same key. The reply is then a list with one element
// for each command. Unless the operation is Atomic, only the last command may change user data:
// if it is rejected the request is, and if only an earlier one fails the outcome is unknown.
func (r *Request) Then(args ...any) *Request {
	r.extraCommandLengths = append(r.extraCommandLengths, 0)
	return r.Args(args...)
}

func (r *Request) extendLastCommand(argCount int) {
	if count := len(r.extraCommandLengths); count > 0 {
		r.extraCommandLengths[count-1] += argCount
	}
}

// estimateSize returns the approximate length of r in RESP.
func (r *Request) estimateSize() int {
	const framingBytes = 8
	size := framingBytes * r.countArgs()
	for _, list := range [][]any{r.keys, r.args} {
		for _, arg := range list {
			text, _ := arg.(string)
			size += len(text)
		}
	}
	return size
}

// appendRequest appends the keys and arguments of a scripted call.
func (r *Request) appendRequest(other *Request) {
	r.keys, r.args = append(r.keys, other.keys...), append(r.args, other.args...)
}

func (r *Request) countArgs() int { return len(r.keys) + len(r.args) }

func (r *Request) reset() {
	clear(r.keys)
	clear(r.args)
	r.keys, r.args, r.extraCommandLengths = r.keys[:0], r.args[:0], r.extraCommandLengths[:0]
}

var requestPool = sync.Pool{New: func() any { return new(Request) }}

func newRequest() *Request {
	return requestPool.Get().(*Request) //nolint:errcheck // The pool contains no other type.
}

// release returns r to requestPool, unless a large call has grown it.
func (r *Request) release() {
	if cap(r.keys)+cap(r.args) <= 4*maxRunArgs {
		r.reset()
		requestPool.Put(r)
	}
}
