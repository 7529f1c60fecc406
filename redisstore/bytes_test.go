package redisstore

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
)

func oneOf[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func randomLimits(rng *rand.Rand) (limits []protocol.Limit) {
	for _, l := range []protocol.Limit{
		{Window: time.Second}, {Window: time.Minute}, {Algorithm: protocol.Fixed, Window: 3 * time.Second},
		{Algorithm: protocol.Aligned, Window: 2 * time.Second}, {Algorithm: protocol.Bucket, Window: time.Second, Burst: 20},
		{Algorithm: protocol.Calendar, Window: protocol.Day, Start: protocol.Start{Zone: oneOf(rng, "", "Etc/UTC", "Asia/Kolkata", "Asia/Calcutta")}},
		{Algorithm: protocol.Calendar, Window: protocol.Month}, {Algorithm: protocol.InFlight, Window: 2 * time.Second},
	} {
		if l.Count = oneOf[int64](rng, 3, 40, 300, 20_000); rng.IntN(3) == 0 {
			limits = append(limits, l)
		}
	}
	if limits == nil {
		return randomLimits(rng)
	}
	return limits
}

// partsOf cuts a record, as docs/format.md describes it, into its head and its windows, whose order has no meaning.
func partsOf(record []byte) [][]byte {
	const header, standing, adjustments, window, permit = 20, 32, 15, 42, 12
	size := header + standing*int(record[header-1])
	if record[2] == 3 {
		size += adjustments
	}
	parts := [][]byte{record[:size]}
	for record = record[size:]; len(record) > 0; record = record[size:] {
		size = window + int(binary.LittleEndian.Uint16(record[40:]))
		if protocol.Algorithm(record[0]) == protocol.InFlight {
			size = window + permit*int(binary.LittleEndian.Uint16(record[6:]))
		}
		parts = append(parts, record[:size])
	}
	return parts
}

// The results are worked out in Go from the record as it was, so only this shows at once that the script writes what Go would.
func TestScriptWritesWhatGoWould(t *testing.T) {
	t.Parallel()
	writesWhatGoWould(t, testserver.Redis(t).Addr, 40)
}

func writesWhatGoWould(t *testing.T, addr string, seeds uint64) {
	now := time.Now().Truncate(time.Millisecond)
	st, client := openAt(t, addr, func() time.Time { return now }), connect(t, redis.Options{Addr: addr})
	for seed := range seeds {
		rng := rand.New(rand.NewPCG(seed, 9))
		key, limits := protocol.Key{Rule: "bytes", ID: strconv.FormatUint(seed, 10)}, randomLimits(rng)
		simple := seed%2 == 1 && seed < 24 // mostly for the short cut
		if simple {
			limits = []protocol.Limit{{Count: oneOf[int64](rng, 3, 40, 300, 20_000), Window: time.Second}}
		}
		var receipt protocol.Receipt
		var earlier [][]byte // states of the record
		for i := range uint64(300) {
			if now = now.Add(time.Duration(oneOf(rng, 0, 1, 3, 30, 200, -40*int(1-seed%2))) * time.Millisecond); !simple && rng.IntN(40) == 0 {
				limits = randomLimits(rng)
			}
			req := protocol.Request{
				Op:  oneOf(rng, protocol.Take, protocol.Take, protocol.Take, protocol.Take, protocol.Take, protocol.Take, protocol.Take, protocol.Charge, protocol.Renew, protocol.Release),
				Key: key, Timeout: time.Minute, Limits: limits, Cost: oneOf[int64](rng, 1, 1, 1, 2, 200), Duration: time.Second, Period: time.Second,
				Penalties: []protocol.Penalty{{Strikes: 2, Duration: time.Second, Share: 0.5}, {Strikes: 3, Duration: time.Second}},
			}
			if simple && i < 280 {
				req.Op, req.Penalties = min(req.Op, protocol.Charge), nil
			}
			switch j := algo.InFlightAmong(limits); {
			case req.Op >= protocol.Renew && j >= 0:
				req.Limits, req.Cost, req.Leases = limits[j:j+1], 0, slices.Compact([]uint64{i/2 + 1000, i + 998})
			case req.Op >= protocol.Renew:
				req.Op = oneOf(rng, protocol.Peek, protocol.Ban, protocol.Unban, protocol.Grant, protocol.Probe)
			case req.Op == protocol.Charge && receipt.Cost > 0:
				req.Cost, req.Refund, req.Receipt, receipt = 0, 1, receipt, protocol.Receipt{}
			case req.Op == protocol.Take && j >= 0:
				req.Lease = i + 1000
			}

			if !simple && rng.IntN(12) == 0 {
				req = protocol.Request{
					Op: oneOf(rng, protocol.Boost, protocol.Pause, protocol.Regrant, protocol.Grant, protocol.Claim, protocol.Unclaim), Key: key, Timeout: time.Minute, Limits: limits,
					Duration: oneOf(rng, 0, 50*time.Millisecond, 700*time.Millisecond), Factor: oneOf(rng, 1.001, 2.5, 1000),
					Cost: oneOf[int64](rng, 0, 1, 2), Granted: oneOf[int64](rng, 0, 1, 2),
				}
			}

			if seed%4 == 0 && len(earlier) > 0 {
				switch rng.IntN(30) {
				case 0:
					require.NoError(t, client.Del(t.Context(), "rl:"+key.String()).Err())
				case 1:
					require.NoError(t, client.Set(t.Context(), "rl:"+key.String(), oneOf(rng, earlier...), 0).Err())
				case 2, 3, 4, 5:
					req = protocol.Request{Op: protocol.Restore, Key: key, Timeout: time.Minute, Known: oneOf(rng, earlier...)}
				case 6:
					req = protocol.Request{Op: oneOf(rng, protocol.Reset, protocol.Unban, protocol.Ban), Key: key, Timeout: time.Minute, Duration: oneOf(rng, time.Second, 2*time.Hour)}
				}
			}
			req.History = seed%4 == 0 && rng.IntN(10) > 0
			before, _ := client.Get(t.Context(), "rl:"+key.String()).Bytes()
			res, err := st.Do(t.Context(), req)
			require.NoError(t, err)
			if res.Receipt.Cost > 0 && rng.IntN(3) == 0 {
				receipt = res.Receipt
			}
			after, _ := client.Get(t.Context(), "rl:"+key.String()).Bytes()

			// Both are brought up to the clock, since either side may skip a write that changes nothing else.
			var inGo, inLua algo.Record
			clock := algo.Clock{Now: now.UnixMilli(), Wall: now.UnixMilli()}
			require.NoError(t, inGo.Load(before, clock, 0))
			inGo.Apply(&req, new(protocol.Result))
			require.NoError(t, inGo.Load(inGo.Append(nil), clock, 0))
			require.NoError(t, inLua.Load(after, clock, 0))
			if len(after) > 0 {
				earlier = append(earlier[max(len(earlier)-40, 0):], after)
			}
			want, got := inGo.Append(nil), inLua.Append(nil)
			if len(before) == 0 || len(after) == 0 { // The id is new, and random.
				copy(want[3:19], got[3:19])
			}
			require.ElementsMatch(t, partsOf(want), partsOf(got), "seed %d, request %d: %+v", seed, i, req)
		}
	}
}

func TestLargestRecord(t *testing.T) {
	t.Parallel()
	formattest.Largest(t, openAt(t, testserver.Redis(t).Addr, time.Now))
}
