// Package counter stores integers in Redis hashes: counters with optional bounds and expiry
// ([Hash]), quotas that reset ([Quota]) and shopping carts ([Cart]). It requires Redis 6.2 or later.
//
// Values are plain decimal integers, exact over the whole int64 range. A rejected call changes
// nothing, except that it may set a missing TTL. Concurrent adds to one field are coalesced into
// one command, and each caller receives its own result.
//
// Field names that start with "__rediskit__:" are reserved for the library's own records, such as
// fieldcache leases. The methods of Hash that list, count, validate or drain fields skip them.
//
// Every call can also return the errors listed in package rediskit, and ErrWrongType for a key
// that is not a hash.
package counter
