package ratelimit

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// Headers chooses the response headers. The zero value sends X-RateLimit-Limit,
// X-RateLimit-Remaining and X-RateLimit-Reset (in Unix seconds) on every limited
// response, and Retry-After on a refusal, with "X-Should-Retry: false" if a calendar quota is spent or waiting will not help.
// For no headers at all, set both No fields.
type Headers struct {
	NoXRateLimit bool
	NoRetryAfter bool

	// IETFDraft10 adds RateLimit and RateLimit-Policy, as in version 10 of
	// draft-ietf-httpapi-ratelimit-headers.
	IETFDraft10 bool

	// Expose names the headers in Access-Control-Expose-Headers on every response. They are
	// there anyway if CORS middleware outside the rule has allowed the request's origin.
	Expose bool
}

// In canonical form, so that they can index a Header.
const (
	headerLimit        = "X-Ratelimit-Limit"
	headerRemaining    = "X-Ratelimit-Remaining"
	headerReset        = "X-Ratelimit-Reset"
	headerRetryAfter   = "Retry-After"
	headerShouldRetry  = "X-Should-Retry"
	headerExpose       = "Access-Control-Expose-Headers"
	headerAllowOrigin  = "Access-Control-Allow-Origin"
	headerCacheControl = "Cache-Control"
)

const noStore = "no-store"

// exposed returns the value for Access-Control-Expose-Headers, or "".
func (h Headers) exposed() string {
	var names []string
	if !h.NoXRateLimit {
		names = append(names, "X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")
	}
	if h.IETFDraft10 {
		names = append(names, "RateLimit", "RateLimit-Policy")
	}
	if !h.NoRetryAfter {
		names = append(names, headerRetryAfter)
	}
	return strings.Join(names, ", ")
}

// figures are what the headers say. Without a reset, nothing was counted.
type figures struct {
	limit, remaining int64
	reset            time.Time
	retryAfter       time.Duration
	uncapped         bool // the limit refuses nothing, so it has no figures to pace oneself by
	spent            bool // a calendar quota has refused, so the wait is until the period ends
}

// figuresOf describes the limit with the least left, or for a refusal the one with the longest wait.
func figuresOf(m *call.Member, refused bool) (f figures) {
	u := m.Tightest()
	if refused {
		u, f.retryAfter = m.Slowest(), m.Wait()
	}
	if u == nil {
		return f
	}
	f.limit, f.remaining, f.uncapped = u.Capacity, m.Remaining(u), m.Policy.Billing != nil && m.Uncapped(u)
	f.spent = refused && m.IsSpent()
	if refused && f.retryAfter != Forever {
		f.reset = after(m, f.retryAfter)
	} else {
		f.reset = after(m, max(u.Reset, m.Barred()))
	}
	return f
}

// headerText is room for the values of the three X-RateLimit headers.
type headerText [3]string

// showQuota sets the X-RateLimit headers of a request that has been admitted.
func showQuota(h http.Header, text *headerText, tightest *scope.Charge) {
	if f := figuresOf(tightest.Member(), false); !tightest.NoHeaders && !f.reset.IsZero() && !f.uncapped {
		setXRateLimit(h, text, &f)
	}
}

// showRefusal sets the headers of a refusal, in place of those of outer rules.
func (l *Limiter) showRefusal(h http.Header, text *headerText, r *refusal) {
	r.cacheControl[0] = noStore
	h[headerCacheControl] = r.cacheControl[:]
	l.showOwnResponse(h, text, r.figures, r.member)
	if l.config.Headers.NoRetryAfter {
		return
	}
	if r.figures.retryAfter != Forever {
		r.retryAfter[0] = strconv.FormatInt(wholeSeconds(r.figures.retryAfter), 10)
		h[headerRetryAfter] = r.retryAfter[:]
	}
	if r.figures.spent || r.figures.retryAfter == Forever { // Otherwise the SDKs of OpenAI and Anthropic would try again, or sleep for weeks.
		h.Set(headerShouldRetry, "false")
	}
}

// showOwnResponse sets the rate-limit headers of a response that the limiter writes itself.
func (l *Limiter) showOwnResponse(h http.Header, text *headerText, f figures, m *call.Member) {
	if f.reset.IsZero() || f.uncapped || l.config.Headers.NoXRateLimit {
		delete(h, headerLimit)
		delete(h, headerRemaining)
		delete(h, headerReset)
	} else {
		setXRateLimit(h, text, &f)
	}
	l.setOptional(h, m)
}

// smallNumbers has the text of the figures that most limits stay within.
var smallNumbers = func() (text [1001]string) {
	for n := range text {
		text[n] = strconv.Itoa(n)
	}
	return text
}()

// A resetText is a Unix second and its text.
type resetText struct {
	unix int64
	text string
}

// recentResets saves most requests an allocation, since the callers of a rule reset within the same few seconds.
var recentResets [256]atomic.Pointer[resetText]

func textOfReset(unix int64) string {
	slot := &recentResets[uint8(unix)]
	known := slot.Load()
	if known == nil || known.unix != unix {
		known = &resetText{unix, strconv.FormatInt(unix, 10)}
		slot.Store(known)
	}
	return known.text
}

// setXRateLimit allocates one string for large figures, and none for small ones.
func setXRateLimit(h http.Header, text *headerText, f *figures) {
	if max(uint64(f.limit), uint64(f.remaining)) < uint64(len(smallNumbers)) {
		text[0], text[1] = smallNumbers[f.limit], smallNumbers[f.remaining]
	} else {
		b := strconv.AppendInt(make([]byte, 0, 64), f.limit, 10)
		both := string(strconv.AppendInt(b, f.remaining, 10))
		text[0], text[1] = both[:len(b)], both[len(b):]
	}
	text[2] = textOfReset(unixCeil(f.reset))
	h[headerLimit], h[headerRemaining], h[headerReset] = text[0:1:1], text[1:2:2], text[2:3:3]
}

func (l *Limiter) setOptional(h http.Header, m *call.Member) {
	if l.config.Headers.IETFDraft10 {
		setIETF(h, m)
	}
	l.expose(h, l.exposed)
}

// expose lets a script on another origin read the named headers, if it may read the response.
func (l *Limiter) expose(h http.Header, names string) {
	crossOrigin := l.config.Headers.Expose || h[headerAllowOrigin] != nil
	if crossOrigin && names != "" && !slices.Contains(h[headerExpose], names) {
		h[headerExpose] = append(slices.Clip(h[headerExpose]), names)
	}
}

// wholeSeconds rounds a finite wait up, to at least 1.
func wholeSeconds(wait time.Duration) int64 { return max(int64((wait+time.Second-1)/time.Second), 1) }

func unixCeil(t time.Time) int64 {
	if t.Nanosecond() > 0 {
		return t.Unix() + 1
	}
	return t.Unix()
}

// HeaderSuffix returns a variant that also sends its own figures, under names
// such as X-RateLimit-Remaining-Tokens for the suffix "Tokens". It does so on
// refusals too, whichever rule refuses. HeaderSuffix panics unless the suffix fits in a header's name.
func (r *Rule) HeaderSuffix(suffix string) *Rule {
	must(headerName.MatchString(suffix) && suffix[0] != '-', `rule %q: the header suffix %q is not a word such as "Tokens"`, r.name, suffix)
	var names [3]string
	for i, name := range [...]string{headerLimit, headerRemaining, headerReset} {
		names[i] = http.CanonicalHeaderKey(name + "-" + suffix)
	}
	exposed := names[0] + ", " + names[1] + ", " + names[2]
	return r.HeaderFunc(func(h http.Header, d Decision) {
		if d.Reset.IsZero() || d.onlyMeters() {
			return
		}
		for i, value := range [...]int64{int64(d.Limit), int64(d.Remaining), unixCeil(d.Reset)} {
			h[names[i]] = []string{strconv.FormatInt(value, 10)}
		}
		r.limiter.expose(h, exposed)
	})
}

// HeaderFunc returns a variant that also calls write with the response's headers
// and its own decision, on refusals too. If a rule further in refuses, write is
// called again with the charge given back, so it should use Set and not Add.
func (r *Rule) HeaderFunc(write func(h http.Header, d Decision)) *Rule {
	must(write != nil, "rule %q: HeaderFunc needs a function", r.name)
	return r.with(func(m *options) { m.headerFuncs = append(slices.Clip(m.headerFuncs), write) })
}

func (r *Rule) showOwnHeaders(h http.Header, m *call.Member) {
	if r.shadow {
		return
	}
	for _, write := range r.headerFuncs {
		write(h, newDecision(m, nil))
	}
}

// onRefund returns what keeps the rule's own headers true after its charge is undone.
func (r *Rule) onRefund(h http.Header) func(*scope.Charge) {
	return func(c *scope.Charge) {
		refunded := *c.Member()
		refunded.Result = refunded.WithoutCharge()
		r.showOwnHeaders(h, &refunded)
	}
}

const (
	headerRateLimit = "Ratelimit"
	headerPolicy    = "Ratelimit-Policy"

	maxFieldInteger = 999_999_999_999_999 // in a structured field
)

// policyName names one of a rule's limits, with no character that needs escaping.
func policyName(rule string, l Limit, limits int) string {
	if limits == 1 {
		return rule
	}
	return rule + " " + l.spec.Shape()
}

// setIETF adds a line to each field for the rule, with an item for each limit.
func setIETF(h http.Header, m *call.Member) {
	dropIETF(h, m.Key.Rule)
	var policies, states []string
	refused := m.Refused()
	for i := range m.Usage {
		u, l := &m.Usage[i], Limit{m.Limit(i)}
		if l.spec.Uncapped() {
			continue
		}
		name := `"` + policyName(m.Key.Rule, l, len(m.Usage)) + `"`

		policy := name + ";q=" + fieldInteger(u.Capacity)
		if u.InFlight {
			policy += `;qu="concurrent-requests"`
		} else if seconds := quotaWindow(l.spec.Limit); seconds > 0 {
			policy += ";w=" + fieldInteger(seconds)
		}
		policies = append(policies, policy)

		// A refusal lists only what refused it, so no t is later than Retry-After.
		wait := u.Reset
		if refused {
			wait = max(m.WaitFor(u), m.Barred())
			if wait == 0 {
				continue
			}
		}
		state := name + ";r=" + fieldInteger(m.Remaining(u))
		if wait > 0 && wait != Forever {
			state += ";t=" + fieldInteger(wholeSeconds(wait))
		}
		states = append(states, state)
	}
	if len(states) > 0 {
		h.Add(headerPolicy, strings.Join(policies, ", "))
		h.Add(headerRateLimit, strings.Join(states, ", "))
	}
}

// dropIETF removes the rule's lines, and leaves those of others.
func dropIETF(h http.Header, rule string) {
	for _, field := range [...]string{headerRateLimit, headerPolicy} {
		if lines := h[field]; lines != nil {
			h[field] = slices.DeleteFunc(lines, func(line string) bool {
				rest, ok := strings.CutPrefix(line, `"`+rule)
				return ok && strings.IndexAny(rest, `" `) == 0
			})
		}
	}
}

// quotaWindow returns the time in which l allows its capacity, or zero unless
// that is whole seconds. For a bucket it is the time to refill.
func quotaWindow(l protocol.Limit) (seconds int64) {
	if l.Algorithm == protocol.Calendar && l.Window == protocol.Month {
		return 0 // it has no one length
	}
	ms := l.Window.Milliseconds()
	if l.Algorithm == protocol.Bucket && l.Count > 0 {
		ms *= l.Burst
		if ms%l.Count != 0 {
			return 0
		}
		ms /= l.Count
	}
	if perSecond := time.Second.Milliseconds(); ms%perSecond == 0 {
		return ms / perSecond
	}
	return 0
}

func fieldInteger(n int64) string { return strconv.FormatInt(min(n, maxFieldInteger), 10) }
