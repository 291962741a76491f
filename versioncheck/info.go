package versioncheck

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/goredis"
)

// nonForkNames are the prefixes of "<name>_version" fields that do not name a fork: Redis and
// Redis Enterprise themselves, toolchains, platforms and libraries.
var nonForkNames = []string{
	Redis, "rlec", "gcc", "clang", "compiler", "go", "rust", "rustc", "java", "dotnet",
	"os", "kernel", "lua", "openssl", "jemalloc", "rocksdb", "protocol",
}

// parseInfo returns the fields of an INFO reply. It returns an empty map for a nil reply.
func parseInfo(reply any) map[string]string {
	fields := make(map[string]string)
	text, _ := reply.(string)
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(line, ":"); found {
			fields[strings.ToLower(strings.TrimSpace(name))] = strings.TrimSpace(value)
		}
	}
	return fields
}

// identifyServer returns a Node with Server, Version and Role set. A fork reports a Redis
// version for compatibility, so its own name or "<name>_version" field takes precedence.
func identifyServer(helloReply, infoReply any) Node {
	fields := goredis.ParseHelloReply(helloReply)
	maps.Copy(fields, parseInfo(infoReply))
	server := strings.ToLower(cmp.Or(fields["server_name"], fields["server"]))
	if server == "" && fields["redis_version"] != "" {
		server = Redis
	}
	if server == "" || server == Redis {
		server = cmp.Or(findForkName(fields), server)
	}
	versionText := cmp.Or(fields[server+"_version"], fields["version"])
	// The prefix is a product tag, as in "df-v1.30.2". An unparsable version remains zero.
	version, _ := parseVersion(strings.TrimLeftFunc(versionText, func(r rune) bool { return !unicode.IsDigit(r) }))
	return Node{Server: server, Version: version, Role: fields["role"]}
}

func findForkName(fields map[string]string) string {
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		name, isVersion := strings.CutSuffix(field, "_version")
		if isVersion && !strings.Contains(name, "_") && !slices.Contains(nonForkNames, name) {
			return name
		}
	}
	return ""
}

// parseEvictionSettings returns the status of [NoEviction] from the result of INFO memory.
func parseEvictionSettings(result goredis.ProbeResult) (status Status, policy string) {
	fields := parseInfo(result.Reply)
	policy = fields["maxmemory_policy"]
	switch {
	case errors.Is(result.Err, rediskit.ErrDenied):
		return Denied, policy
	case policy == "noeviction" || fields["maxmemory"] == "0":
		return Available, policy
	case policy == "":
		return Unknown, policy
	}
	return Missing, policy
}

// parseCommandInfo returns the statuses that a COMMAND INFO reply proves. A reply of another
// length proves nothing: miniredis ignores the arguments and returns a fixed list.
func parseCommandInfo(commands []string, reply any, version Version) map[string]Status {
	entries, _ := engine.AsList(reply, len(commands))
	statuses := make(map[string]Status)
	for i, entry := range entries {
		if entry != nil {
			statuses[commands[i]] = Available
		} else if version.Major >= 7 || !strings.Contains(commands[i], "|") { // Redis 6 lists no subcommands.
			statuses[commands[i]] = Missing
		}
	}
	return statuses
}
