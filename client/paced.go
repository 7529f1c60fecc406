package client

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// defaultMaxPause is long enough for limits per minute. A server that meant a longer wait says so again.
const defaultMaxPause = 5 * time.Minute

// pausingStatuses cause a pause if the response names a wait. GitHub refuses with 403.
var pausingStatuses = []int{http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable}

// Paced is a RoundTripper that waits on a rule before each request, so that the
// instances which share the rule's store share one quota at a third party.
// Make it the Base of a [Transport], and retries wait on the rule too.
//
// A request waits as [ratelimit.Rule.Acquire] does, and fails with that error. Below
// a Transport, it fails with [ratelimit.ErrRefused] if it has no room within MaxWait.
// Under a limit in flight, it holds a permit until its response's body has been
// read to the end or closed. A request that fails on its way stays charged,
// since the server may have counted it.
//
// When a 403, 429 or 503 names a wait, as read by [RetryAfter], Paced pauses the
// request's key with [ratelimit.Rule.Pause] and returns the response. No instance
// sends under that key until the pause ends.
type Paced struct {
	// Rule has the quota. Its key source and its options for requests, such as
	// Cost, CostFunc and Skip, are not used.
	Rule *ratelimit.Rule

	// Key says whose quota a request uses. Nil is a key of the kind "host", for the
	// URL's host in lower case, with its port unless that is the scheme's own.
	Key func(*http.Request) ratelimit.Key

	// Cost returns a request's units. Nil is 1.
	Cost func(*http.Request) int

	// Base sends the requests. Nil is http.DefaultTransport.
	Base http.RoundTripper

	// MaxPause is the longest pause that one response can cause. Zero is five minutes,
	// and more than [ratelimit.MaxPause] counts as that. If it is negative, nothing is paused.
	MaxPause time.Duration
}

// RoundTrip implements http.RoundTripper.
func (p *Paced) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	d, err := p.acquire(req)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	defer func() { // also if Base panics
		if err != nil || resp == nil || resp.Body == nil || resp.Body == http.NoBody {
			d.Release()
		} else {
			resp.Body = releasing(resp.Body, d.Release)
		}
	}()

	// The result is set only afterwards, so that the permit is released if an observer of the pause panics.
	answered, err := orDefault(p.Base).RoundTrip(req)
	if err == nil && answered != nil {
		p.pauseIfRefused(req.Context(), d.Key, answered)
	}
	return answered, err
}

// pauseIfRefused has to run while the request holds its permit, or a waiter would take that and be sent.
func (p *Paced) pauseIfRefused(ctx context.Context, key ratelimit.Key, resp *http.Response) {
	if !slices.Contains(pausingStatuses, resp.StatusCode) || p.MaxPause < 0 {
		return
	}
	wait, ok := RetryAfter(resp)
	if !ok {
		return
	}
	wait = min(wait, cmp.Or(p.MaxPause, defaultMaxPause), ratelimit.MaxPause)
	// The other requests need the pause even if this one's caller has left. If the store fails,
	// the limiter tells its observers, holds the pause on this instance and writes it later.
	_ = p.Rule.Pause(context.WithoutCancel(ctx), key, max(wait, time.Millisecond))
}

func (p *Paced) acquire(req *http.Request) (ratelimit.Decision, error) {
	if p.Rule == nil {
		return ratelimit.Decision{}, errors.New("client: Paced has no Rule")
	}
	key, cost := ratelimit.CustomKey("host", hostOf(req.URL)), 1
	if p.Key != nil {
		key = p.Key(req)
	}
	if p.Cost != nil {
		cost = p.Cost(req)
	}
	ctx := req.Context()
	budget, ok := ctx.Value(budgetKey{}).(*waitBudget)
	if !ok {
		return p.Rule.Acquire(ctx, key, cost)
	}
	defer budget.spendSince(time.Now())

	// A deadline, unlike a new Delay, leaves a shorter Delay of the rule in force.
	bounded, cancel := context.WithTimeout(ctx, budget.left())
	defer cancel()
	d, err := p.Rule.Acquire(bounded, key, cost)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		// The budget may have run out before the store could answer. One more try, with
		// no time to wait, admits a request that has room and gives any other ErrRefused.
		return p.Rule.Delay(time.Nanosecond).Acquire(ctx, key, cost)
	}
	return d, err
}

func hostOf(u *url.URL) string {
	usualPort := ":80"
	if u.Scheme == "https" {
		usualPort = ":443"
	}
	return strings.ToLower(strings.TrimSuffix(u.Host, usualPort))
}

// CloseIdleConnections passes the call from http.Client on to Base.
func (p *Paced) CloseIdleConnections() {
	(&http.Client{Transport: p.Base}).CloseIdleConnections()
}
