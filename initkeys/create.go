package initkeys

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
)

//go:embed lua
var luaFiles embed.FS

// Create writes all entries, or none if any of their keys exists. A hash that contains only the
// leases and not-found markers of package fieldcache counts as absent. Strings without TTLs take
// one MSETNX.
//
// A conflict is a [*ConflictError], whose lists are empty if the keys could not be inspected.
// Create returns ErrInvalid for no entries, an invalid entry, a duplicate key, or more than MaxKeys
// strings and hash fields in total. It returns ErrCrossSlot for keys that may be on different
// servers, and ErrUnsupported for a field TTL on a server without field TTLs.
func (i *Initializer) Create(ctx context.Context, entries ...Entry) error {
	return i.createEntries(ctx, "initkeys.Create", nil, entries)
}

// CreateOnce is Create with a request id. It retries after a lost reply, and returns nil for a
// replay of a successful call. The id is scoped to the key that sorts first. CreateOnce also
// returns ErrInvalid for an empty id, or one that was used with other entries. After
// ErrOutcomeUnknown, call it again with the same id.
func (i *Initializer) CreateOnce(ctx context.Context, id string, entries ...Entry) error {
	return i.createEntries(ctx, "initkeys.CreateOnce", &engine.Once{ID: id}, entries)
}

func (i *Initializer) createEntries(ctx context.Context, opName string, once *engine.Once, entries []Entry) (err error) {
	var firstKey string
	if len(entries) > 0 {
		firstKey = entries[0].key
	}
	ctx, span := i.handle.Start(ctx, opName, firstKey, "")
	defer span.End(&err)
	keys, failedKey, err := validateEntries(entries)
	if err == nil {
		failedKey, err = i.validateKeys(ctx, keys)
	}
	if err != nil {
		span.Key = failedKey
		return err
	}
	in := engine.Input[createArgs]{Key: firstKey, Args: createArgs{keys, entries}, Once: once}
	if once != nil {
		in.Key = slices.Min(keys)
	}
	switch fitsMSETNX := !slices.ContainsFunc(entries, Entry.requiresScript); {
	case fitsMSETNX && once == nil:
		err = i.createWithMSETNX(ctx, in)
	case fitsMSETNX && len(keys) <= len(createStringsOps):
		_, err = createStringsOps[len(keys)-1].Do(ctx, i.handle, in)
	default:
		_, err = createOp.Do(ctx, i.handle, in)
	}
	return err
}

// createWithMSETNX inspects the keys after a conflict, because MSETNX does not report which exist.
func (i *Initializer) createWithMSETNX(ctx context.Context, in engine.Input[createArgs]) error {
	const maxAttempts = 3
	for attempt := 1; ; attempt++ {
		created, err := msetnxOp.Do(ctx, i.handle, in)
		if err != nil || created == 1 {
			return err
		}
		report, err := i.inspectKeys(ctx, in.Args.keys)
		if err != nil {
			return fmt.Errorf("%w; inspecting the keys: %w", &ConflictError{}, err)
		}
		if len(report.Existing) > 0 || attempt == maxAttempts {
			return (*ConflictError)(&report)
		}
		// The conflicting key has been deleted, or contains only markers, which the script deletes.
		// If the ACL denies scripts, MSETNX is the only option.
		_, err = createOp.Do(ctx, i.handle, in)
		if !errors.Is(err, rediskit.ErrDenied) || errors.Is(err, rediskit.ErrOutcomeUnknown) {
			return err
		}
	}
}

type createArgs struct {
	keys    []string // keys[i] is entries[i].key.
	entries []Entry
}

// msetnxOp returns 1 if it created the keys, and 0 if any exists.
var msetnxOp = &engine.Op[createArgs, int64]{
	Encode: func(r *engine.Request, in engine.Input[createArgs]) {
		r.Args("msetnx").Grow(2 * len(in.Args.entries))
		for _, e := range in.Args.entries {
			r.Args(e.key, e.value)
		}
	},
	Decode: engine.DecodeValue[createArgs, int64],
}

// createStringsOps[n-1] is createOp for exactly n strings without TTLs. One MSETNX replaces a
// TYPE, an ACL check and a SET per key, and the fixed arity avoids building Lua tables.
var createStringsOps = func() (ops [16]*engine.Op[createArgs, any]) {
	for i := range ops {
		ops[i] = newCreateStringsOp(i + 1)
	}
	return ops
}()

func newCreateStringsOp(keyCount int) *engine.Op[createArgs, any] {
	return &engine.Op[createArgs, any]{
		Script: script.Declare(script.Definition{
			Name: fmt.Sprint("initkeys/create_strings_", keyCount), Files: luaFiles,
			FastPath: script.Source{File: "create_strings_fast"},
			Source:   script.Source{Includes: []string{"key_types", "precondition"}, File: "create_strings"},
			Params:   slices.Repeat([]script.Param{script.Key, script.Arg}, keyCount),
		}),
		Encode: func(r *engine.Request, in engine.Input[createArgs]) {
			for _, e := range in.Args.entries {
				r.Keys(e.key).Args(e.value)
			}
		},
		Fingerprint: addEntriesFingerprint,
		Decode:      decodeCreateReply,
	}
}

var createOp = &engine.Op[createArgs, any]{
	Script: script.Declare(script.Definition{
		Name: "initkeys/create", Files: luaFiles,
		Source: script.Source{Includes: []string{"key_types", "precondition"}, File: "create"},
		Params: []script.Param{script.KeyList, script.List, script.List},
	}),
	Encode:      encodeEntries,
	Fingerprint: addEntriesFingerprint,
	Decode:      decodeCreateReply,
}

// encodeEntries adds the parameters of create.lua.
func encodeEntries(r *engine.Request, in engine.Input[createArgs]) {
	entryArgCount, fieldTTLCount := 0, 0
	for _, e := range in.Args.entries {
		entryArgCount += 2 + max(len(e.fieldsAndValues), 1)
		fieldTTLCount += len(e.fieldTTLMillis)
	}
	r.KeyList(in.Args.keys).Args(entryArgCount).Grow(entryArgCount)
	for _, e := range in.Args.entries {
		r.Args(e.ttlMillis, e.countFields()).Strings(e.fieldsAndValues)
		if e.fieldsAndValues == nil {
			r.Args(e.value)
		}
	}
	r.Args(3 * fieldTTLCount)
	for i, e := range in.Args.entries {
		for field, millis := range e.fieldTTLMillis {
			r.Args(i+1, field, millis)
		}
	}
}

// addEntriesFingerprint is independent of the order of the entries. Its inputs, including the two
// literals, are part of the stored format.
func addEntriesFingerprint(digest *engine.Digest, in engine.Input[createArgs]) {
	entries := in.Args.entries
	if !slices.IsSorted(in.Args.keys) {
		entries = slices.Clone(entries)
		slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.key, b.key) })
	}
	digest.Text("create")
	for _, e := range entries {
		digest.Text(e.key).Int(e.ttlMillis).Text(e.value).Int(int64(len(e.fieldsAndValues))).Text(e.fieldsAndValues...)
		if len(e.fieldTTLMillis) == 0 {
			continue // slices.Sorted allocates even for an empty map.
		}
		for _, field := range slices.Sorted(maps.Keys(e.fieldTTLMillis)) {
			digest.Text("field TTL", field).Int(e.fieldTTLMillis[field])
		}
	}
}

// decodeCreateReply converts a rejection, whose one detail is the keys' types, to a ConflictError.
func decodeCreateReply(reply engine.Reply, in engine.Input[createArgs]) (any, error) {
	if reply.Rejection == "" {
		return nil, nil
	}
	details, err := engine.AsList(reply.Value, 1)
	if err != nil {
		return nil, err
	}
	report, err := newReport(in.Args.keys, details[0])
	if err != nil {
		return nil, err
	}
	return nil, (*ConflictError)(&report)
}
