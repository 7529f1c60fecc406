package protocol

import "time"

// A Result is the state of a record after a [Request].
type Result struct {
	Now      time.Time // the store's clock; every duration counts from it
	Usage    []Usage   // one for each of the request's limits, in order
	Standing Standing
	Receipt  Receipt // of the charge, if one was taken
	Copy     *Copy   // of the record, if the request has asked for one

	Allowed   bool // Take passed, Peek found that it would, or Regrant was made
	Penalized bool // this request's strike, or this Ban, imposed a penalty
	Repaired  bool // the record was unreadable, and was replaced

	// Forgotten says that a refund found no trace of its charge, as the record has been reset or has expired.
	Forgotten bool

	// Trimmed says that the record had more than [MaxWindows] windows, and lost
	// the oldest of those that the request did not name.
	Trimmed bool
	// Evicted says that the store was full, and has forgotten another key's usage to make room for this one.
	Evicted bool

	Lost []uint64 // the leases for which a Renew found no room

	// Members has a result for each member of a TakeAll. The rest is then empty
	// but for Now, and Allowed if all passed.
	Members []Result

	Description *Description // the answer to a Describe
	Evictions   int64        // how many keys the node has evicted since it started, or zero if it does not say
	Run         uint32       // changes when the node restarts or is replaced, if it says
	Permits     []Permit     // if the request has asked for them
}

// A Permit is the id of a lease, and when that ends on the record's own clock.
type Permit struct {
	Lease uint64
	Ends  int64
}

// A Copy is a record as a request has left it, without its permits. From it, package algo can
// tell what the store would say to other requests, or later, if nothing else were to change.
type Copy struct {
	Data      []byte // in the stored format
	Now, Wall int64  // the store's clocks, in milliseconds
	Life      int64  // for how long the record matters

	// Found is when the record had last been written before the request, and Written the same after
	// it. They are on the record's own clock, and zero if there was no record or that is not known.
	Found, Written int64
	// Lasts says that the record has something that a [Restore] would put back. Lasted says that
	// it had calendar usage, a grant, a penalty or a boost before an operator's change.
	Lasts, Lasted bool

	// Coarse says that a sliding window may have only its oldest hit, and all other units at
	// the time of the newest. That is small and quick to make, and frees quota late but never early.
	Coarse bool
}

// Wait returns how long it is until a further request of the same cost would pass.
func (r *Result) Wait() time.Duration {
	wait := max(r.Standing.Ban, r.Standing.Pause)
	for _, u := range r.Usage {
		wait = max(wait, u.Wait)
	}
	return wait
}

// Usage is the state of one limit, bans and pauses aside.
type Usage struct {
	Capacity int64 // the count or burst in force, after any boost, grant and demotion
	Used     int64 // above Capacity after a debt or a lowered limit

	// Reset is the time until there is more room than now, or zero if nothing is used.
	// For a Calendar limit, it is always the time until the period ends, and for InFlight zero.
	Reset time.Duration
	// Wait is the time until there is room for the request's cost, taken as at
	// least 1. It is Forever if the cost is above the undemoted limit. For want of
	// a permit it is a second, as nobody knows when one will be given up.
	Wait time.Duration

	InFlight bool // it counts permits, and not units

	Granted int64 // what has been added to a Calendar limit in this period
}

// Standing is a key's strikes and penalties, and any boost, pause or claim. The zero value is a clean slate.
type Standing struct {
	Strikes    int
	NextStrike time.Duration // until a refusal can count as another strike
	Ban        time.Duration // until the ban ends
	Demotion   time.Duration // until the demotion ends
	Share      float64       // the share of each limit kept during the demotion
	Block      bool          // the ban came from a penalty of one strike

	Boost  time.Duration // until the boost ends
	Factor float64       // by which it multiplies the limits
	Pause  time.Duration // until the pause ends

	Ticket int64 // of a [Claim], or zero
}
