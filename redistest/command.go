package redistest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

// Error replies, worded as in Redis.
var (
	errSyntax            = errors.New("ERR syntax error")
	errNotInteger        = errors.New("ERR value is not an integer or out of range")
	errInvalidExpireTime = errors.New("ERR invalid expire time")
)

func newArityError(name string) error {
	return fmt.Errorf("ERR wrong number of arguments for '%s' command", strings.ToLower(name))
}

func formatUnknownCommand(name string, args []string) string {
	text := fmt.Sprintf("ERR unknown command '%s', with args beginning with: ", strings.ToLower(name))
	for _, arg := range args[:min(len(args), 20)] {
		text += fmt.Sprintf("'%.128s' ", arg)
	}
	return text
}

// parseInteger accepts only canonical integers. Like Redis, it rejects "+5", "007" and "-0".
func parseInteger(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	return n, err == nil && strconv.Itoa(n) == text
}

// commandContext is the server and the client, or script, for which a command runs. Its methods
// require Server.mu.
type commandContext struct {
	server *Server
	peer   *server.Peer
}

// runHandler runs h, writes its reply, and reports whether it succeeded.
func (c commandContext) runHandler(h handler, name string, args []string) bool {
	if len(args) < h.minArgs {
		c.peer.WriteError(newArityError(name).Error())
		return false
	}
	reply, err := h.run(c, args)
	if err != nil {
		c.peer.WriteError(err.Error())
		return false
	}
	writeReply(c.peer, reply)
	return true
}

// forwardCommand runs miniredis's implementation of a command, writes its reply, and reports
// whether it succeeded. It records what the clock and LoseNextReply need to know about the command.
func (c commandContext) forwardCommand(name string, args []string) bool {
	reply := c.captureReply(c.peer.Resp3, append([]string{name}, args...)...).String()
	c.peer.WriteRaw(reply)
	if strings.HasPrefix(reply, "-") {
		return false
	}
	switch name {
	case "SET":
		c.recordStringDeadline(args[0], args[2:])
	case "GETEX":
		c.recordStringDeadline(args[0], args[1:])
	case "HGET":
		c.server.effects.recordFieldValue(args[0], args[1], reply)
	}
	return true
}

// captureBufferSize fits most replies. bufio's default of 4 KiB would be allocated for every command.
const captureBufferSize = 64

// captureReply runs miniredis's implementation of command and returns the encoded reply.
func (c commandContext) captureReply(useRESP3 bool, command ...string) *bytes.Buffer {
	var reply bytes.Buffer
	capturingPeer := server.NewPeer(bufio.NewWriterSize(&reply, captureBufferSize))
	capturingPeer.Ctx, capturingPeer.Resp3 = c.peer.Ctx, useRESP3
	c.server.bypassHook = true
	c.server.dispatcher.Dispatch(capturingPeer, command)
	capturingPeer.Flush()
	c.peer.Ctx = capturingPeer.Ctx
	return &reply
}

// callBackend runs miniredis's implementation of command and returns the decoded reply.
func (c commandContext) callBackend(command ...string) (any, error) {
	return server.ParseReply(bufio.NewReaderSize(c.captureReply(false, command...), captureBufferSize))
}

// callBackendOnField runs "name key FIELDS 1 field" and returns the one integer of its reply.
func (c commandContext) callBackendOnField(name, key, field string) (int, error) {
	reply, err := c.callBackend(name, key, "FIELDS", "1", field)
	if list, _ := reply.([]any); len(list) == 1 {
		n, _ := list[0].(int)
		return n, nil
	}
	return 0, err
}

// writeReply encodes reply, which is nil, an int, a string, a server.Simple or a slice of these.
func writeReply(peer *server.Peer, reply any) {
	switch reply := reply.(type) {
	case int:
		peer.WriteInt(reply)
	case server.Simple:
		peer.WriteInline(string(reply))
	case string:
		peer.WriteBulk(reply)
	case []any:
		peer.WriteLen(len(reply))
		for _, element := range reply {
			writeReply(peer, element)
		}
	default:
		peer.WriteNull()
	}
}
