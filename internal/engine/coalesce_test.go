package engine_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

func newAddInput(key string, n int64) engine.PlainInput {
	return engine.PlainInput{Key: key, Amount: n}
}

func TestCoalesceSum_SumsAmountsOfOneSign(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	assert.Equal(t, runInOnePipeline(f, add, newAddInput("a", 1), newAddInput("b", 5), newAddInput("a", -4), newAddInput("a", 2)), []string{"1", "5", "-1", "3"})
	assert.Equal(t, fmt.Sprint(f.drainCommands()), "[[hincrby a f 3] [hincrby b f 5] [hincrby a f -4]]")
}

func TestCoalesceSum_SkipsOverflowingSum(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.direct.HSet(t.Context(), "up", "f", int64(math.MinInt64))
	f.direct.HSet(t.Context(), "down", "f", int64(math.MaxInt64))
	runInOnePipeline(f, add, newAddInput("up", math.MaxInt64), newAddInput("up", math.MaxInt64), newAddInput("down", math.MinInt64), newAddInput("down", -1))
	assert.Equal(t, []string{f.getStored("up"), f.getStored("down")}, []string{"9223372036854775806", "-2"})
}

func TestCoalesceIdentical_SharesReply(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	f.direct.HSet(t.Context(), "h", "x", "1")
	x, y := engine.PlainInput{Key: "h", Field: "x"}, engine.PlainInput{Key: "h", Field: "y"}
	assert.Equal(t, runInOnePipeline(f, engine.HashGet, x, y, x), []string{"1", "<nil>", "1"})
	assert.Equal(t, fmt.Sprint(f.drainCommands()), "[[hget h x] [hget h y]]")
}

func TestCoalesceOverwrite_SendsOneWritePerField(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	set := &engine.Op[engine.NoArgs, any]{
		Coalesce: engine.CoalesceOverwrite, Decode: engine.DecodeValue[engine.NoArgs, any],
		Encode: func(r *engine.Request, in engine.PlainInput) { r.Args("hset", in.Key, in.Field, in.Amount) },
	}
	newSetInput := func(field string, n int64) engine.PlainInput {
		return engine.PlainInput{Key: "h", Field: field, Amount: n}
	}
	runInOnePipeline(f, set, newSetInput("x", 1), newSetInput("y", 2), newSetInput("x", 3), newSetInput("", 4), newSetInput("", 5))
	assert.Equal(t, fmt.Sprint(f.drainCommands()), "[[hset h x 1] [hset h y 2] [hset h  4] [hset h  5]]")
}

func TestCoalesceOverwrite_RejectionDoesNotAffectOtherCalls(t *testing.T) {
	f := newFixture(t, engine.DefaultSettings())
	set := &engine.Op[string, any]{
		Coalesce: engine.CoalesceOverwrite, Decode: func(engine.Reply, engine.Input[string]) (any, error) { return "stored", nil },
		Encode: func(r *engine.Request, in engine.Input[string]) {
			r.Args("hdel", in.Key, "mark").Then("hsetex", in.Key, "px", in.Args, "fields", 1, in.Field, in.Args)
		},
	}
	f.direct.HSet(t.Context(), "h", "mark", "lease")
	newSetInput := func(ttl string) engine.Input[string] { return engine.Input[string]{Key: "h", Field: "f", Args: ttl} }
	results := runInOnePipeline(f, set, newSetInput("invalid"), newSetInput("60000"))
	assert.True(t, strings.HasPrefix(results[0], rediskit.ErrNotInteger.Error()), "the rejected write got %s", results[0])
	assert.Equal(t, []string{results[1], f.getStored("h")}, []string{"stored", "60000"})
}
