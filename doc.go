// Package rediskit defines the errors and the [Tracer] that all packages of the module share.
//
// The helpers wrap the caller's own go-redis client:
//
//   - [github.com/rediskit/rediskit/counter]: hash counters, quotas and carts
//   - [github.com/rediskit/rediskit/fieldcache]: typed hash fields with individual TTLs
//   - [github.com/rediskit/rediskit/initkeys]: atomic creation of several keys
//   - [github.com/rediskit/rediskit/packed]: bit-packed integers with a declared layout
//   - [github.com/rediskit/rediskit/versioncheck]: server feature detection
//   - [github.com/rediskit/rediskit/redistest]: an in-process server for tests
//
// # Errors
//
// Every error is an [*OpError]; match its cause with [errors.Is]. In addition to the errors that
// its documentation lists, any call that contacts Redis can return [ErrDenied], [ErrUnsupported],
// a context error or a go-redis error, and any write can return [ErrOutcomeUnknown]. A write
// that fails without ErrOutcomeUnknown has changed no user data.
package rediskit
