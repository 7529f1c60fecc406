package ratelimit

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/tokens"
)

// A refusal is a rule's answer to a request that may not go on, on behalf of all the rules around it.
type refusal struct {
	member  *call.Member
	figures figures
	custom  func(http.ResponseWriter, *http.Request, Decision) // nil for the default answer

	// A flood is made of refusals, so the values of their headers share this allocation.
	cacheControl, retryAfter, contentType [1]string
}

// refuse refunds what the rules further out have charged, and sets the headers.
func refuse(c caller, h http.Header, m *call.Member) *refusal {
	for _, refunded := range c.entry.Refuse() {
		dropIETF(h, refunded.Member().Key.Rule)
	}
	r := &refusal{member: m, custom: c.rule.onRefused, figures: figuresOf(c.entry.Slowest(m), true)}
	c.rule.limiter.showRefusal(h, &c.visit.headerText, r)
	return r
}

func (r *refusal) decision() Decision {
	d := newDecision(r.member, nil)
	d.setFigures(r.figures)
	return d
}

// sentences explain each reason to the client. None needs escaping in JSON.
var sentences = map[Reason]string{
	ReasonLimit:        "Too many requests.",
	ReasonInFlight:     "Too many requests at once.",
	ReasonCost:         "This request costs more than the limit allows.",
	ReasonBlocked:      "Blocked for going over the limit.",
	ReasonBanned:       "Banned from making these requests.",
	ReasonDemoted:      "Too many requests, under a limit that was lowered as a penalty.",
	ReasonPaused:       "These requests are paused for now.",
	ReasonFailedAuth:   "Too many failed credentials from this address.",
	ReasonLookupFailed: "The service cannot look up your limits just now. Try again shortly.",
	ReasonReserved:     "The service is too busy for this kind of request now.",
	ReasonUnavailable:  "The service cannot check this request now.",
	ReasonContended:    "The service is too busy to check this request now.",
	ReasonCanceled:     "The request ended before it was checked.",
	ReasonUnreadable:   "A field or cookie is repeated or malformed, or the body is over 1 MB.",
}

// message is the sentence for an SDK, which shows its user nothing else.
func (r *refusal) message() string {
	if reason := reasonOf(r.member); reason != ReasonLimit || !r.figures.spent {
		return sentences[reason]
	}
	return "The quota is used up until " + r.figures.reset.UTC().Format(time.RFC1123) + "."
}

const maxBody = 160

var bodies = sync.Pool{New: func() any { return new([maxBody]byte) }}

// answer writes the response. The default body is written by hand and without a Decision, for speed.
func (r *refusal) answer(w http.ResponseWriter, req *http.Request) {
	if r.custom != nil {
		r.custom(w, req, r.decision())
		return
	}
	reason := reasonOf(r.member)
	body := bodies.Get().(*[maxBody]byte)
	defer bodies.Put(body)
	b := body[:0]
	if tokens.WantsErrorObject(req) {
		b = fmt.Appendf(b, `{"error":{"message":%q,"code":%q},"reason":"`, r.message(), reason)
	} else {
		b = append(append(append(b, `{"error":"`...), sentences[reason]...), `","reason":"`...)
	}
	b = append(append(b, reason...), `","retry_after":`...)
	if wait := r.figures.retryAfter; wait == Forever {
		b = append(b, "null"...)
	} else {
		b = strconv.AppendInt(b, wholeSeconds(wait), 10)
	}
	r.contentType[0] = "application/json"
	w.Header()["Content-Type"] = r.contentType[:]
	w.WriteHeader(reason.status())
	_, _ = w.Write(append(b, "}\n"...))
}

// retrySeconds returns Retry-After, or nil if there is none.
func (d Decision) retrySeconds() *int64 {
	if d.Reason == "" || d.RetryAfter == Forever {
		return nil
	}
	return new(wholeSeconds(d.RetryAfter))
}

// ProblemJSON is a value for [Config.OnRefused] that answers with
// application/problem+json (RFC 9457), using the problem types of the IETF's
// draft on RateLimit fields. It adds the members reason and retry_after.
func ProblemJSON(w http.ResponseWriter, _ *http.Request, d Decision) {
	kind, title := "quota-exceeded", "Quota exceeded"
	switch {
	case d.Reason.status() == http.StatusServiceUnavailable || d.Reason == ReasonLookupFailed:
		kind, title = "temporary-reduced-capacity", "Temporarily reduced capacity"
	case d.Reason == ReasonUnreadable || d.Reason == ReasonBlocked || d.Reason == ReasonBanned || d.Reason == ReasonFailedAuth:
		kind, title = "abnormal-usage-detected", "Abnormal usage detected"
	}
	var violated []string
	for _, u := range d.Limits {
		if d.Reason == ReasonLookupFailed {
			break
		}
		if u.Remaining == 0 || u.Remaining < d.Cost && u.Limit.spec.Algorithm != protocol.InFlight {
			violated = append(violated, policyName(d.Rule, u.Limit, len(d.Limits)))
		}
	}
	if violated == nil {
		violated = []string{d.Rule}
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(d.Status())
	_ = json.NewEncoder(w).Encode(struct {
		Type       string   `json:"type"`
		Title      string   `json:"title"`
		Status     int      `json:"status"`
		Detail     string   `json:"detail"`
		Violated   []string `json:"violated-policies"`
		Reason     Reason   `json:"reason"`
		RetryAfter *int64   `json:"retry_after"`
	}{"https://iana.org/assignments/http-problem-types#" + kind, title, d.Status(), sentences[d.Reason], violated, d.Reason, d.retrySeconds()})
}
