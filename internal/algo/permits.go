package algo

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The window of an InFlight limit has an entry in its log for each permit: the
// id of its lease, and when that ends. No lease ends before first or after last,
// so the log is read only when one may have ended.

const (
	permitSize = 12

	// PermitWait is how long a caller who found no permit is told to wait.
	PermitWait = time.Second
)

func readPermit(entry []byte) (id uint64, end int64) {
	return binary.LittleEndian.Uint64(entry) & protocol.MaxLease, int64(binary.LittleEndian.Uint64(entry[4:]) >> 16)
}

// hold adds a permit.
func (w *window) hold(id uint64, end int64) {
	if w.used == 0 {
		w.first = end
	}
	w.used, w.first, w.last = w.used+1, min(w.first, end), max(w.last, end)
	w.log = binary.LittleEndian.AppendUint64(w.log, id|uint64(end)<<48)
	w.log = binary.LittleEndian.AppendUint32(w.log, uint32(end>>16))
}

// rewrite gives each permit the end that newEnd returns, and drops those that end by now.
func (w *window) rewrite(now int64, newEnd func(id uint64, end int64) int64) {
	old := w.log
	w.clear() // the new log overwrites the old, and never gets ahead of it
	for entry := range slices.Chunk(old, permitSize) {
		id, end := readPermit(entry)
		end = newEnd(id, end)
		if end > now && end <= Latest {
			w.hold(id, end)
		}
	}
}

func (w *window) dropEndedPermits(now int64) {
	w.rewrite(now, func(_ uint64, end int64) int64 { return end })
}

// renew returns the leases that hold no permit, and found no room.
func (r *Record) renew(l *protocol.Limit, leases []uint64) (lost []uint64) {
	w, renewed := r.window(l), r.now+l.Window.Milliseconds()
	found := make(map[uint64]bool, len(leases))
	for _, id := range leases {
		found[id] = false
	}
	w.rewrite(r.now, func(id uint64, end int64) int64 {
		if _, named := found[id]; !named {
			return end
		}
		found[id] = true
		return max(end, renewed)
	})
	for _, id := range leases {
		switch {
		case found[id]:
		case w.used < r.count(l):
			w.hold(id, renewed)
		default:
			lost = append(lost, id)
		}
	}
	return lost
}

// release leaves first and last, which need only be bounds.
func (w *window) release(leases []uint64) {
	kept := w.log[:0]
	for entry := range slices.Chunk(w.log, permitSize) {
		if id, _ := readPermit(entry); !slices.Contains(leases, id) {
			kept = append(kept, entry...)
		}
	}
	w.log, w.used = kept, int64(len(kept)/permitSize)
	if w.used == 0 {
		w.clear()
	}
}

// permits lists the record's permits.
func (r *Record) permits() (permits []protocol.Permit) {
	for entry := range slices.Chunk(r.window(&protocol.Limit{Algorithm: protocol.InFlight}).log, permitSize) {
		id, end := readPermit(entry)
		permits = append(permits, protocol.Permit{Lease: id, Ends: end})
	}
	return permits
}

// PermitUsage returns the state of an InFlight limit, for a request that may need a permit.
func PermitUsage(capacity, used int64, needed bool) protocol.Usage {
	u := protocol.Usage{InFlight: true, Capacity: capacity, Used: used}
	switch {
	case !needed || used < capacity:
	case capacity == 0:
		u.Wait = protocol.Forever
	default:
		u.Wait = PermitWait
	}
	return u
}

// InFlightAmong returns the position of the limit in flight, or -1.
func InFlightAmong(limits []protocol.Limit) int {
	for i := range limits {
		if limits[i].Algorithm == protocol.InFlight {
			return i
		}
	}
	return -1
}
