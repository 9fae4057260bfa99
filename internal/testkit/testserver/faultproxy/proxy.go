// Package faultproxy puts faults between a test's clients and a server, so that
// tests can share the server and still run side by side.
package faultproxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver/process"
)

// A Proxy stands before a TCP server and records what clients send. Call Stall,
// Refuse and Resume from the test's goroutine.
type Proxy struct {
	Addr string

	t      testing.TB
	target string
	// stop closes the port and every connection. It is nil while the proxy refuses.
	stop func()

	requests, replies gate
	dropFor           atomic.Pointer[string]
	latency           atomic.Int64

	mu   sync.Mutex
	sent []byte
}

// New starts a proxy for the server at target.
func New(t testing.TB, target string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: process.Loopback(process.FreePort(t)), t: t, target: target}
	p.listen()
	t.Cleanup(p.Refuse)
	return p
}

// Stall makes the server look frozen. Connections and requests are taken, and after
// Resume the server gets them, even if their client has gone.
func (p *Proxy) Stall() {
	p.requests.shut()
	p.replies.shut()
}

// Refuse makes the server look stopped, though it keeps its data. Open connections
// are closed and new ones are refused.
func (p *Proxy) Refuse() {
	if p.stop != nil {
		p.stop()
		p.stop = nil
	}
}

// Resume ends Stall and Refuse.
func (p *Proxy) Resume() {
	p.requests.open()
	p.replies.open()
	if p.stop == nil {
		p.listen()
	}
}

// HoldReplies lets requests through, and keeps all replies back until release is called.
func (p *Proxy) HoldReplies() (release func()) {
	p.replies.shut()
	return p.replies.open
}

// DropReply loses the reply to the next request, and closes its connection.
func (p *Proxy) DropReply() { p.DropReplyTo("") }

// DropReplyTo is DropReply for the next request that holds text.
func (p *Proxy) DropReplyTo(text string) { p.dropFor.Store(&text) }

// SetLatency puts the server so far away, each way. A new connection also waits a
// round trip, as for TCP's handshake.
func (p *Proxy) SetLatency(eachWay time.Duration) { p.latency.Store(int64(eachWay)) }

// Count returns how often text occurs in what clients have sent.
func (p *Proxy) Count(text string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return bytes.Count(p.sent, []byte(text))
}

func (p *Proxy) listen() {
	p.t.Helper()
	listener, err := net.Listen("tcp", p.Addr)
	require.NoError(p.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.serve(ctx, client) })
		}
	})
	p.stop = func() {
		process.Exclusively(func() { listener.Close() })
		cancel()
		running.Wait()
	}
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	time.Sleep(2 * time.Duration(p.latency.Load()))
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	var drop atomic.Bool
	go p.relay(server, client, hangUp, func(request []byte) bool {
		if p.record(request) {
			drop.Store(true)
		}
		return p.requests.pass(ctx)
	})
	go p.relay(client, server, hangUp, func([]byte) bool { return p.replies.pass(ctx) && !drop.Load() })
	<-ctx.Done()
}

// record notes a request, and reports whether its reply is to be lost.
func (p *Proxy) record(request []byte) (drop bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent = append(p.sent, request...)
	text := p.dropFor.Load()
	return text != nil && bytes.Contains(request, []byte(*text)) && p.dropFor.CompareAndSwap(text, nil)
}

type packet struct {
	bytes []byte
	due   time.Time
}

func (p *Proxy) relay(to, from net.Conn, hangUp func(), pass func([]byte) bool) {
	onTheWay := make(chan packet, 64)
	defer close(onTheWay)
	go func() {
		defer hangUp()
		for packet := range onTheWay {
			time.Sleep(time.Until(packet.due))
			if _, err := to.Write(packet.bytes); err != nil {
				hangUp()
			}
		}
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil || !pass(buffer[:n]) {
			return
		}
		onTheWay <- packet{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(p.latency.Load()))}
	}
}

// A gate holds one direction's packets back while it is shut.
type gate struct{ opened atomic.Pointer[chan struct{}] }

func (g *gate) shut() { g.opened.CompareAndSwap(nil, new(make(chan struct{}))) }

func (g *gate) open() {
	if opened := g.opened.Swap(nil); opened != nil {
		close(*opened)
	}
}

// pass waits until the gate is open. It returns false if ctx ends first.
func (g *gate) pass(ctx context.Context) bool {
	opened := g.opened.Load()
	if opened == nil {
		return true
	}
	select {
	case <-*opened:
		return true
	case <-ctx.Done():
		return false
	}
}
