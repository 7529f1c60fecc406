package accounts

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const tokenMemory = time.Minute

// algorithms has no shared secrets, so that nobody can sign with a public key.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// JWTSettings say which tokens are good, and which of their claims name the caller.
type JWTSettings struct {
	JWKS, Issuer, Audience  string
	AccountClaim, TierClaim string
	Prefix                  string // for each account, to keep it apart from those of other issuers
	Header                  string // empty for a bearer token
}

// A JWT verifies tokens against an issuer's published keys.
type JWT struct {
	JWTSettings
	keys issuerKeys
}

func (j *JWT) headers() []string { return headersOr(j.Header, authorization) }

func looksLikeJWT(secret string) bool {
	return strings.HasPrefix(secret, "eyJ") && strings.Count(secret, ".") == 2
}

// claims takes only a token that would be good if its signature were. One that has expired, for example, is no guess.
func (j *JWT) claims(c credential) *rejection {
	if _, ok := j.keys.current().verified.get(HashOf(c.secret())); ok {
		return nil
	}
	_, refusal := j.read(c.secret())
	return refusal
}

func (j *JWT) find(ctx context.Context, c credential) (Caller, error) {
	hash := HashOf(c.secret())
	if caller, ok := j.keys.current().verified.get(hash); ok {
		return caller, nil
	}
	t, refusal := j.read(c.secret())
	if refusal != nil {
		return Caller{}, refusal
	}
	set, err := j.keys.verify(ctx, j.JWKS, t.signed)
	if err != nil {
		return Caller{}, err
	}
	set.verified.put(hash, t.caller, min(time.Until(t.expires), tokenMemory))
	return t.caller, nil
}

// A token is what a JWT says, which nothing has vouched for yet.
type token struct {
	signed  *jose.JSONWebSignature
	caller  Caller
	expires time.Time
}

// registered are the claims that say whether a token is meant for us, and when.
type registered struct {
	Issuer    string           `json:"iss"`
	Audience  jwt.Audience     `json:"aud"`
	Expiry    *jwt.NumericDate `json:"exp"`
	NotBefore *jwt.NumericDate `json:"nbf"`
}

// read returns a rejection unless the token is meant for us and good now. It does not check the signature.
func (j *JWT) read(secret string) (token, *rejection) {
	signed, err := jose.ParseSignedCompact(secret, algorithms)
	if err != nil && looksLikeJWT(secret) {
		return token{}, &rejection{reason: "it is damaged, or has no RSA, ECDSA or EdDSA signature", elsewhere: true}
	}
	if err != nil {
		return token{}, notMine
	}
	var all map[string]json.RawMessage
	var claims registered
	payload := signed.UnsafePayloadWithoutVerification()
	if json.Unmarshal(payload, &all) != nil || json.Unmarshal(payload, &claims) != nil {
		return token{}, &rejection{reason: `its claims are no JSON object, or "iss", "aud", "exp" or "nbf" has the wrong type`, elsewhere: true}
	}
	if claims.Audience == nil { // Cognito's access tokens name the client in its place.
		claims.Audience = jwt.Audience{NameIn(all["client_id"])}
	}
	if refusal := j.check(&claims); refusal != nil {
		return token{}, refusal
	}
	caller := Caller{claim(all, j.AccountClaim), claim(all, j.TierClaim)}
	if caller.Check() != nil {
		return token{}, &rejection{reason: "the claim " + j.AccountClaim + " is missing, or it or the tier is no usable name"}
	}
	caller.Account = j.Prefix + caller.Account
	return token{signed, caller, claims.Expiry.Time()}, nil
}

func (j *JWT) check(claims *registered) *rejection {
	switch now := time.Now(); {
	case claims.Issuer != j.Issuer:
		return &rejection{reason: "it is from another issuer", found: claims.Issuer, elsewhere: true}
	case !slices.Contains(claims.Audience, j.Audience):
		return &rejection{reason: "it is for another audience", found: strings.Join(claims.Audience, ", ")}
	case claims.Expiry == nil:
		return &rejection{reason: `it has no "exp"`}
	case !now.Before(claims.Expiry.Time()):
		return &rejection{reason: "it has expired", found: claims.Expiry.Time().UTC().Format(time.RFC3339)}
	case now.Add(jwt.DefaultLeeway).Before(claims.NotBefore.Time()): // The issuer's clock may be ahead.
		return &rejection{reason: "it is not valid yet", found: claims.NotBefore.Time().UTC().Format(time.RFC3339)}
	}
	return nil
}

// claim returns the value at a path such as "app_metadata.plan". A claim's own name may have dots too, as a URL does.
func claim(claims map[string]json.RawMessage, path string) string {
	if value, ok := claims[path]; ok {
		return NameIn(value)
	}
	for name, value := range claims {
		var inner map[string]json.RawMessage
		if rest, ok := strings.CutPrefix(path, name+"."); ok && json.Unmarshal(value, &inner) == nil {
			return claim(inner, rest)
		}
	}
	return ""
}
