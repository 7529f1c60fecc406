package main

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

func serveAccounts(t *testing.T, source string) *testserver.Process {
	return serve(t, "-c", configFile(t, "upstream: %s\nfailed_auth: 8/h\naccounts: [%s]\nrules: {api: {key: account, skip: [/public], limits: 100/h}}", app(t, showCaller), source))
}

func TestANewKeyWorks(t *testing.T) {
	entry, key, ok := run(t, "key", `a "quoted": name`, "--tier", "vip")
	require.True(t, ok)
	key = strings.TrimSpace(key)
	assert.NotContains(t, entry, key)
	p := serveAccounts(t, "{keys: "+filepath.ToSlash(write(t, t.TempDir(), "keys.yaml", entry))+"}")
	assert.Equal(t, `caller=a "quoted": name/vip`, send(t, p.Addr, "GET /", "X-API-Key: "+key).body)

	for i := range 8 {
		assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", fmt.Sprint("X-API-Key: guess", i)).body)
	}
	assert.Equal(t, http.StatusTooManyRequests, send(t, p.Addr, "GET /", "X-API-Key: one-more").status)
	for _, header := range []string{"Authorization: Bearer a-session", "X-API-Key: " + key} {
		assert.Equal(t, "caller=/", send(t, p.Addr, "GET /public", header).body, "it passes, and its guess is not answered")
	}
	assert.NotContains(t, p.Log(), "guess")
}

func TestTheApplicationsOwnEndpoint(t *testing.T) {
	var calls atomic.Int64
	var down atomic.Bool
	p := serveAccounts(t, "{verify: "+app(t, func(w http.ResponseWriter, r *http.Request) {
		switch calls.Add(1); {
		case down.Load():
			w.WriteHeader(http.StatusInternalServerError)
		case r.Header.Get("Authorization") == "Bearer right":
			_, _ = io.WriteString(w, `{"account": "acme", "tier": "pro"}`)
		case r.Header.Get("X-API-Key") == "numeric":
			_, _ = io.WriteString(w, `{"account": 42}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})+"}")
	for range 3 {
		assert.Equal(t, "caller=acme/pro", send(t, p.Addr, "GET /", "Authorization: Bearer right").body)
	}
	assert.EqualValues(t, 1, calls.Load())
	assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", "Authorization: Bearer wrong").body)

	down.Store(true)
	for i := range 20 {
		assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", fmt.Sprint("X-API-Key: secret", i)).body, "it is no failed login")
	}
	down.Store(false)
	assert.Equal(t, "caller=42/", send(t, p.Addr, "GET /", "X-API-Key: numeric").body)
	assert.Contains(t, p.Log(), "its status is 500")
	assert.NotContains(t, p.Log(), "secret")
}

func TestJWTs(t *testing.T) {
	private, stranger := ed25519.NewKeyFromSeed(make([]byte, 32)), ed25519.NewKeyFromSeed([]byte(strings.Repeat("x", 32)))
	type claims = map[string]any // as the library wants them
	bearer := func(key jose.SigningKey, changes claims) string {
		all := claims{"iss": "issuer", "aud": "api", "sub": "acme", "plan": "pro", "exp": time.Now().Add(time.Hour).Unix()}
		maps.Copy(all, changes)
		signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithHeader("kid", "1"))
		require.NoError(t, err)
		token, err := jwt.Signed(signer).Claims(all).Serialize()
		require.NoError(t, err)
		return "Authorization: Bearer " + token
	}
	start := func(jwks string) string {
		return serveAccounts(t, "{jwt: {jwks: '"+jwks+"', issuer: issuer, audience: api, tier: plan}}").Addr
	}
	right := jose.SigningKey{Algorithm: jose.EdDSA, Key: private}
	addr := start(app(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: private.Public(), KeyID: "1"}}})
	}))
	assert.Equal(t, "caller=acme/pro", send(t, addr, "GET /", bearer(right, nil)).body)
	for name, header := range map[string]string{
		"expired":            bearer(right, claims{"exp": time.Now().Add(-time.Hour).Unix()}),
		"without an expiry":  bearer(right, claims{"exp": nil}),
		"another audience":   bearer(right, claims{"aud": "other"}),
		"another issuer":     bearer(right, claims{"iss": "other"}),
		"a name with breaks": bearer(right, claims{"sub": "a\r\nX-Admin: 1"}),
		"another key":        bearer(jose.SigningKey{Algorithm: jose.EdDSA, Key: stranger}, nil),
		"the public key":     bearer(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(private.Public().(ed25519.PublicKey))}, nil),
	} {
		assert.Equal(t, "caller=/", send(t, addr, "GET /", header).body, name)
	}

	dead := start("http://" + testserver.FreeAddr(t))
	for i := range 20 {
		assert.Equal(t, "caller=/", send(t, dead, "GET /", bearer(right, claims{"jti": fmt.Sprint(i)})).body, "it is no failed login")
	}
}
