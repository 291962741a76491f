package respproxy

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"slices"
)

// maxPendingRequests limits the requests of one connection that have no reply yet.
const maxPendingRequests = 4096

// pendingRequest is a request whose reply has not been sent.
type pendingRequest struct {
	action       Action
	commandCount int
	backend      *backend // nil if the request was not forwarded.
}

// serveClient forwards requests on one goroutine and writes replies on another, so that
// a pipeline takes one round trip. Each client has its own backend connections.
func (p *Proxy) serveClient(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })

	queue := make(chan pendingRequest, maxPendingRequests)
	p.goroutines.Go(func() {
		defer close(queue)
		p.forwardRequests(ctx, client, queue)
	})
	out := bufio.NewWriter(client)
	for pending := range queue {
		// Flush earlier replies before this one is stalled or lost.
		if pending.action != Forward() && out.Flush() != nil {
			return
		}
		replies, err := pending.awaitReplies(ctx)
		if err != nil || pending.action.closesConnection {
			return
		}
		for _, reply := range replies {
			_, _ = out.Write(reply) // Flush reports a failed write.
		}
		if len(queue) == 0 && out.Flush() != nil {
			return
		}
	}
}

// forwardRequests reads requests and applies the rule to them, until the connection must close.
func (p *Proxy) forwardRequests(ctx context.Context, client net.Conn, queue chan<- pendingRequest) {
	in := bufio.NewReader(client)
	backends := make([]*backend, len(p.backends))
	for {
		request, err := readRequest(in)
		if err != nil {
			return
		}
		pending := pendingRequest{action: p.selectAction(request), commandCount: len(request)}
		switch pending.action.delivery {
		case deliverNow:
			pending.backend, err = p.forward(ctx, backends, request)
		case deliverLater:
			p.addDelayed(request)
		}
		if err != nil {
			return
		}
		select {
		case queue <- pending:
		case <-ctx.Done():
			return
		}
		if pending.action.closesConnection {
			return
		}
	}
}

// awaitReplies returns the encoded replies to send to the client.
func (r pendingRequest) awaitReplies(ctx context.Context) ([][]byte, error) {
	if r.action.rawReply != "" {
		return [][]byte{[]byte(r.action.rawReply)}, nil
	}
	if r.backend == nil {
		return slices.Repeat([][]byte{encodeError(r.action.errorText)}, r.commandCount), nil
	}
	replies, err := r.backend.readReplies(r.commandCount)
	if err != nil {
		return nil, err
	}
	if r.action.errorText != "" {
		replies[len(replies)-1] = encodeError(r.action.errorText)
	}
	if r.action.release != nil {
		select {
		case <-r.action.release:
		case <-ctx.Done():
		}
	}
	return replies, ctx.Err()
}

// backend is one connection to a server.
type backend struct {
	in  *bufio.Reader
	out *bufio.Writer
}

// forward sends request to the backend of its first key, or to the first backend
// if it has none. If connections has none for that backend, it dials one, which is
// closed when ctx ends.
func (p *Proxy) forward(ctx context.Context, connections []*backend, request Request) (*backend, error) {
	index := 0
	if keys := request.Keys(); len(keys) > 0 {
		index = p.GetBackendIndex(keys[0])
	}
	if connections[index] == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.backends[index])
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		connections[index] = &backend{in: bufio.NewReader(conn), out: bufio.NewWriter(conn)}
	}
	return connections[index], writeRequest(connections[index].out, request)
}

func (b *backend) readReplies(count int) ([][]byte, error) {
	replies := make([][]byte, count)
	for i := range replies {
		var reply bytes.Buffer
		if err := copyReply(&reply, b.in); err != nil {
			return nil, err
		}
		replies[i] = reply.Bytes()
	}
	return replies, nil
}
