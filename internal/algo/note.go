package algo

import "github.com/ratelimit/ratelimit/internal/protocol"

// A note is stored as the log of a sliding window with one hit, in a record that has nothing else. That log is not read before the hit expires.

func (r *Record) post(note []byte, life int64) {
	r.windows = r.windows[:0]
	w := r.ofShape(Shape{Algorithm: protocol.Sliding, Size: life})
	w.used, w.first, w.last, w.tail, w.prev, w.log = 1, r.now, r.now, 1, r.now, append(w.log, note...)
}

// NoteIn returns the note in an exact copy, or nil.
func NoteIn(c *protocol.Copy) []byte {
	var r Record
	r.Recall(c, 0)
	if len(r.windows) == 0 {
		return nil
	}
	return r.windows[0].log
}
