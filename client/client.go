// Package client has http.RoundTrippers that obey a server's rate limits.
//
//	c := &http.Client{Transport: &client.Transport{}}
//
// [Transport] follows the server's headers and retries its refusals. [Paced] keeps
// all instances of an application to one quota, and pauses them after a refusal.
package client

import (
	"cmp"
	"net/http"
	"time"
)

// A Transport waits before a request when X-RateLimit-Remaining, RateLimit or
// one of their variants has said that nothing is left, and retries a 429 after
// its Retry-After or the reset of its tokens, as read by [RetryAfter].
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

	// MaxWait is the longest that a request waits, over all its attempts. Zero is
	// a minute. A request that would wait longer is sent at once, for the server to answer.
	// Time spent in Base does not count. A request is sent at most four times, and
	// once more for each second of MaxWait.
	MaxWait time.Duration

	// Scope, if set, keeps requests with different results apart, as for a
	// credential in another header, or routes with quotas of their own. Hosts,
	// and the headers Authorization, Cookie and X-API-Key, are always kept apart.
	Scope func(*http.Request) string

	// RetryStatuses lists more statuses to retry after their Retry-After, such as
	// 503, or GitHub's 403. They are retried whatever the method, so list only
	// those with which the server turns a request away without acting on it.
	//
	// A listed 4xx with no Retry-After is retried at the reset, if its headers say
	// that nothing is left. List 429 to have that for 429 too.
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

	ctx := req.Context()
	deadline := time.Now().Add(cmp.Or(t.MaxWait, time.Minute))
	for attempt, n := req, 1; ; n++ {
		ticket, err := s.quota.wait(ctx, deadline)
		if err != nil {
			if attempt.Body != nil {
				_ = attempt.Body.Close()
			}
			return nil, err
		}
		resp, a, err := t.send(attempt, s.quota, ticket)
		if !a.retry {
			return resp, err
		}

		deadline = deadline.Add(time.Since(ticket.sentAt)) // Sending is not waiting.
		delay := retryDelay(a.retryAfter, n)
		if delay > time.Until(deadline) {
			return resp, nil
		}
		if attempt = replay(req); attempt == nil {
			return resp, nil
		}
		// Each retry serves its own wait, whatever other answers do to the quota.
		waitOut(ctx, resp, delay)
	}
}

// send makes one attempt, and tells q the answer.
func (t *Transport) send(req *http.Request, q *quota, ticket ticket) (resp *http.Response, a answer, err error) {
	defer func() { q.finish(ticket, a) }() // It is deferred in case Base panics.
	resp, err = orDefault(t.Base).RoundTrip(req)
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
