package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

const (
	maxHeaderSize = 64 << 10
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute

	// A stream or an upload may take any time, as long as it moves.
	stallTimeout = time.Minute
	// Any other request has this long to arrive.
	readTimeout = 30 * time.Second

	// lingerTime is for how long an idle connection can still bring a request, once draining has begun.
	lingerTime = time.Second
)

// A listener is a server that can be drained.
type listener struct {
	net.Listener
	server *http.Server
	cancel context.CancelFunc // ends every request

	draining              atomic.Bool
	requests, connections atomic.Int64
}

// listen opens an address. With streams, the bodies of requests have no bound on their size or their time.
func listen(address string, files config.TLS, handler http.Handler, streams bool) (*listener, error) {
	ctx, cancel := context.WithCancel(context.Background())
	l := &listener{cancel: cancel}
	l.server = &http.Server{
		Handler:     l.track(handler, streams),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState:   l.count,
		ErrorLog:    slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), // mostly scanners that fail a handshake

		MaxHeaderBytes: maxHeaderSize, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
	}
	if !streams {
		l.server.ReadTimeout = readTimeout
	}
	if files.Cert != "" {
		certificate, err := loadCertificate(files)
		if err != nil {
			return nil, err
		}
		l.server.TLSConfig = &tls.Config{GetCertificate: certificate.get}
	}
	var err error
	l.Listener, err = net.Listen("tcp", address)
	return l, err
}

// Accept bounds the time for which a client that reads nothing can hold a response.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return stallingConn{conn}, nil
}

type stallingConn struct{ net.Conn }

// Write goes on for as long as the client reads. The kernel wakes a writer only when a large part of
// its buffer is free, which can take a slow client minutes, so this tries again each second.
func (c stallingConn) Write(b []byte) (written int, _ error) {
	for moved := time.Now(); ; {
		_ = c.SetWriteDeadline(time.Now().Add(time.Second)) // If the connection is closed, the write says so.
		n, err := c.Conn.Write(b[written:])
		written += n
		if n > 0 {
			moved = time.Now()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(moved) >= stallTimeout {
			return written, err
		}
	}
}

// CloseWrite lets a client read a refusal before its upload is cut off, and a WebSocket end one direction.
func (c stallingConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// A stallingBody bounds each wait for more of an upload.
type stallingBody struct {
	io.ReadCloser
	response *http.ResponseController
	ended    bool
}

func (b *stallingBody) extend() { _ = b.response.SetReadDeadline(time.Now().Add(stallTimeout)) }

// Read goes on reporting the end. The server closes a body when the response begins, and the proxy's
// transport may look for more after that. It would take the error for a broken upload, and cut the response off.
func (b *stallingBody) Read(p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	b.extend()
	n, err := b.ReadCloser.Read(p)
	if b.ended = errors.Is(err, io.EOF); b.ended { // The response may take any time.
		_ = b.response.SetReadDeadline(time.Time{})
	}
	return n, err
}

func (l *listener) track(next http.Handler, streams bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.requests.Add(1)
		defer l.requests.Add(-1)
		if l.draining.Load() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		if streams && r.ContentLength != 0 {
			body := &stallingBody{ReadCloser: r.Body, response: http.NewResponseController(w)}
			body.extend() // also for the server, which reads what a refusal has left
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next.ServeHTTP(w, r)
	})
}

func (l *listener) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		l.connections.Add(1)
	case http.StateClosed, http.StateHijacked:
		l.connections.Add(-1)
	case http.StateActive, http.StateIdle:
	}
}

func (l *listener) serve(failed chan<- error) {
	var err error
	if l.server.TLSConfig != nil {
		err = l.server.ServeTLS(l, "", "")
	} else {
		err = l.server.Serve(l)
	}
	failed <- err
}

// drain stops accepting connections, and lets the requests under way finish. It returns how many it had to cut off.
func (l *listener) drain(timeout time.Duration) (cut int64) {
	deadline := time.Now().Add(timeout)
	l.draining.Store(true)
	_ = l.Close()
	// Shutdown closes idle connections, and with them any request that is on its way. So
	// busy clients first get the time to send one more, whose response tells them to hang up.
	awaitZero(&l.connections, time.Now().Add(min(lingerTime, timeout)))
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	_ = l.server.Shutdown(ctx) // What is left shows in the count.

	awaitZero(&l.requests, deadline) // Shutdown does not wait for WebSockets.
	cut = l.requests.Load()
	l.close()
	return cut
}

// close ends every request, and gives them a moment to release their permits.
func (l *listener) close() {
	l.cancel()
	_ = l.server.Close()
	awaitZero(&l.requests, time.Now().Add(2*time.Second))
}

func awaitZero(count *atomic.Int64, deadline time.Time) {
	for count.Load() > 0 && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}
