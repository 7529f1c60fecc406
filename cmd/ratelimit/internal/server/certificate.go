package server

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

// rereadEvery is how often handshakes may cause the files to be read again.
const rereadEvery = time.Second

// A certificate follows its files, so that a renewal needs no restart.
type certificate struct {
	files config.TLS

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
	failing bool
}

func loadCertificate(files config.TLS) (*certificate, error) {
	first, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	return &certificate{files: files, current: &first, read: time.Now()}, err
}

// get keeps the old certificate while the files do not make a pair, as when only one of them has been replaced so far.
func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) < rereadEvery {
		return c.current, nil
	}
	renewed, err := tls.LoadX509KeyPair(c.files.Cert, c.files.Key)
	if err == nil {
		if !bytes.Equal(renewed.Certificate[0], c.current.Certificate[0]) {
			slog.Info("the certificate has been renewed", "expires", renewed.Leaf.NotAfter)
		}
		c.current = &renewed
	} else if !c.failing {
		slog.Error("the certificate's files cannot be used, so the old one stays", "error", err)
	}
	c.read, c.failing = time.Now(), err != nil
	return c.current, nil
}
