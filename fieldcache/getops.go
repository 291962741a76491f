package fieldcache

import (
	"context"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// readMode selects what a read of one field does in addition to returning the value.
type readMode uint8

const (
	readValue readMode = iota
	// readPrimary is readValue that avoids replicas, which may lack a write that has returned.
	readPrimary
	// readAndRenew resets the TTL of a Sliding field.
	readAndRenew
	// readWithTTL sets [storedValue.ttl].
	readWithTTL
)

func (f *fieldSpec) getDefaultReadMode() readMode {
	if f.sliding {
		return readAndRenew
	}
	return readValue
}

// renewalArgs is the TTLs, in ms, that a read sets. It is zero for a read that sets none.
type renewalArgs struct{ fieldTTL, keyTTL int64 }

type (
	getOp    = engine.Op[renewalArgs, storedValue]
	getInput = engine.Input[renewalArgs]
)

var (
	getByCommand = &getOp{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical, Decode: decodePlainValue[renewalArgs],
		Encode: func(r *engine.Request, in getInput) { r.Args("hget", in.Key, in.Field) },
	}
	getByScript = &getOp{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical, Encode: encodeKeyAndField, Decode: decodeScriptValue[renewalArgs],
		Script: declareScript("get", readIncludes, 1, script.Key, script.Arg),
	}

	// getWithTTLByCommand is not atomic. If a write comes between the commands, the TTL is the
	// newer value's, which is still the field's current TTL.
	getWithTTLByCommand = &getOp{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical, Decode: newValueAndTTLDecoder(parsePlainValue),
		Encode: func(r *engine.Request, in getInput) {
			var key, field any = in.Key, in.Field // Each conversion allocates.
			r.Args("hget", key, field).Then("hpttl", key, "fields", 1, field)
		},
	}
	getWithTTLByScript = &getOp{
		Kind: engine.Read, Coalesce: engine.CoalesceIdentical, Encode: encodeKeyAndField, Decode: newValueAndTTLDecoder(parseScriptValue),
		Script: declareScript("get_with_ttl", ttlIncludes, 2, script.Key, script.Arg),
	}

	renewByCommand = &getOp{
		Kind: engine.Idempotent, Coalesce: engine.CoalesceIdentical, Decode: decodePlainValue[renewalArgs],
		Encode: func(r *engine.Request, in getInput) {
			r.Args("hgetex", in.Key, "px", in.Args.fieldTTL, "fields", 1, in.Field)
		},
	}
	renewByMultiMillis  = newRenewByMulti(ttlCommands{hpexpire: true})
	renewByMultiSeconds = newRenewByMulti(ttlCommands{})
	renewByScript       = declareWriteScript("renew", getAndExpireScript, func() *getOp {
		return &getOp{Kind: engine.Idempotent, Coalesce: engine.CoalesceIdentical, Encode: encodeGetAndExpire, Decode: decodeScriptValue[renewalArgs]}
	})

	getAndExpireScript = script.Definition{
		Source: script.Source{File: "get_and_expire"},
		Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg},
	}
)

func encodeKeyAndField(r *engine.Request, in getInput) { r.Keys(in.Key).Args(in.Field) }

func encodeGetAndExpire(r *engine.Request, in getInput) {
	r.Keys(in.Key).Args(in.Args.keyTTL, in.Field, in.Args.fieldTTL)
}

// newRenewByMulti returns the fallback for HGETEX. HMGET comes first because it reclaims an
// expired field, which HPEXPIRE would otherwise resurrect.
func newRenewByMulti(commands ttlCommands) *getOp {
	var expireCommand any = commands.getExpireCommand()
	return &getOp{
		Kind: engine.Idempotent, Coalesce: engine.CoalesceIdentical, Atomic: true, Decode: decodePlainValue[renewalArgs],
		Encode: func(r *engine.Request, in getInput) {
			var key, field any = in.Key, in.Field
			r.Args("hmget", key, field).Then(expireCommand, key, commands.toExpireUnit(in.Args.fieldTTL), "fields", 1, field)
		},
	}
}

func newValueAndTTLDecoder(parseValue func(any) (storedValue, error)) func(engine.Reply, getInput) (storedValue, error) {
	return func(reply engine.Reply, _ getInput) (storedValue, error) {
		replies, err := engine.AsList(reply.Value, 2)
		if err != nil {
			return storedValue{}, err
		}
		value, err := parseValue(replies[0])
		if err != nil {
			return storedValue{}, err
		}
		value.ttl, err = parseTTL(getFirstElement(replies[1]))
		if !value.found || value.ttl.State == Missing {
			value = storedValue{ttl: TTL{State: Missing}}
		}
		return value, err
	}
}

func (c *Cache) selectGetOp(commands commandSet, mode readMode) (*getOp, error) {
	switch {
	case mode == readValue && !commands.scriptedReads,
		mode == readPrimary && !commands.scriptedReads && !c.engine.GetClient().ReadsReplicas:
		return getByCommand, nil
	case mode == readValue, mode == readPrimary:
		return getByScript, commands.scriptErr // go-redis sends scripts to the primary.
	case mode == readWithTTL && commands.hpexpire && !commands.scriptedReads:
		return getWithTTLByCommand, nil
	case mode == readWithTTL:
		return getWithTTLByScript, commands.scriptErr
	case c.keyTTL > 0 || commands.scriptedReads:
		return renewByScript.selectOp(commands)
	case commands.hgetex:
		return renewByCommand, nil
	case commands.multi && commands.hpexpire:
		return renewByMultiMillis, nil
	case commands.multi:
		return renewByMultiSeconds, nil
	}
	return renewByScript.ops[commands.ttlCommands], commands.getMultiOrScriptError()
}

func (f *fieldSpec) newGetInput(key string, mode readMode) getInput {
	input := getInput{Key: key, Field: f.name}
	if mode == readAndRenew {
		input.Args = renewalArgs{fieldTTL: f.ttlMillis, keyTTL: f.cache.keyTTL}
	}
	return input
}

// read reads the field of one key from Redis.
func (f *fieldSpec) read(ctx context.Context, key string, mode readMode) (value storedValue, err error) {
	if f.err != nil {
		return value, f.err
	}
	c := f.cache
	send := func() error {
		value, err = c.sendOne(ctx, !f.forever, func(commands commandSet) (*getOp, error) { return c.selectGetOp(commands, mode) }, f.newGetInput(key, mode))
		return err
	}
	if mode != readAndRenew {
		err = send()
		return value, err
	}
	renewalErr := c.applyChange([]string{key}, []string{f.name}, send)
	if renewalErr == nil || !goredis.IsOutOfMemory(renewalErr) {
		return value, renewalErr
	}
	// A server at maxmemory rejects the renewal but still serves reads.
	value, err = f.read(ctx, key, readValue)
	if value.found {
		f.emit(ctx, RenewalFailed, key, renewalErr)
	}
	return value, err
}

// readEach is read for each of keys. The reads fail independently.
func (f *fieldSpec) readEach(ctx context.Context, keys []string, mode readMode) (results []callResult[storedValue]) {
	c := f.cache
	send := func() error {
		results = c.sendEach(ctx, !f.forever, func(commands commandSet) (*getOp, error) { return c.selectGetOp(commands, mode) },
			len(keys), func(i int) getInput { return f.newGetInput(keys[i], mode) })
		return nil
	}
	if mode != readAndRenew {
		_ = send() // The errors are in results.
		return results
	}
	_ = c.applyChange(keys, []string{f.name}, send)

	var (
		rejectedIndexes []int
		rejectedKeys    []string
	)
	for i, result := range results {
		if result.err != nil && goredis.IsOutOfMemory(result.err) {
			rejectedIndexes, rejectedKeys = append(rejectedIndexes, i), append(rejectedKeys, keys[i])
		}
	}
	for i, result := range f.readEach(ctx, rejectedKeys, readValue) {
		if result.value.found {
			f.emit(ctx, RenewalFailed, rejectedKeys[i], results[rejectedIndexes[i]].err)
		}
		results[rejectedIndexes[i]] = result
	}
	return results
}
