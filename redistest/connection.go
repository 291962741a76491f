package redistest

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2/server"
)

// connection is the server's end of a client connection. As in Redis, replies go through an
// unbounded output queue, so a delayed or unread reply never blocks command execution.
type connection struct {
	net.Conn
	server *Server
	// parser reads this connection's commands. Each connection has its own, because miniredis
	// does not tell a hook which net.Conn a command came from.
	parser *server.Server

	// ctx is canceled by disconnect.
	ctx    context.Context
	cancel context.CancelFunc

	// The server's mutex guards these two fields.
	transaction *transaction // nil outside MULTI
	// closeTimer closes the connection at the end of a pipeline whose replies are being lost.
	// It is nil until a reply is lost.
	closeTimer *time.Timer

	mu    sync.Mutex
	queue []outputChunk
	// While isBuffering is set, Write appends to buffered in place of queue.
	isBuffering bool
	buffered    []byte
	// isClosing makes writeQueue disconnect once queue is empty.
	isClosing bool
	// queueChanged wakes writeQueue.
	queueChanged chan struct{}
}

// outputChunk is reply data that must not be sent before sendTime, which is zero for no delay.
type outputChunk struct {
	data     []byte
	sendTime time.Time
}

// acceptConnections serves TCP clients until the listener is closed.
func (s *Server) acceptConnections() {
	for {
		conn, err := s.listener.Accept()
		if err != nil {
			return
		}
		s.addConnection(conn)
	}
}

// addConnection starts serving conn, or closes it if the server is down. It returns nil if the
// server is closed.
func (s *Server) addConnection(conn net.Conn) *connection {
	c := &connection{Conn: conn, server: s, parser: server.NewServerConn(), queueChanged: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.parser.SetPreHook(c.serveCommand)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.isClosed:
		c.disconnect()
		return nil
	case s.isDown:
		c.disconnect()
		return c
	}
	s.connections[c] = struct{}{}
	s.totalConnections++
	c.parser.ServeConn(c)
	s.goroutines.Go(func() {
		c.writeQueue()
		c.disconnect()
		c.parser.Close() // It waits for the running command.
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.connections, c)
	})
	return c
}

// disconnectAll closes every connection. The caller holds s.mu.
func (s *Server) disconnectAll() {
	for c := range s.connections {
		c.disconnect()
	}
}

// disconnect closes the connection and discards its queued replies.
func (c *connection) disconnect() {
	c.cancel()
	_ = c.Conn.Close() // It fails only on a second call.
}

func (c *connection) isDisconnected() bool { return c.ctx.Err() != nil }

// Close implements net.Conn. It disconnects after the queued replies have been sent.
func (c *connection) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isClosing = true
	c.notifyWriter()
	return nil
}

// Write implements net.Conn. It never blocks.
func (c *connection) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isBuffering {
		c.buffered = append(c.buffered, p...)
	} else {
		c.enqueue(p)
	}
	return len(p), nil
}

// startBuffering withholds replies from the client until flushBuffered. It discards any that
// were withheld and not flushed.
func (c *connection) startBuffering() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isBuffering, c.buffered = true, nil
}

// getBuffered returns all that peer has written since startBuffering.
func (c *connection) getBuffered(peer *server.Peer) []byte {
	peer.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.buffered
}

// flushBuffered queues the replies that were written since startBuffering.
func (c *connection) flushBuffered() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.buffered) > 0 {
		c.enqueue(c.buffered)
	}
	c.isBuffering, c.buffered = false, nil
}

// enqueue adds a copy of data to the output queue. The caller holds c.mu.
func (c *connection) enqueue(data []byte) {
	switch latency, last := time.Duration(c.server.latency.Load()), len(c.queue)-1; {
	case latency > 0:
		c.queue = append(c.queue, outputChunk{slices.Clone(data), time.Now().Add(latency)})
	case last >= 0:
		c.queue[last].data = append(c.queue[last].data, data...)
	default:
		c.queue = append(c.queue, outputChunk{data: slices.Clone(data)})
	}
	c.notifyWriter()
}

func (c *connection) notifyWriter() {
	select {
	case c.queueChanged <- struct{}{}:
	default:
	}
}

// writeQueue sends queued replies until the connection is closed or disconnected.
func (c *connection) writeQueue() {
	for isClosing := false; !isClosing; {
		select {
		case <-c.queueChanged:
		case <-c.ctx.Done():
			return
		}
		c.mu.Lock()
		chunks := c.queue
		c.queue, isClosing = nil, c.isClosing
		c.mu.Unlock()

		for _, chunk := range chunks {
			if delay := time.Until(chunk.sendTime); delay > 0 {
				select {
				case <-time.After(delay):
				case <-c.ctx.Done():
					return
				}
			}
			// After a failed write, the commands already received still run, as in Redis.
			_, _ = c.Conn.Write(chunk.data)
		}
	}
}
