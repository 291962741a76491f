// Package respproxy is a Redis proxy on loopback, for tests. It parses
// commands, so a test can inject a fault into each one.
//
// With several backends it behaves like twemproxy and Envoy: a request goes to the
// backend of its first key's hash tag, regardless of its other keys, and HELLO is
// rejected. With one backend it forwards everything, HELLO included.
//
// Every command must have exactly one reply, so subscriptions do not work. A
// transaction must be sent as one pipeline, as go-redis sends it.
package respproxy

import (
	"context"
	"errors"
	"hash/crc32"
	"net"
	"sync"
	"sync/atomic"

	"github.com/rediskit/rediskit/internal/slot"
)

// Proxy is a running proxy. It is safe for concurrent use.
type Proxy struct {
	backends    []string
	listener    net.Listener
	stop        context.CancelFunc
	goroutines  sync.WaitGroup
	connections atomic.Int64

	mu      sync.Mutex
	rule    Rule
	delayed []Request
}

// Start runs a proxy in front of the servers at the given addresses. It returns
// an error if there are none, or if it cannot listen.
func Start(backends ...string) (*Proxy, error) {
	if len(backends) == 0 {
		return nil, errors.New("respproxy: no backends")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{backends: backends, listener: listener, stop: stop}
	p.goroutines.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.connections.Add(1)
			p.goroutines.Go(func() { p.serveClient(ctx, client) })
		}
	})
	return p, nil
}

// Addr returns the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close closes every connection and waits for the proxy's goroutines, including
// any that is inside a Rule.
func (p *Proxy) Close() {
	p.stop()
	_ = p.listener.Close()
	p.goroutines.Wait()
}

// ConnectionCount returns how many connections clients have opened so far.
func (p *Proxy) ConnectionCount() int { return int(p.connections.Load()) }

// GetBackendIndex returns the index of the backend that owns key.
func (p *Proxy) GetBackendIndex(key string) int {
	return int(crc32.ChecksumIEEE([]byte(slot.Tag(key))) % uint32(len(p.backends)))
}

// SetRule applies rule to all later requests. A nil rule forwards every request.
func (p *Proxy) SetRule(rule Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule = rule
}

// DeliverDelayed sends the delayed requests, oldest first, and waits until
// they have run. It returns how many ran, and an error if a backend cannot be
// reached.
func (p *Proxy) DeliverDelayed() (int, error) {
	p.mu.Lock()
	delayed := p.delayed
	p.delayed = nil
	p.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	backends := make([]*backend, len(p.backends))
	for i, request := range delayed {
		b, err := p.forward(ctx, backends, request)
		if err != nil {
			return i, err
		}
		if _, err := b.readReplies(len(request)); err != nil {
			return i, err
		}
	}
	return len(delayed), nil
}

func (p *Proxy) addDelayed(request Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delayed = append(p.delayed, request)
}

func (p *Proxy) selectAction(request Request) Action {
	p.mu.Lock()
	rule := p.rule
	p.mu.Unlock()

	action := Forward()
	if rule != nil {
		action = rule(request)
	}
	if action == Forward() && len(p.backends) > 1 && request.Name() == "hello" {
		return Reject("ERR unknown command 'hello'")
	}
	return action
}
