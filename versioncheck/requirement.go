package versioncheck

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
)

// Server families, as used by [Node.Server] and [AtLeast].
const (
	Redis  = "redis"
	Valkey = "valkey"
)

// Requirement is a [Feature], a [*Flag], or the result of [Command], [AtLeast] or [NoEviction].
type Requirement interface{ addTo(*requirementSet) error }

type requirementFunc func(*requirementSet) error

func (f requirementFunc) addTo(set *requirementSet) error { return f(set) }

// requirementSet is a validated list of requirements.
type requirementSet struct {
	features    []Feature
	commands    []string
	minVersions map[string]Version // by server family
	noEviction  bool
	flags       []*Flag
	disabled    []Feature // from WithDisabled, for error messages
}

func (f Feature) addTo(set *requirementSet) error {
	set.features = append(set.features, f)
	return f.validate()
}

var commandNamePattern = regexp.MustCompile(`^[\w.-]{1,64}(\|[\w.-]{1,64})?$`)

// Command requires a command, or a subcommand such as "client no-evict". The command is looked
// up with COMMAND INFO and never run, so its status ignores the ACL, and is unknown where COMMAND
// is denied. Neither limit applies to the commands of a [Feature]. For a malformed name, the
// call that receives the requirement returns ErrInvalid.
func Command(name string) Requirement {
	return requirementFunc(func(set *requirementSet) error {
		normalized := strings.Join(strings.Fields(strings.ToLower(name)), "|")
		if !commandNamePattern.MatchString(normalized) {
			return fail.Invalid("Command: name must be a command and at most one subcommand, got %.40q", name)
		}
		set.commands = append(set.commands, normalized)
		return nil
	})
}

// AtLeast requires a minimum version of a server family, in any form that [ParseVersion]
// accepts. Pass one for each acceptable family, because a server of any other family then fails
// the requirement. For an empty family or a malformed version, the call that receives the
// requirement returns ErrInvalid.
func AtLeast(family, version string) Requirement {
	return requirementFunc(func(set *requirementSet) error {
		normalized := strings.ToLower(strings.TrimSpace(family))
		if normalized == "" {
			return fail.Invalid("AtLeast: family must not be empty, got %.40q", family)
		}
		minVersion, err := parseVersion(version)
		if minVersion.Compare(set.minVersions[normalized]) >= 0 {
			set.minVersions[normalized] = minVersion
		}
		return err
	})
}

// NoEviction requires that no node, replicas included, can evict keys: each has maxmemory-policy
// noeviction or maxmemory 0. Use it at startup in a service that stores quotas or receipts.
//
// The settings are read with INFO. The requirement fails with ErrUnsupported on a node that can
// evict and with ErrDenied where INFO is denied, and is unknown, so not met, on a node that does
// not report them.
func NoEviction() Requirement {
	return requirementFunc(func(set *requirementSet) error {
		set.noEviction = true
		return nil
	})
}

// registerRequirements validates requirements, and adds their commands, including those of
// nested flags, to every later probe.
func (c *Checker) registerRequirements(requirements []Requirement) (set *requirementSet, commands []string, err error) {
	set = &requirementSet{disabled: c.disabled, minVersions: make(map[string]Version)}
	for i, requirement := range requirements {
		if requirement == nil {
			return nil, nil, fail.Invalid("requirements[%d] is nil", i)
		}
		if err := requirement.addTo(set); err != nil {
			return nil, nil, err
		}
	}
	commands = slices.Clone(set.commands)
	for _, flag := range set.flags {
		commands = append(commands, flag.commands...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commands = append(c.commands, commands...)
	slices.Sort(c.commands)
	c.commands = slices.Compact(c.commands)
	return set, commands, nil
}

// check returns an error with one line for each unmet requirement of each node, or nil.
func (set *requirementSet) check(s *snapshot) error {
	var errs []error
	for _, node := range s.nodes {
		errs = append(errs, set.checkNode(node)...)
	}
	for _, flag := range set.flags {
		errs = append(errs, flag.check(s))
	}
	return errors.Join(errs...)
}

func (set *requirementSet) checkNode(node nodeState) (errs []error) {
	label := strings.TrimSpace(cmp.Or(node.Addr, "server") + " " + node.formatServer())
	checkStatus := func(requirement string, status Status, hintIfMissing string) {
		switch status {
		case Available:
		case Missing:
			errs = append(errs, fmt.Errorf("%s: %s: %w%s", label, requirement, rediskit.ErrUnsupported, hintIfMissing))
		case Denied:
			errs = append(errs, fmt.Errorf("%s: %s: %w", label, requirement, rediskit.ErrDenied))
		default:
			errs = append(errs, fmt.Errorf("%s: %s: unknown: %s", label, requirement, cmp.Or(node.Error, "not reported by the server")))
		}
	}
	for _, feature := range set.features {
		hint := " (needs " + feature.Since() + ")"
		if slices.Contains(set.disabled, feature) {
			hint = " (switched off)"
		} else if reply := node.inferredFrom[feature]; reply != nil {
			hint += ": the probe returned " + reply.Error()
		}
		checkStatus(string(feature), node.Features[feature], hint)
	}
	for _, name := range set.commands {
		checkStatus("command "+name, node.Commands[name], "")
	}
	if len(set.minVersions) > 0 {
		checkStatus("version", set.getVersionStatus(node.Node), " (needs "+set.formatMinVersions()+")")
	}
	if set.noEviction {
		checkStatus("no eviction (INFO memory)", node.noEviction, " (maxmemory-policy is "+node.evictionPolicy+"; needs noeviction, or maxmemory 0)")
	}
	return errs
}

func (set *requirementSet) getVersionStatus(node Node) Status {
	minVersion, isAccepted := set.minVersions[node.Server]
	switch {
	case node.Version == Version{}:
		return Unknown
	case !isAccepted || node.Version.Compare(minVersion) < 0:
		return Missing
	}
	return Available
}

func (set *requirementSet) formatMinVersions() string {
	var alternatives []string
	for _, family := range slices.Sorted(maps.Keys(set.minVersions)) {
		alternatives = append(alternatives, family+" "+set.minVersions[family].String())
	}
	return strings.Join(alternatives, " or ")
}
