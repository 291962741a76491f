package packed

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// The operation names in a receipt's fingerprint. Their values are part of the stored format.
const (
	storeFingerprintName = "update"
	arrayFingerprintName = "slot"
)

type updateArgs struct {
	schema          *schema
	changes         []change
	checks          []rangeCheck
	ttlMillis       int64
	fingerprintName string
}

// updateResult contains the schema's words after an update, or the field that was out of range.
type updateResult struct {
	words       []int64
	failedField string
}

func rejectOutOfRange(f *field) (updateResult, error) {
	return updateResult{failedField: f.name}, f.newRangeError()
}

// requiresScript reports whether every update of s must also write a TTL, defaults or a version.
func (c *client) requiresScript(s *schema) bool { return c.ttlMillis > 0 || len(s.defaultArgs) > 0 }

// applyChanges applies changes atomically. once may be nil.
func (c *client) applyChanges(ctx context.Context, key string, s *schema, changes []change, fingerprintName string, once *engine.Once) (updateResult, error) {
	checks, failedField, err := computeRangeChecks(changes)
	if err != nil {
		return updateResult{failedField: failedField}, err
	}
	// On an overflow, BITFIELD still applies the other operations and creates the key. It is
	// therefore safe only if nothing can overflow, or for a single add that succeeds on 0.
	isCommandSafe := len(checks) == 0 || len(changes) == 1 && checks[0].accepts(0)
	op := updateCommandOp
	if once != nil || c.requiresScript(s) || !isCommandSafe {
		op = updateScriptOp.selectBySize(s.getEndByte() - s.firstByte)
	}
	args := updateArgs{s, changes, checks, c.ttlMillis, fingerprintName}
	return op.Do(ctx, c.handle, engine.Input[updateArgs]{Key: key, Args: args, Once: once})
}

// setAllFields sets s.fields[i] to values[i], and preserves the bits between fields. Contiguous
// fields share one BITFIELD SET of up to 64 bits.
func (c *client) setAllFields(ctx context.Context, key string, s *schema, values []int64) error {
	changes := make([]change, 0, len(s.words))
	for i := 0; i < len(s.fields); {
		word, bits := bitRange{offset: s.fields[i].offset, signed: true}, int64(0)
		for ; i < len(s.fields) && s.fields[i].offset == word.getEnd() && word.width+s.fields[i].width <= 64; i++ {
			width := s.fields[i].width
			word.width, bits = word.width+width, bits<<width|values[i]&^(-1<<width)
		}
		signExtended := word.extractFromWord(word, bits)
		changes = append(changes, newSetChange(&field{bitRange: word}, signExtended))
	}
	op := setCommandOp
	if c.ttlMillis > 0 || s.versionField != nil {
		op = updateScriptOp.selectBySize(s.getEndByte())
	}
	_, err := op.Do(ctx, c.handle, engine.Input[updateArgs]{Key: key, Args: updateArgs{schema: s, changes: changes, ttlMillis: c.ttlMillis}})
	return err
}

// overflowArgs avoids one allocation per conversion of a mode to a command argument.
var overflowArgs = map[overflowMode]any{overflowFail: "fail", overflowSaturate: "sat", overflowWrap: "wrap"}

// encodeArgs adds c as a BITFIELD operation.
func (c change) encodeArgs(r *engine.Request) {
	if c.isAdd {
		r.Args("overflow", overflowArgs[c.field.overflow], "incrby")
	} else {
		r.Args("set")
	}
	r.Args(c.field.getTypeArg(), c.field.offset, c.operand)
}

func encodeBitfield(r *engine.Request, in engine.Input[updateArgs]) {
	r.Args("bitfield", in.Key)
	for _, c := range in.Args.changes {
		c.encodeArgs(r)
	}
}

// hasOverflow reports whether a BITFIELD reply contains the nil of an OVERFLOW FAIL.
func hasOverflow(reply any) bool {
	results, _ := reply.([]any)
	return slices.Contains(results, nil)
}

var setCommandOp = &engine.Op[updateArgs, updateResult]{
	Encode: encodeBitfield,
	Decode: func(engine.Reply, engine.Input[updateArgs]) (updateResult, error) { return updateResult{}, nil },
}

var updateCommandOp = &engine.Op[updateArgs, updateResult]{
	IsRejection: hasOverflow,
	Encode: func(r *engine.Request, in engine.Input[updateArgs]) {
		encodeBitfield(r, in)
		r.Args(in.Args.schema.getArgs...)
	},
	Decode: func(reply engine.Reply, in engine.Input[updateArgs]) (updateResult, error) {
		if reply.Rejection != "" {
			return rejectOutOfRange(in.Args.changes[0].field)
		}
		words, err := in.Args.schema.appendWordsFromReply(nil, reply.Value)
		return updateResult{words: words}, err
	},
}

var updateScript = script.Declare(script.Definition{
	Name: "packed/update", Files: luaFiles, Source: script.Source{File: "update"},
	Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.List, script.List, script.List, script.List},
})

var updateScriptOp = newSizedOp(func() *engine.Op[updateArgs, updateResult] {
	return &engine.Op[updateArgs, updateResult]{
		Script: updateScript, Encode: encodeUpdateScript, Decode: decodeUpdateScript, Fingerprint: addUpdateFingerprint,
	}
})

func encodeUpdateScript(r *engine.Request, in engine.Input[updateArgs]) {
	const argsPerChange = 6
	s := in.Args.schema
	r.Keys(in.Key).Args(in.Args.ttlMillis, s.firstByte, s.getEndByte()-1)
	if s.versionField == nil {
		r.Args(0)
	} else {
		major, minor := s.versionField.splitVersionBits()
		r.Args(4, major.getTypeArg(), major.offset, minor.offset, s.getVersion().major)
	}
	r.Args(len(s.defaultArgs)).Args(s.defaultArgs...)
	r.Args(argsPerRangeCheck * len(in.Args.checks))
	for _, check := range in.Args.checks {
		check.encodeArgs(r)
	}
	r.Args(argsPerChange * len(in.Args.changes))
	for _, c := range in.Args.changes {
		if !c.isAdd {
			r.Args("overflow", "fail") // pads a SET to argsPerChange
		}
		c.encodeArgs(r)
	}
}

func decodeUpdateScript(reply engine.Reply, in engine.Input[updateArgs]) (updateResult, error) {
	if data, isApplied := reply.Value.(string); isApplied {
		return updateResult{words: in.Args.schema.appendWordsFromBytes(nil, data)}, nil
	}
	if reply.Rejection == "version" {
		return updateResult{}, in.Args.schema.newVersionError()
	}
	checkIndex, err := strconv.Atoi(reply.Detail(0))
	if err != nil || checkIndex < 0 || checkIndex >= len(in.Args.checks) {
		return updateResult{}, engine.NewUnexpectedReplyError(reply.Value)
	}
	return rejectOutOfRange(in.Args.checks[checkIndex].field)
}

func addUpdateFingerprint(digest *engine.Digest, in engine.Input[updateArgs]) {
	digest.Text(in.Args.fingerprintName)
	for _, c := range in.Args.changes {
		subcommand := "set"
		if c.isAdd {
			subcommand = "incrby"
		}
		digest.Text(fmt.Sprintf("%s %d %d", subcommand, c.field.offset, c.operand))
	}
}
