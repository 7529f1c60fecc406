// Package client has http.RoundTrippers that obey a server's rate limits.
//
//	c := &http.Client{Transport: &client.Transport{}}
//
// [Transport] follows the server's headers and retries its refusals. [Paced] keeps
// all instances of an application to one quota, and pauses them after a refusal.
package client

import (
	"cmp"
	"context"
	"net/http"
	"time"
)

// A Transport waits before a request when X-RateLimit-Remaining, RateLimit or
// one of their variants has said that nothing is left, and retries a 429 after
// its Retry-After or the reset of its quota, as read by [RetryAfter].
//
// It returns the 429 instead if that has neither or says "X-Should-Retry: false", if the
// wait would pass MaxWait, or if the request has a body and no GetBody to replay it with.
// A wait ends early with the request's context, and returns its error.
//
// The zero value is usable, and it is safe for concurrent use. Do not copy it,
// or change its fields, once it is in use.
type Transport struct {
	// Base sends the requests. It is called once for each attempt, after any wait.
	// Nil is http.DefaultTransport.
	Base http.RoundTripper

	// MaxWait is the longest that a request waits, over all its attempts. Zero is a minute.
	// Waits in a [Paced] below count, and other time spent in Base does not.
	//
	// If the server's headers ask for a longer wait, the request goes on to Base at once.
	// If Paced has no room in time, it fails the request. A request is sent at most
	// four times, and once more for each second of MaxWait.
	MaxWait time.Duration

	// Scope, if set, keeps requests with different results apart, as for a
	// credential in another header, or routes with quotas of their own. Hosts,
	// and the headers Authorization, Cookie, X-API-Key, API-Key, X-Goog-API-Key
	// and Private-Token, are always kept apart.
	Scope func(*http.Request) string

	// RetryStatuses lists more statuses to retry after their Retry-After, such as
	// 503, or GitHub's 403. They are retried whatever the method, so list only
	// those with which the server turns a request away without acting on it.
	//
	// A listed 4xx with no Retry-After is retried at the reset, if its headers say
	// that nothing is left.
	RetryStatuses []int

	scopes scopes
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	var extra string
	if t.Scope != nil {
		extra = t.Scope(req)
	}
	s := t.scopes.acquire(scopeOf(req, extra))
	defer t.scopes.release(s)

	budget := &waitBudget{maxWait: cmp.Or(t.MaxWait, time.Minute)}
	ctx := context.WithValue(req.Context(), budgetKey{}, budget)
	req = req.WithContext(ctx)
	waitingSince := time.Now()
	for attempt, n := req, 1; ; n++ {
		ticket, err := s.quota.wait(ctx, waitingSince.Add(budget.left()))
		if err != nil {
			if attempt.Body != nil {
				_ = attempt.Body.Close()
			}
			return nil, err
		}
		budget.spendSince(waitingSince)
		resp, a, err := t.send(attempt, s.quota, ticket, budget)
		delay := retryDelay(a.retryAfter, n)
		if !a.retry || delay > budget.left() {
			return resp, err
		}
		attempt = replay(req)
		if attempt == nil {
			return resp, nil
		}
		// Each retry serves its own wait, whatever other answers do to the quota.
		waitingSince = time.Now()
		waitOut(ctx, resp, delay)
	}
}

// send makes one attempt, and tells q the answer.
func (t *Transport) send(req *http.Request, q *quota, ticket ticket, budget *waitBudget) (resp *http.Response, a answer, err error) {
	defer func() { q.finish(ticket, a) }() // It is deferred in case Base panics.
	leftBefore := budget.left()
	resp, err = orDefault(t.Base).RoundTrip(req)
	// A wait in Paced must not pass for a slow server, whose count would be out of date.
	ticket.sentAt = ticket.sentAt.Add(leftBefore - budget.left())
	if err == nil && resp != nil {
		a = readAnswer(resp, t.RetryStatuses)
	}
	return resp, a, err
}

// CloseIdleConnections passes the call from http.Client on to Base.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

func orDefault(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		return http.DefaultTransport
	}
	return base
}
