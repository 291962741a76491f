package initkeys

import (
	"cmp"
	"strings"
)

// Group builds key names that share one hash tag, and therefore one Cluster slot and Ring shard.
type Group struct{ keyPrefix string }

var braceEscaper = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D")

// NewGroup returns the group of keys named "prefix:{id}:name". Braces and percent signs are
// percent-encoded, and an empty id is encoded as "%", so every id has a distinct, valid hash tag.
func NewGroup(prefix, id string) Group {
	return Group{braceEscaper.Replace(prefix) + ":{" + cmp.Or(braceEscaper.Replace(id), "%") + "}:"}
}

// Key returns the group's key that ends with name.
func (g Group) Key(name string) string { return g.keyPrefix + name }
