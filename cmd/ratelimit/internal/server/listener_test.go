package server

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

const drainTimeout = 20 * time.Second

// pipes is a listener whose connections are in memory, so that they work on a fake clock.
type pipes struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p pipes) Close() error {
	p.close()
	return nil
}

// connect serves the handler, and returns a client's connection to it.
func connect(t *testing.T, streams bool, handler http.HandlerFunc) (*listener, net.Conn) {
	l, err := listen("127.0.0.1:0", config.TLS{}, handler, streams)
	require.NoError(t, err)
	require.NoError(t, l.Close())
	closed := make(chan struct{})
	p := pipes{l.Listener, make(chan net.Conn), closed, sync.OnceFunc(func() { close(closed) })}
	l.Listener = p
	go l.serve(make(chan error, 1))
	t.Cleanup(l.close)

	client, server := net.Pipe()
	p.conns <- server
	return l, client
}

func write(t *testing.T, conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func response(t *testing.T, conn net.Conn) *http.Response {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp
}

const get = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

func TestAClientThatNeverEndsItsHeadersIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, conn := connect(t, true, http.NotFound)
		start := time.Now()
		write(t, conn, "GET / HTTP/1.1\r\n")
		_, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, headerTimeout, time.Since(start))
	})
}

func TestAnUploadMayTakeAnyTimeWhileItMoves(t *testing.T) {
	for name, c := range map[string]struct {
		streams bool
		pause   time.Duration // before each of three bytes
		want    error
		after   time.Duration
	}{
		"slow":      {true, 50 * time.Second, nil, 150 * time.Second},
		"stalled":   {true, time.Hour, os.ErrDeadlineExceeded, stallTimeout},
		"no stream": {false, 20 * time.Second, os.ErrDeadlineExceeded, readTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, read := time.Now(), make(chan error)
				_, conn := connect(t, c.streams, func(_ http.ResponseWriter, r *http.Request) {
					_, err := io.ReadAll(r.Body)
					read <- err
				})
				write(t, conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\n")
				for i := range 3 {
					timer := time.AfterFunc(time.Duration(i+1)*c.pause, func() { _, _ = io.WriteString(conn, "a") })
					t.Cleanup(func() { timer.Stop() })
				}
				assert.ErrorIs(t, <-read, c.want)
				assert.Equal(t, c.after, time.Since(start))
			})
		})
	}
}

func TestAWriteEndsAMinuteAfterTheClientsLastRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		go func() {
			for range 3 {
				time.Sleep(50 * time.Second)
				_, _ = client.Read(make([]byte, 1))
			}
		}()
		start := time.Now()
		n, err := stallingConn{server}.Write([]byte("hello"))
		assert.Equal(t, 3, n)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.InDelta(t, (150*time.Second + stallTimeout).Seconds(), time.Since(start).Seconds(), 1)
	})
}

func TestDrainingWaitsForARequestUntilItsTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		takes   time.Duration
		hijacks bool
		cut     int
	}{
		"short":           {5 * time.Second, false, 0},
		"long":            {time.Hour, false, 1},
		"short WebSocket": {5 * time.Second, true, 0},
		"long WebSocket":  {time.Hour, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, conn := connect(t, true, func(w http.ResponseWriter, r *http.Request) {
					if c.hijacks {
						_, _, err := http.NewResponseController(w).Hijack()
						assert.NoError(t, err)
					}
					select {
					case <-time.After(c.takes):
					case <-r.Context().Done():
					}
				})
				t.Cleanup(func() { _ = conn.Close() })
				write(t, conn, get)
				go func() { _, _ = io.Copy(io.Discard, conn) }()
				synctest.Wait()

				start := time.Now()
				assert.EqualValues(t, c.cut, l.drain(drainTimeout))
				assert.InDelta(t, min(c.takes, drainTimeout).Seconds(), time.Since(start).Seconds(), 1)
				assert.Zero(t, l.requests.Load())
			})
		})
	}
}

func TestAnIdleConnectionGetsALastAnswerWhileDraining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, conn := connect(t, true, func(http.ResponseWriter, *http.Request) {})
		write(t, conn, get)
		assert.False(t, response(t, conn).Close)

		cut := make(chan int64)
		go func() { cut <- l.drain(drainTimeout) }()
		time.Sleep(lingerTime / 2)
		write(t, conn, get)
		assert.True(t, response(t, conn).Close)
		assert.Zero(t, <-cut)
	})
}

func TestABodyThatHasEndedStaysSoOnceTheResponseBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, conn := connect(t, true, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_ = http.NewResponseController(w).Flush()
			_, err := r.Body.Read(make([]byte, 1))
			time.Sleep(2 * stallTimeout)
			_, _ = fmt.Fprint(w, err, ", ", r.Context().Err())
		})
		go func() { _, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}") }()
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		assert.Equal(t, "EOF, <nil>", string(text))
	})
}
