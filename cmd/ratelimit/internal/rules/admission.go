package rules

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
)

// An admission is the rules that a request has to pass. Once it has, its context holds them, so that the response can settle it.
type admission struct {
	rules     []*Rule
	groups    []*ratelimit.Group // from the outside in
	preflight bool
	directory *accounts.Directory
}

type admissionKey struct{}

func admissionOf(ctx context.Context) *admission { return ctx.Value(admissionKey{}).(*admission) }

// IsPreflight reports whether an admitted request has been counted as a CORS preflight.
func IsPreflight(ctx context.Context) bool { return admissionOf(ctx).preflight }

// Caller returns the verified caller of an admitted request. An account without a tier has the one that a rule has applied.
func Caller(ctx context.Context) accounts.Caller {
	caller := accounts.From(ctx)
	for _, rule := range admissionOf(ctx).rules {
		if tiers, ok := rule.Policies.(ratelimit.Tiers); ok && caller.Account != "" && caller.Tier == "" {
			caller.Tier = tiers.Default
		}
	}
	return caller
}

// CredentialHeaders returns those in which an admitted request may have its caller's credential.
func CredentialHeaders(ctx context.Context) []string {
	return admissionOf(ctx).directory.Headers()
}

// Refund gives back what the configured rules have charged an admitted request, for which the application has done no work.
func Refund(ctx context.Context) { admissionOf(ctx).refund(ctx) }

func (a *admission) refund(ctx context.Context) {
	for _, rule := range a.rules {
		_ = rule.forRequests.Decision(ctx).Refund(ctx) // The limiter logs a store that fails.
	}
}

// admittedKey is for a *bool that says whether the innermost group has admitted the request.
type admittedKey struct{}

// refundUnlessAdmitted makes nested groups act as one. By itself, the limiter would keep what the outer ones have charged to an address.
func (a *admission) refundUnlessAdmitted(inner http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		admitted, ok := ctx.Value(admittedKey{}).(*bool)
		if !ok {
			admitted = new(bool)
		}
		inner.ServeHTTP(w, r.WithContext(context.WithValue(ctx, admittedKey{}, admitted)))
		if !*admitted {
			a.refund(ctx)
		}
	})
}
