package engine_test

import (
	"context"
	"encoding"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/redistest"
)

func TestMain(m *testing.M) { suite.Main(m) }

var add = &engine.Op[engine.NoArgs, int64]{
	Coalesce: engine.CoalesceSum,
	Encode:   func(r *engine.Request, in engine.PlainInput) { r.Args("hincrby", in.Key, "f", in.Amount) },
	Decode: func(reply engine.Reply, _ engine.PlainInput) (int64, error) {
		total, err := engine.As[int64](reply.Value)
		return total - reply.SuffixSum, err
	},
}

// fixture is an engine on redistest, with a hook that records and intercepts each pipeline.
type fixture struct {
	*engine.Handle
	t           *testing.T
	direct      *redis.Client
	interceptor atomic.Pointer[func(cmds []redis.Cmder, send func() error) error]

	mu       sync.Mutex
	commands [][]any
}

func newFixture(t *testing.T, settings engine.Settings) *fixture {
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr()})
	f := &fixture{Handle: assert.Must(engine.NewHandle(rdb, settings)), t: t, direct: redis.NewClient(&redis.Options{Addr: rdb.Options().Addr})}
	t.Cleanup(func() { _, _ = rdb.Close(), f.direct.Close() })
	assert.NoError(t, f.CheckSameSlot(t.Context(), "a", "b"))
	rdb.AddHook(f)
	return f
}

func (f *fixture) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f *fixture) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return f.recordAndSend([]redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (f *fixture) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return f.recordAndSend(cmds, func() error { return next(ctx, cmds) })
	}
}

func (f *fixture) recordAndSend(cmds []redis.Cmder, send func() error) error {
	if name := cmds[0].Name(); name == "hello" || name == "client" {
		return send()
	}
	f.mu.Lock()
	for _, cmd := range cmds {
		f.commands = append(f.commands, cmd.Args())
	}
	f.mu.Unlock()
	if interceptor := f.interceptor.Load(); interceptor != nil {
		return (*interceptor)(cmds, send)
	}
	return send()
}

func (f *fixture) intercept(interceptor func(cmds []redis.Cmder, send func() error) error) {
	f.interceptor.Store(&interceptor)
}

// drainCommands returns the commands sent since its last call.
func (f *fixture) drainCommands() [][]any {
	f.mu.Lock()
	defer f.mu.Unlock()
	commands := f.commands
	f.commands = nil
	return commands
}

func (f *fixture) add(ctx context.Context, key string, n int64) error {
	return assert.GetError(add.Do(ctx, f.Handle, engine.PlainInput{Key: key, Amount: n}))
}

func (f *fixture) getStored(key string) string { return f.direct.HGet(f.t.Context(), key, "f").Val() }

// runInOnePipeline sends the calls together, and returns each result or error as text.
func runInOnePipeline[A, R any](f *fixture, op *engine.Op[A, R], inputs ...engine.Input[A]) (results []string) {
	input := func(i int) engine.Input[A] { return inputs[i] }
	assert.NoError(f.t, op.DoEach(f.t.Context(), f.Handle, len(inputs), input, func(_ int, result R, err error) error {
		if err != nil {
			results = append(results, err.Error())
		} else {
			results = append(results, fmt.Sprint(result))
		}
		return nil
	}))
	return results
}

// marshalArgs marshals the arguments as go-redis does when it writes cmd.
func marshalArgs(cmd redis.Cmder) {
	for _, arg := range cmd.Args() {
		if marshaler, ok := arg.(encoding.BinaryMarshaler); ok {
			assert.Must(marshaler.MarshalBinary())
		}
	}
}

type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}
