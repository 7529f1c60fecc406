package testserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Proxy stands between a test's client and its server, as a network with faults.
type Proxy struct {
	Addr string

	next      atomic.Pointer[loss]
	roundTrip atomic.Int64

	mu     sync.Mutex
	cut    bool
	conns  context.Context // ends the connections that are open now
	hangUp context.CancelFunc
}

// The ways to lose a reply.
const (
	HangUp  = 1 // close the connection instead
	Swallow = 2 // keep the connection open, and send nothing more
)

// A loss is waiting for a request that contains its text.
type loss struct {
	how  int32
	text []byte
}

// NewProxy starts a proxy for the server at target.
func NewProxy(t testing.TB, target string) *Proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{Addr: l.Addr().String()}
	p.conns, p.hangUp = context.WithCancel(context.Background())
	t.Cleanup(func() {
		_ = l.Close()
		p.Cut()
	})
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go p.serve(client, target)
		}
	}()
	return p
}

// LoseReplyTo loses the reply to the next request that contains the text, on any connection.
// The text keeps a call that the limiter makes in the background from taking the loss.
func (p *Proxy) LoseReplyTo(text string, how int32) { p.next.Store(&loss{how, []byte(text)}) }

// SetRoundTrip puts the server that far away. A new connection takes one round trip, as TCP does.
func (p *Proxy) SetRoundTrip(d time.Duration) { p.roundTrip.Store(int64(d)) }

// Cut closes every connection, and each new one until Mend.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = true
	p.hangUp()
}

// Mend undoes Cut.
func (p *Proxy) Mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut {
		p.cut = false
		p.conns, p.hangUp = context.WithCancel(context.Background())
	}
}

func (p *Proxy) serve(client net.Conn, target string) {
	p.mu.Lock()
	ctx, hangUp := context.WithCancel(p.conns)
	p.mu.Unlock()
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })

	time.Sleep(time.Duration(p.roundTrip.Load()))
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	var lose atomic.Int32 // how this connection's next reply is lost, if it is
	go func() {
		defer hangUp()
		p.forward(server, client, func(request []byte) bool {
			if l := p.next.Load(); l != nil && bytes.Contains(request, l.text) && p.next.CompareAndSwap(l, nil) {
				lose.Store(l.how)
			}
			return true
		})
	}()
	p.forward(client, server, func([]byte) bool { return lose.Load() == 0 })
	if lose.Load() == Swallow {
		<-ctx.Done()
	}
}

// forward copies until either side closes or something does not pass, with half the round trip's delay.
func (p *Proxy) forward(to, from net.Conn, passes func([]byte) bool) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets, delivered := make(chan packet, 1024), make(chan struct{})
	go func() {
		defer close(delivered)
		for packet := range packets {
			time.Sleep(time.Until(packet.due))
			_, _ = to.Write(packet.data) // the other direction notices a closed connection
		}
	}()
	defer func() {
		close(packets)
		<-delivered
	}()
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		if err != nil || !passes(buf[:n]) {
			return
		}
		packets <- packet{append([]byte(nil), buf[:n]...), time.Now().Add(time.Duration(p.roundTrip.Load()) / 2)}
	}
}
