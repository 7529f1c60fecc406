package accounts

import (
	"context"
	"sync/atomic"
)

// findings are what is known of one request's caller.
type findings struct {
	claimed []credential // those that are meant for a source
	unsure  bool         // a session could not be looked up
	caller  atomic.Pointer[Caller]
}

type findingsKey struct{}

// findingsOf returns empty findings for a context that has none.
func findingsOf(ctx context.Context) *findings {
	if found, ok := ctx.Value(findingsKey{}).(*findings); ok {
		return found
	}
	return new(findings)
}

// note records the caller, and reports false if that is nobody.
func (f *findings) note(c Caller) bool {
	if c.Account != "" {
		f.caller.Store(&c)
	}
	return c.Account != ""
}

// As returns a context whose caller is known without a credential.
func As(ctx context.Context, c Caller) context.Context {
	found := new(findings)
	found.caller.Store(&c)
	return context.WithValue(ctx, findingsKey{}, found)
}

// From returns the verified caller of a request, or the zero Caller.
func From(ctx context.Context) Caller {
	if caller := findingsOf(ctx).caller.Load(); caller != nil {
		return *caller
	}
	return Caller{}
}

// IsUnsure reports whether the request has a session that could not be looked up.
func IsUnsure(ctx context.Context) bool { return findingsOf(ctx).unsure }

// HasClaim reports whether the request has a credential that is meant for one of the sources.
func HasClaim(ctx context.Context) bool { return findingsOf(ctx).claimed != nil }
