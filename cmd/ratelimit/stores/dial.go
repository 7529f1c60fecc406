package stores

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"
)

// defaultDialTimeout is the same as go-redis's.
const defaultDialTimeout = 5 * time.Second

// A nodeDialer connects to the several servers of a Redis Cluster or a Sentinel set-up.
type nodeDialer struct {
	tls            *tls.Config // nil for plain TCP
	timeout        time.Duration
	user, password string // a login that a server may or may not need
}

func (d nodeDialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if d.timeout <= 0 {
		d.timeout = defaultDialTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if d.tls != nil {
		dial = (&tls.Dialer{Config: d.tlsFor(addr)}).DialContext
	}
	conn, err := dial(ctx, network, addr)
	if err != nil || d.password == "" {
		return conn, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = d.logIn(conn)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("logging in to %s: %w", addr, err)
	}
	return conn, nil
}

// tlsFor accepts a certificate for the node's own host, or for the URL's. Some services
// give all their nodes one certificate, and others give each its own.
func (d nodeDialer) tlsFor(addr string) *tls.Config {
	if d.tls.InsecureSkipVerify || d.tls.ServerName == "" { // The URL has chosen another check.
		return d.tls
	}
	host, _, _ := net.SplitHostPort(addr)
	host = cmp.Or(host, d.tls.ServerName) // An empty host would match any name.
	config := d.tls.Clone()
	config.InsecureSkipVerify = true // VerifyConnection takes the place of the usual check.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if verifyCertificate(state, d.tls.RootCAs, d.tls.ServerName) == nil {
			return nil
		}
		return verifyCertificate(state, d.tls.RootCAs, host)
	}
	return config
}

// logIn fails only if the server rejects the login and also needs one. go-redis
// would give up on a server that is open to all and does not know the user.
func (d nodeDialer) logIn(conn net.Conn) error {
	const authAndPing = "*3\r\n$4\r\nAUTH\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n" + "*1\r\n$4\r\nPING\r\n"
	if _, err := fmt.Fprintf(conn, authAndPing, len(d.user), d.user, len(d.password), d.password); err != nil {
		return err
	}
	replies := bufio.NewReader(conn)
	if _, err := replies.ReadSlice('\n'); err != nil { // The reply to AUTH may quote the password.
		return err
	}
	toPing, err := replies.ReadSlice('\n')
	if strings.HasPrefix(string(toPing), "-NOAUTH") {
		return errors.New("the server rejects the user or the password")
	}
	return err
}

// By default pgx goes on without TLS after a refusal, and its error then has that attempt last.
var tlsMistake = regexp.MustCompile(`x509: |tls: (bad certificate|certificate required|unknown certificate authority|first record does not look like)|server refused TLS connection$|server does not support TLS`)

// isTLSMistake reports whether one side has rejected the other's certificate, or does not speak TLS. It goes by the text, as not every driver wraps the error.
func isTLSMistake(err error) bool { return err != nil && tlsMistake.MatchString(err.Error()) }

// verifyCertificate checks that the server's certificate comes from one of roots, or from one of
// the system's if that is nil. It checks the certificate's name too, unless host is empty.
func verifyCertificate(state tls.ConnectionState, roots *x509.CertPool, host string) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range state.PeerCertificates[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, DNSName: host})
	return err
}
