package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// An answer is what one waiter was told, from which its queue foresees when there is room for the others.
type answer struct {
	members []call.Member
	at      time.Time
	took    time.Duration

	refused      bool
	final        bool // it is a refusal that waiting does not cure
	needsPolling bool // only asking again tells when there is room: other instances hold the permits, or the store gave no answer
}

// maxBacklog is for how long a queue may have room that it has not got round to using.
const maxBacklog = 100 * time.Millisecond

var errQueueFull = errors.New("too many requests are waiting")

func (a *answer) lacksPermit() bool {
	return slices.ContainsFunc(a.members, func(m call.Member) bool { return m.LacksPermit() })
}

func (a *answer) isPaused() bool {
	return slices.ContainsFunc(a.members, func(m call.Member) bool { return m.Standing().Pause > 0 })
}

// isFull reports whether one member's key had no permit left.
func (a *answer) isFull(member int) bool {
	return slices.ContainsFunc(a.members[member].Usage, func(u protocol.Usage) bool { return u.InFlight && u.Used >= u.Capacity })
}

// hasLimitsOf reports whether the answer was given under the limits that w has.
func (a *answer) hasLimitsOf(w *waiter) bool {
	for i := range a.members {
		if !slices.Equal(a.members[i].Policy.Limits, w.demands[i].limits) {
			return false
		}
	}
	return true
}

// roomAt returns a time before which the rates of one member cannot have room for cost, behind so many units.
func (a *answer) roomAt(member int, ahead, cost int64) time.Time {
	wait := a.members[member].Standing().Pause
	for i := range a.members[member].Usage {
		wait = max(wait, leastWait(&a.members[member], i, ahead, cost))
	}
	return a.at.Add(min(wait, 2*protocol.MaxDuration))
}

// lacksRoomUntil reports whether the rates of one member have no room, and cannot have any by the given time.
func (a *answer) lacksRoomUntil(member int, ahead, cost int64, until time.Time) bool {
	return a.roomAt(member, ahead, cost).After(later(until, a.at))
}

// leastWait is roomAt for one limit, counted from when m was decided.
func leastWait(m *call.Member, limit int, ahead, cost int64) time.Duration {
	l, u := &m.Limits()[limit], m.Usage[limit]
	full := algo.Capacity(m.Boosted(*l)) + u.Granted
	switch {
	case u.InFlight || u.Used+ahead+cost <= u.Capacity:
		return 0
	case cost > full && !m.Degraded: // whose limits are only this instance's share
		u.Wait = protocol.Forever
		return m.WaitFor(&u)
	case u.Wait == protocol.Forever || ahead+cost < m.Cost: // Then the store's figure is for more than this.
		u.Wait = 0
	}
	if m.Copy != nil {
		if m.Standing().Demotion == 0 { // A demotion may end first, and a reserve does not.
			full = u.Capacity
		}
		var r algo.Record
		r.Recall(m.Copy, m.Now().UnixMilli()-m.Copy.Wall)
		u.Wait = max(u.Wait, algo.Duration(r.LeastWait(l, full, ahead+cost)))
	}
	u.Wait = max(u.Wait, u.Reset)
	return m.WaitFor(&u)
}

// hasRoom reports whether there was room for w, behind so many waiters with so many units.
func (a *answer) hasRoom(w *waiter, ahead *costs, waiters int) bool {
	for i := range a.members {
		if a.members[i].Reason.Undecided() || a.members[i].Barred() > 0 {
			return false
		}
		for _, u := range a.members[i].Usage {
			needed := ahead[i] + w.demands[i].cost
			if u.InFlight {
				needed = int64(waiters) + 1
			}
			if u.Used+needed > u.Capacity {
				return false
			}
		}
	}
	return true
}

// outruns reports whether quota comes faster than a queue can use it with one round trip at a time.
func (a *answer) outruns(roundTrip time.Duration, waiting int) bool {
	room, rates, slowRates := int64(waiting), 0, 0
	for i := range a.members {
		m := &a.members[i]
		for j, u := range m.Usage {
			if u.InFlight {
				room = min(room, u.Capacity-u.Used)
				continue
			}
			room, rates = min(room, (u.Capacity-u.Used)/m.Cost), rates+1
			if l := &m.Limits()[j]; float64(l.Window)*float64(m.Cost) > 2*float64(roundTrip)*float64(l.Count) {
				slowRates++
			}
		}
	}
	return room > 1 && (rates > 0 && slowRates == 0 || time.Duration(room)*roundTrip > maxBacklog)
}

// refuse turns w away without asking the store, from behind so many units.
func (a *answer) refuse(w *waiter, ahead *costs) {
	age := time.Since(a.at)
	for i, m := range w.call.Members {
		known := &a.members[i]
		m.Policy, m.Result = known.Policy, call.Result{Reason: known.Reason}
		if !known.Reason.Undecided() {
			res := known.Aged(age)
			for j := range res.Usage {
				if u := &res.Usage[j]; !u.InFlight {
					u.Wait = call.Shorten(leastWait(known, j, ahead[i], m.Cost), age)
				}
			}
			res.Allowed = res.Wait() == 0
			m.SetAnswer(protocol.Take, &res)
			if m.Reserve > 0 && (m.Reason == call.OverLimit || m.Reason == call.InFlight) {
				m.Reason = call.Reserved
			}
		}
		m.Degraded, m.Failure = known.Degraded, known.Failure
	}
	if !w.call.Refused() { // There is room, and the queue is too long to get at it.
		w.call.Members[0].Fail(call.Contended, errQueueFull)
	}
}
