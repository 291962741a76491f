package versioncheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// Report is the result of a probe. It is shared between callers, and must not be modified.
type Report struct {
	Nodes []Node `json:"nodes"` // sorted by address
}

// Node is the result for one server. A field that the server did not report is empty.
type Node struct {
	Addr     string             `json:"addr,omitempty"`
	Server   string             `json:"server,omitempty"` // such as "redis", "valkey" or "dragonfly"
	Version  Version            `json:"version,omitzero"` // for a fork, its own version and not redis_version
	Role     string             `json:"role,omitempty"`   // "master" or "replica"
	Features map[Feature]Status `json:"features"`
	Commands map[string]Status  `json:"commands,omitempty"` // by the lowercase name passed to [Command]
	// Error is the reason that the last probe of this node failed. The other fields are then
	// from its last successful probe, or unknown.
	Error string `json:"error,omitempty"`
}

// Status returns Available if every node has feature. Otherwise it returns the first of Missing,
// Denied and Unknown that any node has.
func (r *Report) Status(feature Feature) Status {
	status := Available
	for i := range r.Nodes {
		status = combineStatuses(status, cmp.Or(r.Nodes[i].Features[feature], Unknown))
	}
	return status
}

// String returns a table with one column per node.
func (r *Report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	writeRow := func(title string, getCell func(Node) string) {
		cells := []string{title}
		for _, node := range r.Nodes {
			cells = append(cells, cmp.Or(getCell(node), "-"))
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // strings.Builder returns no errors.
	}
	writeRow("node", func(n Node) string { return n.Addr })
	writeRow("server", Node.formatServer)
	writeRow("role", func(n Node) string { return n.Role })
	for _, feature := range sortedFeatures {
		writeRow(string(feature), func(n Node) string { return string(n.Features[feature]) })
	}
	if len(r.Nodes) > 0 {
		for _, name := range slices.Sorted(maps.Keys(r.Nodes[0].Commands)) {
			writeRow("command "+name, func(n Node) string { return string(n.Commands[name]) })
		}
	}
	if r.hasNodeError() {
		writeRow("error", func(n Node) string { return n.Error })
	}
	_ = table.Flush()
	return text.String()
}

func (r *Report) hasNodeError() bool {
	return slices.ContainsFunc(r.Nodes, func(n Node) bool { return n.Error != "" })
}

// formatServer returns the server's name and, if it is known, its version.
func (n Node) formatServer() string {
	if n.Version == (Version{}) {
		return n.Server
	}
	return n.Server + " " + n.Version.String()
}
