package auth

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Pass lets one credential be checked. The methods of a nil Pass do nothing.
type Pass struct {
	throttle    *Throttle
	attempt     Attempt
	fingerprint uint64 // of the address and the credential

	own    counter
	shared *counter // nil unless the address forwards for a client

	permit *permit // nil if it needs none
	lender *Pass   // whose permit that is, if not its own

	lent, failed atomic.Bool
}

func (p *Pass) proof() *atomic.Uint64 {
	return &p.throttle.proofs[p.fingerprint%uint64(len(p.throttle.proofs))]
}

func (p *Pass) proven() bool { return p.proof().Load() == p.fingerprint }

// isNoGuess reports whether a verifier has lately accepted this credential from this caller.
func (p *Pass) isNoGuess() bool { return p.attempt.Credential.Verifier != 0 && p.proven() }

func (p *Pass) needsPermit() bool { return !p.attempt.Shadow && !p.isNoGuess() }

// HoldsPermitAt reports whether p still has a permit at t.
func (p *Pass) HoldsPermitAt(t *Throttle) bool { return p != nil && p.throttle == t && p.permit.held() }

// lend reports whether another check may use p's permit. Only one may.
func (p *Pass) lend() bool { return p != nil && !p.lent.Swap(true) }

// Succeed says that the credential was right.
func (p *Pass) Succeed() {
	if p != nil && !p.failed.Load() {
		p.proof().Store(p.fingerprint)
	}
}

// Fail says that the credential was wrong, and returns the charge for that, or
// nil if it has been made already. It counts even if the client has gone. To
// call it before Release is what bounds parallel guesses.
func (p *Pass) Fail(ctx context.Context) *call.Member {
	if p == nil || !p.markFailed() || p.lender != nil && !p.lender.markFailed() {
		return nil
	}
	if repeats := p.repeats(); repeats != nil {
		m := p.charge(ctx, repeats)
		isNew := slices.ContainsFunc(m.Usage, func(u protocol.Usage) bool { return u.Used == m.Cost })
		if !isNew { // Every window has seen it before, so the address is charged nothing.
			return m
		}
	}
	own := p.charge(ctx, &p.own)
	if p.shared == nil {
		return own
	}
	shared := p.charge(ctx, p.shared)
	if p.own.local {
		return shared
	}
	return own
}

// markFailed reports false if p had failed before.
func (p *Pass) markFailed() bool {
	p.proof().CompareAndSwap(p.fingerprint, 0)
	return !p.failed.Swap(true)
}

// Release frees the pass's permit. It may be called more than once.
func (p *Pass) Release() {
	if p != nil {
		p.permit.release()
	}
}
