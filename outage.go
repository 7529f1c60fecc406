package ratelimit

import (
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
)

// An OutageMode is what a rule does while its store is down. In every mode,
// callers that the instance knows to be refused or banned stay so, and nobody
// earns a strike.
//
// The zero value is [OutageLocal] with the number of instances that have lately served the rule, which
// they learn from the store. A caller whose recent usage all came through one instance keeps its whole quota there.
type OutageMode struct{ mode call.OutageMode }

// OutageLocal is for a fixed number of instances. It goes on counting in each one's memory, from the usage that
// the instance last heard of. Each instance gets the room that is left, divided
// by instances and rounded up. What it admits is charged to the store once that
// is back. With more than one instance, each keeps to its share for about two seconds
// longer, until the others have done so too. OutageLocal panics if instances is below 1.
func OutageLocal(instances int) OutageMode {
	must(instances >= 1, "OutageLocal: instances is %d, and must be at least 1", instances)
	return OutageMode{call.OutageMode{Kind: call.Local, Instances: int64(instances)}}
}

// OutagePerIP counts requests by address in each instance's memory, against
// limits in place of the policy. Outside HTTP it counts by key. It panics if a
// limit has a mistake.
func OutagePerIP(limits ...Limit) OutageMode {
	p := Allow(limits...)
	must(p.check() == nil, "OutagePerIP: %v", p.check())
	must(algo.InFlightAmong(p.p.Limits) < 0, "OutagePerIP takes rates, and no limit in flight")
	must(p.p.Billing == nil, "OutagePerIP counts addresses, so its limits can be neither soft nor have thresholds")
	return OutageMode{call.OutageMode{Kind: call.ByAddress, Limits: p.p.Limits}}
}

// OutageAllow admits requests without counting them, and reports them as degraded.
func OutageAllow() OutageMode { return OutageMode{call.OutageMode{Kind: call.Allow}} }

// OutageRefuse answers 503.
func OutageRefuse() OutageMode { return OutageMode{call.OutageMode{Kind: call.Refuse}} }

// outageFor returns the rule's outage mode, with the caller's address if that counts by address.
func (r *Rule) outageFor(c caller) *call.OutageMode {
	if r.outage.mode.Kind != call.ByAddress {
		return &r.outage.mode
	}
	mode := r.outage.mode
	mode.Address = c.ipKey().id
	return &mode
}
