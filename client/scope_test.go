package client

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestScopesAreBounded(t *testing.T) {
	var ss scopes
	inUse := ss.acquire(scopeID{})
	for i := range uint64(5 * maxScopes) {
		var id scopeID
		binary.BigEndian.PutUint64(id[:], i+1)
		s := ss.acquire(id)
		s.quota.finish(s.quota.start(), answer{refused: true, retryAfter: 24 * time.Hour})
		ss.release(s)
	}
	assert.Equal(t, maxScopes, ss.byID.Len())
	assert.Same(t, inUse, ss.acquire(scopeID{}))
}
