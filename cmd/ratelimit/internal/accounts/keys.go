package accounts

import (
	"context"
	"crypto/sha256"
)

// A Hash is the SHA-256 of a credential.
type Hash [sha256.Size]byte

// HashOf hashes a credential.
func HashOf(secret string) Hash { return sha256.Sum256([]byte(secret)) }

// Keys is a file of hashed API keys.
type Keys struct {
	header  string
	callers map[Hash]Caller
	tiers   map[string]string // by account
}

// NewKeys returns the source for keys that come in a header, or with "" in X-API-Key or as a bearer token.
func NewKeys(header string, callers map[Hash]Caller) *Keys {
	k := &Keys{header, callers, map[string]string{}}
	for _, c := range callers {
		k.tiers[c.Account] = c.Tier
	}
	return k
}

func (k *Keys) headers() []string { return headersOr(k.header, apiKeyHeader, authorization) }

func (k *Keys) find(_ context.Context, c credential) (Caller, error) { //nolint:unparam // It implements Source.
	if c.secret() == "" {
		return Caller{}, nil
	}
	return k.callers[HashOf(c.secret())], nil
}
