package redistest

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// newRunID returns 40 random hexadecimal digits, the form of INFO's run_id.
func newRunID() string {
	id := make([]byte, 20)
	_, _ = rand.Read(id) // It never fails.
	return hex.EncodeToString(id)
}

// handleIntrospection handles HELLO and COMMAND INFO, and reports whether name is one of them.
func (c commandContext) handleIntrospection(name string, args []string) bool {
	switch {
	case name == "HELLO":
		c.handleHello(args)
	case name == "COMMAND" && len(args) > 1 && strings.EqualFold(args[0], "info"):
		entries := make([]any, len(args)-1)
		for i, command := range args[1:] {
			if c.server.hasCommand(strings.ToUpper(command)) {
				entries[i] = []any{strings.ToLower(command), -1, []any{}, 0, 0, 0}
			}
		}
		writeReply(c.peer, entries)
	default:
		return false
	}
	return true
}

func (c commandContext) handleHello(args []string) {
	if len(args) > 0 {
		// miniredis validates the arguments and selects the protocol.
		reply := c.captureReply(false, append([]string{"HELLO"}, args...)...).String()
		if strings.HasPrefix(reply, "-") {
			c.peer.WriteRaw(reply)
			return
		}
		c.peer.Resp3 = strings.HasPrefix(reply, "%")
	}
	serverName, protocol := "redis", 2
	if c.server.version.isValkey {
		serverName = "valkey"
	}
	if c.peer.Resp3 {
		protocol = 3
	}
	pairs := []any{
		"server", serverName, "version", c.server.version.String(), "proto", protocol,
		"id", 1, "mode", "standalone", "role", "master", "modules", []any{},
	}
	c.peer.WriteMapLen(len(pairs) / 2)
	for _, element := range pairs {
		writeReply(c.peer, element)
	}
}

// handleInfo implements INFO for a primary without replicas or a memory limit. Like Redis, it
// ignores an unknown section.
func handleInfo(c commandContext, args []string) (any, error) {
	s := c.server
	identity := fmt.Sprintf("redis_version:%v redis_mode:standalone", s.version)
	if s.version.isValkey {
		identity = fmt.Sprintf("redis_version:7.2.4 server_name:valkey valkey_version:%v server_mode:standalone", s.version)
	}
	var sections []string
	for _, section := range []struct{ name, fields string }{
		{"Server", identity + " run_id:" + s.runID},
		{"Clients", fmt.Sprintf("connected_clients:%d", len(s.connections))},
		{"Memory", "maxmemory:0 maxmemory_policy:noeviction"},
		{"Stats", fmt.Sprintf("total_connections_received:%d total_commands_processed:%d evicted_keys:0", s.totalConnections, s.totalCommands)},
		{"Replication", "role:master connected_slaves:0 master_replid:" + s.runID + " master_repl_offset:0"},
		{"Cluster", "cluster_enabled:0"},
	} {
		selectsSection := func(arg string) bool {
			return slices.Contains([]string{strings.ToLower(section.name), "default", "all", "everything"}, strings.ToLower(arg))
		}
		if len(args) == 0 || slices.ContainsFunc(args, selectsSection) {
			sections = append(sections, "# "+section.name+"\r\n"+strings.ReplaceAll(section.fields, " ", "\r\n")+"\r\n")
		}
	}
	return strings.Join(sections, "\r\n"), nil
}

func handleRole(_ commandContext, args []string) (any, error) {
	if len(args) != 0 {
		return nil, newArityError("ROLE")
	}
	return []any{"master", 0, []any{}}, nil
}
