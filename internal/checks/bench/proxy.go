package main

import (
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// A proxy puts Redis further away by holding back its replies. Timers fire
// late, and more so under load, so it measures how long it really holds them.
type proxy struct {
	net.Listener
	target string
	delay  time.Duration

	held, replies atomic.Int64
}

func startProxy(target string, delay time.Duration) *proxy {
	p := &proxy{Listener: listen(), target: target, delay: delay}
	go func() {
		for {
			client, err := p.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p
}

// meanDelay returns the time for which the average reply was held.
func (p *proxy) meanDelay() time.Duration {
	return time.Duration(p.held.Load() / max(p.replies.Load(), 1))
}

type reply struct {
	data    []byte
	arrived time.Time
}

func (p *proxy) serve(client net.Conn) {
	server := must(net.Dial("tcp", p.target))
	go func() {
		_, _ = io.Copy(server, client) // until the client hangs up
		_ = server.Close()
	}()
	// The queue lets the parts of one reply wait side by side, and not one after another.
	replies := make(chan reply, 64)
	defer close(replies)
	go p.deliver(client, replies)
	for buffer := make([]byte, 64<<10); ; {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		replies <- reply{slices.Clone(buffer[:n]), time.Now()}
	}
}

func (p *proxy) deliver(client net.Conn, replies <-chan reply) {
	for r := range replies {
		time.Sleep(p.delay - time.Since(r.arrived))
		p.held.Add(int64(time.Since(r.arrived)))
		p.replies.Add(1)
		_, _ = client.Write(r.data) // serve notices a client that has gone
	}
	_ = client.Close()
}
