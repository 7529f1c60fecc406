package accounts

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"
)

// unknownMemory is short, so that a key which has just been made soon works.
const unknownMemory = 5 * time.Second

// EndpointSettings describe the application's own check of a credential.
type EndpointSettings struct {
	URL      string
	Header   string // empty for Authorization and X-API-Key
	CacheFor time.Duration
}

// An Endpoint asks the application who a credential belongs to.
type Endpoint struct {
	EndpointSettings

	known, unknown cache[Hash, Caller] // apart, so that guesses cannot push the right ones out
	asking         singleflight.Group
}

func (e *Endpoint) headers() []string { return headersOr(e.Header, apiKeyHeader, authorization) }

func (e *Endpoint) find(ctx context.Context, c credential) (Caller, error) {
	hash := HashOf(c.header + ":" + c.value)
	if caller, ok := e.known.get(hash); ok {
		return caller, nil
	}
	if _, ok := e.unknown.get(hash); ok {
		return Caller{}, nil
	}
	answer, err, _ := e.asking.Do(string(hash[:]), func() (any, error) {
		caller, err := e.ask(ctx, c)
		if err == nil && caller.Account != "" {
			e.known.put(hash, caller, e.CacheFor)
		} else if err == nil {
			e.unknown.put(hash, caller, min(e.CacheFor, unknownMemory))
		}
		return caller, err
	})
	if err != nil {
		return Caller{}, fmt.Errorf("the verify endpoint: %w", err)
	}
	return answer.(Caller), nil
}

func (e *Endpoint) ask(ctx context.Context, c credential) (Caller, error) {
	var answer map[string]json.RawMessage
	status, err := fetch(ctx, e.URL, http.Header{c.header: {c.value}, "Accept": {"application/json"}}, &answer)
	switch {
	case err != nil:
		return Caller{}, err
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return Caller{}, nil
	case status != http.StatusOK:
		return Caller{}, fmt.Errorf("its status is %d; want 200 or 401", status)
	}
	caller := Caller{nameIn(answer["account"]), nameIn(answer["tier"])}
	return caller, caller.Check()
}

// nameIn returns a JSON string or the digits of a number, and "" for anything else.
func nameIn(value json.RawMessage) string {
	var text string
	var number json.Number
	if json.Unmarshal(value, &text) != nil && json.Unmarshal(value, &number) == nil {
		return number.String()
	}
	return text
}
