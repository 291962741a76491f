package counter

import (
	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

// MaxFields is the maximum number of fields in one AddAll, Delete or drained batch, and of lines
// in a cart.
const MaxFields = 100_000

// Hash treats the fields of Redis hashes as counters. Storing a value in a field whose name
// starts with "__rediskit__:" is ErrInvalid. It is safe for concurrent use.
type Hash struct {
	handle
	// addOp is plainAddOp (HINCRBY) if the handle has no bounds or expiry, and otherwise equals addCheckedOp.
	addOp, addCheckedOp *engine.Op[engine.NoArgs, int64]
	addAllOp            *engine.Op[addAllArgs, map[string]int64]
	setOp               *engine.Op[*ValueError, bool]
}

// New returns a Hash. It does no I/O, and returns ErrInvalid for a nil client or an invalid option.
func New(rdb redis.UniversalClient, opts ...Option) (*Hash, error) {
	base, c, err := newHandle("counter.New", rdb, opts, "WithBounds", "WithExpiry", "WithFieldExpiry")
	if err != nil {
		return nil, err
	}
	h := &Hash{handle: base}
	scripts, fieldExpiry := boundedScripts, c.fieldExpiry
	encodeSettings := func(r *engine.Request) {
		r.Args(h.bounds.min, h.bounds.max)
		h.expiry.encode(r, h.clock)
		if fieldExpiry.kind != "" {
			fieldExpiry.encode(r, h.clock)
		}
	}
	switch {
	case fieldExpiry.kind != "":
		scripts = fieldExpiryScripts
	case len(c.typeSpecificOptions) == 0:
		scripts, encodeSettings, h.addOp = defaultScripts, nil, plainAddOp
	}
	h.addCheckedOp = h.newAddOp(scripts.add, "add", encodeSettings)
	h.addAllOp, h.setOp = h.newAddAllOp(scripts.addAll, encodeSettings), h.newSetOp(scripts.set, encodeSettings)
	if h.addOp == nil {
		h.addOp = h.addCheckedOp
	}
	return h, nil
}

// hashScripts contains the write scripts for one combination of options. Each argument and closure
// costs server time, so each script omits the code and arguments of unused options.
type hashScripts struct{ add, addAll, set *script.Operation }

var (
	defaultScripts     = declareHashScripts("", 0, "hash/default_settings", "hash/field", script.Source{File: "hash/add_default_fast"})
	boundedScripts     = declareHashScripts("_bounded", 5, "hash/settings", "hash/field", script.Source{Includes: []string{"lib/add_fast"}, File: "hash/add_fast"})
	fieldExpiryScripts = declareHashScripts("_field_expiry", 8, "hash/settings", "hash/field_expiry", script.Source{})
)

func declareHashScripts(nameSuffix string, sharedArgCount int, settingsFile, fieldFile string, addFastPath script.Source) hashScripts {
	declare := func(name string, fastPath script.Source, params []script.Param, includes ...string) *script.Operation {
		return script.Declare(script.Definition{
			Name: "counter/" + name + nameSuffix, Files: luaFiles,
			Source:   script.Source{Includes: append([]string{"lib/integer", "lib/expiry", settingsFile, fieldFile}, includes...), File: "hash/" + name},
			FastPath: fastPath, Params: params, SharedArgCount: sharedArgCount,
		})
	}
	return hashScripts{
		add:    declare("add", addFastPath, []script.Param{script.Key, script.Arg, script.Arg}, "lib/repair_ttl", "hash/check_add"),
		addAll: declare("add_all", script.Source{}, []script.Param{script.Key, script.List}, "lib/repair_ttl", "lib/join", "hash/check_add"),
		set:    declare("set", script.Source{}, []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg}),
	}
}

// checkWritableField rejects a reserved name, because All and Drain would omit its count.
func checkWritableField(field string) error {
	if isReservedField(field) {
		return fail.Invalid("field %q starts with the reserved prefix %q", rediskit.Shorten(field), reservedPrefix)
	}
	return nil
}

// checkFieldCount validates the length of the named parameter.
func checkFieldCount(parameter string, count int) error {
	if count == 0 {
		return fail.Invalid("%s is empty", parameter)
	}
	return fail.CheckLimit("fields", count, MaxFields)
}
