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
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Store is where the failures of addresses are counted for all instances.
type Store interface {
	call.Layer

	// Quiet reports whether nothing is known against key, although asking would take a round trip.
	Quiet(key *protocol.Key) bool
	// FailedSince reports whether any call has met an outage after t.
	FailedSince(t time.Time) bool
}

// A Throttle guards one limiter's credentials.
type Throttle struct {
	store  Store
	memory call.Layer

	queues, crowds queues // for each key in the store, and for each private proxy

	// proofs holds the fingerprints of the attempts that last turned out right.
	proofs [1 << 16]atomic.Uint64
	seed   maphash.Seed

	// resets is part of the key of an address's counters in memory, so that to raise it forgets them all.
	resets [1 << 10]atomic.Uint64
}

// New returns a throttle with the given number of permits per address.
//
// A wrong credential that is sent again and again counts against its address once, and from
// then on only against itself. That count is in memory, so that no trace of a credential leaves the process.
func New(s Store, memory call.Layer, permits int) *Throttle {
	return &Throttle{store: s, memory: memory, queues: queues{permits: permits}, crowds: queues{permits: crowdFactor * permits}, seed: maphash.MakeSeed()}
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
	Forwarded   *Forwarded  // nil unless the address speaks for somebody else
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
	own, shared := t.counters(&a)
	p := &Pass{throttle: t, attempt: a, own: own, shared: shared, fingerprint: maphash.Comparable(t.seed, identity{own.failure.Key.ID, a.Credential})}
	entered := false
	defer func() {
		if !entered { // also if the observer panics
			p.Release()
		}
	}()

	if refusal := t.acquire(ctx, p); refusal != nil {
		return nil, refusal
	}
	if refusal := p.screen(ctx); refusal != nil {
		return nil, refusal
	}
	entered = true
	return p, nil
}

// acquire returns a refusal if p needs a permit and gets none.
func (t *Throttle) acquire(ctx context.Context, p *Pass) *call.Member {
	a := &p.attempt
	if a.Held.lend() {
		p.lender, p.permit, p.own, p.shared = a.Held, a.Held.permit, a.Held.own, a.Held.shared
	} else if p.needsPermit() {
		queued := time.Now()
		if err := t.awaitPermit(ctx, p); err != nil {
			refusal, reason := a.Failure, call.Canceled
			if errors.Is(err, errCrowded) {
				reason = call.Contended
			}
			refusal.Fail(reason, err)
			return &refusal
		}
		// If the store failed those ahead, this request has sat out that timeout too.
		if t.store.FailedSince(queued) {
			a.LastFailure.Note()
		}
	}
	if !p.needsPermit() { // It may have been proven during the wait.
		p.Release()
	}
	return nil
}

func (t *Throttle) awaitPermit(ctx context.Context, p *Pass) (err error) {
	a := &p.attempt
	p.permit, err = t.queues.wait(ctx, a.stored().ID)
	if err == nil && a.Forwarded != nil && a.Forwarded.Private {
		p.permit.with, err = t.crowds.wait(ctx, a.Failure.Key.ID)
	}
	return err
}

// screen returns a refusal if the caller, their address or the credential itself has failed too often.
func (p *Pass) screen(ctx context.Context) *call.Member {
	if p.lender == nil { // Otherwise the lender has been screened.
		if refusal := p.refusalBy(ctx, &p.own); refusal != nil {
			return refusal
		}
		if refusal := p.screenShared(ctx); refusal != nil {
			return refusal
		}
	}
	if p.attempt.Credential.Verifier == 0 || p.proven() {
		return nil
	}
	return p.refusalBy(ctx, p.repeats())
}

// screenShared lets a client's proven credential pass, whatever others at the address have done.
func (p *Pass) screenShared(ctx context.Context) *call.Member {
	if p.shared == nil || p.isNoGuess() {
		return nil
	}
	refusal := p.refusalBy(ctx, p.shared)
	if refusal != nil && !refusal.Reason.Undecided() {
		// The refusal tells a guesser that this is not the client's proven credential, so it counts as a guess.
		p.charge(ctx, &p.own)
	}
	return refusal
}

// Do passes an operator's call to the store. A Reset also clears what this instance has counted in memory for the key.
func (t *Throttle) Do(ctx context.Context, c *call.Call) error {
	err := t.store.Do(ctx, c)
	if err == nil && c.Op == protocol.Reset {
		t.resetsOf(c.Members[0].Key.ID).Add(1)
	}
	return err
}

func (t *Throttle) resetsOf(address string) *atomic.Uint64 {
	return &t.resets[maphash.String(t.seed, address)%uint64(len(t.resets))]
}
