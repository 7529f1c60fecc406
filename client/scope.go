package client

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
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

// maxIdleScopes is how many scopes with no request under way outlast a pruning.
// To forget one costs a refusal at worst.
const maxIdleScopes = 10_000

// scopes holds the quota of each scope that is in use or has to wait.
type scopes struct {
	mu      sync.Mutex
	byID    map[scopeID]*scope
	pruneAt int
}

type scope struct {
	quota *quota
	users int // It is guarded by scopes.mu.
}

// acquire returns a scope, which is kept at least until it is released.
func (ss *scopes) acquire(id scopeID) *scope {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.byID[id]
	if s == nil {
		if len(ss.byID) >= ss.pruneAt {
			ss.prune()
		}
		s = &scope{quota: newQuota()}
		ss.byID[id] = s
	}
	s.users++
	return s
}

func (ss *scopes) release(s *scope) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s.users--
}

// prune runs each time that the map has doubled, so its cost per scope is constant.
func (ss *scopes) prune() {
	kept, idle, now := make(map[scopeID]*scope), 0, time.Now()
	for id, s := range ss.byID {
		if s.users > 0 {
			kept[id] = s
		} else if idle < maxIdleScopes && s.quota.closedAt(now) {
			kept[id] = s
			idle++
		}
	}
	ss.byID, ss.pruneAt = kept, 2*len(kept)+64
}
