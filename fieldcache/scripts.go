package fieldcache

import (
	"embed"
	"slices"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

//go:embed lua
var luaFiles embed.FS

// declareScript declares lua/<file>.lua as a script that does not set field TTLs.
func declareScript(file string, includes []string, resultCount int, params ...script.Param) *script.Operation {
	return script.Declare(script.Definition{
		Name: "fieldcache/" + file, Files: luaFiles,
		Source: script.Source{Includes: includes, File: file},
		Params: params, ResultCount: resultCount,
	})
}

var (
	readIncludes   = []string{"lib/field_read"}
	ttlIncludes    = []string{"lib/field_read", "lib/field_ttl"}
	deleteIncludes = []string{"lib/field_read", "lib/field_ttl", "lib/key_ttl", "lib/field_delete"}
)

// writeScript is an operation whose script sets field TTLs. It has an [engine.Op] for each
// way to set them, so that only calls with the same commands share a script run.
type writeScript[A, R any] struct {
	ops map[ttlCommands]*engine.Op[A, R]
}

// declareWriteScript declares a script as name with native TTLs, and as "<name>_emulated" with
// emulated ones. It sets the Name and Files of definition, and puts the files of lua/lib before
// its includes. newOp returns the operation without its Script and EncodeShared.
func declareWriteScript[A, R any](name string, definition script.Definition, newOp func() *engine.Op[A, R]) writeScript[A, R] {
	declare := func(nameSuffix, implementation string, sharedArgCount int) *script.Operation {
		variant := definition
		variant.Name, variant.Files, variant.SharedArgCount = "fieldcache/"+name+nameSuffix, luaFiles, sharedArgCount
		variant.Source.Includes = slices.Concat(ttlIncludes, []string{"lib/key_ttl", implementation}, definition.Source.Includes)
		return script.Declare(variant)
	}
	emulatedOp := newOp()
	emulatedOp.Script = declare("_emulated", "lib/field_write_emulated", 0)
	ops := map[ttlCommands]*engine.Op[A, R]{{}: emulatedOp}

	nativeScript := declare("", "lib/field_write_native", 2)
	for _, hpexpire := range []bool{false, true} {
		for _, hsetex := range []bool{false, true} {
			commands, op := ttlCommands{native: true, hpexpire: hpexpire, hsetex: hsetex}, newOp()
			sharedArgs := []any{commands.getExpireCommand(), hsetex}
			op.Script, op.EncodeShared = nativeScript, func(r *engine.Request) { r.Args(sharedArgs...) }
			ops[commands] = op
		}
	}
	return writeScript[A, R]{ops}
}

// selectOp returns the operation for commands, and an error if scripts are unavailable.
func (s writeScript[A, R]) selectOp(commands commandSet) (*engine.Op[A, R], error) {
	return s.ops[commands.ttlCommands], commands.scriptErr
}
