package accounts

import (
	"context"
	"crypto/sha256"
	"strings"
	"sync/atomic"
)

// A Hash is the SHA-256 of a credential.
type Hash [sha256.Size]byte

// HashOf hashes a credential.
func HashOf(secret string) Hash { return sha256.Sum256([]byte(secret)) }

// KeyPrefix starts each key that the command makes.
const KeyPrefix = "rl_"

// Keys is a file of hashed API keys, whose table can be replaced while it serves.
type Keys struct {
	Path   string
	Header string // empty for X-API-Key or a bearer token

	table atomic.Pointer[Table]
}

// Table returns the keys in force.
func (k *Keys) Table() *Table { return k.table.Load() }

// SetTable puts other keys in force.
func (k *Keys) SetTable(t *Table) { k.table.Store(t) }

func (k *Keys) headers() []string { return headersOr(k.Header, apiKeyHeader, authorization) }

func (k *Keys) claims(c credential) *rejection {
	isOwnHeader := c.header != authorization || k.Header != ""
	if c.secret() != "" && (isOwnHeader || strings.HasPrefix(c.secret(), KeyPrefix)) {
		return nil
	}
	return notMine
}

func (k *Keys) find(_ context.Context, c credential) (Caller, error) { //nolint:unparam // It implements Source.
	if c.secret() == "" {
		return Caller{}, nil
	}
	return k.Table().Find(HashOf(c.secret())), nil
}
