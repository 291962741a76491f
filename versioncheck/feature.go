package versioncheck

import (
	"maps"
	"slices"

	"github.com/rediskit/rediskit/internal/fail"
)

// Feature is a server capability that every probe tests.
type Feature string

// The features.
const (
	FieldTTL       Feature = "field-ttl"    // HEXPIRE
	FieldTTLMillis Feature = "field-ttl-ms" // HPEXPIRE
	HGetEx         Feature = "hgetex"
	HSetEx         Feature = "hsetex"
	HGetDel        Feature = "hgetdel"
	MSetEx         Feature = "msetex"
	BitField       Feature = "bitfield"
	BitFieldRO     Feature = "bitfield_ro"
	Scripts        Feature = "scripts"      // EVAL and EVALSHA
	Transactions   Feature = "transactions" // MULTI and EXEC
)

// Status is the result of probing a feature or a command.
type Status string

// The statuses.
const (
	Available Status = "available"
	Missing   Status = "missing" // not implemented, blocked by the endpoint, or disabled
	Denied    Status = "denied"  // denied by the ACL
	Unknown   Status = "unknown" // no conclusive reply
)

// commandProbe tests one command. Its arguments are space-separated, and KEY means probeKey.
type commandProbe struct {
	name string
	// args have a valid arity, so that they reach the ACL check, and one invalid value, so that
	// the command fails before it accesses data.
	args string
	// contrastArgs, if not empty, are invalid in another way. A server that parses the expected
	// syntax returns different errors for args and contrastArgs.
	contrastArgs string
}

type featureSpec struct {
	since  string
	probes []commandProbe
}

var featureSpecs = map[Feature]featureSpec{
	FieldTTL:       {"Redis 7.4 or Valkey 9.0", []commandProbe{{"hexpire", "KEY bad fields 1 f", "KEY"}}},
	FieldTTLMillis: {"Redis 7.4 or Valkey 9.0", []commandProbe{{"hpexpire", "KEY bad fields 1 f", "KEY"}}},
	HGetEx:         {"Redis 8.0 or Valkey 9.0", []commandProbe{{"hgetex", "KEY ex bad fields 1 f", "KEY"}}},
	// Both have one arity, so that "HSETEX key seconds field value", an older syntax of
	// Dragonfly, returns the same error for both.
	HSetEx:       {"Redis 8.0 or Valkey 9.0", []commandProbe{{"hsetex", "KEY ex bad fields 1 f v", "KEY ex 1 fields 2 f v"}}},
	HGetDel:      {"Redis 8.0 or Valkey 9.1", []commandProbe{{"hgetdel", "KEY fields bad f", "KEY"}}},
	MSetEx:       {"Redis 8.4 or Valkey 9.1", []commandProbe{{"msetex", "1 KEY v ex bad", "1 KEY v bad"}}},
	BitField:     {"Redis 3.2 or any Valkey", []commandProbe{{"bitfield", "KEY get bad 0", "KEY get"}}},
	BitFieldRO:   {"Redis 6.0 or any Valkey", []commandProbe{{"bitfield_ro", "KEY get bad 0", "KEY get"}}},
	Scripts:      {"Redis 2.6 or any Valkey", []commandProbe{{"eval", "bad 1 KEY x", ""}, {"evalsha", "bad 1 KEY x", ""}}},
	Transactions: {"any Redis or Valkey", []commandProbe{{name: "multi"}, {name: "exec"}}},
}

var sortedFeatures = slices.Sorted(maps.Keys(featureSpecs))

// Since names the first server versions that have f. It is empty for an undefined Feature.
func (f Feature) Since() string { return featureSpecs[f].since }

func (f Feature) validate() error {
	if f.Since() == "" {
		return fail.Invalid("feature %.40q is not defined; use Command to require any other command", string(f))
	}
	return nil
}

// findFeature returns the feature whose probe sends command.
func findFeature(command string) (feature Feature, found bool) {
	for feature, spec := range featureSpecs {
		if slices.ContainsFunc(spec.probes, func(probe commandProbe) bool { return probe.name == command }) {
			return feature, true
		}
	}
	return "", false
}

// combineStatuses returns the status of something that requires both a and b.
func combineStatuses(a, b Status) Status {
	for _, status := range []Status{Missing, Denied, Unknown} {
		if a == status || b == status {
			return status
		}
	}
	return Available
}
