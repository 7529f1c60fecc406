package stress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A load is requests that go round a set of keys, on connections that are spread over the instances.
type load struct {
	connections int
	keys        int
	perSecond   int // zero is as fast as they are answered
	lasts       time.Duration
	minPerKey   int // a slow machine goes on for up to a minute longer, to send this many requests for each key
}

// counts is what the clients saw.
type counts struct {
	requests    atomic.Int64
	unavailable atomic.Int64   // answers of 503
	admitted    []atomic.Int64 // by key
	refused     []atomic.Int64
}

// run sends the load. Its keys are the numbers from zero, after prefix.
func (l load) run(t *testing.T, addrs []string, prefix string) *counts {
	c := &counts{admitted: make([]atomic.Int64, l.keys), refused: make([]atomic.Int64, l.keys)}
	conns := make([]net.Conn, l.connections)
	for i := range conns {
		conn, err := net.Dial("tcp", addrs[i%len(addrs)])
		if !assert.NoError(t, err) {
			return c
		}
		defer func() { _ = conn.Close() }()
		conns[i] = conn
	}

	start := time.Now()
	var next atomic.Int64
	var wg sync.WaitGroup
	for _, conn := range conns {
		wg.Go(func() {
			replies := bufio.NewReaderSize(conn, 512)
			assert.NoError(t, conn.SetDeadline(start.Add(l.lasts+time.Minute)))
			for {
				n := next.Add(1) - 1
				if l.perSecond > 0 {
					time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(l.perSecond))))
				}
				if time.Since(start) > l.lasts && int(n) >= l.minPerKey*l.keys {
					return
				}
				key := int(n) % l.keys
				status, err := get(conn, replies, "/key/"+prefix+strconv.Itoa(key))
				if !assert.NoError(t, err) || !assert.NoError(t, c.add(key, status)) {
					return
				}
			}
		})
	}
	wg.Wait()
	return c
}

func (c *counts) add(key, status int) error {
	c.requests.Add(1)
	switch status {
	case http.StatusOK:
		c.admitted[key].Add(1)
	case http.StatusTooManyRequests:
		c.refused[key].Add(1)
	case http.StatusServiceUnavailable:
		c.unavailable.Add(1)
	default:
		return fmt.Errorf("status %d", status)
	}
	return nil
}

// get does without http.Client, which would take the CPU that the servers are meant to run out of.
func get(conn net.Conn, replies *bufio.Reader, path string) (status int, err error) {
	if _, err := io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: app\r\n\r\n"); err != nil {
		return 0, err
	}
	resp, err := http.ReadResponse(replies, nil)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
