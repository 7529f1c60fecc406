package scope

import (
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/auth"
)

// A request may last for hours and make any number of sub-requests, so what it remembers is bounded.
const (
	maxVerifications = 16
	verificationLife = time.Minute
)

// Verified is a verifier's answer. For a wrong credential, it is the zero value.
type Verified struct {
	Account string
	Failed  bool // the verifier could not tell
}

type verifications struct {
	mu     sync.Mutex
	newest *verification
}

type verification struct {
	credential auth.Credential
	started    time.Time
	next       *verification

	done   chan struct{}
	answer Verified
	ran    bool
}

// Verify returns the answer that the request has had for c, or else calls verify,
// which reports false if it was not allowed to run.
func (e *Entry) Verify(c auth.Credential, verify func() (Verified, bool)) Verified {
	if e.scope.verified.Load() == nil {
		e.scope.verified.CompareAndSwap(nil, new(verifications))
	}
	v, isNew := e.scope.verified.Load().find(c)
	if isNew {
		defer close(v.done)
		v.answer, v.ran = verify()
		return v.answer
	}
	select {
	case <-v.done:
		if v.ran {
			return v.answer
		}
	case <-e.Done():
	}
	answer, _ := verify()
	return answer
}

// find returns the verification for c. If it is new, the caller has to complete it.
func (vs *verifications) find(c auth.Credential) (_ *verification, isNew bool) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	now, kept := time.Now(), 0
	for v := vs.newest; v != nil; v = v.next {
		if v.credential == c && now.Sub(v.started) < verificationLife && !v.abandoned() {
			return v, false
		}
		if kept++; kept == maxVerifications {
			v.next = nil
		}
	}
	vs.newest = &verification{credential: c, started: now, next: vs.newest, done: make(chan struct{})}
	return vs.newest, true
}

// abandoned reports whether v has ended without an answer.
func (v *verification) abandoned() bool {
	select {
	case <-v.done:
		return !v.ran
	default:
		return false
	}
}
