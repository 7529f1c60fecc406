package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A CA issues certificates for servers.
type CA struct {
	File string // its own certificate

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewCA returns a CA that nothing trusts yet.
func NewCA(t testing.TB) *CA {
	ca := &CA{key: newKey(t), certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	ca.File = ca.sign(t, ca.certificate, ca.key)
	return ca
}

// Issue returns the files of a certificate for one host name or IP address, and of its key.
func (ca *CA) Issue(t testing.TB, host string) (certFile, keyFile string) {
	certificate := &x509.Certificate{Subject: pkix.Name{CommonName: "server"}, NotAfter: time.Now().Add(time.Hour)}
	if ip := net.ParseIP(host); ip != nil {
		certificate.IPAddresses = []net.IP{ip}
	} else {
		certificate.DNSNames = []string{host}
	}
	key := newKey(t)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return ca.sign(t, certificate, key), writePEM(t, "PRIVATE KEY", der)
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}

func (ca *CA) sign(t testing.TB, certificate *x509.Certificate, key *ecdsa.PrivateKey) (file string) {
	certificate.NotBefore = time.Now().Add(-time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, certificate, ca.certificate, key.Public(), ca.key)
	require.NoError(t, err)
	return writePEM(t, "CERTIFICATE", der)
}

// writePEM gives the file to the user that servers run as, since PostgreSQL refuses a key that others can read.
func writePEM(t testing.TB, kind string, der []byte) (file string) {
	owner := unprivileged(t)
	file = filepath.Join(dataDir(t, owner), "file.pem")
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	if owner != nil {
		require.NoError(t, os.Chown(file, int(owner.Uid), int(owner.Gid)))
	}
	return file
}
