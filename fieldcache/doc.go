// Package fieldcache stores typed values in hash fields that each have their own TTL, and loads
// missing values from their source without a cache stampede or a stale fill. It probes the server
// to select its commands, and behaves the same on Redis 7.4, Redis 8 and Valkey 9.
//
// On a server without field TTLs, such as Redis 6.2 to 7.2, [WithKeyTTL] enables an emulation with
// the same guarantees. Without that option such a server supports only deletes, [Field.List], and
// reads and writes of a [Forever] field. Other calls, GetOrLoad included, return ErrUnsupported.
//
// Every call can also return the errors listed in package rediskit, and ErrWrongType for a key
// that is not a hash.
package fieldcache
