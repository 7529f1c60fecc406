package algo

import "github.com/ratelimit/ratelimit/internal/protocol"

// A window is the usage under one algorithm and window length. It is empty
// when used is zero. The algorithms share its fields:
//
//	         used               first         last              tail
//	Sliding  units              oldest hit    newest hit        units of the newest hit
//	Fixed    units              first hit     start of window   -
//	Bucket   units times size   first hit     when measured     refill per size
//	Calendar units              when opened   Shape.Start       units granted
//	InFlight permits             see permits.go
//
// Aligned is like Fixed. Only Sliding uses entries. Calendar keeps the
// end of its period in prev, and is not empty while it has a grant.
type window struct {
	algorithm                     protocol.Algorithm
	size, used, first, last, tail int64

	log     []byte // every hit but the newest; see sliding.go
	entries int64  // hits in log
	prev    int64  // time of the last hit in log
}

func (w *window) clear() {
	w.used, w.first, w.tail, w.entries, w.prev = 0, 0, 0, 0, 0
	if w.algorithm != protocol.Calendar {
		w.last = 0
	}
	w.log = w.log[:0]
}

func (w *window) inUse() bool { return w.used > 0 || w.granted() > 0 }

func (w *window) granted() int64 {
	if w.algorithm == protocol.Calendar {
		return w.tail
	}
	return 0
}

func (w *window) shape() Shape {
	if w.algorithm == protocol.Calendar {
		return Shape{w.algorithm, w.size, w.last}
	}
	return Shape{w.algorithm, w.size, 0}
}

// units returns the usage in whole units.
func (w *window) units() int64 {
	if w.algorithm == protocol.Bucket {
		return ceilDiv(w.used, w.size)
	}
	return w.used
}

// ends returns when a window that is not empty will be.
func (w *window) ends() int64 {
	switch w.algorithm {
	case protocol.Bucket:
		return w.last + min(ceilDiv(w.used, w.tail), Longest)
	case protocol.Calendar:
		return w.prev
	}
	return w.last + w.size
}

func (w *window) expire(now int64) {
	switch {
	case w.ends() <= now:
		w.clear()
	case w.algorithm == protocol.Bucket:
		w.used -= (now - w.last) * w.tail
		w.last = now
	case w.algorithm == protocol.Sliding && w.first+w.size <= now:
		w.slide(now)
	case w.algorithm == protocol.InFlight && w.first <= now:
		w.dropEndedPermits(now)
	}
}

// charge adds cost units under a limit of count.
func (w *window) charge(now, wall, cost, count int64) {
	if w.algorithm == protocol.Bucket {
		if count > 0 {
			if w.used == 0 {
				w.first = now
			}
			w.used += min(cost, (MaxUsed-w.used)/w.size) * w.size
			w.last, w.tail = now, count
		}
		return
	}
	cost = min(cost, MaxUsed-w.used)
	switch {
	case w.algorithm == protocol.Sliding:
		w.hit(now, cost, count)
	case w.used > 0 || w.algorithm == protocol.Calendar:
	case w.algorithm == protocol.Aligned:
		w.first, w.last = now, now-wall%w.size
	default:
		w.first, w.last = now, now
	}
	w.used += cost
}

// refund gives back up to amount units of a charge taken under a limit of count.
func (w *window) refund(now int64, receipt protocol.Receipt, amount, count int64) {
	switch {
	case w.used == 0 || receipt.At > now || w.algorithm == protocol.InFlight, w.algorithm != protocol.Sliding && receipt.At < w.first:
		return
	case w.algorithm == protocol.Bucket:
		// What has refilled since is not given back again. Crediting all of
		// the refill to this charge keeps the refund clear of later ones.
		charged, rate := min(receipt.Cost, MaxUsed/w.size), max(count, w.tail)
		if elapsed := now - receipt.At; elapsed < ceilDiv(charged*w.size, rate) {
			w.used -= min(min(amount, charged)*w.size, charged*w.size-elapsed*rate, w.used)
		}
	case w.algorithm == protocol.Sliding:
		if receipt.At+w.size > now {
			w.unhit(receipt.At, amount)
		}
	default:
		w.used -= min(amount, w.used)
	}
	if !w.inUse() {
		w.clear()
	}
}

// drain returns the time until at most target units are in use.
func (w *window) drain(now, target int64) int64 {
	switch {
	case target < 0:
		return Never
	case w.units() <= target:
		return 0
	case w.algorithm == protocol.Bucket:
		return min(ceilDiv(w.used-target*w.size, w.tail), Longest)
	case w.algorithm == protocol.Sliding:
		return w.nth(w.used-target) + w.size - now
	default:
		return w.ends() - now
	}
}
