package redisstore_test

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The model is the contract at its most naive. It keeps every hit, forgets
// nothing, and finds each wait by asking about times to come. It shares no
// code with any store. Times are Unix milliseconds.
type model struct {
	windows map[shape]*modelWindow
	permits modelPermits

	strikes             int
	struck              int64 // the end of the last period with a strike
	period              int64
	banEnd, demotionEnd int64
	block               bool
	share               float64
}

const (
	horizon = int64(1e10) // later than anything that ends
	never   = int64(math.MaxInt64 / 2)
)

type shape struct {
	algorithm protocol.Algorithm
	window    time.Duration
	start     protocol.Start
}

// A hit is a charge to one window. It counts until end, except in a bucket.
type hit struct{ at, end, units int64 }

type modelWindow struct {
	shape
	hits   []*hit
	grants []*hit

	// A bucket's missing tokens, times the window, as of the given time.
	debt, asOf, rate int64

	// The last search for the end of a period began and ended at these times.
	searchedFrom, searchedTo int64
}

// A modelCharge is what a receipt stands for.
type modelCharge map[*modelWindow]*hit

func (m *model) window(l protocol.Limit) *modelWindow {
	s := shape{l.Algorithm, l.Window, l.Start}
	if m.windows[s] == nil {
		m.windows[s] = &modelWindow{shape: s}
	}
	return m.windows[s]
}

func (w *modelWindow) debtAt(t int64) int64 { return max(w.debt-(t-w.asOf)*w.rate, 0) }

func (w *modelWindow) used(t int64) (used int64) {
	if w.algorithm == protocol.Bucket {
		return int64(math.Ceil(float64(w.debtAt(t)) / float64(w.window.Milliseconds())))
	}
	for _, h := range w.hits {
		if h.end > t {
			used += h.units
		}
	}
	return used
}

func (w *modelWindow) granted(t int64) (units int64) {
	for _, g := range w.grants {
		if g.end > t {
			units += g.units
		}
	}
	return units
}

// periodEnd watches the zone's clocks, a quarter of an hour at a time, until they show another period.
// That is slow, so it remembers the last stretch of time that it has watched.
func (w *modelWindow) periodEnd(now int64) int64 {
	if w.searchedFrom <= now && now < w.searchedTo {
		return w.searchedTo
	}
	const step = 15 * 60 * 1000
	zone, _ := time.LoadLocation(w.start.Zone)
	period := func(t int64) int {
		local := time.UnixMilli(t).In(zone)
		year, month, day := local.Date()
		switch w.window {
		case protocol.Day:
			return day
		case protocol.Week:
			_, week := local.ISOWeek()
			return week
		}
		startDay := min(max(w.start.Day, 1), time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day())
		onTheClock := time.Duration(local.Hour())*time.Hour + time.Duration(local.Minute())*time.Minute
		if day < startDay || day == startDay && onTheClock < w.start.Time {
			month--
		}
		return 12*year + int(month)
	}
	end, current := (now/step+1)*step, period(now)
	for period(end) == current {
		end += step
	}
	w.searchedFrom, w.searchedTo = now, end
	return end
}

func (w *modelWindow) setRate(now, rate int64) { w.debt, w.asOf, w.rate = w.debtAt(now), now, rate }

func (w *modelWindow) charge(now, cost, count int64) *hit {
	size := w.window.Milliseconds()
	h := &hit{at: now, end: now + size, units: cost}
	switch w.algorithm {
	case protocol.Aligned:
		h.end = (now/size + 1) * size
	case protocol.Calendar:
		h.end = w.periodEnd(now)
	case protocol.Fixed:
		if w.used(now) > 0 {
			h.end = w.hits[len(w.hits)-1].end
		}
	case protocol.Bucket:
		if w.debtAt(now) == 0 { // a full bucket owes nothing to earlier charges
			for _, old := range w.hits {
				old.units = 0
			}
		}
		w.setRate(now, count)
		w.debt += cost * size
	}
	w.hits = append(w.hits, h)
	return h
}

func (w *modelWindow) refund(now int64, h *hit, units, count int64) {
	if w.algorithm != protocol.Bucket {
		h.units -= units
		return
	}
	size := w.window.Milliseconds()
	unrefilled := max(h.units*size-(now-h.at)*max(count, w.rate), 0)
	w.setRate(now, w.rate)
	w.debt = max(w.debt-min(units*size, unrefilled), 0)
}

func (m *model) scaled(t, count int64) int64 {
	if t < m.demotionEnd {
		return int64(math.Ceil(float64(count) * m.share))
	}
	return count
}

func ceiling(l protocol.Limit) int64 {
	if l.Algorithm == protocol.Bucket {
		return l.Burst
	}
	return l.Count
}

func (m *model) capacity(t int64, l protocol.Limit) int64 {
	return m.scaled(t, ceiling(l)+m.window(l).granted(t))
}

// wait returns the time until l has room for cost.
func (m *model) wait(now int64, l protocol.Limit, cost int64) time.Duration {
	w := m.window(l)
	fits := func(t int64) bool { return w.used(t)+cost <= m.capacity(t, l) }
	if l.Algorithm == protocol.Calendar { // whose room can also shrink, when a grant ends
		moments := []int64{now, w.periodEnd(now), min(max(m.demotionEnd, now), now+horizon)}
		slices.Sort(moments)
		if i := slices.IndexFunc(moments, fits); i >= 0 {
			return until(now, moments[i])
		}
		return protocol.Forever
	}
	ms := sort.Search(math.MaxInt32, func(ms int) bool { return fits(now + int64(ms)) })
	if ms == math.MaxInt32 {
		return protocol.Forever
	}
	return time.Duration(ms) * time.Millisecond
}

func end(now int64, d time.Duration) int64 {
	if d == protocol.Forever {
		return never
	}
	return now + d.Milliseconds()
}

func until(now, end int64) time.Duration {
	if end > now+horizon {
		return protocol.Forever
	}
	return time.Duration(max(end-now, 0)) * time.Millisecond
}

func (m *model) ban(end int64, block bool) bool {
	if end <= m.banEnd {
		return false
	}
	m.banEnd, m.block, m.struck = end, block, max(m.struck, end)
	return true
}

func (m *model) strike(now int64, req *protocol.Request) bool {
	if m.strikes == 0 {
		m.struck = now
	} else if now < m.struck {
		return false
	}
	m.period = req.Period.Milliseconds()
	m.strikes, m.struck = m.strikes+1, m.struck+m.period
	var p protocol.Penalty
	for _, candidate := range req.Penalties {
		if candidate.Strikes <= m.strikes {
			p = candidate
		}
	}
	switch {
	case p.Strikes == 0:
		return false
	case p.Share == 0:
		return m.ban(end(now, p.Duration), p.Strikes == 1)
	case now >= m.demotionEnd:
		m.share = 1
	}
	worse := p.Share < m.share || end(now, p.Duration) > m.demotionEnd
	m.share, m.demotionEnd = min(m.share, p.Share), max(m.demotionEnd, end(now, p.Duration))
	return worse
}

// do answers req, whose refund is of the given charge, and returns the new charge if any.
func (m *model) do(now int64, req *protocol.Request, refunded modelCharge) (res protocol.Result, charge modelCharge) {
	if now >= m.struck+m.period {
		m.strikes = 0
	}
	fits, possible := now >= m.banEnd, true
	rates := slices.DeleteFunc(slices.Clone(req.Limits), isInFlight)
	for _, l := range rates {
		if w := m.window(l); refunded[w] != nil {
			w.refund(now, refunded[w], req.Refund, l.Count)
		}
		wait := m.wait(now, l, req.Cost)
		fits, possible = fits && wait == 0, possible && req.Cost <= ceiling(l)+m.window(l).granted(now)
	}
	overRate := !fits
	var inFlight protocol.Limit
	if i := slices.IndexFunc(req.Limits, isInFlight); i >= 0 {
		inFlight = req.Limits[i]
		wait := m.permitUsage(now, inFlight, req).Wait
		fits, possible = fits && wait == 0, possible && wait != protocol.Forever
	}
	res.Allowed = fits && (req.Op == protocol.Take || req.Op == protocol.Peek)

	switch {
	case req.Op == protocol.Take && fits, req.Op == protocol.Charge && req.Cost > 0:
		charge = modelCharge{}
		if req.Op == protocol.Take && req.Lease != 0 {
			m.permits[req.Lease] = end(now, inFlight.Window)
		}
		for _, l := range rates {
			charge[m.window(l)] = m.window(l).charge(now, req.Cost, m.scaled(now, l.Count))
		}
	case req.Op == protocol.Take:
		res.Penalized = possible && overRate && now >= m.banEnd && len(req.Penalties) > 0 && m.strike(now, req)
		for _, l := range rates {
			m.window(l).setRate(now, m.scaled(now, l.Count))
		}
	case req.Op == protocol.Ban:
		res.Penalized = m.ban(end(now, req.Duration), false)
	case req.Op == protocol.Grant:
		for _, l := range req.Limits {
			if w := m.window(l); l.Algorithm == protocol.Calendar {
				w.grants = append(w.grants, &hit{end: w.periodEnd(now), units: req.Cost})
			}
		}
	case req.Op == protocol.Unban:
		*m = model{windows: m.windows, permits: m.permits}
	case req.Op == protocol.Reset:
		*m = model{windows: map[shape]*modelWindow{}, permits: m.permits}
	case req.Op == protocol.Renew:
		res.Lost = m.renew(now, inFlight, req.Leases)
	case req.Op == protocol.Release:
		for _, id := range req.Leases {
			delete(m.permits, id)
		}
	}
	m.report(now, req, &res)
	return res, charge
}

func (m *model) report(now int64, req *protocol.Request, res *protocol.Result) {
	res.Now = time.UnixMilli(now)
	for _, l := range req.Limits {
		if isInFlight(l) {
			res.Usage = append(res.Usage, m.permitUsage(now, l, req))
			continue
		}
		w := m.window(l)
		u := protocol.Usage{Capacity: m.capacity(now, l), Used: w.used(now), Granted: w.granted(now)}
		if req.Op != protocol.Grant {
			u.Wait = m.wait(now, l, max(req.Cost, 1))
		}
		if l.Algorithm == protocol.Calendar {
			u.Reset = until(now, w.periodEnd(now))
		} else if u.Used > 0 {
			u.Reset = m.wait(now, l, max(u.Capacity-u.Used, 0)+1)
		}
		res.Usage = append(res.Usage, u)
	}
	s := &res.Standing
	s.Ban, s.Demotion = until(now, m.banEnd), until(now, m.demotionEnd)
	s.Block = s.Ban > 0 && m.block
	if s.Demotion > 0 {
		s.Share = m.share
	}
	if m.strikes > 0 {
		s.Strikes, s.NextStrike = m.strikes, until(now, m.struck)
	}
}

func isInFlight(l protocol.Limit) bool { return l.Algorithm == protocol.InFlight }

// modelPermits has the end of each lease that has not been released, even if that is past.
type modelPermits map[uint64]int64

func (m *model) permitUsage(now int64, l protocol.Limit, req *protocol.Request) protocol.Usage {
	u := protocol.Usage{InFlight: true, Capacity: m.scaled(now, l.Count)}
	for _, end := range m.permits {
		if end > now {
			u.Used++
		}
	}
	switch {
	case req.Lease == 0 || u.Used < u.Capacity:
	case l.Count == 0:
		u.Wait = protocol.Forever
	default:
		u.Wait = time.Second
	}
	return u
}

func (m *model) renew(now int64, l protocol.Limit, leases []uint64) (lost []uint64) {
	for _, id := range leases {
		if u := m.permitUsage(now, l, new(protocol.Request)); m.permits[id] > now || u.Used < u.Capacity {
			m.permits[id] = max(m.permits[id], end(now, l.Window))
		} else {
			lost = append(lost, id)
		}
	}
	return lost
}
