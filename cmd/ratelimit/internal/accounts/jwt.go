package accounts

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	keySetLife   = 10 * time.Minute
	refetchPause = 5 * time.Second // bounds the fetches that tokens of unknown keys can cause
	tokenMemory  = time.Minute
)

// algorithms has no shared secrets, so that nobody can sign with a public key.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// JWTSettings say which tokens are good, and which of their claims name the caller.
type JWTSettings struct {
	JWKS, Issuer, Audience  string
	AccountClaim, TierClaim string
	Header                  string // empty for a bearer token
}

// A JWT verifies tokens against an issuer's published keys.
type JWT struct {
	JWTSettings

	verified cache[Hash, Caller]

	fetching sync.Mutex
	mu       sync.Mutex
	latest   keySet
}

// A keySet is the keys of the last fetch that worked, and how the last fetch went.
type keySet struct {
	keys    []jose.JSONWebKey
	fetched time.Time
	tried   time.Time
	err     error
}

// named returns the keys that may have signed a token with that key id.
func (s keySet) named(id string) []jose.JSONWebKey {
	return slices.DeleteFunc(slices.Clone(s.keys), func(k jose.JSONWebKey) bool { return id != "" && k.KeyID != id })
}

func (j *JWT) headers() []string { return headersOr(j.Header, authorization) }

func (j *JWT) find(ctx context.Context, c credential) (Caller, error) {
	hash := HashOf(c.secret())
	if caller, ok := j.verified.get(hash); ok {
		return caller, nil
	}
	token, err := jwt.ParseSigned(c.secret(), algorithms)
	if err != nil {
		return Caller{}, nil //nolint:nilerr // What is no token is a wrong credential, and not a failure of ours.
	}
	keys, err := j.keysFor(ctx, token.Headers[0].KeyID)
	for _, key := range keys {
		if caller, expires := j.read(token, key); caller.Check() == nil {
			j.verified.put(hash, caller, min(time.Until(expires), tokenMemory))
			return caller, nil
		}
	}
	return Caller{}, err
}

// read returns the zero Caller unless key has signed the token, and that is meant for us and good now.
func (j *JWT) read(token *jwt.JSONWebToken, key jose.JSONWebKey) (_ Caller, expires time.Time) {
	var standard jwt.Claims
	var all map[string]json.RawMessage
	var payload json.RawMessage
	if token.Claims(key, &standard, &payload) != nil || json.Unmarshal(payload, &all) != nil || standard.Expiry == nil ||
		standard.Validate(jwt.Expected{Issuer: j.Issuer, AnyAudience: jwt.Audience{j.Audience}}) != nil {
		return Caller{}, expires
	}
	return Caller{nameIn(all[j.AccountClaim]), nameIn(all[j.TierClaim])}, standard.Expiry.Time()
}

// keysFor fails if no key has that id, and the issuer cannot be asked whether it has a new one.
func (j *JWT) keysFor(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	set := j.current()
	if keys := set.named(id); len(keys) > 0 {
		if time.Since(set.fetched) > keySetLife && time.Since(set.tried) > refetchPause && j.fetching.TryLock() {
			go j.refresh(ctx)
		}
		return keys, nil
	}
	j.fetching.Lock()
	j.refresh(ctx)
	set = j.current()
	if keys := set.named(id); len(keys) > 0 || set.err == nil {
		return keys, nil
	}
	return nil, fmt.Errorf("the JWKS endpoint: %w", set.err)
}

func (j *JWT) current() keySet {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latest
}

// refresh fetches the keys, unless that has just been tried. The caller has locked fetching, and refresh unlocks it.
func (j *JWT) refresh(ctx context.Context) {
	defer j.fetching.Unlock()
	set := j.current()
	if time.Since(set.tried) < refetchPause {
		return
	}
	keys, err := j.fetchKeys(ctx)
	if set.tried, set.err = time.Now(), err; err == nil {
		set.keys, set.fetched = keys, set.tried
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.latest = set
}

// fetchKeys passes over the keys that it cannot use, so that one of a new kind does not hide the rest.
func (j *JWT) fetchKeys(ctx context.Context) (keys []jose.JSONWebKey, _ error) {
	var set struct{ Keys []json.RawMessage }
	status, err := fetch(ctx, j.JWKS, http.Header{}, &set)
	if err != nil {
		return nil, err
	}
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, fmt.Errorf("its answer, with the status %d, has no public key for signatures", status)
	}
	return keys, nil
}
