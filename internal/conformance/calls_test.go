package conformance_test

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
)

// callKind is the retry behavior of a call after a lost reply.
type callKind int

const (
	kindWrite     callKind = iota // never resent
	kindOnce                      // resent, and deduplicated by its receipt
	kindRead                      // resent
	kindResumable                 // has several steps, and the caller may repeat it
)

// publicCall is one public method with fixed arguments. The tests of this package check each
// guarantee against every publicCall, so a new method needs a row in its calls_*_test.go file.
type publicCall struct {
	// name is "Type.Method", optionally followed by a space and a variant.
	name string
	kind callKind
	run  func(ctx context.Context, key string) error
	// prepare, if not nil, stores the data that run needs in order to have an effect.
	prepare func(ctx context.Context, key string)
}

// secret is the field name that every call uses. Errors must truncate it.
const secret = "5ecret70ken0f32bytes0123456789ab"

// listTracedCalls returns every call, on handles that use tracer, which may be nil.
func listTracedCalls(rdb redis.UniversalClient, tracer rediskit.Tracer) []publicCall {
	return slices.Concat(
		listHashCalls(rdb, tracer), listQuotaCalls(rdb, tracer), listCartCalls(rdb, tracer),
		listFieldCalls(rdb, tracer), listInitCalls(rdb, tracer), listPackedCalls(rdb, tracer))
}

// listCalls returns the calls of the given kinds, or every call if kinds is empty.
func listCalls(rdb redis.UniversalClient, kinds ...callKind) []publicCall {
	return slices.DeleteFunc(listTracedCalls(rdb, nil), func(c publicCall) bool {
		return len(kinds) > 0 && !slices.Contains(kinds, c.kind)
	})
}

// selectCalls returns the calls with the given names. It panics if a name is not in the table.
func selectCalls(rdb redis.UniversalClient, names ...string) []publicCall {
	calls := slices.DeleteFunc(listCalls(rdb), func(c publicCall) bool { return !slices.Contains(names, c.name) })
	if len(calls) != len(names) {
		panic("selectCalls: names contains a name that is not in the table")
	}
	return calls
}

// appendSuffix returns a second key with the hash tag of key. It truncates key, so that the tests
// of oversized keys do not measure a copy.
func appendSuffix(key, suffix string) string { return key[:min(len(key), 200)] + suffix }
