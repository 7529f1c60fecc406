package client

import (
	"errors"
	"io"
)

// releasing returns a body that calls release when it ends.
func releasing(body io.ReadCloser, release func()) io.ReadCloser {
	if conn, ok := body.(io.ReadWriteCloser); ok { // after 101 Switching Protocols
		return releasingConn{conn, release}
	}
	return releasingBody{body, release}
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// A releasingConn may still be written to after its last read.
type releasingConn struct {
	io.ReadWriteCloser
	release func()
}

func (c releasingConn) Close() error {
	defer c.release()
	return c.ReadWriteCloser.Close()
}

// CloseWrite is for proxies, which pass on the end of one direction.
func (c releasingConn) CloseWrite() error {
	if conn, ok := c.ReadWriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
