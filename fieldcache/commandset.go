package fieldcache

import (
	"context"
	"errors"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/versioncheck"
)

// ttlCommands lists the commands that set a field's TTL. The zero value means emulation.
type ttlCommands struct {
	native   bool // HEXPIRE
	hpexpire bool
	hsetex   bool
}

// commandSet lists the commands that a [Cache] uses on its servers.
type commandSet struct {
	ttlCommands
	hgetex, hgetdel bool
	// multi makes Set and a sliding Get use MULTI, not a script, where HSETEX or HGETEX is missing.
	multi bool
	// scriptedReads makes reads use scripts, which compare emulated TTLs with the server's clock.
	scriptedReads bool
	// scriptErr is the reason that scripts cannot run, or nil.
	scriptErr error
}

// cachedCommandSet is a commandSet with the inputs from which it was derived.
type cachedCommandSet struct {
	commandSet
	report        *versioncheck.Report
	canBatchMulti bool
}

var (
	errNoFieldTTL = fail.With(rediskit.ErrUnsupported,
		"the server has no field TTLs: use %s, or pass WithKeyTTL to fieldcache.New to emulate them", versioncheck.FieldTTL.Since())

	errScriptsMissing        = fail.With(rediskit.ErrUnsupported, "this call requires EVAL and EVALSHA")
	errScriptsDenied         = fail.With(rediskit.ErrDenied, "this call requires +eval +evalsha")
	errMultiAndScriptsDenied = fail.With(rediskit.ErrDenied, "this call requires +multi +exec, or +eval +evalsha")

	// errEmulatedValue means that a plain command read a value with an emulated TTL, as happens
	// after a server upgrade. [Cache.withCommands] repeats the call with scriptedReads.
	errEmulatedValue = errors.New("the value has an emulated TTL")
)

func newCommandSet(report *versioncheck.Report, canBatchMulti, hasKeyTTL bool) commandSet {
	// Unknown counts as usable, so that one unreachable node does not disable the others.
	isUsable := func(feature versioncheck.Feature) bool {
		status := report.Status(feature)
		return status == versioncheck.Available || status == versioncheck.Unknown
	}
	// A denied command without an alternative is still sent, so that the server's error names it.
	exists := func(feature versioncheck.Feature) bool {
		return !slices.ContainsFunc(report.Nodes, func(node versioncheck.Node) bool { return node.Features[feature] == versioncheck.Missing })
	}
	var commands commandSet
	if !exists(versioncheck.Scripts) {
		commands.scriptErr = errScriptsMissing
	} else if !isUsable(versioncheck.Scripts) {
		commands.scriptErr = errScriptsDenied
	}
	// On a cluster each MULTI takes its own round trip, whereas scripts are pipelined.
	commands.multi = isUsable(versioncheck.Transactions) && (canBatchMulti || commands.scriptErr != nil)
	if !exists(versioncheck.FieldTTL) {
		commands.scriptedReads = hasKeyTTL
		return commands
	}
	hasFallback := commands.multi || commands.scriptErr == nil
	commands.native, commands.hpexpire = true, exists(versioncheck.FieldTTLMillis)
	commands.hgetex = isUsable(versioncheck.HGetEx) || !hasFallback && exists(versioncheck.HGetEx)
	commands.hsetex = isUsable(versioncheck.HSetEx) || !hasFallback && exists(versioncheck.HSetEx)
	commands.hgetdel = isUsable(versioncheck.HGetDel)
	return commands
}

func (t ttlCommands) getExpireCommand() string {
	if t.hpexpire {
		return "hpexpire"
	}
	return "hexpire"
}

// toExpireUnit converts millis to the unit of getExpireCommand, rounding up.
func (t ttlCommands) toExpireUnit(millis int64) int64 {
	if t.hpexpire {
		return millis
	}
	return (millis + 999) / 1000
}

// getMultiOrScriptError returns scriptErr for a call that could also have used MULTI.
func (s commandSet) getMultiOrScriptError() error {
	if errors.Is(s.scriptErr, errScriptsDenied) {
		return errMultiAndScriptsDenied
	}
	return s.scriptErr
}

// String returns the text of [Event.Path].
func (s commandSet) String() string {
	switch {
	case !s.native && s.scriptedReads:
		return "emulated field TTL, script"
	case !s.native:
		return "no field TTL"
	}
	expire := "HEXPIRE"
	if s.hpexpire {
		expire = "HPEXPIRE"
	}
	get, set, transaction := "HMGET+"+expire, "HSET+"+expire, "script"
	if s.hgetex {
		get = "HGETEX"
	}
	if s.hsetex {
		set = "HSETEX"
	}
	if s.multi {
		transaction = "MULTI"
	}
	return get + ", " + set + ", " + transaction
}

// getCommandSet returns the commands for the latest probe, and emits PathChosen when they change.
func (c *Cache) getCommandSet(ctx context.Context) (commandSet, error) {
	report, err := c.checker.Report(ctx)
	if err != nil {
		return commandSet{}, errors.Unwrap(err) // The caller adds its own OpError.
	}
	canBatchMulti, err := c.engine.CanBatchTransactions(ctx)
	if err != nil {
		return commandSet{}, err
	}
	cached := c.commands.Load()
	if cached == nil || cached.report != report || cached.canBatchMulti != canBatchMulti {
		cached = &cachedCommandSet{newCommandSet(report, canBatchMulti, c.keyTTL > 0), report, canBatchMulti}
		if previous := c.commands.Swap(cached); previous == nil || previous.commandSet != cached.commandSet {
			c.emitIsolated(ctx, Event{Kind: PathChosen, Path: cached.String()})
		}
	}
	return cached.commandSet, nil
}

// withCommands calls send with the current commandSet. It calls send again with older commands
// if the server lacks one, as after a failover, and with scriptedReads after errEmulatedValue.
// If needsFieldTTL is set and field TTLs are neither native nor emulated, it returns errNoFieldTTL.
func (c *Cache) withCommands(ctx context.Context, needsFieldTTL bool, send func(commandSet) error) error {
	commands, err := c.getCommandSet(ctx)
	if err != nil {
		return err
	}
	if needsFieldTTL && !commands.native && c.keyTTL == 0 {
		return errNoFieldTTL
	}
	for {
		if err = send(commands); err == nil {
			return nil
		}
		isUnknown := errors.Is(err, rediskit.ErrOutcomeUnknown)
		isCommandMissing := errors.Is(err, rediskit.ErrUnsupported) && !errors.Is(err, errScriptsMissing)
		if isCommandMissing || isUnknown && errors.Is(err, rediskit.ErrDenied) {
			c.checker.Recheck()
		}
		switch {
		case errors.Is(err, errEmulatedValue) && !commands.scriptedReads:
			commands.scriptedReads = true
		case isUnknown || !isCommandMissing:
			return err
		case commands.hgetex || commands.hsetex || commands.hgetdel:
			commands.hgetex, commands.hsetex, commands.hgetdel = false, false, false
		case commands.native && c.keyTTL > 0:
			commands.ttlCommands, commands.scriptedReads = ttlCommands{}, true
		default:
			return err
		}
	}
}
