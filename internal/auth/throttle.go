// Package auth throttles the checking of credentials. It stops an address that has sent too many wrong ones.
//
// A failure is counted after the check, so that valid requests are never refused
// for being many. To keep parallel guesses from slipping past that count, an
// address has only a few permits, and a check holds one until it is counted.
// The other checks wait in the address's queue.
package auth

import (
	"context"
	"errors"
	"hash/maphash"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/store"
)

// A Counter is where the failures of addresses are counted.
type Counter interface {
	call.Layer

	// Quiet reports whether nothing is known against key, although asking would take a round trip.
	Quiet(key *store.Key) bool
	// FailedSince reports whether any call has met an outage after t.
	FailedSince(t time.Time) bool
}

// A Throttle guards one limiter's credentials.
type Throttle struct {
	failures Counter
	repeats  call.Layer
	queues   queues

	// proofs holds the fingerprints of the attempts that last turned out right.
	proofs [1 << 16]atomic.Uint64
	seed   maphash.Seed

	// resets is part of the key of an address's repeats, so that to raise it forgets them all.
	resets [1 << 10]atomic.Uint64
}

// New returns a throttle with the given number of permits per address.
//
// If repeats is not nil, a wrong credential that is sent again and again counts
// against its address once, and from then on only against itself, on repeats.
// That should be in memory, so that no trace of a credential leaves the process.
func New(failures Counter, repeats call.Layer, permits int) *Throttle {
	return &Throttle{failures: failures, repeats: repeats, queues: queues{permits: permits}, seed: maphash.MakeSeed()}
}

// A Credential is what a request offers as proof of who it is.
type Credential struct {
	// Verifier identifies the function that checks it. It is zero for the
	// application's own authentication, whose real credential may be anywhere in the request.
	Verifier     uint64
	User, Secret string
}

// An Attempt is a credential that is about to be checked.
type Attempt struct {
	Credential  Credential
	Failure     call.Member // what the address is charged if it is wrong
	Shadow      bool        // it is only counted, so it takes no permit
	LastFailure *call.LastFailure

	// Held is the pass that the request has already, if any. To wait for a second
	// permit while holding one could deadlock, and would count a failure twice.
	Held *Pass
}

var errCrowded = errors.New("too many credentials from this address are waiting to be checked")

// Enter returns a pass for the attempt, which has to be released, or else a refusal.
func (t *Throttle) Enter(ctx context.Context, a Attempt) (_ *Pass, refusal *call.Member) {
	type identity struct {
		address    string
		credential Credential
	}
	p := &Pass{throttle: t, attempt: a, fingerprint: maphash.Comparable(t.seed, identity{a.Failure.Key.ID, a.Credential})}
	entered := false
	defer func() {
		if !entered { // also if the observer panics
			p.Release()
		}
	}()

	if refusal := t.acquire(ctx, p); refusal != nil {
		return nil, refusal
	}
	if refusal := t.screen(ctx, p); refusal != nil {
		return nil, refusal
	}
	entered = true
	return p, nil
}

// acquire returns a refusal if p needs a permit and gets none.
func (t *Throttle) acquire(ctx context.Context, p *Pass) *call.Member {
	a := &p.attempt
	// A verifier's proven credential is no guess, so any number may be checked at once.
	needsPermit := func() bool { return !a.Shadow && (a.Credential.Verifier == 0 || !p.proven()) }

	if a.Held.lend() {
		p.lender, p.permit, a.Failure = a.Held, a.Held.permit, a.Held.attempt.Failure
	} else if needsPermit() {
		queued := time.Now()
		permit, err := t.queues.wait(ctx, a.Failure.Key.ID)
		if err != nil {
			refusal, reason := a.Failure, call.Canceled
			if errors.Is(err, errCrowded) {
				reason = call.Contended
			}
			refusal.Fail(reason, err)
			return &refusal
		}
		p.permit = permit
		// If the store failed those ahead, this request has sat out that timeout too.
		if t.failures.FailedSince(queued) {
			a.LastFailure.Note()
		}
	}
	if !needsPermit() { // It may have been proven during the wait.
		p.Release()
	}
	return nil
}

// screen returns a refusal if the address, or the credential itself, has failed too often.
func (t *Throttle) screen(ctx context.Context, p *Pass) *call.Member {
	a := &p.attempt
	look := func(layer call.Layer, m call.Member) *call.Member {
		m.Cost = 1
		_ = call.Do(ctx, layer, store.Peek, a.LastFailure, &m) // The result has the error.
		if m.Key = a.Failure.Key; m.Refused() {
			return &m
		}
		return nil
	}
	// A proven credential is spared the round trip, so that valid traffic pays for only one.
	screened := p.lender != nil || p.proven() && t.failures.Quiet(&a.Failure.Key)
	if !screened {
		if refusal := look(t.failures, a.Failure); refusal != nil {
			return refusal
		}
	}
	if repeat, counted := p.repeat(); counted && !p.proven() {
		return look(t.repeats, repeat)
	}
	return nil
}

// repeat returns the charge that a failure makes to the credential itself, if there is one.
func (p *Pass) repeat() (_ call.Member, counted bool) {
	if p.throttle.repeats == nil || p.attempt.Credential.Verifier == 0 {
		return call.Member{}, false
	}
	m := p.attempt.Failure
	m.Key.Route = strconv.FormatUint(p.fingerprint+p.throttle.resetsOf(m.Key.ID).Load(), 36)
	return m, true
}

// ForgetRepeats forgets the wrong credentials that an address has kept sending.
func (t *Throttle) ForgetRepeats(address string) { t.resetsOf(address).Add(1) }

func (t *Throttle) resetsOf(address string) *atomic.Uint64 {
	return &t.resets[maphash.String(t.seed, address)%uint64(len(t.resets))]
}
