package algo_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

func at(now int64) algo.Clock { return algo.Clock{Now: now, Wall: now} }

// Redis rounds an allocation up to a size class, and adds about 100 bytes to it.
func TestSizeIsBoundedAtAnyLimit(t *testing.T) {
	for name, req := range map[string]protocol.Request{
		"a large limit":     {Op: protocol.Take, Cost: 1, Limits: []protocol.Limit{{Count: 1_000_000, Window: time.Hour}}},
		"the largest limit": {Op: protocol.Take, Cost: protocol.MaxCount / 2000, Limits: []protocol.Limit{{Count: protocol.MaxCount, Window: protocol.MaxDuration}}},
		"a growing debt":    {Op: protocol.Charge, Cost: 1_000_000, Limits: []protocol.Limit{{Count: 10, Window: 24 * time.Hour}}},
	} {
		var r algo.Record
		var data []byte
		for i := range int64(6000) {
			require.NoError(t, r.Load(data, at(2e12+i*req.Limits[0].Window.Milliseconds()/2000), 1))
			r.Apply(&req, new(protocol.Result))
			data = r.Append(nil)
			require.Len(t, data, r.Size())
			require.LessOrEqual(t, len(data), 3500, name)
		}
	}
}

func TestSlackHoldsTimeStill(t *testing.T) {
	req := protocol.Request{Op: protocol.Take, Cost: 1, Limits: []protocol.Limit{{Count: 1, Window: time.Minute}}}
	var r algo.Record
	var res protocol.Result
	require.NoError(t, r.Load(nil, at(100_000), 1))
	r.Apply(&req, &res)

	require.NoError(t, r.Load(r.Append(nil), algo.Clock{Now: 70_000, Wall: 70_000, Slack: algo.Never}, 2))
	r.Apply(&req, &res)
	assert.Equal(t, 90*time.Second, res.Wait(), "on the clock that is behind")
	assert.False(t, r.Changed(), "no stamp moves")
}

// Whatever bytes are found, nothing panics, and what is written back is a record.
func FuzzRecord(f *testing.F) {
	for _, r := range formattest.AllRecords(f) {
		f.Add(r.Data, uint32(r.At-2e12), uint16(1), uint16(20_000))
	}
	limits := []protocol.Limit{
		{Count: 300, Window: time.Minute}, {Algorithm: protocol.Fixed, Count: 3, Window: time.Minute},
		{Algorithm: protocol.Aligned, Count: 9, Window: 24 * time.Hour}, {Algorithm: protocol.Bucket, Count: 10, Window: time.Second, Burst: 4},
		{Algorithm: protocol.Calendar, Count: 100, Window: protocol.Month},
	}
	f.Fuzz(func(t *testing.T, data []byte, elapsed uint32, cost, charged uint16) {
		var r algo.Record
		now := 2e12 + int64(elapsed)
		if err := r.Load(data, at(now), 1); err != nil {
			require.ErrorIs(t, err, store.ErrNewerFormat)
			return
		}
		for _, op := range []protocol.Op{protocol.Take, protocol.Charge, protocol.Peek} {
			var res protocol.Result
			r.Apply(&protocol.Request{
				Op: op, Cost: int64(cost) + 1, Limits: limits, Period: time.Minute, Penalties: []protocol.Penalty{{Strikes: 1, Duration: time.Hour, Share: 0.5}},
				Refund: int64(cost), Receipt: protocol.Receipt{Record: 0x01020304, At: 2e12 + int64(charged), Cost: int64(cost)},
			}, &res)
			require.False(t, res.Repaired && op != protocol.Take, "a record that was just written is garbage")
			for _, u := range res.Usage {
				require.True(t, u.Used >= 0 && u.Wait >= 0 && u.Reset >= 0, "%+v", u)
			}
			require.NoError(t, r.Load(r.Append(nil), at(now), 1))
		}
	})
}
