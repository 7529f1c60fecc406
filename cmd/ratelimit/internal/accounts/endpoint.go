package accounts

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// unknownMemory is short, so that a key which has just been made soon works.
	unknownMemory      = 5 * time.Second
	endedSessionMemory = time.Minute

	// While the endpoint fails, a caller keeps their account for this long after their answer was due to be renewed.
	answerGrace = time.Hour
	retryPause  = 5 * time.Second
)

// EndpointSettings describe the application's own check of a credential.
type EndpointSettings struct {
	URL      string
	Header   string // empty for Authorization and X-API-Key
	Cookie   string // of a session, which is then read in place of any header; after spaces come any that go with it
	CacheFor time.Duration

	// AtUpstream says that the URL is on the application's own server, which may tell its sites apart by their hosts.
	AtUpstream bool
}

// An Endpoint asks the application who a credential belongs to.
type Endpoint struct {
	EndpointSettings

	// These are apart, so that guesses cannot push the right ones out.
	known   cache[Hash, answer]
	unknown cache[Hash, error] // with why, if a session could not be looked up

	asking singleflight.Group
}

// An answer is who the endpoint has said that a credential belongs to.
type answer struct {
	Caller
	given   time.Time
	due     time.Time // to be asked for again
	failing bool      // the last attempt to do so has failed
}

func (e *Endpoint) headers() []string {
	if e.Cookie != "" {
		return nil
	}
	return headersOr(e.Header, apiKeyHeader, authorization)
}

// claims takes everything, since the application knows its own credentials too.
func (e *Endpoint) claims(credential) *rejection { return nil }

func (e *Endpoint) find(ctx context.Context, c credential) (Caller, error) {
	return e.findOrAsk(c, func(hash Hash, _ bool) (Caller, error) { return e.renew(ctx, c, hash) })
}

// findOrAsk calls ask unless there is a fresh answer. Requests that come with the same credential meanwhile share that call.
func (e *Endpoint) findOrAsk(c credential, ask func(_ Hash, known bool) (Caller, error)) (Caller, error) {
	hash := HashOf(c.header + ":" + c.value + "\n" + c.host)
	last, known := e.known.get(hash)
	if known && time.Now().Before(last.due) {
		return last.Caller, nil
	}
	if err, ok := e.unknown.get(hash); ok {
		return Caller{}, err
	}
	renewed := e.asking.DoChan(string(hash[:]), func() (any, error) { return ask(hash, known) })
	if last.failing && time.Since(last.due) < retryPause { // It has just waited for the endpoint in vain.
		return last.Caller, nil
	}
	result := <-renewed
	return result.Val.(Caller), result.Err
}

// renew asks the endpoint, and caches its answer. If that fails, it returns any earlier one.
func (e *Endpoint) renew(ctx context.Context, c credential, hash Hash) (Caller, error) {
	caller, err := e.ask(ctx, c)
	now := time.Now()
	last, known := e.known.get(hash)
	switch {
	case err != nil && known:
		if isDue("verify") {
			slog.Warn("the verify endpoint fails, so the callers that are known keep their accounts", "error", err, "for", answerGrace)
		}
		last.due, last.failing = now.Add(retryPause), true
		e.known.put(hash, last, time.Until(last.given.Add(e.CacheFor+answerGrace)))
		return last.Caller, nil
	case err != nil:
		err = fmt.Errorf("the verify endpoint: %w", err)
		if e.Cookie != "" { // A page has many requests, and each would wait for the endpoint in turn.
			e.unknown.put(hash, err, retryPause)
		}
		return Caller{}, err
	case caller.Account == "":
		e.known.remove(hash)
		e.unknown.put(hash, nil, e.unknownFor())
	default:
		e.known.put(hash, answer{Caller: caller, given: now, due: now.Add(e.CacheFor)}, e.CacheFor+answerGrace)
	}
	return caller, nil
}

// unknownFor is longer for a session, since a visitor may keep one that has ended, and a login makes a new cookie.
func (e *Endpoint) unknownFor() time.Duration {
	if e.Cookie != "" {
		return min(e.CacheFor, endedSessionMemory)
	}
	return min(e.CacheFor, unknownMemory)
}

func (e *Endpoint) ask(ctx context.Context, c credential) (Caller, error) {
	var fields map[string]json.RawMessage
	status, err := fetch(ctx, e.URL, http.Header{c.header: {c.value}, "Accept": {"application/json"}, "Host": {c.host}}, &fields)
	switch {
	case err != nil:
		return Caller{}, err
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return Caller{}, nil
	case status != http.StatusOK:
		return Caller{}, fmt.Errorf("its status is %d; want 200 or 401", status)
	}
	caller := Caller{NameIn(fields["account"]), NameIn(fields["tier"])}
	return caller, caller.Check()
}
