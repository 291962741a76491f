package goredis

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"
)

// command is a redis.Cmder that go-redis does not retry, and that records whether it was
// serialized. It points into itself, so it must not be copied after init.
type command struct {
	redis.Cmder // &generic, or the result of a Parser
	generic     redis.Cmd

	// Args replaces the argument at trackedIndex by a writeDetector and saves it in
	// trackedArg. A trackedIndex of 0 disables write detection.
	trackedIndex int
	trackedArg   any
	intBuffer    [20]byte // avoids an allocation when trackedArg is an int64

	// After sendDeadline, if it is not nil, trackedArg is serialized as an empty string and
	// deadlineExceeded is set.
	sendDeadline     *time.Time
	deadlineExceeded bool

	route ringRoute // zero unless the command is sent through a Ring

	allowResend bool
	// written is set when go-redis serializes the command.
	written bool
	// readByHook is set when a hook clones the command or formats trackedArg. The hook may
	// then send a copy, which would not set written.
	readByHook bool
	// hasResult is set by SetErr and cleared by each serialization. When a cluster pipeline
	// resends a command and loses the reply, it keeps the error of the previous attempt.
	// written && !hasResult identifies such a stale error.
	hasResult bool
}

func (c *command) init(ctx context.Context, args []any, trackedIndex int, parser Parser) {
	c.generic = *redis.NewCmd(ctx, args...)
	c.Cmder, c.trackedIndex = &c.generic, trackedIndex
	if parser != nil {
		c.Cmder = parser(ctx, args)
	}
}

// Args returns the arguments to serialize. It installs the writeDetector on every call,
// because a hook may have replaced the detector by its string value.
func (c *command) Args() []any {
	args := c.Cmder.Args()
	if c.trackedIndex > 0 && args[c.trackedIndex] != any((*writeDetector)(c)) {
		c.trackedArg, args[c.trackedIndex] = args[c.trackedIndex], (*writeDetector)(c)
	}
	return args
}

// NoRetry prevents go-redis from resending the command after a lost reply. It also bypasses
// the client-side cache, which can return expired fields and values older than the caller's
// own writes.
func (c *command) NoRetry() bool { return !c.allowResend }

// Clone preserves NoRetry, which the embedded Cmder's Clone would drop.
func (c *command) Clone() redis.Cmder {
	c.readByHook = true
	return noRetryCommand{c.Cmder.Clone(), c.route}
}

type noRetryCommand struct {
	redis.Cmder
	route ringRoute
}

func (noRetryCommand) NoRetry() bool { return true }

// SetErr is called by go-redis with every result, including a nil err for success.
func (c *command) SetErr(err error) {
	c.hasResult = true
	c.Cmder.SetErr(err)
}

// getReply returns the decoded reply, or the typed command if a Parser created it.
func (c *command) getReply() any {
	if c.Cmder != redis.Cmder(&c.generic) {
		return c.Cmder
	}
	return c.generic.Val()
}

// getError returns the command's error, or nil for redis.Nil. It returns sendErr if the command
// has no result, which happens when a hook fails the round trip without calling SetErr.
func (c *command) getError(sendErr error) error {
	err := c.Err()
	if err == nil && !c.hasResult && c.generic.Val() == nil {
		err = sendErr
	}
	if err != nil && errors.Is(err, redis.Nil) {
		return nil
	}
	return err
}

// isUnsent reports whether the command, which failed with err, provably never reached a connection.
func (c *command) isUnsent(err error) bool {
	return c.trackedIndex > 0 && !c.written && (!c.readByHook || isPreSendError(err))
}

// hasStaleError reports whether the command's error belongs to an earlier attempt.
func (c *command) hasStaleError() bool { return c.written && !c.hasResult }

// writeDetector is an argument that records its own serialization. The error value alone cannot
// distinguish an unsent command from a lost reply, because dialers, limiters, hooks and the
// handshake can return arbitrary errors.
type writeDetector command

// MarshalBinary is called by go-redis when it writes the command to a connection's buffer.
func (d *writeDetector) MarshalBinary() ([]byte, error) {
	d.written, d.hasResult = true, false
	if d.sendDeadline != nil && time.Now().After(*d.sendDeadline) {
		// Returning an error would close the connection and fail the rest of the pipeline.
		d.deadlineExceeded = true
		return nil, nil
	}
	if n, ok := d.trackedArg.(int64); ok {
		return strconv.AppendInt(d.intBuffer[:0], n, 10), nil
	}
	text := formatArg(d.trackedArg)
	return unsafe.Slice(unsafe.StringData(text), len(text)), nil //nolint:gosec // go-redis only reads the bytes, and text may be megabytes long.
}

// String returns the original argument, for hooks that log or trace commands.
func (d *writeDetector) String() string {
	d.readByHook = true
	return formatArg(d.trackedArg)
}

// formatArg returns arg as go-redis serializes it.
func formatArg(arg any) string {
	switch value := arg.(type) {
	case string:
		return value
	case []byte:
		return string(value)
	case bool:
		if value {
			return "1"
		}
		return "0"
	case *writeDetector:
		return formatArg(value.trackedArg)
	}
	return fmt.Sprint(arg)
}
