package initkeys

import (
	"context"
	"errors"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

// Inspect reports which of keys exist, as a conflict of [Initializer.Create] would, and writes
// nothing. It returns ErrInvalid for no keys, a duplicate key or more than MaxKeys, and
// ErrCrossSlot for keys that may be on different servers.
func (i *Initializer) Inspect(ctx context.Context, keys ...string) (report Report, err error) {
	ctx, span := i.handle.Start(ctx, "initkeys.Inspect", "", "")
	defer span.End(&err)
	if span.Key, err = i.validateKeys(ctx, keys); err != nil {
		return Report{}, err
	}
	span.Key = keys[0]
	return i.inspectKeys(ctx, keys)
}

func (i *Initializer) inspectKeys(ctx context.Context, keys []string) (Report, error) {
	in := engine.Input[[]string]{Key: keys[0], Args: keys}
	report, err := inspectScriptOp.Do(ctx, i.handle, in)
	if errors.Is(err, rediskit.ErrDenied) {
		return inspectMultiOp.Do(ctx, i.handle, in)
	}
	return report, err
}

var inspectScriptOp = &engine.Op[[]string, Report]{
	Kind: engine.Read,
	Script: script.Declare(script.Definition{
		Name: "initkeys/inspect", Files: luaFiles,
		Source: script.Source{Includes: []string{"key_types"}, File: "inspect"},
		Params: []script.Param{script.KeyList},
	}),
	Encode: func(r *engine.Request, in engine.Input[[]string]) { r.KeyList(in.Args) },
	Decode: decodeReport,
}

// inspectMultiOp is for an ACL that permits MSETNX and denies scripts.
var inspectMultiOp = &engine.Op[[]string, Report]{
	Kind: engine.Read, Atomic: true,
	Encode: func(r *engine.Request, in engine.Input[[]string]) {
		r.Args("type", in.Key)
		for _, key := range in.Args[1:] {
			r.Then("type", key)
		}
	},
	Decode: decodeReport,
}

func decodeReport(reply engine.Reply, in engine.Input[[]string]) (Report, error) {
	if keyType, ok := reply.Value.(string); ok { // The reply to a single command is not a list.
		return newReport(in.Args, []any{keyType})
	}
	return newReport(in.Args, reply.Value)
}
