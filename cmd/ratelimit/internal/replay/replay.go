// Package replay runs the requests of an access log through the limiter, on the log's clock, and counts who would be refused.
package replay

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

// A Candidate is rules to try.
type Candidate struct {
	Name   string
	Config *config.Config

	// Windows are the lengths of time to find peaks for, beside those of each rule's limits.
	Windows []time.Duration
}

// Headers returns the headers that the candidates read. The log has to be read with these.
func Headers(candidates []Candidate) (headers []string) {
	for _, c := range candidates {
		headers = append(headers, accounts.Offline(c.Config.Accounts).Headers()...)
		for _, rule := range c.Config.Rules {
			headers = append(headers, headersOf(rule)...)
		}
	}
	slices.Sort(headers)
	return slices.Compact(headers)
}

func headersOf(rule config.Rule) (headers []string) {
	for _, part := range rule.Key {
		if name, ok := strings.CutPrefix(part, config.KeyHeader); ok && part != config.KeyHost {
			headers = append(headers, http.CanonicalHeaderKey(name))
		}
	}
	return headers
}

// Run replays the log under each of one or more candidates, in one pass.
func Run(log *accesslog.Log, candidates []Candidate) (*Report, error) {
	var runs []*run
	for _, c := range candidates {
		r, err := newRun(c, &log.Summary)
		if err != nil {
			return nil, err
		}
		runs = append(runs, r)
	}
	headers := Headers(candidates)
	err := log.Each(func(e *accesslog.Entry) error {
		req := newRequest(e, headers)
		for _, r := range runs {
			if err := r.replay(&req); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	report := &Report{Summary: log.Summary, Notes: []string{}}
	for _, r := range runs {
		report.Candidates = append(report.Candidates, r.finish())
		for _, note := range r.notes(&log.Summary) {
			if !slices.Contains(report.Notes, note) {
				report.Notes = append(report.Notes, note)
			}
		}
	}
	report.Totals = report.Candidates[0].Totals
	return report, nil
}

// A request is an entry as the limiter takes it.
type request struct {
	*accesslog.Entry
	http *http.Request
}

const forwardedFor = "X-Forwarded-For"

func newRequest(e *accesslog.Entry, headers []string) request {
	r := request{Entry: e, http: &http.Request{Method: e.Method, RequestURI: e.Path, Host: e.Host, RemoteAddr: e.Client}}
	if len(headers) > 0 || e.ForwardedFor != "" {
		r.http.Header = http.Header{forwardedFor: {e.ForwardedFor}}
		for i, name := range headers {
			r.http.Header[name] = []string{e.Headers[i]}
		}
	}
	if _, err := netip.ParseAddr(e.Client); err != nil {
		r.http = r.http.WithContext(rules.FromHostName(context.Background(), e.Client))
	}
	return r
}

// Clients finds who the requests of a log are from, as a limiter with the same trusted proxies would.
type Clients struct {
	limiter *ratelimit.Limiter
	byIP    *ratelimit.Rule // nil if no proxy is trusted
}

// NewClients takes networks that have been checked.
func NewClients(trustedProxies []string) *Clients {
	c := &Clients{limiter: ratelimit.New(ratelimit.Config{TrustedProxies: trustedProxies, Logger: slog.New(slog.DiscardHandler)})}
	if trustedProxies != nil {
		c.byIP = c.limiter.Rule("client", ratelimit.ByIP(), ratelimit.Unlimited())
	}
	return c
}

// Of returns the key of an entry's client, and whether a trusted proxy named it.
func (c *Clients) Of(e *accesslog.Entry) (key ratelimit.Key, viaProxy bool) {
	addr, err := netip.ParseAddr(e.Client)
	if err != nil {
		return ratelimit.CustomKey(rules.HostKind, e.Client), false
	}
	if c.byIP == nil || e.ForwardedFor == "" {
		return c.limiter.IPKey(addr), false
	}
	v := c.byIP.Check(http.Header{}, &http.Request{RemoteAddr: e.Client, Header: http.Header{forwardedFor: {e.ForwardedFor}}})
	defer v.Done()
	key = c.byIP.Decision(v.Request().Context()).Key
	return key, key != c.limiter.IPKey(addr)
}

// NameOf returns a key as reports show it. An address or a host name stands alone, and any other key has its kind.
func NameOf(key ratelimit.Key) string {
	text := key.String()
	for _, prefix := range []string{"ip:", "custom." + rules.HostKind + ":", "custom.all:"} {
		if name, ok := strings.CutPrefix(text, prefix); ok {
			return name
		}
	}
	if key.Account() == "" { // It has the value of a header, which may be a secret.
		return accesslog.WithoutSecrets(text)
	}
	return text
}
