package algo

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/store"
)

// A Shape is what usage belongs to. Limits of one shape share a window, whatever their counts.
type Shape struct {
	Algorithm store.Algorithm
	Size      int64
	Start     int64 // a hash of where a calendar's periods start; otherwise zero
}

// ShapeOf returns the shape of l.
func ShapeOf(l *store.Limit) Shape {
	shape := Shape{Algorithm: l.Algorithm, Size: l.Window.Milliseconds()}
	switch l.Algorithm {
	case store.InFlight:
		shape.Size = 0 // permits of any lease count together
	case store.Calendar:
		shape.Start = (zoneHash(l.Start.Zone) + int64(max(l.Start.Day, 1)-1)*store.Day.Milliseconds() + l.Start.Time.Milliseconds()) % (1 << 48)
	}
	return shape
}

// zoneHashes holds only names that have passed [Check], so the zone database bounds it.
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
func (r *Record) open(w *window, l *store.Limit) {
	_, end := calendar.Period(l, r.wallNow())
	w.first, w.prev = r.now, r.now+end-r.wallNow()
}

// grant adds units to each of req's calendar limits.
func (r *Record) grant(req *store.Request) {
	for i := range req.Limits {
		if w := r.window(&req.Limits[i]); w.algorithm == store.Calendar {
			w.tail = min(w.tail+req.Cost, store.MaxCount)
		}
	}
	r.changed = true
}
