package algo

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// report sets the usage, the waits, the standing and any copy in res.
func (r *Record) report(req *protocol.Request, res *protocol.Result) {
	res.Usage = make([]protocol.Usage, len(req.Limits))
	for i := range req.Limits {
		l, u := &req.Limits[i], &res.Usage[i]
		w := r.window(l)
		if w.algorithm == protocol.InFlight {
			*u = PermitUsage(r.count(l), w.used, req.Lease != 0)
			continue
		}
		full := r.adjustments.capacity(l) + w.granted()
		u.Capacity, u.Used, u.Granted = r.standing.scale(full), w.units(), w.granted()
		room := max(u.Capacity-u.Used, 0)
		if w.algorithm == protocol.Calendar {
			u.Reset = r.span(w.ends() - r.now)
		} else if u.Used > 0 && full > 0 {
			u.Reset = r.span(r.wait(w, r.adjustments.capacity(l), room+1))
		}
		if cost := max(req.Cost, 1); cost > room && req.Op != protocol.Grant && req.Op != protocol.Regrant {
			u.Wait = r.span(r.waitUnderBoost(w, l, cost))
		}
	}
	if s := &r.standing; s.ends() > 0 {
		res.Standing = protocol.Standing{
			Strikes:    int(s.strikes),
			NextStrike: r.span(r.until(s.nextStrike)),
			Ban:        r.span(r.until(s.banEnd)),
			Demotion:   r.span(r.until(s.demotionEnd)),
			Share:      Share(s.share),
			Block:      s.block,
		}
	}
	res.Standing.Ticket = r.ticket(req.Limits)
	if a, s := &r.adjustments, &res.Standing; a.ends() > 0 {
		s.Boost, s.Factor, s.Pause = r.span(r.until(a.boostEnd)), Factor(a.boost), r.span(r.until(a.pauseEnd))
	}
	if req.Detail != protocol.NoCopy {
		res.Copy = r.copy(wantsCoarseCopy(req, res))
	}
	if req.Detail == protocol.WithPermits {
		res.Permits = r.permits()
	}
}

// waitUnderBoost is wait under the boosted limit, or under the plain one if the boost ends first.
func (r *Record) waitUnderBoost(w *window, l *protocol.Limit, cost int64) int64 {
	a := &r.adjustments
	wait := r.wait(w, a.capacity(l), cost)
	left := r.until(a.boostEnd)
	if a.boost == 0 || wait < left {
		return wait
	}
	wait = max(wait, r.wait(w, Capacity(l), cost))
	if rate := r.standing.scale(l.Count); w.algorithm == protocol.Bucket && wait != Never && rate > 0 && rate < w.tail {
		// The first refusal after the boost slows the refill, and it may come at once.
		slowed := *w
		slowed.used, slowed.tail = w.used-min(left, w.used/w.tail)*w.tail, rate
		wait = max(wait, min(left+r.wait(&slowed, Capacity(l), cost), Longest))
	}
	return wait
}

// wait returns the time until w has room for cost, which it has not now: under
// the demotion, or under the full capacity once the demotion is over. The
// capacity leaves out any grant, as that ends when the usage does.
func (r *Record) wait(w *window, full, cost int64) int64 {
	wait := w.drain(r.now, full-cost)
	if r.standing.demotionEnd == 0 {
		return wait
	}
	if w.granted() > 0 && w.used+cost <= full+w.granted() && r.standing.demotionEnd < w.ends() {
		return r.until(r.standing.demotionEnd)
	}
	return min(w.drain(r.now, r.standing.scale(full)-cost), max(wait, r.until(r.standing.demotionEnd)))
}

func (r *Record) until(end int64) int64 {
	if end == Never {
		return Never
	}
	return min(max(end-r.now, 0), Longest)
}

// late restates a span from the record's time as one from the lagging clock.
func (r *Record) late(ms int64) int64 {
	if ms == 0 || ms == Never {
		return ms
	}
	return min(ms+r.lag, Longest)
}

func (r *Record) span(ms int64) time.Duration { return Duration(r.late(ms)) }
