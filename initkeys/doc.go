// Package initkeys creates a group of keys atomically, only if none of them exists. It never
// overwrites or repairs a key. It requires Redis 6.2 or later.
//
// On Cluster, on a Ring and behind a proxy, the keys must share a hash tag, which [Group]
// provides. Every call can also return the errors of package rediskit.
package initkeys
