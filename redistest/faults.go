package redistest

import "time"

// LoseNextReply makes the server apply the next write and close the connection without replying.
// The call then returns rediskit.ErrOutcomeUnknown, or retries if it is a Once call. Each call of
// LoseNextReply loses one more reply.
//
// A write is a command, script or transaction that runs a write command without an error.
// Handshakes, probes, reads, reads that renew a TTL, NOSCRIPT errors and scripts that reject a
// call before writing get their replies. The rest of the write's pipeline is applied too, and its
// replies are also lost.
func (s *Server) LoseNextReply() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repliesToLose++
}

// Down closes every connection, and closes new ones as they arrive, until [Server.Up]. The server
// keeps its data. It also keeps its port, so that no other process can bind it.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDown = true
	s.disconnectAll()
}

// Up ends the outage that [Server.Down] started.
func (s *Server) Up() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDown = false
}

// SetLatency delays every reply by d, including those of a handshake. Commands are still applied
// immediately, so a pipeline is delayed once. A d of zero removes the delay.
func (s *Server) SetLatency(d time.Duration) { s.latency.Store(int64(d)) }
