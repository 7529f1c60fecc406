// Package scope makes the rules around one request act as one.
//
// Each rule or group that a request reaches opens an [Entry], which is the
// context of the request that it passes on. A request's entries share one scope,
// with the credentials that have been verified and the store's last failure. An
// entry also shares the [Charge] of an entry around it that is for the same record.
//
// Sub-requests that reuse a context open their entries side by side, and may do
// so concurrently.
package scope

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/auth"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/lookup"
)

// A scope is what all of a request's entries share.
type scope struct {
	lastFailure call.LastFailure
	verified    atomic.Pointer[lookup.Cache[auth.Credential, Verified]] // nil until there is one
}

// An Entry is one request at one group of rules. The group sets it up before
// passing it on, and after that any goroutine may use it.
type Entry struct {
	context.Context

	scope *scope
	outer *Entry

	inner     atomic.Int32 // entries directly inside, less those that were refused
	withdrawn atomic.Bool  // it has been taken off the count of the entry around it

	account string
	pass    *auth.Pass
	uses    []Use // one for each rule

	ownScope scope // is the scope of a request's first entry, and here to save an allocation
}

type entryKey struct{}

// From returns the innermost entry of ctx. That is nil outside any, and the
// methods that only read work on nil.
func From(ctx context.Context) *Entry {
	e, _ := ctx.Value(entryKey{}).(*Entry)
	return e
}

// RequestContextKey is the key under which a framework's own context may hold that of its request.
// It is a string, because gin's context answers for no other kind of key by default.
const RequestContextKey = "ratelimit.RequestContext"

// Of is From for a context that an application passes, which may be its framework's.
func Of(ctx context.Context) *Entry {
	if e := From(ctx); e != nil {
		return e
	}
	if request, ok := ctx.Value(RequestContextKey).(context.Context); ok {
		return From(request)
	}
	return nil
}

// Open makes e the context inside parent, with an empty use for each of its rules.
func (e *Entry) Open(parent context.Context, uses []Use) {
	e.Context, e.outer, e.scope, e.uses = parent, From(parent), &e.ownScope, uses
	if e.outer != nil {
		e.scope, e.account = e.outer.scope, e.outer.account
		e.outer.inner.Add(1)
	}
}

// Close makes e forget its uses, and returns them empty.
func (e *Entry) Close() []Use {
	uses := e.uses
	e.uses = nil
	clear(uses)
	return uses
}

// Detach returns a context whose entries make charges of their own. It keeps
// who the caller is. The request gives up its permits at the auth throttle, as it
// would otherwise hold them while its sub-requests wait for one.
func Detach(ctx context.Context) context.Context {
	e := Of(ctx)
	if e == nil {
		return ctx
	}
	e.releasePasses()
	return &Entry{Context: ctx, scope: e.scope, account: e.account}
}

// Value implements [context.Context].
func (e *Entry) Value(key any) any {
	if key == (entryKey{}) {
		return e
	}
	return e.Context.Value(key)
}

// String keeps a printed context from showing what the entry holds.
func (e *Entry) String() string {
	if parent, ok := e.Context.(fmt.Stringer); ok {
		return parent.String() + ".WithRateLimit"
	}
	return fmt.Sprintf("%T.WithRateLimit", e.Context)
}

// GoString is the same, for %#v.
func (e *Entry) GoString() string { return e.String() }

// path yields e and the entries around it, from the inside out.
func (e *Entry) path() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for entry := e; entry != nil; entry = entry.outer {
			if !yield(entry) {
				return
			}
		}
	}
}

// charged yields the uses that have a charge, of e and the entries around it, the latest first.
func (e *Entry) charged() iter.Seq[*Use] {
	return func(yield func(*Use) bool) {
		for entry := e; entry != nil; entry = entry.outer {
			for i := len(entry.uses) - 1; i >= 0; i-- {
				if u := &entry.uses[i]; u.Charge() != nil && !yield(u) {
					return
				}
			}
		}
	}
}

// LastFailure returns the request's memory of the store failing it.
func (e *Entry) LastFailure() *call.LastFailure {
	if e == nil {
		return nil
	}
	return &e.scope.lastFailure
}

// Account returns the account that was last found on the way to e, or "".
func (e *Entry) Account() string {
	if e == nil {
		return ""
	}
	return e.account
}

// FoundAccount records who the caller is. The request is past authentication,
// so it gives up its permits at the auth throttle.
func (e *Entry) FoundAccount(account string) {
	e.account = account
	e.releasePasses()
}

// Verified is what came of checking a credential. For a wrong one, it is the zero value.
type Verified struct {
	Account string
	Failed  bool         // the verifier could not tell
	Barred  *call.Member // the auth throttle's refusal, if it kept the verifier from running
}

// A request may last for hours and make any number of sub-requests, so what it remembers is bounded.
const maxVerified, verifiedLife = 16, time.Minute

// Verify returns the answer that the request has had for c, or else calls verify.
func (e *Entry) Verify(c auth.Credential, verify func() Verified) Verified {
	if e.scope.verified.Load() == nil {
		e.scope.verified.CompareAndSwap(nil, lookup.New[auth.Credential, Verified](maxVerified, verifiedLife, time.Now))
	}
	cache := e.scope.verified.Load()
	answer, _ := cache.Get(e, c, func() (Verified, error) { return verify(), nil })
	if answer.Barred != nil {
		cache.Forget(c)
	}
	answer.Failed = answer.Failed || answer.Account == "" && e.Err() != nil // It may have left before another's answer came.
	return answer
}

// Hold records the pass with which the request goes on to its own authentication.
func (e *Entry) Hold(p *auth.Pass) { e.pass = p }

// Pass returns the pass that e holds, or nil.
func (e *Entry) Pass() *auth.Pass { return e.pass }

// HeldPass returns the pass with which the request has a permit at t, or nil.
func (e *Entry) HeldPass(t *auth.Throttle) *auth.Pass {
	for entry := range e.path() {
		if entry.pass.HoldsPermitAt(t) {
			return entry.pass
		}
	}
	return nil
}

func (e *Entry) releasePasses() {
	for entry := range e.path() {
		entry.pass.Release()
	}
}
