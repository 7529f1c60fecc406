package algo

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

var planLimits = []protocol.Limit{
	{Algorithm: protocol.Calendar, Window: protocol.Month, Count: 1000}, {Algorithm: protocol.Calendar, Window: protocol.Day, Count: 500},
}

// A stored is a record in a store, and that store's clock.
type stored struct {
	data []byte
	now  int64
}

func (s *stored) do(t *testing.T, req protocol.Request) (res protocol.Result) {
	var r Record
	require.NoError(t, r.Load(s.data, Clock{Now: s.now, Wall: s.now}, 7))
	req.Limits, req.History, req.Detail = planLimits, true, protocol.Exact
	r.Apply(&req, &res)
	s.data = r.Append(nil)
	return res
}

func TestCopiesInAnyOrderGiveTheLatest(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 31))
		s := stored{now: time.Date(2027, 1, 10, 23, 59, 59, 900e6, time.UTC).UnixMilli()}
		var copies []*protocol.Copy
		var receipt protocol.Receipt
		for range 30 {
			s.now += rng.Int64N(10)
			ops := []protocol.Op{protocol.Take, protocol.Take, protocol.Charge, protocol.Grant, protocol.Regrant, protocol.Ban, protocol.Unban, protocol.Boost, protocol.Reset}
			req := protocol.Request{Op: ops[rng.IntN(len(ops))], Cost: 1 + rng.Int64N(3), Duration: time.Duration(rng.IntN(3)) * time.Hour, Factor: 2}
			switch req.Op {
			case protocol.Charge:
				req.Cost, req.Refund, req.Receipt, receipt = 0, receipt.Cost, receipt, protocol.Receipt{}
			case protocol.Regrant:
				req.Cost, req.Granted = rng.Int64N(3), s.do(t, protocol.Request{Op: protocol.Peek}).Usage[0].Granted
			}
			res := s.do(t, req)
			if req.Op == protocol.Take {
				receipt = res.Receipt
			}
			for _, earlier := range copies {
				require.Equal(t, NoGap, GapBetween(earlier, res.Copy), "seed %d: a change is taken for a loss", seed)
			}
			copies = append(copies, res.Copy)
		}

		want := s.do(t, protocol.Request{Op: protocol.Peek})
		s.data = [...][]byte{nil, copies[rng.IntN(len(copies))].Data}[seed%2]
		for range 2 {
			for _, i := range rng.Perm(len(copies)) {
				s.do(t, protocol.Request{Op: protocol.Restore, Known: copies[i].Data})
			}
			got := s.do(t, protocol.Request{Op: protocol.Peek})
			require.Equal(t, want.Usage, got.Usage, "seed %d", seed)
			require.Equal(t, want.Standing, got.Standing, "seed %d", seed)
		}
	}
}

// Later releases have to understand these windows, which docs/format.md describes.
func TestHistoryAsItIsStored(t *testing.T) {
	s := stored{now: time.Date(2027, 1, 10, 12, 0, 0, 0, time.UTC).UnixMilli()}
	s.do(t, protocol.Request{Op: protocol.Reset})
	receipt := s.do(t, protocol.Request{Op: protocol.Take, Cost: 9}).Receipt
	s.do(t, protocol.Request{Op: protocol.Charge, Refund: 4, Receipt: receipt})
	s.do(t, protocol.Request{Op: protocol.Regrant})
	s.do(t, protocol.Request{Op: protocol.Boost})

	var r Record
	require.NoError(t, r.decode(s.data))
	var got [][4]int64
	for _, w := range r.windows {
		got = append(got, [4]int64{int64(w.algorithm), w.size, w.used, w.ends()})
	}
	const hour, day = 3_600_000, 86_400_000
	midnight, endOfMonth := s.now+12*hour, s.now+12*hour+21*day
	assert.ElementsMatch(t, [][4]int64{
		{1, 1 << 39, s.now, s.now + hour}, {1, 1<<39 + 1, s.now, s.now + hour}, {1, 1<<39 + 2, s.now, endOfMonth}, {1, 1<<39 + 3, s.now, endOfMonth},
		{4, day, 5, midnight}, {4, day + 1, 4, midnight}, {4, 31 * day, 5, endOfMonth}, {4, 31*day + 1, 4, endOfMonth},
	}, got)
}
