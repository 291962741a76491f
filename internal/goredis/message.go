package goredis

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
)

// Delivery is the outcome of a Message. Every value except Unknown requires positive evidence.
type Delivery uint8

const (
	// Unknown means that the message may have been applied, or may be applied later.
	Unknown Delivery = iota
	// NotSent means that the message did not reach the server.
	NotSent
	// Rejected means that the server replied with an error and changed no user data.
	Rejected
	// Applied means that the server executed the message and replied.
	Applied
)

// Message is a list of commands on one key that has a single outcome. Outside MULTI, only the
// last command may change user data. A Message must not be copied after Init.
type Message struct {
	commands []command
	// inline backs commands while there is only one, which avoids an allocation.
	inline [1]command
	parser Parser
}

// Parser creates a typed go-redis command, which [Message.Result] returns as the reply. It
// decodes a long reply twice as fast as the generic command.
type Parser func(ctx context.Context, args []any) redis.Cmder

// Init sets the first command and takes ownership of args. For a write, trackedIndex is the
// index of an argument that is not a key, which lets Result report NotSent. For a read it is 0.
// parser, which may be nil, applies to every command of the message.
func (m *Message) Init(ctx context.Context, args []any, trackedIndex int, parser Parser) {
	m.commands, m.parser = m.inline[:], parser
	m.commands[0].init(ctx, args, trackedIndex, parser)
}

// AddCommands appends commands to the first one, and may be called once, directly after Init.
// args is their concatenated arguments, and lengths the argument count of each. The reply
// becomes a list with one element per command. In a write, the last of args must not be a key.
func (m *Message) AddCommands(ctx context.Context, args []any, lengths []int) {
	if len(lengths) == 0 {
		return
	}
	first := &m.inline[0]
	m.commands = make([]command, 1+len(lengths))
	m.commands[0].init(ctx, first.generic.Args(), 0, m.parser)
	for i, length := range lengths {
		m.commands[1+i].init(ctx, args[:length:length], 0, m.parser)
		args = args[length:]
	}
	// No user data changes until the last command is written, so only that one is tracked.
	if first.trackedIndex > 0 {
		m.getLastCommand().trackedIndex = lengths[len(lengths)-1] - 1
	}
}

func (m *Message) getLastCommand() *command { return &m.commands[len(m.commands)-1] }

// CommandCount returns the number of commands in the message.
func (m *Message) CommandCount() int { return len(m.commands) }

// AllowResend enables go-redis's own retries for a read, after its commands have been added.
// Only those retries make a cluster client switch away from a failed replica.
func (m *Message) AllowResend() {
	for i := range m.commands {
		m.commands[i].allowResend = true
	}
}

// SetSendDeadline prevents a script from being sent after deadline, which may be nil. A late
// command is serialized with an empty tracked argument (its script), so that it has no effect.
// A context cannot guarantee this: go-redis ignores it during a handshake and in an
// AutoPipeliner's queue.
func (m *Message) SetSendDeadline(deadline *time.Time) { m.getLastCommand().sendDeadline = deadline }

var errSendDeadlineExceeded = errors.New("retry not sent within half of the receipt window")

// Result returns the message's reply, or its translated error, and its outcome. sendErr and
// atomic are the result and the argument of the [Client.Send] call that carried the message.
func (m *Message) Result(sendErr error, atomic bool) (reply any, delivery Delivery, err error) {
	last := m.getLastCommand()
	if last.deadlineExceeded {
		return nil, Unknown, errSendDeadlineExceeded
	}
	writeSucceeded := false
	for i := range m.commands {
		switch commandErr := m.commands[i].getError(sendErr); {
		case commandErr == nil:
			writeSucceeded = writeSucceeded || atomic || i == len(m.commands)-1
		case err == nil || !atomic || redis.IsExecAbortError(err):
			// Outside MULTI, the last error determines the outcome. In an aborted transaction,
			// only the command that failed to queue has an error other than EXECABORT.
			err = commandErr
		}
	}
	if err == nil {
		return m.getReply(), Applied, nil
	}
	if !writeSucceeded && last.isUnsent(err) {
		return nil, NotSent, Translate(err)
	}
	err = Translate(err)
	if writeSucceeded || last.hasStaleError() || !IsRejection(err) || atomic && isMultiError(err) {
		return nil, Unknown, err
	}
	return nil, Rejected, err
}

func (m *Message) getReply() any {
	if len(m.commands) == 1 {
		return m.commands[0].getReply()
	}
	replies := make([]any, len(m.commands))
	for i := range m.commands {
		replies[i] = m.commands[i].getReply()
	}
	return replies
}

var (
	multiNamePattern = regexp.MustCompile("(?i)['\"`](multi|exec)['\"`]")
	// commandNamePattern matches an error that names its command, or that comes from a script.
	commandNamePattern = regexp.MustCompile("(?i)['\"`][^'\"` ]+['\"`]|script")
)

// isMultiError reports whether err may mean that MULTI itself is denied or unsupported. The
// server then executes the subsequent commands outside a transaction.
func isMultiError(err error) bool {
	if errors.Is(err, rediskit.ErrUnsupported) {
		return multiNamePattern.MatchString(err.Error()) || !commandNamePattern.MatchString(err.Error())
	}
	return errors.Is(err, rediskit.ErrDenied) && multiNamePattern.MatchString(err.Error())
}
