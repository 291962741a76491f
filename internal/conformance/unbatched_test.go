package conformance_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

type callerNameKey struct{}

// callerRecorder is a hook that records the callerNameKey value of each unpipelined command.
type callerRecorder struct{ sync.Map }

func (*callerRecorder) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*callerRecorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s *callerRecorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.Store(ctx.Value(callerNameKey{}), true)
		return next(ctx, cmd)
	}
}

func TestWithoutBatching_PassesCallerContextToHooks(t *testing.T) {
	runWithProxy(t, func(f *proxyFixture) {
		var callers callerRecorder
		rdb := f.newClient(redis.Options{})
		rdb.AddHook(&callers)
		hash := assert.Must(counter.New(rdb, counter.WithoutBatching()))
		field := assert.Must(fieldcache.NewField(assert.Must(fieldcache.New(rdb, fieldcache.WithoutBatching())), "f", fieldcache.String(), fieldcache.Forever()))
		initializer := assert.Must(initkeys.New(rdb, initkeys.WithoutBatching()))
		array := assert.Must(packed.NewArray[uint8](rdb, "u4", 8, packed.WithoutBatching()))
		for name, call := range map[string]func(ctx context.Context, key string) error{
			"counter":    func(ctx context.Context, key string) error { return assert.GetError(hash.Add(ctx, key, "f", 1)) },
			"fieldcache": func(ctx context.Context, key string) error { return assert.GetError2(field.Get(ctx, key)) },
			"initkeys":   func(ctx context.Context, key string) error { return initializer.Create(ctx, initkeys.String(key, "v")) },
			"packed":     func(ctx context.Context, key string) error { return assert.GetError(array.Get(ctx, key, 0)) },
		} {
			assert.RunConcurrently(f, 32, func(i int) {
				caller := fmt.Sprint(name, i)
				assert.NoError(f, call(context.WithValue(f.Ctx, callerNameKey{}, caller), f.Key(caller)))
				_, found := callers.Load(caller)
				assert.True(f, found, "the hook did not receive the context of %s", caller)
			})
		}
	})
}
