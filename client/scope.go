package client

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/bounded"
)

// A scopeID names the requests that share a quota. It is a hash, so that no
// credential outlives its request here.
type scopeID [sha256.Size]byte

// credentialHeaders are where common APIs take a credential, which has a quota of its own.
var credentialHeaders = []string{"Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Private-Token"}

// scopeOf identifies req's scope. The extra text is the result of Transport.Scope.
func scopeOf(req *http.Request, extra string) scopeID {
	text := fmt.Appendf(nil, "%q%q%q%q%q", req.URL.Scheme, strings.ToLower(req.URL.Host), strings.ToLower(req.Host), req.URL.User, extra)
	for _, name := range credentialHeaders {
		text = fmt.Appendf(text, "%q", req.Header[name])
	}
	return sha256.Sum256(text)
}

// maxScopes is how many scopes a transport remembers. To forget one costs a refusal at worst.
const maxScopes = 10_000

// scopes holds the quota of each scope.
type scopes struct {
	mu   sync.Mutex
	byID bounded.Map[scopeID, *scope]
}

type scope struct {
	quota *quota
	users int // requests under way; it is guarded by scopes.mu
}

// Worth keeps the scopes that are in use, and then those that have to wait.
func (s *scope) Worth() float64 {
	if s.users == 0 && s.quota.closedAt(time.Now()) {
		return 0.5
	}
	return float64(s.users)
}

func (ss *scopes) acquire(id scopeID) *scope {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.byID.Get(id)
	if s == nil {
		s = &scope{quota: newQuota()}
		ss.byID.Put(id, s, maxScopes)
	}
	s.users++
	return s
}

func (ss *scopes) release(s *scope) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users--
}
