package simulation

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// A twin is one of two set-ups that get the same requests at the same moments.
type twin struct {
	instance
	grouped bool // each rule is used through All
}

func TestAGroupOfOneAnswersAsItsRule(t *testing.T) {
	eachSeed(t, func(t *testing.T, d dice, p *plan) {
		// The twins take turns, so their calls must take no time.
		p.latency, p.instances = 0, 1
		for i := range p.faults {
			p.faults[i].kind, p.faults[i].instance = down, everyInstance
		}
		// Keys are flushed in no fixed order. With calls in doubt, it would be chance what a second fault did to each.
		if len(p.faults) > 0 && d.oneIn(2) {
			p.faults = p.faults[:1]
			p.faults[0].kind = lostReply
		}
		newTwin := func(grouped bool) twin {
			return twin{newInstance(p, ratelimit.Config{Store: link{memstore.New(), 0, newLedger(p)}}), grouped}
		}
		compare(t, d, p, newTwin(false), newTwin(true))
	})
}

// traced is a store wrapped as for tracing, which hides all but its two methods.
type traced struct{ store.Store }

func TestAWrappedStoreAnswersAsTheStore(t *testing.T) {
	eachSeed(t, func(t *testing.T, d dice, p *plan) {
		compare(t, d, p,
			twin{instance: newInstance(p, ratelimit.Config{Store: memstore.New()})},
			twin{instance: newInstance(p, ratelimit.Config{Store: traced{memstore.New()}})})
	})
}

func compare(t *testing.T, d dice, p *plan, a, b twin) {
	// Each step falls a nanosecond later in its millisecond, and so never meets a timer that an earlier one set.
	time.Sleep(time.Until(time.Now().Truncate(time.Millisecond).Add(time.Millisecond)))
	var held []ratelimit.Decision
	for time.Since(p.start) < runLength {
		time.Sleep(d.upTo(pick(d, 50*time.Millisecond, time.Second)).Truncate(time.Millisecond) + time.Nanosecond)
		r, caller, cost, how := pick(d, p.rules...), pick(d, callers...), d.between(1, maxCost), d.IntN(4)
		answerA, decisionA := a.ask(r, caller, cost, how)
		answerB, decisionB := b.ask(r, caller, cost, how)
		require.Equal(t, answerA, answerB, "%s: call %d for %s/%s at cost %d\n%v", clock(time.Now()), how, r.name, caller, cost, p)

		if held = append(held, decisionA, decisionB); d.oneIn(4) {
			realCost := d.IntN(2 * maxCost)
			require.Equal(t, decisionA.Settle(t.Context(), realCost) == nil, decisionB.Settle(t.Context(), realCost) == nil)
		}
		for len(held) > 20 {
			held[0].Release()
			held = held[1:]
		}
	}
	for _, decision := range held {
		decision.Release()
	}
	time.Sleep(2 * time.Hour)
}

// ask returns all that the caller can see of the answer.
func (w twin) ask(r *rule, caller string, cost, how int) (string, ratelimit.Decision) {
	ctx, key, rule := context.Background(), ratelimit.AccountKey(caller), w.rules[r].Cost(cost)
	if how == 3 {
		middleware := rule.Handler
		if w.grouped {
			middleware = ratelimit.All(rule).Handler
		}
		response := httptest.NewRecorder()
		middleware(http.NotFoundHandler()).ServeHTTP(response, &http.Request{Header: http.Header{"Account": {caller}}, RemoteAddr: "192.0.2.1:1"})
		return fmt.Sprint(response.Code, response.Header(), response.Body), ratelimit.Decision{}
	}

	var d ratelimit.Decision
	if group := ratelimit.All(rule); w.grouped {
		all, _ := [...]func(context.Context, ...ratelimit.Key) (ratelimit.GroupDecision, error){group.Take, group.TryAcquire, group.Peek}[how](ctx, key)
		d = all.Rules[0]
	} else if how == 2 {
		d, _ = rule.Peek(ctx, key)
	} else {
		d, _ = [...]func(context.Context, ratelimit.Key, int) (ratelimit.Decision, error){rule.Take, rule.TryAcquire}[how](ctx, key, cost)
	}
	// A cached refusal is as old as its cache is, which is less than a millisecond more than the store would say.
	return fmt.Sprint(d.Allowed, d.Reason, d.Degraded, d.Tier, d.Limit, d.Remaining, d.Strikes, d.RetryAfter.Round(time.Millisecond), d.Reset.UnixMilli()), d
}
