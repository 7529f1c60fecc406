package algo

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// The formats, which docs/format.md lays out. Integers are unsigned and little-endian.
const (
	magic = "\xa7R"

	// A record is written in the earliest format that can hold it, so that older releases can read most.
	format1 = 1
	format2 = 2 // has calendars and permits
	format3 = 3 // also has adjustments

	headerSize      = 20
	standingSize    = 32
	adjustmentsSize = 15
	windowSize      = 42
)

var errGarbage = errors.New("not a record")

// fields is a run of packed integers, with room to access any of them as 8 bytes.
type fields [windowSize + 8]byte

func (f *fields) get(at, size int) int64 {
	return int64(binary.LittleEndian.Uint64(f[at:]) & (1<<(8*size) - 1))
}

// put overwrites what follows the field, so fields are put in order.
func (f *fields) put(at int, v int64) { binary.LittleEndian.PutUint64(f[at:], uint64(v)) }

func flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// Size returns the length of the encoded record.
func (r *Record) Size() int {
	size := headerSize
	if r.standing.ends() > 0 {
		size += standingSize
	}
	if r.adjustments.ends() > 0 {
		size += adjustmentsSize
	}
	for i := range r.windows {
		if w := &r.windows[i]; w.inUse() {
			size += windowSize + len(w.log)
		}
	}
	return size
}

// Append appends the encoded record to b.
func (r *Record) Append(b []byte) []byte {
	b = slices.Grow(b, r.Size())
	s := &r.standing
	f := fields{magic[0], magic[1], r.format()}
	f.put(3, int64(r.id))
	f.put(7, r.now)
	f.put(13, r.offset)
	f.put(19, flag(s.ends() > 0))
	b = append(b, f[:headerSize]...)

	if s.ends() > 0 {
		f.put(0, s.strikes)
		f.put(4, s.nextStrike)
		f.put(10, s.streakEnd)
		f.put(16, s.banEnd)
		f.put(22, flag(s.block))
		f.put(23, s.demotionEnd)
		f.put(29, s.share)
		b = append(b, f[:standingSize]...)
	}
	if a := &r.adjustments; a.ends() > 0 {
		f.put(0, a.boostEnd)
		f.put(6, a.boost)
		f.put(9, a.pauseEnd)
		b = append(b, f[:adjustmentsSize]...)
	}
	for i := range r.windows {
		w := &r.windows[i]
		if !w.inUse() {
			continue
		}
		f.put(0, int64(w.algorithm))
		f.put(1, w.size)
		f.put(6, w.used)
		f.put(13, w.first)
		f.put(19, w.last)
		f.put(25, w.tail)
		if w.algorithm == protocol.Calendar {
			f.put(32, w.prev-r.now+r.wallNow())
		} else {
			f.put(32, w.prev)
		}
		f.put(38, w.entries)
		f.put(40, int64(len(w.log)))
		if w.algorithm == protocol.InFlight {
			f.put(40, 0) // its log may be too long for the field, and follows from used
		}
		b = append(append(b, f[:windowSize]...), w.log...)
	}
	return b
}

// format returns the earliest format that can hold the record.
func (r *Record) format() byte {
	if r.adjustments.ends() > 0 {
		return format3
	}
	for i := range r.windows {
		if w := &r.windows[i]; w.algorithm >= protocol.Calendar && w.inUse() {
			return format2
		}
	}
	return format1
}

func (r *Record) decode(data []byte) error {
	switch {
	case len(data) < 3 || string(data[:2]) != magic || data[2] < format1:
		return errGarbage
	case data[2] > format3:
		return store.ErrNewerFormat
	case r.decodeFields(data) == nil && r.format() == data[2]:
		return nil
	case data[2] == format1:
		return errGarbage
	}
	return store.ErrNewerFormat // which leaves later releases room to add to formats 2 and 3
}

func (r *Record) decodeFields(data []byte) error {
	if len(data) < headerSize {
		return errGarbage
	}
	var f fields
	data = data[copy(f[:headerSize], data):]
	format := f[2]
	r.id, r.now, r.offset = uint32(f.get(3, 4)), f.get(7, 6), f.get(13, 6)
	if r.now > Latest || r.offset > r.now {
		return errGarbage
	}

	if f[19] != 0 {
		if len(data) < standingSize {
			return errGarbage
		}
		data = data[copy(f[:standingSize], data):]
		s := &r.standing
		s.strikes, s.nextStrike, s.streakEnd = f.get(0, 4), f.get(4, 6), f.get(10, 6)
		s.banEnd, s.block = f.get(16, 6), f[22] != 0
		s.demotionEnd, s.share = f.get(23, 6), f.get(29, 3)
		if s.nextStrike > s.streakEnd || s.share >= Whole || (s.demotionEnd > 0 && s.share == 0) {
			return errGarbage
		}
	}
	if format == format3 {
		if len(data) < adjustmentsSize {
			return errGarbage
		}
		data = data[copy(f[:adjustmentsSize], data):]
		a := &r.adjustments
		a.boostEnd, a.boost, a.pauseEnd = f.get(0, 6), f.get(6, 3), f.get(9, 6)
		if a.ends() > Latest || (a.boostEnd > 0) != (a.boost > Unboosted) || a.boost > protocol.MaxFactor*Unboosted {
			return errGarbage
		}
	}
	for len(data) > 0 {
		if len(data) < windowSize {
			return errGarbage
		}
		data = data[copy(f[:windowSize], data):]
		w := r.grow()
		w.algorithm, w.size, w.used = protocol.Algorithm(f[0]), f.get(1, 5), f.get(6, 7)
		w.first, w.last, w.tail = f.get(13, 6), f.get(19, 6), f.get(25, 7)
		w.prev, w.entries = f.get(32, 6), f.get(38, 2)
		n := int(f.get(40, 2))
		if !w.plausible(r.now, n) {
			return errGarbage
		}
		if w.algorithm == protocol.InFlight {
			n = int(w.used) * permitSize
		}
		if n > len(data) {
			return errGarbage
		}
		w.log, data = append(w.log, data[:n]...), data[n:]
	}
	return nil
}

// Latest is a time that no clock reaches: the year 3084.
const Latest = 1 << 45

// plausible reports whether the algorithm could have written w at now, with n bytes of log.
func (w *window) plausible(now int64, n int) bool {
	if w.algorithm == protocol.Calendar {
		return w.size > 0 && w.inUse() && w.used <= MaxUsed && w.tail <= protocol.MaxCount && w.prev <= Latest && n == 0
	}
	if w.algorithm == protocol.InFlight {
		return w.size == 0 && w.used > 0 && w.used <= protocol.MaxPermits && w.last <= Latest && n == 0
	}
	if w.size == 0 || w.used == 0 || w.used > MaxUsed || w.last > now {
		return false
	}
	switch {
	case w.algorithm != protocol.Sliding:
		return w.algorithm <= protocol.Bucket && n == 0 && (w.algorithm != protocol.Bucket || w.tail > 0)
	case n == 0:
		return w.first == w.last && w.tail == w.used
	default:
		return w.first <= w.prev && w.prev <= w.last && w.tail <= w.used
	}
}
