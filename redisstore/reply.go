package redisstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/batch"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The reply is each record as the script found it, and an ending with the time
// and how many requests it admitted. The same requests are then applied to those
// records here, which gives their results without costing Redis anything.
//
// It is a list, or for one key a single string. For a lone Take that the short
// cut has admitted with room to spare, it is only the head of the new record.

const endingSize = 8

var errReply = errors.New("unexpected reply to the script")

// An offCalendar says that the server's clock was too far from the time that
// calendar limits assumed, and that nothing was changed.
type offCalendar struct{ serverTime time.Time }

func (e offCalendar) Error() string {
	return "the server's clock, at " + e.serverTime.UTC().Format(time.RFC3339) + ", is far from this instance's"
}

// A replay is the records of one reply. Its buffers are reused.
type replay struct {
	records []algo.Record
	errs    []error
	data    []byte
}

var replays = sync.Pool{New: func() any { return new(replay) }}

// readReply gives each of the payload's calls its result.
func (p *payload) readReply(reply any) error {
	var found []any
	var ending string
	switch reply := reply.(type) {
	case int64:
		return fault.NotApplied(offCalendar{time.UnixMilli(reply)})
	case string:
		if len(reply) == algo.HeadSize && len(p.parts) == 1 && p.uniform != nil {
			readHead(reply, p.calls[0])
			return nil
		}
		size := max(len(reply)-endingSize, 0)
		found, ending = []any{nil}, reply[size:]
		if size > 0 {
			found[0] = reply[:size]
		}
	case []any:
		if len(reply) > 0 {
			found = reply[:len(reply)-1]
			ending, _ = reply[len(found)].(string)
		}
	}
	if len(found) != p.keys || len(ending) != endingSize {
		return errReply
	}
	figures := binary.LittleEndian.Uint64([]byte(ending))
	now, admittedThere := int64(figures&(1<<48-1)), int64(figures>>48)

	r := replays.Get().(*replay)
	defer replays.Put(r)
	r.load(found, algo.Clock{Now: now, Wall: now}, p.fresh)

	var admitted int64
	parts := p.parts
	for _, c := range p.calls {
		own := parts[:parts[0].more+1]
		parts = parts[len(own):]
		if c.Err = r.apply(c, own); c.Err == nil && c.Result.Allowed && own[0].Op == protocol.Take {
			admitted++
		}
	}
	// A server whose Lua works otherwise must not have requests admitted that it did not count.
	if admittedThere != admitted {
		return errReply
	}
	return nil
}

// readHead gives c, which is a lone Take or a TakeAll of one, the result that the head of its record shows.
func readHead(head string, c *batch.Call) {
	if !isGroup(c) {
		algo.Admitted([]byte(head), 0, &c.Request, &c.Result)
		return
	}
	members := make([]protocol.Result, 1)
	algo.Admitted([]byte(head), 0, &c.Request.Members[0], &members[0])
	c.Result = protocol.Result{Now: members[0].Now, Allowed: true, Members: members}
}

func (r *replay) load(found []any, clock algo.Clock, fresh uint32) {
	r.records, r.errs = slices.Grow(r.records[:0], len(found))[:len(found)], r.errs[:0]
	for i, value := range found {
		stored, exists := value.(string)
		if exists {
			stored = cmp.Or(stored, "an empty value is garbage too")
		}
		r.data = append(r.data[:0], stored...)
		r.errs = append(r.errs, r.records[i].Load(r.data, clock, fresh))
	}
}

// apply sets the result of c, which consists of parts.
func (r *replay) apply(c *batch.Call, parts []part) error {
	records := make([]*algo.Record, 0, protocol.MaxMembers)
	for i := range parts {
		if err := r.errs[parts[i].key]; err != nil {
			return err
		}
		records = append(records, &r.records[parts[i].key])
	}
	switch {
	case !isGroup(c):
		records[0].Apply(&c.Request, &c.Result)
	case c.Request.Op == protocol.TakeAll: // and has not been disarmed
		algo.TakeAll(records, c.Request.Members, &c.Result)
	}
	return nil
}
