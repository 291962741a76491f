package goredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Node is one server behind a Client.
type Node struct {
	// Addr is empty if the client does not expose its servers.
	Addr string
	// Hello is the HELLO command for this node's connections.
	Hello []any
	rdb   redis.UniversalClient
}

// ListNodes returns the client's servers, including replicas and Ring shards that are marked
// down. Probing a node that has since been removed returns an error for which [IsRemoved] is true.
func (c *Client) ListNodes(ctx context.Context) ([]Node, error) {
	var (
		mu    sync.Mutex
		nodes []Node
	)
	addNode := func(_ context.Context, shard *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, Node{shard.Options().Addr, buildHelloCommand(shard.Options()), shard})
		return nil
	}
	switch {
	case c.DisableBatching:
		return []Node{{Hello: []any{"hello"}, rdb: c.rdb}}, nil
	case c.ringGuard != nil:
		for _, shard := range c.ringGuard.listShards() {
			_ = addNode(ctx, shard)
		}
		return nodes, nil
	case c.cluster != nil:
		err := c.cluster.ForEachShard(ctx, addNode)
		return nodes, Translate(err)
	case c.ring != nil:
		err := c.ring.ForEachShard(ctx, addNode)
		return nodes, err
	}
	return []Node{{cmp.Or(c.Addr, "sentinel-primary"), c.helloCommand, c.rdb}}, nil
}

// IsRemoved reports whether err comes from a Node whose client has been closed.
func IsRemoved(err error) bool { return errors.Is(err, redis.ErrClosed) }

// ProbeKey is the key of the commands of [Node.Probe] that have one.
const ProbeKey = "rediskit:probe"

// ProbeResult is the result of one command of [Node.Probe].
type ProbeResult struct {
	Reply any
	// Err is the translated error, or nil.
	Err error
	// FromServer is true if Err is the reply to this command, as opposed to a network or
	// handshake error.
	FromServer bool
}

// probeCommand is a command that is expected to fail. It hides its error reply from go-redis,
// so that tracing hooks do not record a failure for a healthy server.
type probeCommand struct {
	command
	errorReply error
}

// SetErr saves an error reply in errorReply. An error reply on an unwritten command comes from
// the handshake, and remains a failure.
func (p *probeCommand) SetErr(err error) {
	if IsReply(err) && (p.written || p.trackedIndex == 0) {
		p.errorReply, err = err, nil
	}
	p.command.SetErr(err)
}

// Probe sends commands, which must have no side effects, to the node in one round trip, inside
// MULTI if atomic is true. It returns one result per command.
func (n Node) Probe(ctx context.Context, atomic bool, commands [][]any) []ProbeResult {
	probes, cmders := make([]probeCommand, len(commands)), make([]redis.Cmder, len(commands))
	for i, args := range commands {
		trackedIndex := len(args) - 1
		if args[trackedIndex] == ProbeKey {
			trackedIndex = 0 // A ClusterClient cannot route by a tracked argument.
		}
		probes[i].init(ctx, slices.Clone(args), trackedIndex, nil)
		cmders[i] = &probes[i]
	}
	sendErr := recoverPanic(func() error { return execPipeline(ctx, n.rdb, cmders, atomic) })
	results := make([]ProbeResult, len(probes))
	for i := range probes {
		if probe := &probes[i]; probe.errorReply != nil && !errors.Is(probe.errorReply, redis.Nil) {
			results[i] = ProbeResult{Err: Translate(probe.errorReply), FromServer: true}
		} else {
			results[i] = ProbeResult{Reply: probe.generic.Val(), Err: Translate(probe.getError(sendErr))}
		}
	}
	return results
}

// ParseHelloReply converts a RESP2 or RESP3 reply to HELLO to a map with lowercase values.
func ParseHelloReply(reply any) map[string]string {
	properties := make(map[string]string)
	resp3, _ := reply.(map[any]any)
	for name, value := range resp3 {
		properties[fmt.Sprint(name)] = strings.ToLower(fmt.Sprint(value))
	}
	for resp2, _ := reply.([]any); len(resp2) >= 2; resp2 = resp2[2:] {
		properties[fmt.Sprint(resp2[0])] = strings.ToLower(fmt.Sprint(resp2[1]))
	}
	return properties
}
