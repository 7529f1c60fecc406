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

func TestKnownCallersKeepTheirAccountsWhileVerifyIsDown(t *testing.T) {
	var status atomic.Int64
	status.Store(http.StatusOK)
	p := serveAccounts(t, "{cache: 1ms, verify: "+app(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(status.Load()))
		_, _ = io.WriteString(w, `{"account": "acme"}`)
	})+"}")
	assert.Equal(t, "caller=acme/", send(t, p.Addr, "GET /", "X-API-Key: known").body)
	status.Store(http.StatusBadGateway)
	time.Sleep(5 * time.Millisecond)
	assert.Equal(t, "caller=acme/", send(t, p.Addr, "GET /", "X-API-Key: known").body)
	assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", "X-API-Key: new").body)
	assert.Contains(t, p.Log(), "its status is 502")
}

type claims = map[string]any // as the library wants them

// signingKey returns a key that the letter determines.
func signingKey(letter string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed([]byte(strings.Repeat(letter, ed25519.SeedSize)))
}

func signedBy(t *testing.T, key jose.SigningKey, changes claims) string {
	all := claims{"iss": "issuer", "aud": "api", "sub": "acme", "plan": "pro", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithHeader("kid", "1"))
	require.NoError(t, err)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	require.NoError(t, err)
	return "Authorization: Bearer " + token
}

func bearer(t *testing.T, letter string, changes claims) string {
	return signedBy(t, jose.SigningKey{Algorithm: jose.EdDSA, Key: signingKey(letter)}, changes)
}

// issuer serves the keys of the letters that it has been given last, all under one id.
func issuer(t *testing.T, letters string) (url string, publish func(letters string)) {
	var current atomic.Pointer[string]
	current.Store(&letters)
	return app(t, func(w http.ResponseWriter, _ *http.Request) {
		set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
		for _, letter := range *current.Load() {
			set.Keys = append(set.Keys, jose.JSONWebKey{Key: signingKey(string(letter)).Public(), KeyID: "1"})
		}
		_ = json.NewEncoder(w).Encode(set)
	}), func(letters string) { current.Store(&letters) }
}

func TestJWTs(t *testing.T) {
	start := func(jwks, tier string) *testserver.Process {
		return serveAccounts(t, "{jwt: {jwks: '"+jwks+"', issuer: issuer, audience: api, tier: '"+tier+"'}}")
	}
	jwks, _ := issuer(t, "a")
	p := start(jwks, "plan")
	assert.Equal(t, "caller=acme/pro", send(t, p.Addr, "GET /", bearer(t, "a", nil)).body)
	assert.Equal(t, "caller=acme/pro", send(t, p.Addr, "GET /", bearer(t, "a", claims{"aud": nil, "client_id": "api"})).body)
	assert.Equal(t, "caller=42/pro", send(t, p.Addr, "GET /", bearer(t, "a", claims{"sub": 42})).body)
	for reason, header := range map[string]string{
		"it has expired":       bearer(t, "a", claims{"exp": time.Now().Add(-time.Second).Unix()}),
		"not valid yet":        bearer(t, "a", claims{"nbf": time.Now().Add(time.Hour).Unix()}),
		`it has no \"exp`:      bearer(t, "a", claims{"exp": nil}),
		"another audience":     bearer(t, "a", claims{"aud": "other", "client_id": "api"}),
		"another issuer":       bearer(t, "a", claims{"iss": "other"}),
		"no usable name":       bearer(t, "a", claims{"sub": "a\r\nX-Admin: 1"}),
		"none of the issuer's": bearer(t, "x", nil),
		"has no RSA":           signedBy(t, jose.SigningKey{Algorithm: jose.HS256, Key: []byte(signingKey("a").Public().(ed25519.PublicKey))}, nil),
	} {
		for range 3 {
			assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", header).body, reason)
		}
		assert.Equal(t, 1, strings.Count(p.Log(), reason), reason)
	}
	assert.NotContains(t, p.Log(), "eyJ")
	for i := range 20 {
		assert.Equal(t, "caller=/", send(t, p.Addr, "GET /", bearer(t, "a", claims{"exp": i})).body, "a token that has expired is no guess")
	}

	for _, name := range []string{"app_metadata", "https://example.com/claims"} {
		assert.Equal(t, "caller=acme/team", send(t, start(jwks, name+".plan").Addr, "GET /", bearer(t, "a", claims{name: claims{"plan": "team"}})).body)
	}

	dead := start("http://"+testserver.FreeAddr(t), "plan").Addr
	for i := range 20 {
		assert.Equal(t, "caller=/", send(t, dead, "GET /", bearer(t, "a", claims{"jti": fmt.Sprint(i)})).body, "it is no failed login")
	}
}

func TestTwoIssuersHaveTwoAccounts(t *testing.T) {
	jwks, _ := issuer(t, "a")
	entry := func(issuer, more string) string {
		return fmt.Sprintf("{jwt: {jwks: '%s', issuer: %s, audience: api%s}},", jwks, issuer, more)
	}
	callers := func(entries string) string {
		p := serveAccounts(t, entries)
		first, second := send(t, p.Addr, "GET /", bearer(t, "a", claims{"iss": "one", "sub": "42"})), send(t, p.Addr, "GET /", bearer(t, "a", claims{"iss": "two", "sub": "42"}))
		assert.Equal(t, "99", second.header.Get("X-RateLimit-Remaining"))
		assert.NotContains(t, p.Log(), "rejected")
		return first.body + " " + second.body
	}
	assert.Equal(t, "caller=one#42/ caller=two#42/", callers(entry("one", "")+entry("two", "")))
	assert.Equal(t, "caller=42/ caller=staff-42/", callers(entry("one", `, prefix: ""`)+entry("two", ", prefix: staff-")))
}

func TestSlow_AnIssuerReplacesAndWithdrawsItsKeys(t *testing.T) {
	t.Parallel()
	jwks, publish := issuer(t, "a")
	addr := serveAccounts(t, "{jwt: {jwks: '"+jwks+"', issuer: issuer, audience: api}}").Addr
	first, second := bearer(t, "a", nil), bearer(t, "b", nil)
	assert.Equal(t, "caller=acme/", send(t, addr, "GET /", first).body)

	publish("b")
	assert.Equal(t, "caller=acme/", send(t, addr, "GET /", second).body)
	assert.Equal(t, "caller=/", send(t, addr, "GET /", first).body)

	publish("")
	assert.Equal(t, "caller=/", send(t, addr, "GET /", first).body)
	assert.Equal(t, "caller=/", send(t, addr, "GET /", second).body)
}
