// Package proxy forwards TCP on loopback, and loses, stalls or delays replies.
package proxy

import (
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// Faults configures what happens to the server's replies. Requests are always forwarded.
type Faults struct {
	// DropProbability and StallProbability apply to each read from the server. A drop closes the
	// connection. A stall leaves it open and discards all further replies.
	DropProbability, StallProbability float64
	Delay                             time.Duration
}

// Proxy is a running proxy.
type Proxy struct {
	listener   net.Listener
	goroutines sync.WaitGroup

	mu            sync.Mutex
	target        func() string
	faults        Faults
	random        *rand.Rand
	injectedCount int
	conns         map[net.Conn]bool
}

// Start runs a proxy that calls target for the server address of each new connection. It returns an
// error if it cannot listen.
func Start(target func() string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, random: rand.New(rand.NewPCG(1, 1)), conns: map[net.Conn]bool{}}
	p.goroutines.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.mu.Lock()
			p.conns[client] = true
			addr := p.target()
			p.mu.Unlock()
			p.goroutines.Go(func() { p.forward(client, addr) })
		}
	})
	return p, nil
}

// Addr returns the address to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetFaults replaces the fault configuration, for existing connections too.
func (p *Proxy) SetFaults(faults Faults) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = faults
}

// InjectedCount returns the number of drops and stalls so far.
func (p *Proxy) InjectedCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.injectedCount
}

// SetTarget closes every connection, and forwards new ones to the address that target returns.
func (p *Proxy) SetTarget(target func() string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	for conn := range p.conns {
		_ = conn.Close()
	}
}

// Close stops the proxy and waits for its goroutines.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.SetTarget(func() string { return "" })
	p.goroutines.Wait()
}

func (p *Proxy) forward(client net.Conn, addr string) {
	defer func() {
		_ = client.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, client)
	}()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	p.goroutines.Go(func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	})
	// Replies are queued, so that their delays overlap as network latency does.
	type chunk struct {
		data     []byte
		sendTime time.Time
	}
	chunks := make(chan chunk, 1024)
	p.goroutines.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, 64<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			delay, drop, stall := p.sampleFault()
			if stall {
				_, _ = io.Copy(io.Discard, server)
			}
			if drop || stall {
				return
			}
			chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	})
	for c := range chunks {
		if delay := time.Until(c.sendTime); delay > 0 {
			sleepPrecisely(delay)
		}
		_, _ = client.Write(c.data) // If the client has disconnected, io.Copy above closes server.
	}
}

func (p *Proxy) sampleFault() (delay time.Duration, drop, stall bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sample := p.random.Float64()
	drop = sample < p.faults.DropProbability
	stall = !drop && sample < p.faults.DropProbability+p.faults.StallProbability
	if drop || stall {
		p.injectedCount++
	}
	return p.faults.Delay, drop, stall
}
