package ratelimit

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
	"github.com/ratelimit/ratelimit/internal/tokens"
)

// LLMTransport returns a transport that charges the rule the tokens which a language model's replies have used.
// It sends requests through next, or [http.DefaultTransport] if that is nil. Give it to a reverse proxy or a
// vendor's SDK inside the rule's Handler, and pass those the request's context:
//
//	proxy.Transport = tokens.LLMTransport(nil)
//	mux.Handle("/v1/", tokens.Cost(500).Handler(proxy))
//
// The tokens of a request's first call replace its cost, as by [Decision.Settle], and those of later calls are added.
// They are input and output, cached and reasoning tokens included, as OpenAI's chat, responses and embeddings and
// Anthropic's messages state them. An error from the vendor costs nothing. If a reply states no usage or is cut
// short, the tokens are estimated from what was sent, and are at least the cost; see [EventUsageMissing].
//
// A reply is passed on unchanged as it arrives. So that its usage can be read,
// the vendor is asked for no compression but gzip, and for no WebSocket.
func (r *Rule) LLMTransport(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return llmTransport{r, next}
}

type llmTransport struct {
	rule *Rule
	next http.RoundTripper
}

func (t llmTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	charge := scope.Of(ctx).Find(&t.rule.limiter.charges, t.rule.name)
	if charge == nil {
		if scope.Of(ctx) == nil && t.rule.skip == nil {
			t.rule.warn("LLMTransport has sent a call whose context no rule has seen, so nobody is charged for it; pass the request's context", nil)
		}
		return t.next.RoundTrip(req)
	}
	return tokens.RoundTrip(t.next, req, func(count tokens.Count) { t.rule.chargeTokens(ctx, charge, count) })
}

// chargeTokens leaves a failure of the store to the log and the observer, as the reply has gone out by now.
func (r *Rule) chargeTokens(ctx context.Context, charge *scope.Charge, count tokens.Count) {
	m, units := charge.Member(), min(count.Tokens, protocol.MaxCount)
	if count.Missing {
		units = max(units, m.Cost)
		d := decisionAbout(&m.Key, m.Policy)
		d.Cost = toInt(units)
		r.limiter.observe(ctx, Event{Kind: EventUsageMissing, Decision: d})
		r.warn("a model's reply has ended without its usage, so the tokens are estimated", nil)
	}
	if charge.ClaimEstimate() {
		_ = charge.Settle(ctx, units)
	} else if units > 0 {
		_, _ = r.Route(m.Key.Route).Charge(ctx, keyOf(&m.Key), toInt(units))
	}
}
