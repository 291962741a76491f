package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// replyType is the type into which a peer decodes a reply.
type replyType int

const (
	integerReply replyType = iota
	stringReply
	stringOrNilReply
	integerListReply
	listReply
	mapReply
)

// commandTemplate is a peer's command, written once for all peers. Everything but the
// keys is precomputed, so it costs no more than the client's own builder.
type commandTemplate struct {
	reply     replyType
	script    string
	args      []string // for rueidis
	boxedArgs []any    // for go-redis
	keys      []keyArgument
}

// keyArgument is an argument of a commandTemplate that each call substitutes.
type keyArgument struct {
	index    int
	isUnique bool
	suffix   string
}

// newCommand parses space-separated arguments. An argument may start with $key, the
// call's key, or with $unique, a key that is unique to the call.
func newCommand(r replyType, line string) commandTemplate {
	t := commandTemplate{reply: r, args: strings.Fields(line)}
	for i, arg := range t.args {
		t.boxedArgs = append(t.boxedArgs, arg)
		if suffix, ok := strings.CutPrefix(arg, "$key"); ok {
			t.keys = append(t.keys, keyArgument{i, false, suffix})
		}
		if suffix, ok := strings.CutPrefix(arg, "$unique"); ok {
			t.keys = append(t.keys, keyArgument{i, true, suffix})
		}
	}
	// Each client would otherwise change the name's case on every call.
	t.args[0] = strings.ToUpper(t.args[0])
	return t
}

// newScriptCommand returns the command that runs lua. The line starts with the number of keys.
func newScriptCommand(r replyType, lua, line string) commandTemplate {
	t := newCommand(r, "evalsha "+redis.NewScript(lua).Hash()+" "+line)
	t.script = lua
	return t
}

func (k keyArgument) substitute(key, uniqueKey string) string {
	if k.isUnique {
		return uniqueKey + k.suffix
	}
	return key + k.suffix
}

func (t *commandTemplate) buildArgs(key, uniqueKey string) []any {
	args := slices.Clone(t.boxedArgs)
	for _, k := range t.keys {
		args[k.index] = k.substitute(key, uniqueKey)
	}
	return args
}

func (t *commandTemplate) buildGoRedisCommand(ctx context.Context, key, uniqueKey string) redis.Cmder {
	args := t.buildArgs(key, uniqueKey)
	var cmd redis.Cmder
	switch t.reply {
	case integerReply:
		cmd = redis.NewIntCmd(ctx, args...)
	case stringReply, stringOrNilReply:
		cmd = redis.NewStringCmd(ctx, args...)
	case integerListReply:
		cmd = redis.NewIntSliceCmd(ctx, args...)
	case listReply:
		cmd = redis.NewSliceCmd(ctx, args...)
	case mapReply:
		cmd = redis.NewMapStringStringCmd(ctx, args...)
	}
	cmd.SetFirstKeyPos(int8(t.keys[0].index))
	return cmd
}

func (t *commandTemplate) buildRueidisCommand(c rueidis.Client, key, uniqueKey string) rueidis.Completed {
	builder, next := c.B().Arbitrary(), 0
	for _, k := range t.keys {
		builder, next = builder.Args(t.args[next:k.index]...).Keys(k.substitute(key, uniqueKey)), k.index+1
	}
	return builder.Args(t.args[next:]...).Build()
}

func (t *commandTemplate) decode(result rueidis.RedisResult) error {
	switch t.reply {
	case integerReply:
		return assert.GetError(result.AsInt64())
	case stringReply, stringOrNilReply:
		return assert.GetError(result.ToString())
	case mapReply:
		return assert.GetError(result.AsStrMap())
	default:
		return assert.GetError(result.ToArray())
	}
}

// isFailure reports whether err is an error, and not a nil reply that t expects.
func (t *commandTemplate) isFailure(err error) bool {
	if err == nil {
		return false
	}
	isNil := errors.Is(err, redis.Nil) || rueidis.IsRedisNil(err)
	return !isNil || t.reply != stringOrNilReply
}

// sendCommands returns peers that send the commands sequentially.
func sendCommands(commands ...commandTemplate) peers {
	var p peers
	makeUniqueKey := func(string) string { return "" }
	for _, t := range commands {
		if t.script != "" {
			p.scripts = append(p.scripts, t.script)
		}
		if slices.ContainsFunc(t.keys, func(k keyArgument) bool { return k.isUnique }) {
			makeUniqueKey = newUniqueKey
		}
	}
	p.goRedis = func(rdb redis.UniversalClient) callFunc {
		return func(ctx context.Context, key string) error {
			uniqueKey := makeUniqueKey(key)
			for i := range commands {
				t := &commands[i]
				// An AutoPipeliner batches Process, but not Do.
				err := rdb.Process(ctx, t.buildGoRedisCommand(ctx, key, uniqueKey))
				if t.isFailure(err) {
					return err
				}
			}
			return nil
		}
	}
	p.rueidis = func(c rueidis.Client) callFunc {
		return func(ctx context.Context, key string) error {
			uniqueKey := makeUniqueKey(key)
			for i := range commands {
				t := &commands[i]
				err := t.decode(c.Do(ctx, t.buildRueidisCommand(c, key, uniqueKey)))
				if t.isFailure(err) {
					return err
				}
			}
			return nil
		}
	}
	return p
}

// sendForKeyBatch returns peers that send t for each key of getKeyBatch, in one pipeline.
func sendForKeyBatch(t commandTemplate) peers {
	return peers{
		goRedis: func(rdb redis.UniversalClient) callFunc {
			return func(ctx context.Context, key string) error {
				pipeline := rdb.Pipeline()
				for _, batchKey := range getKeyBatch(key) {
					_ = pipeline.Process(ctx, t.buildGoRedisCommand(ctx, batchKey, "")) // It only queues.
				}
				return assert.GetError(pipeline.Exec(ctx))
			}
		},
		rueidis: func(c rueidis.Client) callFunc {
			return func(ctx context.Context, key string) error {
				commands := make(rueidis.Commands, batchSize)
				for i, batchKey := range getKeyBatch(key) {
					commands[i] = t.buildRueidisCommand(c, batchKey, "")
				}
				for _, result := range c.DoMulti(ctx, commands...) {
					if err := t.decode(result); err != nil {
						return err
					}
				}
				return nil
			}
		},
	}
}
