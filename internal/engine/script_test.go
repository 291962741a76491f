package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/script"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// boundedAdd adds up to a total of 10. An amount of 7 fails after its write.
var boundedAdd = &engine.Op[engine.NoArgs, string]{
	Coalesce: engine.CoalesceSum,
	Script: script.Declare(script.Definition{Params: []script.Param{script.Key, script.Arg}, Source: script.Source{File: "boundedAdd"}, Files: fstest.MapFS{"lua/boundedAdd.lua": {Data: []byte(`
local function run(key, amount)
  local old = call('hget', key, 'f') or '0'
  if old + amount > 10 then
    reject('full')
  end
  write('hincrby', key, 'f', amount)
  if amount == '7' then
    call('lpush', key, 'x')
  end
  return old
end
`)}}}),
	Encode:      func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key).Args(in.Amount) },
	Fingerprint: func(d *engine.Digest, in engine.PlainInput) { d.Int(in.Amount) },
	Decode: func(reply engine.Reply, _ engine.PlainInput) (string, error) {
		text, _ := reply.Value.(string)
		return reply.Rejection + text, nil
	},
}

func TestScriptRun_CallsAreIndependent(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.direct.Set(t.Context(), "string", "x", 0)
	results := runInOnePipeline(f, boundedAdd, newAddInput("a", 1), newAddInput("string", 1), newAddInput("half", 7), newAddInput("full", 11), newAddInput("b", 2))
	assert.Equal(t, len(f.drainCommands()), 1)
	assert.Equal(t, []string{results[0], results[3], results[4]}, []string{"0", "full", "0"})
	assert.True(t, strings.HasPrefix(results[1], rediskit.ErrWrongType.Error()), "got %s", results[1])
	assert.True(t, strings.HasPrefix(results[2], rediskit.ErrOutcomeUnknown.Error()), "got %s", results[2])
	assert.Equal(t, []string{f.getStored("a"), f.getStored("half"), f.getStored("full"), f.getStored("b")}, []string{"1", "7", "", "2"})
}

func TestScriptRun_SharesEqualArguments(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.direct.Set(t.Context(), "string", "x", 0)
	f.direct.HSet(t.Context(), "full", "f", 9)
	f.direct.HSet(t.Context(), "c", "f", 5)
	results := runInOnePipeline(f, boundedAdd,
		newAddInput("a", 1), newAddInput("b", 2), newAddInput("c", 3), newAddInput("string", 2), newAddInput("d", 4), newAddInput("full", 2), newAddInput("e", 2))
	assert.Equal(t, fmt.Sprint(f.drainCommands()[0][2:]), "[7 a d c e full string b 1 4 3 2]")
	assert.True(t, strings.HasPrefix(results[3], rediskit.ErrWrongType.Error()), "got %s", results[3])
	assert.Equal(t, slices.Delete(results, 3, 4), []string{"0", "0", "5", "0", "full", "0"})
	for key, expected := range map[string]string{"a": "1", "b": "2", "c": "8", "d": "4", "full": "9", "e": "2"} {
		assert.Equal(t, f.getStored(key), expected)
	}
}

func TestScriptRun_FastPathWithSeveralResults(t *testing.T) {
	files := fstest.MapFS{
		"lua/full.lua": {Data: []byte(`
local function run(key, amount)
  return 'full', write('hincrby', key, 'f', amount), amount
end
`)},
		"lua/fast.lua": {Data: []byte(`
local function runFastPath(key, amount)
  if amount == '0' then
    return reject('zero')
  elseif amount == '7' then
    write('hincrby', key, 'f', amount)
    call('lpush', key, 'x')
  elseif #amount == 1 then
    return 'fast', write('hincrby', key, 'f', amount), amount
  end
end
`)},
	}
	op := &engine.Op[engine.NoArgs, string]{
		Script: script.Declare(script.Definition{Files: files, Params: boundedAdd.Script.Params, Source: script.Source{File: "full"}, FastPath: script.Source{File: "fast"}, ResultCount: 3}), Encode: boundedAdd.Encode,
		Decode: func(reply engine.Reply, _ engine.PlainInput) (string, error) {
			return fmt.Sprint(reply.Rejection, reply.Value), nil
		},
	}
	f := newFixture(t, engine.DefaultSettings())
	f.direct.Set(t.Context(), "string", "x", 0)
	results := runInOnePipeline(f, op,
		newAddInput("a", 1), newAddInput("b", 10), newAddInput("string", 1), newAddInput("string", 10), newAddInput("half", 7), newAddInput("c", 0), newAddInput("d", 20), newAddInput("e", 2),
		newAddInput("f", 10))
	assert.Equal(t, len(f.drainCommands()), 1)
	for i, expected := range []string{
		"[fast 1 1]", "[full 10 10]", rediskit.ErrWrongType.Error(), rediskit.ErrWrongType.Error(),
		rediskit.ErrOutcomeUnknown.Error(), "zero[]", "[full 20 20]", "[fast 2 2]", "[full 10 10]",
	} {
		assert.True(t, strings.HasPrefix(results[i], expected), "call %d: got %s, expected %s", i, results[i], expected)
	}
	assert.Equal(t, f.getStored("half"), "7")
}

func TestCoalesceSum_RejectedSumIsRetriedUncoalesced(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	assert.Equal(t, runInOnePipeline(f, boundedAdd, newAddInput("a", 6), newAddInput("a", 6), newAddInput("a", 4)), []string{"0", "full", "6"})
}

func TestScriptRun_HasFewerThan3999Arguments(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	var inputs []engine.PlainInput
	for i := range 1500 {
		inputs = append(inputs, engine.PlainInput{Key: fmt.Sprint(i), Amount: 1, Once: &engine.Once{ID: "id"}})
	}
	assert.Equal(t, strings.Join(runInOnePipeline(f, boundedAdd, inputs...), ""), strings.Repeat("0", len(inputs)))
	commands := f.drainCommands()
	assert.Equal(t, len(commands), 2)
	assert.True(t, max(len(commands[0]), len(commands[1])) < 3999, "a command has too many arguments")
}

func TestScriptRun_SendsSourceOnFirstUseAndAfterFlush(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	for i := range 3 {
		if i == 2 {
			f.direct.ScriptFlush(t.Context())
		}
		assert.Must(boundedAdd.Do(t.Context(), f.Handle, newAddInput("a", 1)))
	}
	var names []any
	for _, command := range f.drainCommands() {
		names = append(names, command[0])
	}
	assert.Equal(t, fmt.Sprint(names, f.getStored("a")), "[eval evalsha evalsha eval]3")
}

func TestScriptRun_IsBoundedInBytes(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	inputs := make([]engine.PlainInput, 8)
	for i := range inputs {
		inputs[i] = newAddInput(fmt.Sprint(i, strings.Repeat("k", 400<<10)), 1)
	}
	assert.Equal(t, runInOnePipeline(f, boundedAdd, inputs...), slices.Repeat([]string{"0"}, 8))
	assert.Equal(t, len(f.drainCommands()), 4)
}

// Redis checks maxmemory only on a script's first write, and not at all if that is HDEL.
func TestScriptRun_DefersAllocationAfterDelete(t *testing.T) {
	setOrDelete := &engine.Op[engine.NoArgs, int64]{
		Script: script.Declare(script.Definition{
			Params: boundedAdd.Script.Params, Source: script.Source{File: "set"},
			Files: fstest.MapFS{"lua/set.lua": {Data: []byte(`
local function run(key, value)
  return value == '0' and write('hdel', key, 'f') or write('hset', key, 'f', value)
end
`)}}}),
		Encode: boundedAdd.Encode, Decode: engine.DecodeValue[engine.NoArgs, int64],
	}
	f := newFixture(t, engine.DefaultSettings())
	assert.Equal(t, runInOnePipeline(f, setOrDelete, newAddInput("a", 1), newAddInput("b", 0), newAddInput("c", 2)), []string{"1", "0", "1"})
	assert.Equal(t, len(f.drainCommands()), 1)
	assert.Equal(t, runInOnePipeline(f, setOrDelete, newAddInput("a", 0), newAddInput("c", 0), newAddInput("d", 3)), []string{"1", "1", "1"})
	assert.Equal(t, []any{len(f.drainCommands()), f.getStored("d")}, []any{2, "3"})
}
