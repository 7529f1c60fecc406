package simulation

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// drawAction makes all its choices at once, so that they do not depend on the order in which goroutines run.
func (f *fleet) drawAction(d dice, when time.Time) func() {
	at, rec := pick(d, f.servingAt(moment(when))...), record{pick(d, f.rules...), pick(d, callers...)}
	rule, key := f.instances[at].rules[rec.rule], ratelimit.AccountKey(rec.caller)
	units, factor := d.between(1, 2*maxCost), d.between(1, 2)
	ctx := context.Background()

	switch n := d.IntN(240); {
	case n >= 214:
		return f.drawStaffWork(d, at)
	case n >= 209:
		return f.drawLogins(d, at)
	case n >= 208:
		absence := d.upTo(5 * time.Second)
		return func() { f.removeFor(rec.rule, absence, factor) }
	case n >= 206:
		return func() { f.changePolicy(rec.rule, factor, replaceRule) }
	case n >= 204:
		return func() { f.noteChange(at, rec, revoke, units, func() error { return rule.Revoke(ctx, key, units) }) }
	case n >= 202:
		return func() {
			f.noteChange(at, rec, boost, 0, func() error { return rule.Boost(ctx, key, boostFactor, boostLength) })
		}
	case n >= 200:
		return func() { f.noteChange(at, rec, pause, 0, func() error { return rule.Pause(ctx, key, pauseLength) }) }
	case n < 1:
		return func() { f.noteChange(at, rec, reset, 0, func() error { return rule.Reset(ctx, key) }) }
	case n < 2:
		return func() { f.noteChange(at, rec, unban, 0, func() error { return rule.Unban(ctx, key) }) }
	case n < 3:
		return func() { f.noteChange(at, rec, ban, 0, func() error { return rule.Ban(ctx, key, banLength) }) }
	case n < 5:
		return func() { f.noteChange(at, rec, grant, units, func() error { return rule.Grant(ctx, key, units) }) }
	case n < 7:
		return func() { f.changePolicy(rec.rule, factor, setPolicy) }
	case n < 15:
		return func() {
			began := time.Now()
			if decision, err := rule.Charge(ctx, key, units); err == nil && !isUnlimited(&decision) {
				f.noteForced(at, rec, units, began, decision.Degraded)
			}
		}
	}
	req := f.drawRequest(d, at)
	return func() { f.send(req) }
}

// A route is how a request reaches its rules.
type route int

const (
	take    route = iota // Take, which holds no permit
	acquire              // TryAcquire
	handler              // the middleware of one group
	nested               // each rule's middleware inside the one before
)

// A request is drawn whole before it is sent.
type request struct {
	instance int
	route    route
	parts    []*part
	timeout  time.Duration // after which the client leaves; zero is never
	work     time.Duration

	span     span // from when it was sent until it was decided
	admitted bool
}

// A part is what a request asks of one rule, and what came of that.
type part struct {
	record
	cost    int
	delay   time.Duration
	reserve float64
	settle  int  // the real cost, or -1 if the estimate stands
	waived  bool // CountIf leaves out the response

	decision ratelimit.Decision
}

// reserved returns the part of a capacity that p may not use.
func (p *part) reserved(capacity int) int { return int(math.Ceil(p.reserve * float64(capacity))) }

func (r *request) String() string {
	text := fmt.Sprintf("instance %d: %s", r.instance, [...]string{"take", "acquire", "handler", "nested"}[r.route])
	for _, p := range r.parts {
		text += fmt.Sprintf(" [%v cost %d delay %v reserve %v: %q degraded %t]", p.record, p.cost, p.delay, p.reserve, p.decision.Reason, p.decision.Degraded)
	}
	return fmt.Sprintf("%s admitted %t after %v", text, r.admitted, r.span.to.Sub(r.span.from))
}

// asked returns p with the highest cost and reserve that the request has on its record, since a rule may be mounted twice.
func (r *request) asked(p *part) *part {
	highest := *p
	for _, other := range r.parts {
		if other.record == p.record {
			highest.cost, highest.reserve = max(highest.cost, other.cost), max(highest.reserve, other.reserve)
		}
	}
	return &highest
}

func (r *request) mayWait() bool {
	return slices.ContainsFunc(r.parts, func(p *part) bool { return p.delay > 0 })
}

func (f *fleet) drawRequest(d dice, instance int) *request {
	req := &request{instance: instance, route: route(d.IntN(4)), work: d.upTo(pick(d, 10*time.Millisecond, time.Second, 12*time.Second))}
	if d.oneIn(8) {
		req.timeout = d.upTo(pick(d, 5*time.Millisecond, 2*time.Second))
	}
	caller, patient := pick(d, callers...), d.oneIn(4)
	for _, i := range d.Perm(len(f.rules))[:min(pick(d, 1, 1, 2, 2, 3), len(f.rules))] {
		if req.route == nested && d.oneIn(2) {
			i = 0 // so that a rule is often mounted twice
		}
		p := &part{record: record{f.rules[i], caller}, cost: pick(d, 1, 1, d.between(1, maxCost)), settle: -1}
		if req.route <= acquire {
			p.caller = pick(d, callers...)
		}
		if patient && !d.oneIn(6) {
			p.delay = pick(d, 100*time.Millisecond, 2*time.Second, 15*time.Second)
		}
		if d.oneIn(4) {
			p.settle = d.IntN(2 * maxCost)
		}
		if d.oneIn(6) {
			p.reserve = pick(d, 0.25, 0.5)
		}
		req.parts = append(req.parts, p)
	}
	if p := req.parts[0]; d.oneIn(5) && req.route >= handler && !slices.ContainsFunc(req.parts[1:], func(other *part) bool { return other.record == p.record }) {
		p.waived, p.settle = true, -1
	}
	return req
}

func (f *fleet) send(req *request) {
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	if req.timeout > 0 {
		defer time.AfterFunc(req.timeout, leave).Stop()
	}
	var rules []*ratelimit.Rule
	for _, p := range req.parts {
		r := f.instances[req.instance].rules[p.rule].Cost(p.cost).Reserve(p.reserve)
		if p.delay > 0 {
			r = r.Delay(p.delay)
		}
		if p.waived {
			r = r.CountIf(func(status int) bool { return status != http.StatusAccepted })
		}
		rules = append(rules, r)
	}

	req.span.from = time.Now()
	if req.route <= acquire {
		f.call(ctx, req, rules)
	} else {
		f.serve(ctx, req, rules)
	}
	if !req.admitted {
		f.noteRequest(req)
	}
}

// call sends a request without HTTP.
func (f *fleet) call(ctx context.Context, req *request, rules []*ratelimit.Rule) {
	var keys []ratelimit.Key
	for _, p := range req.parts {
		keys = append(keys, ratelimit.AccountKey(p.caller))
	}
	decide := ratelimit.All(rules...).Take
	if req.route == acquire {
		decide = ratelimit.All(rules...).TryAcquire
	}
	d, _ := decide(ctx, keys...)
	defer d.Release()
	for i, p := range req.parts {
		p.decision = d.Rules[i]
	}
	if d.Allowed {
		f.work(ctx, req, func() {})
	}
}

// serve sends a request through the middleware.
func (f *fleet) serve(ctx context.Context, req *request, rules []*ratelimit.Rule) {
	var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for i, p := range req.parts {
			p.decision = rules[i].Decision(r.Context())
		}
		f.work(r.Context(), req, func() { w.WriteHeader(http.StatusAccepted) })
	})
	for i, p := range req.parts {
		rules[i] = rules[i].OnRefused(func(_ http.ResponseWriter, _ *http.Request, d ratelimit.Decision) { p.decision = d })
	}
	if req.route == handler {
		h = ratelimit.All(rules...).Handler(h)
	} else {
		for _, r := range slices.Backward(rules) {
			h = r.Handler(h)
		}
	}
	r := (&http.Request{Header: http.Header{"Account": {req.parts[0].caller}}, RemoteAddr: "192.0.2.1:1"}).WithContext(ctx)
	h.ServeHTTP(httptest.NewRecorder(), r)
}

// work is what an admitted request does: it takes its time, settles its costs, and responds.
func (f *fleet) work(ctx context.Context, req *request, respond func()) {
	req.admitted = true
	charges := f.noteRequest(req)
	time.Sleep(req.work)
	for _, c := range charges {
		if c.part.settle >= 0 {
			began := time.Now()
			f.noteSettlement(c, began, c.part.decision.Settle(ctx, c.part.settle))
		}
	}
	began := time.Now()
	respond()
	f.noteResponse(charges, began)
	f.noteEnd(charges)
}
