package redisstore

import (
	"encoding/binary"
	"slices"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/calendar"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The script takes each record's name once, as KEYS, and one argument of
// packed little-endian integers. Redis would spend more on converting many
// small arguments than on the decisions. That argument holds, in order:
//
//   - an id for new records, the time that any calendar limits assume, and where the steps start
//   - for a uniform call, what its requests have in common (uniform.go)
//   - each policy once
//   - the steps, which name a key by its number and a policy by its position

const (
	// opRefund is a step of its own, ahead of the rest of its request.
	opRefund protocol.Op = 255

	// noRecord is the id in a receipt that matches no record.
	noRecord = 1 << 32

	headerSize, stepSize, leaseSize, limitSize, periodsSize = 13, 23, 6, 20, 24

	// maxClockGap, in milliseconds, is less than any calendar period, so a server
	// that is no further from the time assumed is in one of the three that it is sent.
	maxClockGap = 12 * 60 * 60 * 1000
)

// A step is one change to one record.
type step struct {
	op     protocol.Op
	more   int // members of the same TakeAll that follow
	times  int // how many equal Takes it stands for; for any other step, 1 if the record is to keep its history
	key    int
	policy span
	amount int64 // the cost, the refund or the duration
	extra  int64 // a Take's lease, or else the number of bytes that follow the step
}

// A span is where a policy's limits are in the argument. Its penalties follow them.
type span struct{ at, size int }

func appendInt(b []byte, size int, v int64) []byte {
	return binary.LittleEndian.AppendUint64(b, uint64(v))[:len(b)+size]
}

func (s step) append(b []byte) []byte {
	b = appendInt(append(b, byte(s.op), byte(s.more), byte(s.times)), 2, int64(s.key)+1)
	b = appendInt(appendInt(b, 3, int64(s.policy.at)+1), 2, int64(s.policy.size))
	return appendInt(appendInt(b, 7, s.amount), 6, s.extra)
}

// pack returns the argument for parts. Redis's clock is thought to show now.
func pack(parts, uniform []part, fresh uint32, now func() int64) []byte {
	b := appendUniform(make([]byte, headerSize, 96+24*len(parts)), uniform, parts)
	var assumed int64
	var distinct []*part // those whose policy has been appended
	for i := range parts {
		p := &parts[i]
		if j := slices.IndexFunc(distinct, func(other *part) bool { return algo.SamePolicy(other.Request, p.Request) }); j >= 0 {
			p.policy = distinct[j].policy
			continue
		}
		if assumed == 0 && slices.ContainsFunc(p.Limits, func(l protocol.Limit) bool { return l.Algorithm == protocol.Calendar }) {
			assumed = now()
		}
		at := len(b)
		b = appendLimits(b, p.Limits, assumed)
		p.policy, distinct = span{at, len(b) - at}, append(distinct, p)
		b = appendPenalties(b, p.Request)
	}
	var header [headerSize + 8]byte
	copy(b, appendInt(appendInt(appendInt(header[:0], 4, int64(fresh)), 6, assumed), 3, int64(len(b))+1))

	for len(parts) > 0 {
		together := parts[:parts[0].more+1]
		for i := range together {
			b = appendRefund(b, &together[i])
		}
		times := equalTakes(parts, len(together))
		for i := range together {
			b = appendRequest(b, &together[i], times)
		}
		parts = parts[len(together)*times:]
	}
	return b
}

// equalTakes returns how many of the first requests, each of so many parts, can share their steps. That is at least 1.
func equalTakes(parts []part, members int) int {
	for i := range parts {
		p, first := &parts[i], &parts[i%members]
		plain := p.Op == protocol.Take && p.Refund == 0 && p.Lease == 0
		if !plain || p.more != first.more || p.key != first.key || p.policy != first.policy || p.Cost != first.Cost {
			return max(i/members, 1)
		}
	}
	return len(parts) / members
}

func appendRefund(b []byte, p *part) []byte {
	if p.Refund <= 0 {
		return b
	}
	b = step{op: opRefund, times: historyFlag(p), key: p.key, policy: p.policy, amount: p.Refund, extra: 5 + 6 + 7}.append(b)
	return appendInt(appendInt(appendInt(b, 5, int64(min(p.Receipt.Record, noRecord))), 6, p.Receipt.At), 7, p.Receipt.Cost)
}

func appendRequest(b []byte, p *part, times int) []byte {
	s := step{op: p.Op, more: p.more, times: times, key: p.key, policy: p.policy, amount: p.Cost}
	if p.Op != protocol.Take {
		s.times = historyFlag(p)
	}
	switch {
	case p.Op == protocol.Take:
		s.extra = int64(p.Lease)
	case p.Op == protocol.Charge && p.Cost == 0 && p.Refund > 0:
		return b
	case p.Op == protocol.Charge && p.Cost == 0:
		s.op = protocol.Peek
	case p.Op == protocol.Ban || p.Op == protocol.Pause:
		s.amount = algo.Millis(p.Duration)
	case p.Op == protocol.Boost:
		s.amount, s.extra = algo.Millis(p.Duration), 3
		return appendInt(s.append(b), 3, algo.Thousandths(p.Factor))
	case p.Op == protocol.Regrant:
		s.extra = 7
		return appendInt(s.append(b), 7, p.Granted)
	case p.Op == protocol.Restore || p.Op == protocol.Post:
		s.amount, s.extra = p.Duration.Milliseconds(), int64(len(p.Known))
		return append(s.append(b), p.Known...)
	case p.Op == protocol.Renew || p.Op == protocol.Release:
		s.extra = int64(leaseSize * len(p.Leases))
		b = s.append(b)
		for _, id := range p.Leases {
			b = appendInt(b, leaseSize, int64(id))
		}
		return b
	}
	return s.append(b)
}

func historyFlag(p *part) int {
	if p.History {
		return 1
	}
	return 0
}

func appendLimits(b []byte, limits []protocol.Limit, now int64) []byte {
	for i := range limits {
		l := &limits[i]
		size, capacity := l.Window.Milliseconds(), algo.Capacity(l)
		if l.Algorithm == protocol.InFlight { // whose window has no size, and whose capacity is its count
			size, capacity = 0, size
		}
		b = appendInt(append(b, byte(l.Algorithm)), 5, size)
		b = appendInt(appendInt(b, 7, l.Count), 7, capacity)
		if l.Algorithm == protocol.Calendar {
			b = appendPeriods(b, l, now)
		}
	}
	return b
}

func appendPenalties(b []byte, req *protocol.Request) []byte {
	b = appendInt(append(b, byte(len(req.Penalties))), 6, req.Period.Milliseconds())
	for _, p := range req.Penalties {
		b = appendInt(b, 4, min(int64(p.Strikes), 1<<32-1))
		b = appendInt(appendInt(b, 6, algo.Millis(p.Duration)), 3, algo.Millionths(p.Share))
	}
	return b
}

// appendPeriods appends the end of the period that holds now, and of one on either side.
func appendPeriods(b []byte, l *protocol.Limit, now int64) []byte {
	start, end := calendar.Period(l, now)
	_, after := calendar.Period(l, end)
	for _, v := range [...]int64{algo.ShapeOf(l).Start, start, end, after} {
		b = appendInt(b, 6, v)
	}
	return b
}
