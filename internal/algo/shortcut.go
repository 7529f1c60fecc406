package algo

import (
	"encoding/binary"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Most records have one sliding window and no standing. This file reads and
// writes those in place, for the memory store and for the replies of Redis.

// HeadSize is the length of such a record, up to its log.
const HeadSize = headerSize + windowSize

type head [HeadSize]byte

// Where a head's fields start.
const (
	atVersion = 2
	atID      = 3
	atNow     = 7
	atUnusual = 13 // the offset, and whether there is a standing
	atShape   = 20 // the algorithm and the size
	atUsed    = 26
	atFirst   = 33
	atLast    = 39
	atTail    = 45
	atPrev    = 52
	atEntries = 58
	atLog     = 60
)

func (h *head) id() uint64 { return uint64(binary.LittleEndian.Uint32(h[atID:])) }

func (h *head) get(at, size int) int64 {
	return int64(binary.LittleEndian.Uint64(h[at+size-8:]) >> (64 - 8*size))
}

func (h *head) setTime(at int, v int64) {
	binary.LittleEndian.PutUint32(h[at:], uint32(v))
	binary.LittleEndian.PutUint16(h[at+4:], uint16(v>>32))
}

func (h *head) setUnits(at int, v int64) {
	h.setTime(at, v)
	h[at+6] = byte(v >> 48)
}

// Admit is Load, Apply and Append for a Take that passes one sliding limit
// with room to spare, when no hit has expired. Otherwise it reports false, and
// changes nothing. It trusts data to be what Append wrote.
func Admit(data []byte, c Clock, req *protocol.Request, res *protocol.Result) ([]byte, bool) {
	if req.Op != protocol.Take || req.Refund > 0 || req.Detail == protocol.Exact || len(req.Limits) != 1 || len(data) < len(head{}) {
		return nil, false
	}
	l, h := &req.Limits[0], (*head)(data)
	w := window{
		size: l.Window.Milliseconds(), used: h.get(atUsed, 7) + req.Cost, first: h.get(atFirst, 6), last: h.get(atLast, 6),
		tail: h.get(atTail, 7), prev: h.get(atPrev, 6), entries: h.get(atEntries, 2), log: data[len(h):],
	}
	if l.Algorithm != protocol.Sliding || h[atVersion] != format1 || h.get(atUnusual, 7) != 0 || h.get(atShape, 6) != w.size<<8 || h.get(atLog, 2) != int64(len(w.log)) ||
		h.get(atNow, 6) > c.Now || w.first+w.size <= c.Now || w.used+req.Cost > l.Count || cap(data)-len(data) < maxEntrySize {
		return nil, false
	}
	w.hit(c.Now, req.Cost, l.Count) // its log grows within data's capacity

	h.setTime(atNow, c.Now)
	h.setUnits(atUsed, w.used)
	h.setTime(atFirst, w.first)
	h.setTime(atLast, w.last)
	h.setUnits(atTail, w.tail)
	h.setTime(atPrev, w.prev)
	binary.LittleEndian.PutUint16(h[atEntries:], uint16(w.entries))
	binary.LittleEndian.PutUint16(h[atLog:], uint16(len(w.log)))

	Admitted(data, c.Wall-c.Now, req, res)
	return data[:len(h)+len(w.log)], true
}

var oneUnit = appendEntry(nil, 0, 1)

// Admitted sets the result of a Take that has passed with room to spare, from the head of the record that
// it left. The store's wall clock is so many milliseconds ahead of the one that the record is on.
func Admitted(data []byte, wallAhead int64, req *protocol.Request, res *protocol.Result) {
	l, h := &req.Limits[0], (*head)(data)
	now := h.get(atNow, 6)
	res.Now, res.Allowed = time.UnixMilli(now+wallAhead), true
	res.Usage = []protocol.Usage{{Capacity: l.Count, Used: h.get(atUsed, 7), Reset: Duration(h.get(atFirst, 6)-now) + l.Window}}
	res.Receipt = protocol.Receipt{Record: h.id(), At: now, Cost: req.Cost}
	if req.Detail == protocol.NoCopy {
		return
	}
	// Without the log, all that is known of the oldest hit is that it has a unit.
	w := window{size: l.Window.Milliseconds(), used: h.get(atUsed, 7), first: h.get(atFirst, 6), last: now}
	w.tail = w.used
	if w.first < now {
		w.log, w.entries, w.prev, w.tail = oneUnit, 1, w.first, w.used-1
	}
	r := Record{id: uint32(h.id()), now: now, wall: now + wallAhead, windows: []window{w}}
	res.Copy = r.copy(true)
}
