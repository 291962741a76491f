package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/goredis"
)

// These limits keep each pipeline of a DoEach well within the read and write timeouts.
const maxPipelineCalls, maxPipelineBytes = 10_000, 16 << 20

// sendBatch is the send function of all queues. It returns the number of calls that got their own reply.
func (e *engine) sendBatch(attempts []*attempt) (replyCount int) {
	for _, a := range attempts {
		if trace := a.calls[0].request.handle.getTrace(a.ctx); trace != nil {
			trace.recordDispatch(len(attempts))
		}
	}
	// Hooks get a caller's context only if the pipeline serves no other caller.
	if a := attempts[0]; len(attempts) == 1 && len(a.calls) == 1 {
		return e.execPipeline(a.ctx, a.calls)
	} else if len(attempts) == 1 {
		return e.execInChunks(a.ctx, a.calls)
	}
	calls := make([]*call, 0, len(attempts))
	for _, a := range attempts {
		calls = append(calls, a.calls...)
	}
	return e.execPipeline(context.Background(), calls)
}

// execInChunks sends the calls of one DoEach, and skips the remaining chunks once ctx has ended.
func (e *engine) execInChunks(ctx context.Context, calls []*call) (replyCount int) {
	execChunk := func(chunk []*call) {
		if err := ctx.Err(); err != nil {
			for _, c := range chunk {
				c.result = attemptResult{delivery: goredis.NotSent, err: err}
			}
		} else if len(chunk) > 0 {
			replyCount += e.execPipeline(ctx, chunk)
		}
	}
	chunk, bytes := make([]*call, 0, min(len(calls), maxPipelineCalls)), 0
	for i, c := range calls {
		if c.request.atomic && e.needsOwnPipeline(c) || !e.client.CanPipeline(c.request.key) {
			execChunk(calls[i : i+1])
			continue
		}
		chunk, bytes = append(chunk, c), bytes+c.request.size
		if len(chunk) == maxPipelineCalls || bytes >= maxPipelineBytes {
			execChunk(chunk)
			chunk, bytes = chunk[:0], 0
		}
	}
	execChunk(chunk)
	return replyCount
}

// execPipeline sends calls in one round trip, and sets the result of each. It reorders calls.
func (e *engine) execPipeline(ctx context.Context, calls []*call) (replyCount int) {
	e.probeForScriptRuns(calls)
	heads := coalesceCalls(calls)
	messages := buildMessages(ctx, heads)
	if e.isReplicaReadRetry(heads[0]) {
		for i := range messages {
			messages[i].AllowResend()
		}
	}

	atomic := heads[0].request.atomic
	pipelineErr := e.client.Send(ctx, heads[0].request.key, messages, atomic)

	for i, head := range heads {
		value, delivery, err := messages[i].Result(pipelineErr, atomic)
		for c := head; c != nil && err == nil; c = c.links.nextInScript {
			replyCount++
		}
		switch {
		case err != nil:
			e.distributeError(head, delivery, err, atomic && len(heads) > 1)
		case head.request.script != nil:
			e.recordCachedScript(ctx, head)
			e.distributeScriptReplies(head, value)
		case head.request.typed.isRejection(value):
			e.distributeReply(head, Reply{Value: value, Rejection: rejectionByCommand}, goredis.Rejected, nil)
		default:
			e.distributeReply(head, Reply{Value: value}, delivery, nil)
		}
	}
	return replyCount
}

// distributeError gives the error of a command to every call that it contained.
func (e *engine) distributeError(head *call, delivery goredis.Delivery, err error, inSharedTransaction bool) {
	if errors.Is(err, rediskit.ErrCrossSlot) && e.client.Topology != goredis.TopologyRing {
		e.setKeyRule(ruleSameSlot) // Some services report standalone mode, and still enforce slots.
	}
	sharedErr := inSharedTransaction || head.links.nextInScript != nil
	for ; head != nil; head = head.links.nextInScript {
		result := attemptResult{err: err, delivery: delivery, coalesced: head.links.nextCoalesced != nil, sharedErr: sharedErr}
		for c := head; c != nil; c = c.links.nextCoalesced {
			c.result = result
		}
	}
}

func (e *engine) recordCachedScript(ctx context.Context, head *call) {
	server := head.retry.server
	if server == e.defaultServer {
		server = e.getServer(ctx, head.request.key) // A cluster's slot map is known after its first reply.
	}
	if _, cached := server.cachedScripts.Load(head.links.sentScript); !cached {
		server.cachedScripts.Store(head.links.sentScript, true)
	}
}

// distributeScriptReplies splits the reply of a script run; see script/templates/batch.lua.
func (e *engine) distributeScriptReplies(head *call, value any) {
	values, isList := value.([]any)
	if !isList && head.links.nextInScript == nil {
		e.distributeReply(head, Reply{Value: value}, goredis.Applied, nil)
		return
	}
	for c := head; c != nil; c = c.links.nextInScript {
		count := c.request.script.ResultCount
		if len(values) > 0 && isStatusTable(values[0]) {
			count = 1
		}
		if count > len(values) || c.links.nextInScript == nil && count < len(values) {
			e.distributeError(head, goredis.Unknown, NewUnexpectedReplyError(value), false)
			return
		}
		if count > 1 {
			e.distributeReply(c, Reply{Value: slices.Clip(values[:count])}, goredis.Applied, nil)
		} else {
			reply, delivery, err := parseScriptReply(values[0])
			e.distributeReply(c, reply, delivery, err)
		}
		values = values[count:]
	}
}

// distributeReply gives reply to head and the calls coalesced with it. Each gets its own prefix
// and suffix sum, from which Decode derives the result that it would have had by itself.
func (e *engine) distributeReply(head *call, reply Reply, delivery goredis.Delivery, err error) {
	if head.request.coalesce == CoalesceIdentical {
		e.replySizes.record(head.request.hash, reply.Value)
	}
	reply.SuffixSum = head.links.totalAmount
	for c := head; c != nil; c = c.links.nextCoalesced {
		reply.SuffixSum -= c.request.amount
		c.result = attemptResult{reply: reply, err: err, delivery: delivery, coalesced: head.links.nextCoalesced != nil}
		reply.PrefixSum += c.request.amount
		reply.Index++
	}
}
