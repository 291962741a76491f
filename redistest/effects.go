package redistest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// commandEffects summarizes the commands that succeeded during one client command, so that
// LoseNextReply can tell a write from a read.
type commandEffects struct {
	changedData, changedKeyTTL, changedFieldTTL, readValues bool
	// fieldValues contains the results of HGET, without their emulated TTL headers.
	fieldValues map[ttlOwner]string
}

// isWrite reports whether the client command, whose encoded reply is given, is a write. A read that
// renews a TTL is not.
func (e *commandEffects) isWrite(reply []byte) bool {
	switch {
	case e.changedData:
		return true
	case e.changedFieldTTL && len(e.fieldValues) > 0:
		// Cache.Expire and the Get of a sliding field run the same commands, but only Get returns
		// the values.
		for _, value := range e.fieldValues {
			if bytes.Contains(reply, fmt.Appendf(nil, "$%d\r\n%s\r\n", len(value), value)) {
				return false
			}
		}
		return true
	}
	return (e.changedKeyTTL || e.changedFieldTTL) && !e.readValues
}

// recordFieldValue stores the encoded reply of "HGET key field".
func (e *commandEffects) recordFieldValue(key, field, reply string) {
	_, data, _ := strings.Cut(reply, "\r\n")
	stored, exists := strings.CutSuffix(data, "\r\n")
	if !exists {
		return
	}
	if e.fieldValues == nil {
		e.fieldValues = map[ttlOwner]string{}
	}
	e.fieldValues[ttlOwner{key, field, true}], _ = cutTTLHeader(stored)
}

// isEmulatedRenewal reports whether "HSET key field stored" changes only the emulated TTL of a value
// that the client command has read.
func (e *commandEffects) isEmulatedRenewal(key, field, stored string) bool {
	value, hasHeader := cutTTLHeader(stored)
	oldValue, wasRead := e.fieldValues[ttlOwner{key, field, true}]
	return hasHeader && wasRead && value == oldValue
}

// cutTTLHeader removes the deadline that fieldcache stores before a value on a server without
// field TTLs, and reports whether there was one.
func cutTTLHeader(stored string) (value string, hasHeader bool) {
	const prefix, headerLength = "\xffrk:ttl:", 23
	if len(stored) < headerLength || !strings.HasPrefix(stored, prefix) {
		return stored, false
	}
	return stored[headerLength:], true
}

var (
	valueReadCommands = []string{"GET", "GETEX", "HGET", "HGETEX", "HMGET", "HGETALL"}
	keyTTLCommands    = []string{"EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT", "PERSIST"}
	fieldTTLCommands  = []string{"HEXPIRE", "HPEXPIRE", "HEXPIREAT", "HPEXPIREAT"}
	// nonWriteCommands change no key themselves, although miniredis does not mark them read-only.
	nonWriteCommands = []string{
		"AUTH", "CLIENT", "CLUSTER", "COMMAND", "DISCARD", "ECHO", "EVAL", "EVALSHA", "EXEC", "HELLO", "INFO", "MEMORY",
		"MULTI", "OBJECT", "PING", "PSUBSCRIBE", "PUBLISH", "PUBSUB", "PUNSUBSCRIBE", "QUIT", "SCRIPT", "SELECT",
		"SUBSCRIBE", "TIME", "UNSUBSCRIBE", "UNWATCH", "WAIT", "WATCH", "XINFO",
	}
)

// probeKey is the key in versioncheck's feature probes.
const probeKey = "rediskit:probe"

// getEffectFlag returns the field of s.effects to set if the command succeeds, or nil if there is
// none or no reply is to be lost.
func (s *Server) getEffectFlag(name string, args []string) *bool {
	switch {
	case s.repliesToLose == 0, slices.Contains(args, probeKey):
		return nil
	case name == "HGETEX" && len(args) > 1 && strings.EqualFold(args[1], "persist"): // PERSIST is not a renewal.
		return &s.effects.changedData
	case slices.Contains(valueReadCommands, name):
		return &s.effects.readValues
	case slices.Contains(keyTTLCommands, name):
		return &s.effects.changedKeyTTL
	case slices.Contains(fieldTTLCommands, name), name == "HSET" && len(args) == 3 && s.effects.isEmulatedRenewal(args[0], args[1], args[2]):
		return &s.effects.changedFieldTTL
	case slices.Contains(nonWriteCommands, name), s.dispatcher.IsReadOnlyCommand(name):
		return nil
	}
	return &s.effects.changedData
}
