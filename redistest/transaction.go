package redistest

import (
	"slices"
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

// transaction is an open MULTI. It replaces miniredis's queue, which cannot contain added commands.
type transaction struct {
	commands  [][]string
	isAborted bool
}

// handleTransaction handles MULTI and every command up to EXEC or DISCARD. It reports whether it
// wrote the reply.
func (c *connection) handleTransaction(peer *server.Peer, command []string) bool {
	name, tx := command[0], c.transaction
	switch {
	case tx == nil && name == "MULTI" && len(command) == 1:
		c.transaction = &transaction{}
		peer.WriteOK()
	case tx == nil:
		return false
	case name == "EXEC" || name == "DISCARD":
		c.transaction = nil
		commandContext{c.server, peer}.endTransaction(tx, name)
	case name == "MULTI":
		peer.WriteError("ERR MULTI calls can not be nested")
	case name == "WATCH":
		peer.WriteError("ERR WATCH inside MULTI is not allowed")
	case !c.server.hasCommand(name):
		tx.isAborted = true
		peer.WriteError(formatUnknownCommand(name, command[1:]))
	case len(command)-1 < handlers[name].minArgs:
		tx.isAborted = true
		peer.WriteError(newArityError(name).Error())
	case slices.Contains(blockingCommands, name):
		tx.isAborted = true
		peer.WriteError("ERR redistest cannot run " + name + " inside MULTI")
	default:
		tx.commands = append(tx.commands, command)
		peer.WriteInline("QUEUED")
	}
	return true
}

// endTransaction handles name, which is EXEC or DISCARD.
func (c commandContext) endTransaction(tx *transaction, name string) {
	// An empty transaction makes miniredis check and clear the watched keys.
	c.captureReply(false, "MULTI")
	watchFailed := !strings.HasPrefix(c.captureReply(false, "EXEC").String(), "*0")
	switch {
	case name == "DISCARD":
		c.peer.WriteOK()
	case tx.isAborted:
		c.peer.WriteError("EXECABORT Transaction discarded because of previous errors.")
	case watchFailed:
		c.peer.WriteNullArray()
	default:
		c.peer.WriteLen(len(tx.commands))
		for _, command := range tx.commands {
			c.server.dispatcher.Dispatch(c.peer, command)
		}
	}
}
