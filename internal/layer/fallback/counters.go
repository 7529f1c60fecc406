package fallback

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/bounded"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/keyhash"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	maxCounterBytes = 64 << 20

	// pendingMemory is how long after the last local charge a node is probed for the sake of pending usage alone.
	pendingMemory = time.Hour
)

// counters is the table of local counters. A full one forgets keys that have used little.
type counters struct {
	clock        clock
	lapsed       LapseFunc
	pendingUntil atomic.Int64

	mu      sync.Mutex
	bySum   bounded.Map[keyhash.Sum, *counter]
	bytes   int
	scratch algo.Record
}

// A localCharge is what a refund needs to know of a charge that a counter took.
type localCharge struct {
	key     protocol.Key
	policy  *call.Policy
	at      int64            // in Unix milliseconds
	limits  []protocol.Limit // under which it was counted
	receipt protocol.Receipt
	parts   []pendingPart // none if it is not to be flushed
}

// A pendingPart is a local charge under one limit.
type pendingPart struct {
	limit   protocol.Limit
	batch   *batch
	expires int64 // when the charge leaves the limit's window
}

// peek returns what a counter would say to m under the given share. It needs the lock.
func (cs *counters) peek(m *call.Member, s share, known *recollection) (res protocol.Result) {
	limits, clock, r := s.of(m), cs.clock.forRecord(), &cs.scratch
	c := cs.find(keyhash.Of(&m.Key), clock.Now)
	if c == nil {
		c = new(counter)
	}
	c.load(r, clock)
	c.adopt(r, m, s, known)
	r.Apply(&protocol.Request{Op: protocol.Peek, Detail: m.Detail(protocol.NoCopy), Limits: limits, Cost: m.Cost}, &res)
	return res
}

// add charges cost to m's counter, whether or not there is room. It needs the lock.
func (cs *counters) add(m *call.Member, s share, known *recollection, cost int64, pending bool) (res protocol.Result, _ *localCharge) {
	limits, sum, clock, r := s.of(m), keyhash.Of(&m.Key), cs.clock.forRecord(), &cs.scratch
	c := cs.findOrMake(sum, m.Key, m.Policy.Plan(), clock.Now)
	c.load(r, clock)
	c.adopt(r, m, s, known)
	r.Apply(&protocol.Request{Op: protocol.Charge, Detail: m.Detail(protocol.NoCopy), Limits: limits, Cost: cost}, &res)
	c.save(r, clock.Now)

	charge := &localCharge{key: c.key, policy: c.policy, at: clock.Wall, limits: limits, receipt: res.Receipt}
	c.policy, c.share, c.flushed, c.fullness = m.Policy.Plan(), s, false, 0
	for i, limit := range m.Policy.Limits {
		if limit.Algorithm == protocol.InFlight {
			continue
		}
		c.fullness = max(c.fullness, float64(res.Usage[i].Used)/float64(max(res.Usage[i].Capacity, 1)))
		if w := c.windowFor(limit); pending {
			w.open.units, w.at = min(w.open.units+cost, protocol.MaxCount), clock.Wall
			charge.parts = append(charge.parts, pendingPart{limit, w.open, r.Ends(&limit)})
		}
	}
	cs.put(sum, c, clock.Now)
	return res, charge
}

// refund gives back units of a local charge, under some or all of its limits. If the store has been told of
// them meanwhile, that leaves a refund pending, which it reports.
func (cs *counters) refund(charge *localCharge, limits []protocol.Limit, units int64) (queued bool) {
	leftOut := func(l protocol.Limit) bool {
		return !slices.ContainsFunc(limits, func(other protocol.Limit) bool { return algo.ShapeOf(&other) == algo.ShapeOf(&l) })
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	sum, clock, r := keyhash.Of(&charge.key), cs.clock.forRecord(), &cs.scratch
	c := cs.findOrMake(sum, charge.key, charge.policy, clock.Now)
	c.load(r, clock)
	for _, part := range charge.parts {
		if part.limit.Algorithm == protocol.Calendar && clock.Now >= part.expires && !leftOut(part.limit) {
			cs.lapsed(&charge.key, charge.policy, &part.limit, charge.at, -units)
			continue
		}
		b, countedAt := part.batch, clock.Now
		if b.sentAt != 0 {
			countedAt = b.sentAt
		}
		back := min(units, b.units)
		if leftOut(part.limit) || countedAt >= part.expires || back == 0 { // A charge that had left the window is not in the batch.
			continue
		}
		b.units -= back
		if b.sentAt != 0 {
			queued = c.queue(refund{[]protocol.Limit{part.limit}, &b.receipt, charge.receipt.Cost, back}, clock.Now) || queued
		}
	}
	shares := slices.DeleteFunc(slices.Clone(charge.limits), leftOut)
	r.Apply(&protocol.Request{Op: protocol.Charge, Limits: shares, Refund: units, Receipt: charge.receipt}, new(protocol.Result))
	c.save(r, clock.Now)
	cs.put(sum, c, clock.Now)
	return queued
}

// queueRefund keeps a refund of a charge that the store took, for when that is back. It reports false if there is no room.
func (cs *counters) queueRefund(m *call.Member, units int64) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	sum, now := keyhash.Of(&m.Key), cs.clock.now()
	c := cs.findOrMake(sum, m.Key, m.Policy.Plan(), now)
	receipt := m.Replaces.Receipt
	queued := c.queue(refund{m.Policy.Limits, &receipt, receipt.Cost, units}, now)
	cs.put(sum, c, now)
	return queued
}

// amend follows an operator's call that the store has carried out.
func (cs *counters) amend(sum keyhash.Sum, req *protocol.Request) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	clock, r := cs.clock.forRecord(), &cs.scratch
	switch c := cs.find(sum, clock.Now); {
	case c == nil:
	case req.Op == protocol.Reset:
		cs.drop(sum)
	default:
		c.load(r, clock)
		r.Apply(req, new(protocol.Result))
		c.save(r, clock.Now)
	}
}

func (cs *counters) empty() bool { return cs.bySum.Len() == 0 }

func (cs *counters) has(key *protocol.Key) bool {
	if cs.empty() {
		return false
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.find(keyhash.Of(key), cs.clock.now()) != nil
}

func (cs *counters) hasRefunds(key *protocol.Key) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.find(keyhash.Of(key), cs.clock.now())
	return c != nil && len(c.refunds) > 0
}

func (cs *counters) pendingRecently() bool {
	return !cs.empty() && cs.clock.now() < cs.pendingUntil.Load()
}

// The methods below need the lock.

// find returns the key's counter, unless it has none or nothing in it matters any more.
func (cs *counters) find(sum keyhash.Sum, now int64) *counter {
	c := cs.bySum.Get(sum)
	if c != nil && c.ends <= now && c.flush == nil {
		c.load(new(algo.Record), cs.clock.forRecord()) // to report what was still pending
		cs.drop(sum)
		return nil
	}
	return c
}

// findOrMake returns a counter, which the caller has to put back.
func (cs *counters) findOrMake(sum keyhash.Sum, key protocol.Key, policy *call.Policy, now int64) *counter {
	if c := cs.find(sum, now); c != nil {
		return c
	}
	return &counter{key: key.Clone(), policy: policy, clock: &cs.clock, lapsed: cs.lapsed, id: rand.Uint32()}
}

// dropIfIdle forgets the key's counter if nothing is pending, and reports whether it now has none.
func (cs *counters) dropIfIdle(key *protocol.Key) bool {
	sum := keyhash.Of(key)
	c := cs.find(sum, cs.clock.now())
	if c != nil && c.isIdle() {
		cs.drop(sum)
		return true
	}
	return c == nil
}

// put keeps a counter that has changed, and makes room for it.
func (cs *counters) put(sum keyhash.Sum, c *counter, now int64) {
	if c.ends <= now && cs.bySum.Get(sum) != c {
		return
	}
	cs.bySum.Put(sum, c, math.MaxInt)
	cs.bytes += c.bytes() - c.size
	c.size = c.bytes()
	for cs.bytes > maxCounterBytes && cs.bySum.Len() > 1 {
		cs.bytes -= cs.bySum.Evict(sum).size
	}
	if !c.isIdle() {
		until := now + pendingMemory.Milliseconds()
		if algo.LongestCalendar(c.policy.Limits) < 0 { // What is pending of a period has to be reported even after its end.
			until = min(until, c.ends)
		}
		cs.pendingUntil.Store(max(cs.pendingUntil.Load(), until))
	}
}

func (cs *counters) drop(sum keyhash.Sum) {
	cs.bytes -= cs.bySum.Get(sum).size
	cs.bySum.Delete(sum)
}
