// Package replay runs the requests of an access log through the limiter, on the log's clock, and counts who would be refused.
package replay

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

// A Candidate is rules to try.
type Candidate struct {
	Name   string
	Config *config.Config

	Shadows bool // its rules may have shadow limits, which take time to watch for
	AnyKey  bool // each API key in one of [KeyHeaders] is an account, with no file to say so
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

// Run replays the log under each of one or more candidates.
func Run(log *accesslog.Log, candidates []Candidate, keys *Keys) (*Report, error) {
	var runs []*run
	for _, c := range candidates {
		r, err := newRun(c, &log.Summary, keys, nil)
		if err != nil {
			return nil, err
		}
		runs = append(runs, r)
	}
	if err := replayAll(log, runs, keys); err != nil {
		return nil, err
	}
	report := &Report{Summary: log.Summary, Notes: []string{}, Warnings: []string{}, Disputed: disputed(runs, keys)}
	for _, r := range runs {
		report.Candidates = append(report.Candidates, r.finish())
		report.Notes = appendNew(report.Notes, r.notes(&log.Summary))
		report.Warnings = appendNew(report.Warnings, r.warnings())
	}
	report.ProxyNote = runs[0].proxyNote(log.Requests)
	report.Totals = report.Candidates[0].Totals
	return report, profile(log, runs)
}

// Measure finds the peaks in each of some windows, under each of a candidate's rules. It shows visit each request, with its caller.
func Measure(log *accesslog.Log, c Candidate, keys *Keys, windows []time.Duration, visit func(ID, *accesslog.Entry)) (*Outcome, error) {
	r, err := newRun(c, &log.Summary, keys, windows)
	if err != nil {
		return nil, err
	}
	r.visit = visit
	if err := replayAll(log, []*run{r}, keys); err != nil {
		return nil, err
	}
	return r.finish(), nil
}

func replayAll(log *accesslog.Log, runs []*run, keys *Keys) error {
	if err := countAhead(log, runs, keys); err != nil {
		return err
	}
	return log.Each(func(e *accesslog.Entry) error {
		req := newRequest(e, log.Headers)
		for _, r := range runs {
			r.replay(&req)
		}
		return keys.CheckSize()
	})
}

func appendNew(list, more []string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

// A request is an entry as the limiter takes it.
type request struct {
	*accesslog.Entry
	headers []string // the names of the entry's
	http    *http.Request
}

func newRequest(e *accesslog.Entry, headers []string) request {
	r := request{e, headers, &http.Request{Method: e.Method, RequestURI: e.Path, Host: e.Host, RemoteAddr: e.Client, Header: headerOf(e, headers)}}
	if _, err := netip.ParseAddr(e.Client); err != nil {
		r.http = r.http.WithContext(rules.FromHostName(context.Background(), e.Client))
	}
	return r
}
