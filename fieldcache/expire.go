package fieldcache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// Condition selects the fields that get a new TTL.
type Condition string

// The conditions of HEXPIRE. For GT and LT, a field without a TTL has an infinite one.
const (
	Always Condition = ""
	NX     Condition = "nx" // only a field without a TTL
	XX     Condition = "xx" // only a field with a TTL
	GT     Condition = "gt" // only if the new TTL is longer
	LT     Condition = "lt" // only if the new TTL is shorter
)

// Outcome is the effect of a call on one field's TTL.
type Outcome string

// The outcomes.
const (
	Changed   Outcome = "changed"
	Unchanged Outcome = "unchanged" // the condition was not met, or there was no TTL to remove
	Absent    Outcome = "absent"    // the field does not exist, or has expired
	Expired   Outcome = "expired"   // never returned: a deadline that has passed is ErrInvalid
)

// Expire sets the TTL of each field that meets cond to d. It never resurrects an expired field.
// It returns ErrInvalid for d under 1 ms, an unknown cond, no fields, a reserved field name or
// more than MaxFields.
func (c *Cache) Expire(ctx context.Context, key string, d time.Duration, cond Condition, fields ...string) (outcomes map[string]Outcome, err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Expire", key, "")
	defer span.End(&err)
	millis, err := engine.ToMillis("the TTL d", d)
	if err != nil {
		return nil, err
	}
	return c.expireFields(ctx, key, expireArgs{ttl: millis, condition: cond, fields: fields})
}

// ExpireAt is [Cache.Expire] with a deadline by the server's clock. If at has passed or is more
// than 292 years away, it returns ErrInvalid and deletes nothing.
func (c *Cache) ExpireAt(ctx context.Context, key string, at time.Time, cond Condition, fields ...string) (outcomes map[string]Outcome, err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.ExpireAt", key, "")
	defer span.End(&err)
	switch {
	case !at.After(time.Unix(0, 0)):
		return nil, newPastDeadlineError(at)
	case time.Until(at) == math.MaxInt64:
		return nil, fail.Invalid("at must be within 292 years, got %v", at.UTC())
	}
	return c.expireFields(ctx, key, expireArgs{deadline: at.Add(time.Millisecond - 1).UnixMilli(), condition: cond, fields: fields})
}

func newPastDeadlineError(at time.Time) error {
	return fail.Invalid("at must be in the future by the server's clock, got %v", at.UTC())
}

// Persist removes the TTL of fields, and under [WithKeyTTL] that of the key. It returns
// ErrInvalid for no fields, a reserved field name or more than MaxFields.
func (c *Cache) Persist(ctx context.Context, key string, fields ...string) (outcomes map[string]Outcome, err error) {
	ctx, span := c.engine.Start(ctx, "fieldcache.Persist", key, "")
	defer span.End(&err)
	outcomes, err = c.expireFields(ctx, key, expireArgs{condition: XX, fields: fields})
	return outcomes, wrapUnsupported("HPERSIST", err)
}

// GetAndPersist returns the field's value and removes its TTL, atomically. The next Get of a
// Sliding field sets a TTL again. It returns ErrCorrupt if the value does not decode, and has
// then still removed the TTL.
func (f *Field[V]) GetAndPersist(ctx context.Context, key string) (v V, found bool, err error) {
	c := f.cache
	ctx, span := c.engine.Start(ctx, "fieldcache.GetAndPersist", key, f.name)
	defer span.End(&err)
	if f.err != nil {
		return v, false, f.err
	}
	var value storedValue
	err = c.applyChange([]string{key}, []string{f.name}, func() (err error) {
		value, err = c.sendOne(ctx, true, func(commands commandSet) (*getOp, error) {
			if commands.hgetex && c.keyTTL == 0 && !commands.scriptedReads {
				return getAndPersistByCommand, nil
			}
			return getAndPersistByScript.selectOp(commands)
		}, getInput{Key: key, Field: f.name, Args: renewalArgs{keyTTL: c.keyTTL}})
		return err
	})
	if err != nil {
		return v, false, wrapUnsupported("HPERSIST", err)
	}
	span.MarkMissUnless(value.found)
	return f.decodeAndReport(ctx, key, value)
}

// wrapUnsupported adds command to an ErrUnsupported from a script, whose text names no command.
func wrapUnsupported(command string, err error) error {
	if errors.Is(err, rediskit.ErrUnsupported) && goredis.IsReply(err) {
		return fmt.Errorf("this call requires %s: %w", command, err)
	}
	return err
}

// expireArgs is the arguments of expire.lua. Times are in ms.
type expireArgs struct {
	keyTTL, ttl, deadline int64
	condition             Condition
	fields                []string
}

type (
	expireOp    = engine.Op[expireArgs, map[string]Outcome]
	expireInput = engine.Input[expireArgs]
)

var (
	expireByScript = declareWriteScript("expire", script.Definition{
		Source: script.Source{File: "expire"},
		Params: []script.Param{script.Key, script.Arg, script.Arg, script.Arg, script.Arg, script.List},
	}, func() *expireOp { return &expireOp{Encode: encodeExpire, Decode: decodeOutcomes} })

	getAndPersistByCommand = &getOp{
		Decode: decodePlainValue[renewalArgs],
		Encode: func(r *engine.Request, in getInput) { r.Args("hgetex", in.Key, "persist", "fields", 1, in.Field) },
	}
	getAndPersistByScript = declareWriteScript("get_and_persist", getAndExpireScript, func() *getOp {
		return &getOp{Encode: encodeGetAndExpire, Decode: decodeScriptValue[renewalArgs]}
	})
)

func encodeExpire(r *engine.Request, in expireInput) {
	args := in.Args
	r.Keys(in.Key).Args(args.keyTTL, args.ttl, args.deadline, string(args.condition), len(args.fields)).Strings(args.fields)
}

func decodeOutcomes(reply engine.Reply, in expireInput) (map[string]Outcome, error) {
	if reply.Rejection != "" {
		return nil, newPastDeadlineError(time.UnixMilli(in.Args.deadline))
	}
	texts, err := parseList(reply.Value, len(in.Args.fields), engine.As[string])
	if err != nil {
		return nil, err
	}
	outcomes := make(map[string]Outcome, len(texts))
	for i, text := range texts {
		outcomes[in.Args.fields[i]] = Outcome(text)
	}
	return outcomes, nil
}

func (c *Cache) expireFields(ctx context.Context, key string, args expireArgs) (outcomes map[string]Outcome, err error) {
	switch normalized := Condition(strings.ToLower(strings.TrimSpace(string(args.condition)))); normalized {
	case Always, NX, XX, GT, LT:
		args.condition = normalized
	default:
		return nil, fail.Invalid("cond must be Always, NX, XX, GT or LT, got %.20q", args.condition)
	}
	if args.fields, err = deduplicateFieldNames(args.fields); err != nil {
		return nil, err
	}
	args.keyTTL = c.keyTTL
	err = c.applyChange([]string{key}, args.fields, func() (err error) {
		outcomes, err = c.sendOne(ctx, true, expireByScript.selectOp, expireInput{Key: key, Args: args})
		return err
	})
	return outcomes, err
}

// deduplicateFieldNames validates fields and returns a copy without duplicates.
func deduplicateFieldNames(fields []string) ([]string, error) {
	if err := checkFieldCount("fields", len(fields)); err != nil {
		return nil, err
	}
	unique, seen := make([]string, 0, len(fields)), make(map[string]bool, len(fields))
	for _, name := range fields {
		if err := checkFieldName(name); err != nil {
			return nil, err
		}
		if !seen[name] {
			unique, seen[name] = append(unique, name), true
		}
	}
	return unique, nil
}
