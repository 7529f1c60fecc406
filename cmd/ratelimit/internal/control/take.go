package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

const maxTakeSize = 16 << 10

type takeRequest struct {
	Rule string `json:"rule"`
	Key  name   `json:"key"`
	Cost *int   `json:"cost"`
	Tier string `json:"tier"`
}

// A name is a JSON string, or a number, which scripts often have for an id.
type name string

func (n *name) UnmarshalJSON(value []byte) error {
	*n = name(accounts.NameIn(value))
	return nil
}

// A takeAnswer has no limit, remaining or reset if nothing was counted.
type takeAnswer struct {
	Allowed    bool             `json:"allowed"`
	Rule       string           `json:"rule"`
	Key        ratelimit.Key    `json:"key"`
	Tier       string           `json:"tier,omitempty"`
	Reason     ratelimit.Reason `json:"reason,omitempty"`
	RetryAfter *int             `json:"retry_after"`
	Limit      *int             `json:"limit,omitempty"`
	Remaining  *int             `json:"remaining,omitempty"`
	Reset      int64            `json:"reset,omitempty"`
	Overage    int              `json:"overage,omitempty"`
	Degraded   bool             `json:"degraded,omitempty"`
}

// take answers 200 for a refusal too, since the call has worked.
func (c Config) take(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxTakeSize))
	if err != nil {
		answer(w, http.StatusRequestEntityTooLarge, problem{fmt.Sprintf("the body could not be read, or is over %d bytes", maxTakeSize)})
		return
	}
	req, err := parseTake(string(body))
	if err != nil {
		answer(w, http.StatusBadRequest, problem{err.Error()})
		return
	}
	set := c.Rules()
	rule := set.Named(req.Rule)
	if rule == nil {
		answer(w, http.StatusNotFound, problem{fmt.Sprintf("there is no rule %.64q", req.Rule)})
		return
	}
	key, keyErr := c.keyFor(rule, string(req.Key))
	ctx, tierErr := set.WithTier(r.Context(), rule.Name, key.Account(), req.Tier)
	if err := errors.Join(keyErr, tierErr); err != nil {
		answer(w, http.StatusBadRequest, problem{err.Error()})
		return
	}
	if req.Cost == nil {
		req.Cost = &rule.Cost
	}
	d, err := rule.Direct.Take(ctx, key, *req.Cost)
	if err != nil {
		answer(w, http.StatusServiceUnavailable, problem{"the request ended before it was decided"})
		return
	}
	if d.Allowed && d.Cost > 1 {
		// A job's cost is final. Left as an estimate, it would count towards a threshold only after five minutes.
		_ = d.Settle(ctx, d.Cost) // The limiter logs a store that fails.
	}
	answer(w, http.StatusOK, newTakeAnswer(&d))
}

func parseTake(body string) (req takeRequest, _ error) {
	const want = `want {"rule": "api", "key": "acme", "cost": 1}`
	decoder := json.NewDecoder(strings.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&req); err != nil {
		return req, fmt.Errorf("%s: %w", want, err)
	}
	switch {
	case decoder.More() || req.Rule == "":
		return req, errors.New(want)
	case req.Cost != nil && *req.Cost < 1:
		return req, errors.New(`"cost" must be a whole number from 1`)
	}
	return req, nil
}

// keyFor reads text as the id of the rule's kind of key, unless it is the whole text of a key, such as "ip:192.0.2.1".
func (c Config) keyFor(rule *rules.Rule, text string) (ratelimit.Key, error) {
	kind := rule.Key[0]
	addr, notAddress := netip.ParseAddr(strings.TrimPrefix(text, "ip:"))
	whole, notWhole := ratelimit.ParseKey(text)
	switch {
	case len(rule.Key) == 1 && kind == config.KeyEveryone:
		return ratelimit.EveryoneKey(), nil
	case text == "":
		return whole, errors.New(`want a "key", such as an account or an address`)
	case notAddress == nil && (kind == config.KeyIP && len(rule.Key) == 1 || strings.HasPrefix(text, "ip:")):
		return c.Limiter.IPKey(addr), nil
	case notWhole == nil:
		return whole, nil
	case kind == config.KeyIP && len(rule.Key) == 1:
		return whole, errors.New(`the rule limits addresses, so want one as the "key"`)
	case len(rule.Key) > 1:
		return whole, errors.New(`the rule joins several keys, so want the whole text of one, such as "joined:account=acme&ip=192.0.2.1"`)
	case kind != config.KeyAccount:
		id, err := rules.ID(kind, text)
		return ratelimit.CustomKey(config.KindOf(kind), id), err
	}
	return ratelimit.AccountKey(text), nil
}

func newTakeAnswer(d *ratelimit.Decision) takeAnswer {
	a := takeAnswer{Allowed: d.Allowed, Rule: d.Rule, Key: d.Key, Tier: d.Tier, Reason: d.Reason, Overage: d.Overage, Degraded: d.Degraded}
	if !d.Allowed && d.RetryAfter != ratelimit.Forever {
		a.RetryAfter = new(max(int(math.Ceil(d.RetryAfter.Seconds())), 1))
	}
	if len(d.Limits) > 0 {
		a.Limit, a.Remaining, a.Reset = &d.Limit, &d.Remaining, (d.Reset.UnixMilli()+999)/1000
	}
	return a
}
