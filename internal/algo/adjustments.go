package algo

import (
	"math"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Unboosted is a factor of 1, since factors are kept in thousandths.
const Unboosted = 1000

// Adjustments are what a key has been given for a time: higher limits, or a pause. Whatever has ended is zero.
type adjustments struct{ boostEnd, boost, pauseEnd int64 }

func (a *adjustments) ends() int64 { return max(a.boostEnd, a.pauseEnd) }

func (a *adjustments) expire(now int64) {
	if a.boostEnd <= now {
		a.boostEnd, a.boost = 0, 0
	}
	if a.pauseEnd <= now {
		a.pauseEnd = 0
	}
}

// Thousandths converts a factor.
func Thousandths(factor float64) int64 { return int64(math.Round(factor * Unboosted)) }

// Factor is the inverse of [Thousandths].
func Factor(thousandths int64) float64 { return float64(thousandths) / Unboosted }

// Boosted returns l multiplied by a factor, which is zero without a boost.
func Boosted(l protocol.Limit, factor float64) protocol.Limit {
	a := adjustments{boost: Thousandths(factor)}
	l.Count = a.count(&l)
	if l.Algorithm == protocol.Bucket {
		l.Burst = a.burst(&l)
	}
	return l
}

// multiply rounds up, and stops at the most that a store can count.
func (a *adjustments) multiply(n, most int64) int64 {
	if a.boost == 0 {
		return n
	}
	return min(n/Unboosted*a.boost+ceilDiv(n%Unboosted*a.boost, Unboosted), most)
}

// count returns the count of l under any boost.
func (a *adjustments) count(l *protocol.Limit) int64 {
	if l.Algorithm == protocol.InFlight {
		return a.multiply(l.Count, protocol.MaxPermits)
	}
	return a.multiply(l.Count, protocol.MaxCount)
}

func (a *adjustments) burst(l *protocol.Limit) int64 {
	return a.multiply(l.Burst, min(protocol.MaxBucket/l.Window.Milliseconds(), protocol.MaxCount))
}

// capacity is [Capacity] under any boost.
func (a *adjustments) capacity(l *protocol.Limit) int64 {
	if l.Algorithm == protocol.Bucket && l.Count > 0 {
		return a.burst(l)
	}
	return a.count(l)
}

// count returns the count of l that is in force, under any boost and demotion.
func (r *Record) count(l *protocol.Limit) int64 { return r.standing.scale(r.adjustments.count(l)) }

func (r *Record) setBoost(length, thousandths int64) {
	r.adjustments.boostEnd, r.adjustments.boost = r.now+length, thousandths
	r.adjustments.expire(r.now)
}

// pause puts each bucket as far into debt as it will refill during the pause, so that requests resume at its pace.
func (r *Record) pause(limits []protocol.Limit, length int64) {
	a := &r.adjustments
	a.pauseEnd = max(a.pauseEnd, r.now+length)
	for i := range limits {
		l := &limits[i]
		if rate := r.count(l); l.Algorithm == protocol.Bucket && rate > 0 {
			w := r.window(l)
			if w.used == 0 {
				w.first = r.now
			}
			allButOne := (r.standing.scale(a.capacity(l)) - 1) * w.size
			w.used = max(w.used, allButOne+min(a.pauseEnd-r.now, protocol.MaxBucket/rate)*rate)
			w.last, w.tail = r.now, rate
		}
	}
}

// resume ends a pause, and takes off each bucket the debt for the time that was left.
func (r *Record) resume() {
	left := max(r.adjustments.pauseEnd-r.now, 0)
	r.adjustments.pauseEnd = 0
	for i := range r.windows {
		if w := &r.windows[i]; w.algorithm == protocol.Bucket && w.used > 0 {
			w.used -= min(min(left, protocol.MaxBucket/w.tail)*w.tail, w.used)
			if w.used == 0 {
				w.clear()
			}
		}
	}
}
