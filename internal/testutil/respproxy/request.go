package respproxy

import (
	"slices"
	"strconv"
	"strings"
)

// Request is the unit of routing: one command, or all the commands
// from MULTI to EXEC.
type Request []Command

// Name returns the name of the first command, which is "multi" for a transaction.
func (r Request) Name() string { return r[0].Name() }

// Keys returns the keys of all the commands, in order. It is empty for the
// commands of a handshake.
func (r Request) Keys() []string {
	var keys []string
	for _, command := range r {
		keys = append(keys, command.Keys()...)
	}
	return keys
}

// Command is a name followed by its arguments.
type Command []string

// Name returns the command's name in lower case.
func (c Command) Name() string { return strings.ToLower(c[0]) }

// Keys returns the command's keys. A command that the proxy does not know is
// assumed to have one, its first argument.
func (c Command) Keys() []string {
	args := c[1:]
	if len(args) == 0 {
		return nil
	}
	switch c.Name() {
	case "acl", "auth", "client", "cluster", "command", "config", "debug", "echo", "hello", "info", "keys", "ping", "scan", "script", "select":
		return nil
	case "eval", "evalsha", "eval_ro", "evalsha_ro":
		return parseScriptKeys(args[1:])
	case "del", "exists", "mget", "unlink", "watch":
		return args
	case "mset", "msetnx":
		var keys []string
		for pair := range slices.Chunk(args, 2) {
			keys = append(keys, pair[0])
		}
		return keys
	case "memory", "object":
		return args[1:min(2, len(args))]
	}
	return args[:1]
}

// parseScriptKeys returns the keys in args, which has the form "numkeys key... arg...".
func parseScriptKeys(args []string) []string {
	if len(args) == 0 {
		return nil
	}
	count, err := strconv.Atoi(args[0])
	if err != nil || count < 0 || count >= len(args) {
		return nil
	}
	return args[1 : 1+count]
}
