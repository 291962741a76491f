package engine

import (
	"context"
	"slices"

	"github.com/rediskit/rediskit/internal/goredis"
	"github.com/rediskit/rediskit/internal/script"
)

// messageBuilder encodes the commands of one pipeline.
type messageBuilder struct {
	ctx context.Context
	// messages never grows beyond its capacity, because a Message must not be moved.
	messages []goredis.Message
	// scratch is reused to encode each message.
	scratch *Request
	// argBuffer provides the argument slices of several messages from one allocation. It is
	// never reused, because a hook may retain a command.
	argBuffer []any
}

// buildMessages returns one message for each of the heads that coalesceCalls returned.
func buildMessages(ctx context.Context, heads []*call) []goredis.Message {
	b := messageBuilder{ctx: ctx, scratch: newRequest()}
	defer b.scratch.release()
	if len(heads) > 1 {
		b.messages = make([]goredis.Message, 0, len(heads))
	} else {
		buffers := new(struct {
			messages [1]goredis.Message
			args     [8]any
		})
		b.messages, b.argBuffer = buffers.messages[:0], buffers.args[:]
	}
	for _, head := range heads {
		if head.request.script == nil {
			b.addCommands(head)
		} else {
			b.addScriptRun(head)
		}
	}
	return b.messages
}

func (b *messageBuilder) addCommands(head *call) {
	r := head.request.encoded
	if r == nil {
		r = b.scratch
		r.reset()
		head.encodeTo(r)
	}
	args := append(b.allocateArgs(len(r.args)), r.args...)
	length := len(args)
	for _, extraLength := range r.extraCommandLengths {
		length -= extraLength
	}
	message := b.addMessage(head, args[:length:length], length-1)
	if len(r.extraCommandLengths) > 0 {
		message.AddCommands(b.ctx, args[length:], r.extraCommandLengths)
	}
}

func (b *messageBuilder) addScriptRun(head *call) {
	r, variant := b.scratch, head.request.variant
	r.reset()
	head.request.typed.encodeShared(r)
	head.encodeTo(r)
	if head.links.nextInScript != nil {
		variant |= script.Batch
		encodeRemainingCalls(head, r)
	}
	if head.retry.sendDeadline != nil {
		variant |= script.Retry
	}
	head.links.sentScript = head.request.script.GetScript(variant)

	args := b.allocateArgs(3 + r.countArgs())
	if head.canUseEvalSHA() {
		args = append(args, "evalsha", head.links.sentScript.SHA)
	} else {
		args = append(args, "eval", head.links.sentScript.Source)
	}
	args = append(append(append(args, len(r.keys)), r.keys...), r.args...)
	b.addMessage(head, args, 1).SetSendDeadline(head.retry.sendDeadline)
}

// canUseEvalSHA reports whether the server has run the script of the run that c heads, and no
// call in that run has since received NOSCRIPT.
func (c *call) canUseEvalSHA() bool {
	for head := c; head != nil; head = head.links.nextInScript {
		for member := head; member != nil; member = member.links.nextCoalesced {
			if member.retry.sendSource {
				return false
			}
		}
	}
	_, cached := c.retry.server.cachedScripts.Load(c.links.sentScript)
	return cached
}

// encodeRemainingCalls appends the calls after head in its script run to r, and relinks them in
// the encoded order. Calls often differ only in their keys, and parsing five arguments takes as
// much server time as running a command. The calls whose arguments equal a reference call's are
// therefore encoded last, and share one copy of those arguments; see [script.Batch].
//
// The reference is the newest call, which directly follows head. An older one is more likely to
// have been coalesced, and so to have a different amount.
func encodeRemainingCalls(head *call, r *Request) {
	reference, matching := head.links.nextInScript, newRequest()
	defer matching.release()
	reference.encodeTo(matching)
	lastDistinct, lastMatching := head, reference
	for c := reference.links.nextInScript; c != nil; c = c.links.nextInScript {
		keyCount, argCount := len(r.keys), len(r.args)
		c.encodeTo(r)
		if !slices.Equal(r.args[argCount:], matching.args) {
			lastDistinct.links.nextInScript, lastDistinct = c, c
			continue
		}
		lastMatching.links.nextInScript, lastMatching = c, c
		matching.keys = append(matching.keys, r.keys[keyCount:]...)
		r.keys, r.args = slices.Delete(r.keys, keyCount, len(r.keys)), slices.Delete(r.args, argCount, len(r.args))
	}
	lastDistinct.links.nextInScript, lastMatching.links.nextInScript = reference, nil
	r.appendRequest(matching)
}

// encodeTo appends c to r, as one call with those coalesced with it.
func (c *call) encodeTo(r *Request) {
	if c.request.encoded != nil {
		r.appendRequest(c.request.encoded)
		return
	}
	r.CallCount = 0
	for member := c; member != nil; member = member.links.nextCoalesced {
		r.CallCount++
	}
	c.request.typed.encodeSum(r, c.links.totalAmount)
}

// allocateArgs returns an empty slice with a capacity of exactly count.
func (b *messageBuilder) allocateArgs(count int) []any {
	const maxBufferedArgs, maxBufferedMessages = 32, 16
	if count > len(b.argBuffer) {
		if count > maxBufferedArgs {
			return make([]any, 0, count)
		}
		b.argBuffer = make([]any, count*min(cap(b.messages)-len(b.messages), maxBufferedMessages))
	}
	args := b.argBuffer[:0:count]
	b.argBuffer = b.argBuffer[count:]
	return args
}

// addMessage appends a message. trackedIndex is the index of an argument that is not a key. For a
// Write, the message uses that argument to detect whether go-redis has serialized the command.
func (b *messageBuilder) addMessage(head *call, args []any, trackedIndex int) *goredis.Message {
	b.messages = b.messages[:len(b.messages)+1]
	message := &b.messages[len(b.messages)-1]
	if head.request.kind != Write {
		trackedIndex = 0
	}
	message.Init(b.ctx, args, trackedIndex, head.request.typed.getParser())
	return message
}
