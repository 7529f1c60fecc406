package algo

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// This file lets a limiter tell from copies of a record whether the store has lost some of it. It has no twin in Lua.

var records = sync.Pool{New: func() any { return new(Record) }}

// IDOf returns the id of a copied record, as a receipt has it.
func IDOf(c *protocol.Copy) uint64 { return uint64(headerOf(c).get(atID, 4)) }

func headerOf(c *protocol.Copy) *fields {
	var f fields
	copy(f[:], c.Data[:headerSize])
	return &f
}

// Lasting returns a copy with only what a Restore puts back, and a rough figure for how much that
// is: the units of its periods, and the seconds that are left of a penalty, a boost or a grant.
func Lasting(c *protocol.Copy) (_ *protocol.Copy, worth int64) {
	r := records.Get().(*Record)
	defer records.Put(r)
	r.Recall(c, 0)
	end := max(r.standing.banEnd, r.standing.demotionEnd, r.adjustments.boostEnd)
	for i := range r.windows {
		switch w := &r.windows[i]; {
		case w.granted() > 0:
			worth, end = worth+w.used, max(end, w.ends())
		case w.algorithm == protocol.Calendar:
			worth += w.used
		case !w.isStamp():
			w.clear()
		}
	}
	if r.Size() < len(c.Data) {
		c = new(*c)
		c.Data, c.Life = r.Append(nil), r.TTL()
	}
	return c, worth + r.until(end)/1000
}

// A Gap is the way in which a record lacks something that it has had, and that its history does not explain.
type Gap uint8

// The kinds of gap.
const (
	NoGap      Gap = iota
	Lowered        // it is the same record, with less in it
	Vanished       // it is gone, and any that has its name is a new one
	RolledBack     // it is as it was before a write that the store had confirmed
	Restored       // it has been restored since, from a copy that had less
)

// GapBetween compares a record with a copy that was made before it was asked for.
func GapBetween(earlier, later *protocol.Copy) Gap {
	r := records.Get().(*Record)
	defer records.Put(r)
	r.Recall(later, 0)
	resets := r.id - uint32(IDOf(earlier))
	if !r.restore(earlier.Data) {
		return NoGap
	}
	restoredAt := r.stamps()[restored]
	r.Recall(earlier, 0)
	switch {
	case restoredAt > r.stamps()[restored]:
		return Restored
	case resets > 1:
		return Vanished
	case resets == 0 && 0 < later.Found && later.Found < earlier.Written:
		return RolledBack
	}
	return Lowered
}

// Amended returns the bytes of a copy after a Charge to its calendar limits, and whether any refund was for another record.
func Amended(c *protocol.Copy, charge protocol.Request) (_ []byte, forgotten bool) {
	var r Record
	var res protocol.Result
	r.Recall(c, 0)
	charge.Op, charge.History = protocol.Charge, true
	charge.Limits = slices.DeleteFunc(slices.Clone(charge.Limits), func(l protocol.Limit) bool { return l.Algorithm != protocol.Calendar })
	r.Apply(&charge, &res)
	return r.Append(nil), res.Forgotten
}

// Used returns the units that a copy has under l.
func Used(c *protocol.Copy, l *protocol.Limit) int64 {
	var r Record
	r.Recall(c, 0)
	return r.Used(l)
}

// Order returns figures that tell the later of two copies of one record, the most significant first.
// It also returns when the first of the copy's periods ends in Unix milliseconds, or zero.
func Order(c *protocol.Copy) (order [3]int64, firstEnd int64) {
	r := records.Get().(*Record)
	defer records.Put(r)
	r.Recall(c, 0)
	order[0] = c.Written
	for i := range r.windows {
		switch w := &r.windows[i]; {
		case w.isStamp():
			order[1] += w.used
		case w.algorithm == protocol.Calendar && w.inUse():
			order[2] += (w.used + w.tail) * (1 + w.size%2) // Refunds count twice, as they also lower the usage.
			firstEnd = min(cmp.Or(firstEnd, Never), r.periodOf(w).end)
		}
	}
	return order, firstEnd
}

// Figures is what a copy has under one calendar limit.
type Figures struct {
	Used, Granted int64

	// Order tells the later of two sets of figures for one period, even if the store has lost the record in between.
	Order [5]int64
}

// FiguresOf reports false if nothing has happened in the limit's period.
func FiguresOf(c *protocol.Copy, l *protocol.Limit) (_ Figures, ok bool) {
	r := records.Get().(*Record)
	defer records.Put(r)
	r.Recall(c, 0)
	w := r.window(l)
	ends := w.ends()
	a, _ := r.account(r.periodOf(w))
	// A stamp that does not outlast the period was made before there was anything in it.
	stamp := func(c change) int64 {
		if w := r.stampWindow(c); w.ends() >= ends {
			return w.used
		}
		return 0
	}
	f := Figures{a.charged - a.refunded, a.granted, [5]int64{stamp(reset), a.charged + a.refunded, stamp(revoked), a.granted, c.Written}}
	return f, !a.isEmpty() || stamp(reset) > 0 || stamp(revoked) > 0
}

// Lacks reports whether a copy lacks anything that the bytes of another have.
func Lacks(c *protocol.Copy, other []byte) bool {
	r := records.Get().(*Record)
	defer records.Put(r)
	r.Recall(c, 0)
	return r.restore(other)
}

// PenaltyLeft returns for how long the bytes of a copy have a ban or a demotion, from the given Unix millisecond.
func PenaltyLeft(data []byte, now int64) time.Duration {
	var r Record
	if r.Load(data, Clock{Now: now, Wall: now, Slack: Never}, 0) != nil {
		return 0
	}
	return Duration(r.until(max(r.standing.banEnd, r.standing.demotionEnd)))
}
