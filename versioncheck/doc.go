// Package versioncheck detects the capabilities of the servers behind a client, and gates
// features on them.
//
// It probes each command, because version strings are unreliable: Valkey 9 reports Redis 7.2.4
// and has HGETEX, and common ACLs deny INFO. A probe writes nothing, requires no permission of
// its own, and normally takes one round trip per node.
package versioncheck
