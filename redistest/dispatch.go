package redistest

import (
	"slices"
	"time"

	"github.com/alicebob/miniredis/v2/server"
)

// handler implements a command that miniredis lacks or implements incorrectly.
type handler struct {
	minArgs    int
	isReadOnly bool
	run        handlerFunc
}

// handlerFunc runs a command with args, which exclude its name. It returns a reply that
// writeReply can encode.
type handlerFunc func(c commandContext, args []string) (any, error)

var handlers = map[string]handler{
	"BITFIELD":     {1, false, newBitFieldHandler(false)},
	"BITFIELD_RO":  {1, true, newBitFieldHandler(true)},
	"DELIFEQ":      {2, false, handleDelIfEq},
	"MSETEX":       {3, false, handleMSetEx},
	"HINCRBY":      {3, false, handleHIncrBy},
	"HGETDEL":      {4, false, handleHGetDel},
	"HGETEX":       {4, false, handleHGetEx},
	"HSETEX":       {5, false, handleHSetEx},
	"HEXPIRE":      {5, false, newHExpireHandler(seconds)},
	"HPEXPIRE":     {5, false, newHExpireHandler(milliseconds)},
	"HEXPIREAT":    {5, false, newHExpireHandler(unixSeconds)},
	"HPEXPIREAT":   {5, false, newHExpireHandler(unixMilliseconds)},
	"HTTL":         {4, true, newHTTLHandler(seconds)},
	"HEXPIRETIME":  {4, true, newHTTLHandler(unixSeconds)},
	"HPEXPIRETIME": {4, true, newHTTLHandler(unixMilliseconds)},
	"EXPIRE":       {2, false, newExpireHandler(seconds)},
	"PEXPIRE":      {2, false, newExpireHandler(milliseconds)},
	"EXPIREAT":     {2, false, newExpireHandler(unixSeconds)},
	"PEXPIREAT":    {2, false, newExpireHandler(unixMilliseconds)},
	"EXPIRETIME":   {1, true, newExpireTimeHandler("EXPIRETIME", unixSeconds)},
	"PEXPIRETIME":  {1, true, newExpireTimeHandler("PEXPIRETIME", unixMilliseconds)},
	"INFO":         {0, true, handleInfo},
	"ROLE":         {0, true, handleRole},
	"TIME":         {0, true, handleTime},
}

// registerHandlers installs interceptCommand, which runs the handlers. It also registers the
// names that miniredis lacks, so that EVAL_RO knows which of them write.
func (s *Server) registerHandlers() error {
	for name, h := range handlers {
		if s.dispatcher.IsRegisteredCommand(name) {
			continue
		}
		var options []server.CmdOption
		if h.isReadOnly {
			options = append(options, server.ReadOnlyOption())
		}
		if err := s.dispatcher.Register(name, nil, options...); err != nil {
			return err
		}
	}
	s.dispatcher.SetPreHook(s.interceptCommand)
	return nil
}

// blockingCommands may wait for another client, so they run without Server.mu.
var blockingCommands = []string{
	"BLMOVE", "BLMPOP", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZMPOP", "BZPOPMAX", "BZPOPMIN", "XREAD", "XREADGROUP",
}

// pipelineIdleTimeout is how long a client must send nothing for its pipeline to count as complete.
const pipelineIdleTimeout = 20 * time.Millisecond

// serveCommand is the server.Hook that runs each command received from a client.
func (c *connection) serveCommand(peer *server.Peer, name string, args ...string) bool {
	s, command := c.server, append([]string{name}, args...)
	// Whether to lose the reply is known only after the command has run.
	c.startBuffering()
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.closeTimer != nil {
		c.closeTimer.Stop()
	}
	s.syncClock()
	s.effects = commandEffects{}
	switch {
	case c.isDisconnected(): // The command was read before Down or Close.
	case c.handleTransaction(peer, command):
	case slices.Contains(blockingCommands, name):
		s.mu.Unlock()
		s.dispatcher.Dispatch(peer, command)
		s.mu.Lock()
		s.effects = commandEffects{}
	default:
		s.dispatcher.Dispatch(peer, command)
	}
	switch {
	case c.closeTimer != nil:
		c.closeTimer.Reset(pipelineIdleTimeout)
	case s.repliesToLose > 0 && s.effects.isWrite(c.getBuffered(peer)):
		s.repliesToLose--
		c.closeTimer = time.AfterFunc(pipelineIdleTimeout, func() { _ = c.Close() })
	default:
		c.flushBuffered()
	}
	return true
}

// interceptCommand is the server.Hook for every command that reaches miniredis, from a client or
// from a script. It reports whether it wrote the reply.
func (s *Server) interceptCommand(peer *server.Peer, name string, args ...string) bool {
	if slices.Contains(blockingCommands, name) {
		return false // s.mu may not be held.
	}
	if s.bypassHook {
		s.bypassHook = false
		return false
	}
	if !s.hasCommand(name) {
		peer.WriteError(formatUnknownCommand(name, args))
		return true
	}
	s.totalCommands++
	c, effectFlag := commandContext{s, peer}, s.getEffectFlag(name, args)
	var succeeded bool
	if h, hasHandler := handlers[name]; hasHandler {
		succeeded = c.runHandler(h, name, args)
	} else if effectFlag != nil || name == "SET" || name == "GETEX" {
		succeeded = c.forwardCommand(name, args)
	} else {
		return c.handleIntrospection(name, args)
	}
	if succeeded && effectFlag != nil {
		*effectFlag = true
	}
	return true
}
