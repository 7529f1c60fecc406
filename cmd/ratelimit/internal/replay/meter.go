package replay

import (
	"bytes"
	"encoding/binary"
)

// exactHits is up to how many of a key's hits in a window are kept apart. Beyond it, those in the same 1/256 of
// the window are merged, as the limiter merges them. That bounds a meter, and can only overstate a peak.
const exactHits = 256

// A meter finds the most requests that each key made in any span of one length, whether they passed or not.
// Its times are in Unix milliseconds, and never go back.
type meter struct {
	window int64
	gauges Column[gauge]

	// The queue has the hits of the span that ends now, oldest first. Each is two
	// varints: its time less that of the hit before, and its key.
	queue           bytes.Buffer
	lastOut, lastIn int64

	merged map[ID][]hits // what a key has beyond exactHits, oldest first
}

type gauge struct{ inWindow, peak uint32 }

type hits struct {
	latest int64
	count  uint32
}

func newMeter(window int64) *meter { return &meter{window: window, merged: map[ID][]hits{}} }

func (m *meter) add(id ID, now int64) {
	m.expire(now)
	g, merged := m.gauges.At(id), m.merged[id]
	hadMerged := merged != nil
	for len(merged) > 0 && merged[0].latest <= now-m.window {
		g.inWindow, merged = g.inWindow-merged[0].count, merged[1:]
	}
	switch last, slot := len(merged)-1, max(m.window/exactHits, 1); {
	case g.inWindow < exactHits:
		m.queue.Write(binary.AppendUvarint(binary.AppendUvarint(m.queue.AvailableBuffer(), uint64(now-m.lastIn)), uint64(id)))
		m.lastIn = now
	case last >= 0 && merged[last].latest/slot == now/slot:
		merged[last] = hits{now, merged[last].count + 1}
	default:
		merged = append(merged, hits{now, 1})
	}
	if len(merged) > 0 {
		m.merged[id] = merged
	} else if hadMerged {
		delete(m.merged, id)
	}
	g.inWindow++
	g.peak = max(g.peak, g.inWindow)
}

func (m *meter) expire(now int64) {
	for m.queue.Len() > 0 {
		gap, gapSize := binary.Uvarint(m.queue.Bytes())
		if m.lastOut+int64(gap) > now-m.window {
			return
		}
		id, idSize := binary.Uvarint(m.queue.Bytes()[gapSize:])
		m.queue.Next(gapSize + idSize)
		m.lastOut += int64(gap)
		m.gauges.At(ID(id)).inWindow--
	}
}
