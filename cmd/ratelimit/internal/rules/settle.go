package rules

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

// Metered returns the transport for an admitted request. It settles the rules that count a language model's tokens.
func Metered(ctx context.Context, transport http.RoundTripper) http.RoundTripper {
	a := admissionOf(ctx)
	for _, rule := range a.rules {
		if rule.Settle == config.SettleLLM && !a.preflight {
			transport = rule.forRequests.LLMTransport(transport)
		}
	}
	return transport
}

// Settle replaces the costs of an admitted request by those that the response states in its headers, or later in its trailers.
func Settle(ctx context.Context, resp *http.Response) {
	for _, rule := range admissionOf(ctx).rules {
		switch {
		case rule.Settle == "" || rule.Settle == config.SettleLLM:
		case resp.Header.Get(rule.Settle) != "":
			rule.settle(ctx, resp.Header)
		case resp.ContentLength < 0 && resp.StatusCode != http.StatusSwitchingProtocols:
			resp.Body = untilEnd{resp.Body, func() { rule.settle(ctx, resp.Trailer) }}
		}
	}
}

func (r *Rule) settle(ctx context.Context, fields http.Header) {
	text := fields.Get(r.Settle)
	if cost, err := strconv.Atoi(text); err == nil && cost >= 0 {
		_ = r.forRequests.Decision(ctx).Settle(ctx, cost) // The limiter logs a store that fails.
	} else if text != "" && !r.warned.Swap(true) {
		slog.Warn("a response's cost is no whole number, so the estimate stands", "rule", r.Name, "header", r.Settle)
	}
}

// An untilEnd is a body that says when it has been read whole.
type untilEnd struct {
	io.ReadCloser
	ended func()
}

func (b untilEnd) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.ended()
	}
	return n, err
}
