package replay

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

// evidence counts the requests that show what a log can and cannot tell.
type evidence struct {
	withAccount, withHost, withStatus int
	withHeader                        map[string]bool
	trustsProxies                     bool
	withForwardedFor, viaProxy        int
	forwarded                         int // had no account, and an X-Forwarded-For that was not followed
	limited                           int // got 429 in reality
	unclear                           int // have a target that the command does not serve
}

func (e *evidence) add(req *request, caller ratelimit.Key, viaProxy bool) {
	count := func(n *int, condition bool) {
		if condition {
			*n++
		}
	}
	count(&e.withAccount, caller.Account() != "")
	count(&e.withHost, req.Host != "")
	count(&e.withStatus, req.Status != 0)
	count(&e.withForwardedFor, req.ForwardedFor != "")
	count(&e.viaProxy, viaProxy)
	count(&e.forwarded, req.ForwardedFor != "" && !viaProxy && caller.Account() == "")
	count(&e.limited, req.Status == http.StatusTooManyRequests)
	count(&e.unclear, routes.CheckTarget(req.http) != nil)
	for name, values := range req.http.Header {
		if values[0] != "" {
			e.withHeader[name] = true
		}
	}
}

// warnings names the rules that had nothing to decide.
func (r *run) warnings() (warnings []string) {
	for _, rule := range r.outcome.Rules {
		if rule.Requests == 0 {
			warnings = append(warnings, fmt.Sprintf("Rule %q applies to no request of the log. Check its match and skip.", rule.Name))
		}
	}
	return warnings
}

// notes says why a replay's figures may differ from what the rules would really do.
func (r *run) notes(log *accesslog.Summary) (notes []string) {
	if note := r.proxyNote(log.Requests); note != "" {
		notes = append(notes, note)
	}
	notes = append(notes, log.Assumed...)
	if r.evidence.withStatus == 0 {
		notes = append(notes, "The log has no statuses, so every response was taken for a 200, and nobody is known to have guessed or scanned.")
	}
	if log.Strays > 0 {
		notes = append(notes, fmt.Sprintf("%d of the requests are dated far from all the others, as by a wrong clock. They were replayed, but do not count towards the log's length, and the timeline has them at its ends.", log.Strays))
	}
	for i, rule := range r.rules.Rules() {
		notes = append(notes, r.ruleNotes(rule, r.outcome.Rules[i], log)...)
	}
	if r.callers.directory != nil && r.evidence.withAccount == 0 {
		notes = append(notes, "The log has no user names and no known API keys, so rules by account were replayed by address, in the default tier.")
	}
	if r.evidence.unclear > 0 {
		notes = append(notes, fmt.Sprintf("%d of the requests have a target that the command answers with 400, so no rule has counted them.", r.evidence.unclear))
	}
	if r.evidence.limited > 0 {
		notes = append(notes, fmt.Sprintf("%d of the requests got 429 in reality. They were replayed like any other, and some will be retries.", r.evidence.limited))
	}
	return notes
}

func (r *run) ruleNotes(rule *rules.Rule, outcome *Rule, log *accesslog.Summary) (notes []string) {
	note := func(condition bool, format string, args ...any) {
		if condition {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	for _, p := range outcome.Peaks {
		if p.Limit == (ratelimit.Limit{}) {
			continue
		}
		// A bucket's burst is spent and refilled within a second, whatever its window.
		fine := p.Window <= 2*time.Second || strings.Contains(p.Limit.String(), "burst") && time.Duration(p.Limit.Count()) > p.Window/time.Second
		note(fine && log.WholeSeconds, "The log's times are in whole seconds, so it cannot judge a limit as fine as %v: the real figures could be higher or lower.", p.Limit)
		note(p.Window >= time.Hour && !log.Covers(p.Window), "The log is shorter than the window of %v, so more callers may reach that limit than it shows.", p.Limit)
	}
	for _, header := range headersOf(rule.Rule) {
		note(!r.evidence.withHeader[header], "The log has no %s header, so rule %q was replayed by address.", header, rule.Name)
	}
	needsHost := slices.ContainsFunc(rule.Match, func(p routes.Pattern) bool { return p.NeedsHost }) ||
		slices.ContainsFunc(rule.Skip, func(s config.Skip) bool { return s.Route.NeedsHost })
	note(needsHost && r.evidence.withHost == 0, "The log has no hosts, so the patterns of rule %q that name one matched nothing.", rule.Name)
	note(slices.Contains(rule.Key, config.KeyHost) && r.evidence.withHost == 0, "The log has no hosts, so rule %q was replayed by address.", rule.Name)
	note(rule.ReadsFields() || rule.Reads(config.KeyCookie), "Queries, bodies and cookies are not read from a log, so rule %q was replayed by address.", rule.Name)
	hasQuery := slices.ContainsFunc(rule.Match, routes.Pattern.HasQuery) || slices.ContainsFunc(rule.Skip, func(s config.Skip) bool { return s.Route.HasQuery() })
	note(hasQuery, "Queries are not read from a log, so the patterns of rule %q that have one matched nothing.", rule.Name)
	note(rule.Settle != "", "A log has no real costs, so rule %q charged every request its estimate of %d.", rule.Name, rule.Cost)
	note(rule.Delay > 0, "The delay of rule %q is not replayed: a request that would have waited counts as refused.", rule.Name)
	note(rule.InFlight, "Limits in flight are not replayed, so those of rule %q refused nothing.", rule.Name)
	return notes
}

// cloudflare has the networks that Cloudflare publishes as its own.
var cloudflare = strings.Fields(`173.245.48.0/20 103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 141.101.64.0/18 108.162.192.0/18
	190.93.240.0/20 188.114.96.0/20 197.234.240.0/22 198.41.128.0/17 162.158.0.0/15 104.16.0.0/13 104.24.0.0/14 172.64.0.0/13 131.0.72.0/22
	2400:cb00::/32 2606:4700::/32 2803:f800::/32 2405:b500::/32 2405:8100::/32 2a06:98c0::/29 2c0f:f248::/32`)

// proxyNote warns if most requests seem to be logged under the address of a CDN or a load balancer.
func (r *run) proxyNote(requests int) string {
	var networks []netip.Prefix
	for _, text := range cloudflare {
		networks = append(networks, netip.MustParsePrefix(text))
	}
	var private, ofCloudflare int
	for id, t := range r.tallies.All {
		if t.requests == 0 {
			continue
		}
		key, n := r.keys.key(id), int(t.requests)
		text, _, _ := strings.Cut(key.IP(), "/")
		switch addr, _ := netip.ParseAddr(text); { // An account has no address, and is in no network.
		case addr.IsPrivate() || addr.IsLoopback() || addr.IsUnspecified() || key.Custom(rules.HostKind) == "unix:":
			private += n
		case slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(addr) }):
			ofCloudflare += n
		}
	}
	const mend = ` Then each "caller" here is a crowd. Log X-Forwarded-For, and name the proxy's networks in --trusted-proxies.`
	switch {
	case r.evidence.trustsProxies && r.evidence.withForwardedFor == 0:
		return "The log has no X-Forwarded-For, so the trusted proxies changed nothing: each caller is the address that was logged."
	case r.evidence.trustsProxies && r.evidence.viaProxy == 0:
		return "No request with an X-Forwarded-For is from the trusted proxies, so they changed nothing: each caller is the address that was logged."
	case r.evidence.forwarded*2 > requests:
		return `Most requests have an X-Forwarded-For, so the "callers" here are probably a CDN or a load balancer. Name its networks in --trusted-proxies to see the clients behind it.`
	case ofCloudflare*2 > requests:
		return "Most requests are from addresses of Cloudflare, so the site seems to be behind that CDN." + mend
	case private*2 > requests:
		return "Most requests are from private addresses, which may be those of a load balancer or another proxy." + mend
	case r.outcome.Callers <= 10 && requests >= 1000 && r.evidence.withAccount == 0:
		return "All requests are from ten addresses or fewer, which may be those of a CDN or a load balancer." + mend
	}
	return ""
}
