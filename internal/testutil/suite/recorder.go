package suite

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// commandRecorder is a go-redis hook that records the names of commands.
type commandRecorder struct {
	mu    sync.Mutex
	names []string
}

func (r *commandRecorder) recordCommands(cmds ...redis.Cmder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cmd := range cmds {
		// HELLO and CLIENT are sent whenever a connection or a client is new.
		if name := cmd.Name(); name != "hello" && name != "client" {
			r.names = append(r.names, name)
		}
	}
}

// drainNames returns and clears the recorded names.
func (r *commandRecorder) drainNames() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := r.names
	r.names = nil
	return names
}

func (r *commandRecorder) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *commandRecorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		r.recordCommands(cmd)
		return next(ctx, cmd)
	}
}

func (r *commandRecorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		r.recordCommands(cmds...)
		return next(ctx, cmds)
	}
}
