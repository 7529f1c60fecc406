package algo

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// This file lets a limiter go on from a copy of a store's record. It has no twin in Lua.

// copy returns the record without its permits, which may be thousands.
func (r *Record) copy(coarse bool) *protocol.Copy {
	var room [protocol.MaxLimits]window
	c := *r
	c.windows = room[:0]
	for _, w := range r.windows {
		if coarse && w.algorithm == protocol.Sliding && w.entries > 1 {
			_, oldest, end := readEntry(w.log, 0)
			w.log, w.entries, w.prev, w.tail = w.log[:end], 1, w.first, max(w.used-oldest, 0)
		}
		if w.algorithm != protocol.InFlight {
			c.windows = append(c.windows, w)
		}
	}
	written := r.found
	if r.changed {
		written = r.now
	}
	kept := newCopy(c.Size())
	*kept = protocol.Copy{
		Data: c.Append(kept.Data), Now: r.now - r.lag - r.offset, Wall: r.wall, Life: c.TTL(), Coarse: coarse,
		Found: r.found, Written: written, Lasts: r.Lasts(), Lasted: r.lasted,
	}
	return kept
}

// newCopy makes a copy of the usual size in one allocation.
func newCopy(size int) *protocol.Copy {
	const usual = HeadSize + 2
	if size > usual {
		return new(protocol.Copy)
	}
	c := new(struct {
		protocol.Copy
		room [usual]byte
	})
	c.Data = c.room[:0]
	return &c.Copy
}

// Recall makes r what the copied record is after so many milliseconds. A copy without data is an empty record.
func (r *Record) Recall(c *protocol.Copy, age int64) {
	_ = r.Load(c.Data, Clock{Now: c.Now + age, Wall: c.Wall + age, Slack: Never}, 0) // This process has written it, so it loads.
}

// Pardon ends the record's strikes and penalties.
func (r *Record) Pardon() { r.standing = standing{} }

// Capacity returns the most units that l holds under any boost.
func (r *Record) Capacity(l *protocol.Limit) int64 { return r.adjustments.capacity(l) }

// Used returns the units in use under l.
func (r *Record) Used(l *protocol.Limit) int64 { return r.window(l).units() }

// Ends returns when the units now in use under l will all have left its window.
func (r *Record) Ends(l *protocol.Limit) int64 {
	if w := r.window(l); w.inUse() {
		return w.ends()
	}
	return r.now
}

// LeastWait returns the soonest that so many more units can all have been admitted under l, if it holds the given capacity.
func (r *Record) LeastWait(l *protocol.Limit, capacity, units int64) int64 {
	w, capacity := r.window(l), max(capacity, 1)
	room := max(capacity-w.units(), 0)
	var wait, furtherWindows float64 // Their product may be too large for an integer.
	switch {
	case units <= room:
		return 0
	case l.Algorithm == protocol.Bucket:
		wait = (float64(w.used) + float64(units-capacity)*float64(w.size)) / float64(max(r.adjustments.count(l), 1))
	case l.Algorithm == protocol.Sliding:
		last := (units-1)%capacity + 1 // the units that are left over after whole windows
		wait, furtherWindows = float64(w.drain(r.now, capacity-last)), float64((units-last)/capacity)
	default:
		wait, furtherWindows = float64(r.Ends(l)-r.now), float64((units-room-1)/capacity)
	}
	return r.late(int64(min(wait+furtherWindows*float64(w.size), Longest)))
}

// A Division is one instance's part of a limit.
type Division struct {
	Whole, Part *protocol.Limit
	Instances   int64
	Cost        int64 // of a request, for which the part has room if the whole has
}

// Adopt fills r's empty window for a part of a limit, from a record that has counted under the whole and was
// copied so many milliseconds ago. It puts in whatever usage leaves that part of the room, now and as usage expires.
func (r *Record) Adopt(old *Record, age int64, d Division) {
	shift := r.now - old.now
	if s := &old.standing; s.demotionEnd == Never {
		r.standing.demote(Never, s.share)
	} else if s.demotionEnd > 0 {
		r.standing.demote(s.demotionEnd+shift, s.share)
	}
	if a := &old.adjustments; a.boost > 0 {
		r.setBoost(a.boostEnd-old.now, a.boost)
	}
	from, w := old.window(d.Whole), r.window(d.Part)
	if !from.inUse() {
		return
	}

	granted, count := ceilDiv(from.granted(), d.Instances), r.count(d.Part)
	ours := func(used int64) int64 {
		room := r.standing.scale(r.Capacity(d.Whole)+from.granted()) - used
		part := min(room, max(ceilDiv(room, d.Instances), d.Cost))
		return max(r.standing.scale(r.Capacity(d.Part)+granted)-part, 0)
	}
	switch used := ours(from.units()); w.algorithm {
	case protocol.Sliding:
		for at, left := range from.hits() {
			var remains int64
			if left > 0 {
				remains = ours(left)
			}
			if remains < used {
				w.charge(max(at+shift, 0), 0, used-remains, count)
				used = remains
			}
		}
	case protocol.Bucket:
		w.charge(r.now, 0, used, count)
		w.used -= min((from.units()*w.size-from.used)/d.Instances, w.used) // the part of a token that has refilled
	case protocol.Calendar:
		// The answer took time to come, which must not carry the period past its end.
		_, end := calendar.Period(d.Part, r.wallNow()-age)
		w.used, w.tail, w.prev = used, granted, min(from.prev+shift, r.now+end-r.wallNow())
	default:
		w.used, w.first, w.last = used, max(from.last+shift, 0), max(from.last+shift, 0)
	}
	if w.inUse() {
		w.expire(r.now)
	}
}

// wantsCoarseCopy reports whether req has charged, and left room for as much again.
func wantsCoarseCopy(req *protocol.Request, res *protocol.Result) bool {
	hasNoRoom := func(u protocol.Usage) bool { return !u.InFlight && u.Wait > 0 }
	return req.Detail == protocol.Summary && res.Receipt.Cost > 0 && max(res.Standing.Ban, res.Standing.Pause) == 0 && !slices.ContainsFunc(res.Usage, hasNoRoom)
}
