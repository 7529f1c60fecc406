package algo

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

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

// A period is one day, week or month of a calendar limit.
type period struct {
	Shape
	end int64 // in Unix milliseconds
}

// periodWindow returns the window of a period, and opens it if it is empty. Any window that is in use and ends at the
// same time will do. A zone has several names, and usage must not be lost by changing from one to another.
func (r *Record) periodWindow(p period) *window {
	end, w := r.now+p.end-r.wallNow(), r.ofShape(p.Shape)
	if w.inUse() {
		return w
	}
	for i := range r.windows {
		if other := &r.windows[i]; other.algorithm == protocol.Calendar && other.size == p.Size && other.inUse() && other.prev == end {
			return other
		}
	}
	w.first, w.prev = r.now, end
	return w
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
	if !r.hasExpectedGrant(req) {
		return false
	}
	r.grant(req.Limits, req.Cost-req.Granted)
	return true
}

func (r *Record) hasExpectedGrant(req *protocol.Request) bool {
	longest := LongestCalendar(req.Limits)
	return longest >= 0 && r.window(&req.Limits[longest]).granted() == req.Granted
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
