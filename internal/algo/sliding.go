package algo

import (
	"encoding/binary"
	"iter"
	"slices"
)

// A sliding window keeps its newest hit in last and tail, where it can still
// grow, and the older ones in log. An entry of the log is the varint
// 2*gap+many, then the varint units if many is 1. The gap is the time since
// the entry before, and is ignored for the first, whose time is first.
//
// A refund may leave tail at zero, and last is then equal to prev. The log is
// not validated, since that would make every request read all of it. Instead,
// the functions here end, and keep the window consistent, whatever it holds.

// Cells bounds the log: above this many units, hits in one cell merge.
const Cells = 256

const maxEntrySize = 16

func appendEntry(log []byte, gap, units int64) []byte {
	if units == 1 {
		return binary.AppendUvarint(log, uint64(2*gap))
	}
	return binary.AppendUvarint(binary.AppendUvarint(log, uint64(2*gap+1)), uint64(units))
}

func readVarint(log []byte, at int) (v int64, next int) {
	for shift := 0; shift < 56 && at < len(log); shift += 7 {
		b := log[at]
		at++
		v |= int64(b&127) << shift
		if b < 128 {
			break
		}
	}
	return v, at
}

func readEntry(log []byte, at int) (gap, units int64, next int) {
	v, at := readVarint(log, at)
	if v%2 == 0 {
		return v / 2, 1, at
	}
	units, at = readVarint(log, at)
	return v / 2, units, at
}

// slide drops the hits that have expired. The newest has not.
func (w *window) slide(now int64) {
	_, units, at := readEntry(w.log, 0)
	for at < len(w.log) {
		gap, following, next := readEntry(w.log, at)
		w.used = max(w.used-units, w.tail)
		w.entries = max(w.entries-1, 0)
		w.first = min(w.first+gap, w.prev)
		if w.first+w.size > now {
			w.log = slices.Delete(w.log, 0, at)
			return
		}
		units, at = following, next
	}
	w.dropLog()
}

func (w *window) dropLog() {
	w.log, w.entries, w.prev = w.log[:0], 0, 0
	w.used, w.first = w.tail, w.last
}

// hit records cost units at now. The caller adds them to used.
func (w *window) hit(now, cost, count int64) {
	coarse := count > Cells || w.entries >= Cells-1
	if w.tail > 0 && w.last != now && (!coarse || w.last*Cells/w.size != now*Cells/w.size) {
		gap := w.last - w.prev
		if len(w.log) == 0 {
			gap = 0
		}
		w.log = appendEntry(w.log, gap, w.tail)
		w.entries++
		w.prev, w.tail = w.last, 0
	}
	w.last = now
	w.tail += cost
	if len(w.log) == 0 {
		w.first = now
	}
}

// unhit takes amount units from the hit that was recorded at the given time.
// Merging only moves a hit later, so that is the first one not before it.
func (w *window) unhit(when, amount int64) {
	if len(w.log) == 0 || when > w.prev {
		amount = min(amount, w.tail)
		w.tail -= amount
		w.used -= amount
	} else {
		w.unlog(when, amount)
	}
	if w.tail == 0 {
		w.last = w.prev
	}
}

func (w *window) unlog(when, amount int64) {
	start, stamp := 0, w.first
	gap, units, end := readEntry(w.log, 0)
	for stamp < when && end < len(w.log) {
		start = end
		gap, units, end = readEntry(w.log, start)
		stamp += gap
	}
	w.used = max(w.used-min(amount, units), w.tail)

	var entry []byte
	switch {
	case units > amount:
		entry = appendEntry(nil, gap, units-amount)
	case end < len(w.log): // the next entry takes over this one's gap
		nextGap, nextUnits, next := readEntry(w.log, end)
		if start == 0 {
			w.first, gap = min(w.first+nextGap, w.prev), 0
		}
		entry, end = appendEntry(nil, gap+nextGap, nextUnits), next
		w.entries = max(w.entries-1, 0)
	case start > 0:
		w.prev = max(w.prev-gap, w.first)
		w.entries = max(w.entries-1, 0)
	default:
		w.dropLog()
		return
	}
	w.log = slices.Replace(w.log, start, end, entry...)
}

// nth returns the time of the nth oldest unit.
func (w *window) nth(n int64) int64 {
	if n == 1 {
		return w.first
	}
	if n > w.used-w.tail {
		return w.last
	}
	for at, left := range w.hits() {
		if w.used-left >= n {
			return at
		}
	}
	return w.last
}

// hits yields the time of each hit from the oldest, and the units that are left once it has expired.
func (w *window) hits() iter.Seq2[int64, int64] {
	return func(yield func(at, left int64) bool) {
		stamp, left := w.first, w.used
		for at := 0; at < len(w.log); {
			gap, units, next := readEntry(w.log, at)
			if at > 0 {
				stamp = min(stamp+gap, w.last)
			}
			at, left = next, max(left-units, 0)
			if !yield(stamp, left) {
				return
			}
		}
		yield(w.last, 0)
	}
}
