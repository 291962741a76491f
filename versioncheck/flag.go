package versioncheck

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/rediskit/rediskit/internal/fail"
)

// Flag is a named feature flag that is enabled while every node meets its requirements. It is
// safe for concurrent use.
type Flag struct {
	name         string
	checker      *Checker
	requirements *requirementSet
	commands     []string // of requirements, including nested flags
	cached       atomic.Pointer[flagState]
}

// flagState is the result of [Flag.Why] for one snapshot.
type flagState struct {
	snapshot *snapshot
	reason   error
}

// Flag declares a flag. It does no I/O, and returns ErrInvalid for an invalid requirement and
// for a nil or zero Checker.
func (c *Checker) Flag(name string, requirements ...Requirement) (*Flag, error) {
	const op = "versioncheck.Flag"
	if c == nil || c.handle == nil {
		return nil, fail.Op(op, "", "", errZeroChecker)
	}
	set, commands, err := c.registerRequirements(requirements)
	if err != nil {
		return nil, fail.Op(op, "", "", err)
	}
	return &Flag{name: name, checker: c, requirements: set, commands: commands}, nil
}

// Enabled reports whether every node meets the flag's requirements. It waits only for the first
// probe, and is false until a probe succeeds. After that it takes no lock and does not allocate.
func (f *Flag) Enabled(ctx context.Context) bool { return f.Why(ctx) == nil }

// Why returns nil if the flag is enabled, and otherwise the error that [Checker.Require] would.
func (f *Flag) Why(ctx context.Context) error {
	const op = "versioncheck.Flag"
	cached := f.checker.loadCachedSnapshot()
	if state := f.cached.Load(); state != nil && state.snapshot == cached {
		return state.reason
	}
	// After a failed probe, do not wait for the server again: the retry runs in the background.
	if probeErr := f.checker.probeErr.Load(); probeErr != nil && !cached.hasCommands(f.commands) {
		return fail.Op(op, "", "", *probeErr)
	}
	current, err := f.checker.getSnapshot(ctx, f.commands)
	if err != nil {
		return fail.Op(op, "", "", err)
	}
	state := &flagState{current, fail.Op(op, "", "", f.check(current))}
	f.cached.Store(state)
	return state.reason
}

func (f *Flag) check(s *snapshot) error {
	if err := f.requirements.check(s); err != nil {
		return fmt.Errorf("flag %q is off:\n%w", f.name, err)
	}
	return nil
}

func (f *Flag) addTo(set *requirementSet) error {
	if f == nil || f.checker == nil {
		return fail.Invalid("a *Flag requirement must come from Checker.Flag, got a nil or zero Flag")
	}
	set.flags = append(set.flags, f)
	return nil
}
