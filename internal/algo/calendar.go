package algo

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A Shape is what usage belongs to. Limits of one shape share a window, whatever their counts.
type Shape struct {
	Algorithm protocol.Algorithm
	Size      int64
	Start     int64 // a hash of where a calendar's periods start; otherwise zero
}

// ShapeOf returns the shape of l.
func ShapeOf(l *protocol.Limit) Shape {
	shape := Shape{Algorithm: l.Algorithm, Size: l.Window.Milliseconds()}
	switch l.Algorithm {
	case protocol.InFlight:
		shape.Size = 0 // permits of any lease count together
	case protocol.Calendar:
		shape.Start = (zoneHash(l.Start.Zone) + int64(max(l.Start.Day, 1)-1)*protocol.Day.Milliseconds() + l.Start.Time.Milliseconds()) % (1 << 48)
	}
	return shape
}

// zoneHashes holds only names of limits that have been checked, so the zone database bounds it.
var zoneHashes sync.Map

// zoneHash is part of the stored format.
func zoneHash(name string) int64 {
	if name == "" || name == "UTC" {
		return 0
	}
	hash, ok := zoneHashes.Load(name)
	if !ok {
		sum := sha256.Sum256([]byte(name))
		hash, _ = zoneHashes.LoadOrStore(name, int64(binary.LittleEndian.Uint64(sum[:])%(1<<48)))
	}
	return hash.(int64)
}

// wallNow is the Unix time that the record's own time stands for.
func (r *Record) wallNow() int64 { return r.wall + r.lag }

// open sets the end of an empty calendar window to that of the period now running.
func (r *Record) open(w *window, l *protocol.Limit) {
	_, end := calendar.Period(l, r.wallNow())
	w.first, w.prev = r.now, r.now+end-r.wallNow()
}

// samePeriod returns a window in use whose period ends when that of l does, or nil.
// A zone has several names, and usage must not be lost by changing from one to another.
func (r *Record) samePeriod(l *protocol.Limit) *window {
	for i := range r.windows {
		if w := &r.windows[i]; w.algorithm == protocol.Calendar && w.size == l.Window.Milliseconds() && w.inUse() {
			if _, end := calendar.Period(l, r.wallNow()); w.prev == r.now+end-r.wallNow() {
				return w
			}
		}
	}
	return nil
}

// LongestCalendar returns the position of the calendar limit with the longest period, or -1.
func LongestCalendar(limits []protocol.Limit) int {
	longest := -1
	for i := range limits {
		if l := &limits[i]; l.Algorithm == protocol.Calendar && (longest < 0 || l.Window > limits[longest].Window) {
			longest = i
		}
	}
	return longest
}

// regrant reports whether the grant was what req expects, and so has been changed.
func (r *Record) regrant(req *protocol.Request) bool {
	longest := LongestCalendar(req.Limits)
	if longest < 0 || r.window(&req.Limits[longest]).granted() != req.Granted {
		return false
	}
	r.grant(req.Limits, req.Cost-req.Granted)
	return true
}

// grant adds units, which may be negative, to each of the calendar limits.
func (r *Record) grant(limits []protocol.Limit, units int64) {
	for i := range limits {
		if w := r.window(&limits[i]); w.algorithm == protocol.Calendar {
			w.tail = min(max(w.tail+units, 0), protocol.MaxCount)
		}
	}
	r.changed = true
}
