package admin

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
)

func (in *instance) top(rule string) topCallers {
	return decode[topCallers](in.t, send(in.handler, "GET /top?rule="+rule, ""))
}

func TestTopCallersStandOutOfACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newInstance(t, nil, Config{})
		for i := range 20_000 {
			in.take(in.api, numbered(i), 3)
			if i%20 == 0 {
				in.take(in.api, alice, 1)
				in.take(in.api, staff, 1)
			}
		}
		top := in.top("")
		require.Len(t, top.MostRefused, topSize)
		assert.Equal(t, "account:alice", top.MostRefused[0].Key)
		assert.InDelta(t, 950, top.MostRefused[0].Recent.Refused, 48, "close to 998, and never above")
		assert.EqualValues(t, 1, top.MostRefused[1].Recent.Refused, "nobody inherits a count")
		assert.Equal(t, "account:staff", top.Heaviest[0].Key)
		assert.LessOrEqual(t, len(in.handler.(*handler).traffic.recent(rulesOf(in.limiter))), 2*sketchSets*slotsPerSet)

		time.Sleep(4 * time.Minute)
		assert.NotEmpty(t, in.top("").MostRefused)
		time.Sleep(time.Minute)
		in.take(in.api, bob, 1)
		top = in.top("")
		assert.Empty(t, top.MostRefused)
		assert.Len(t, top.Heaviest, 1)
	})
}

func TestHeaviestUnderOneRuleGoesBySettledUnits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		in, other := newInstance(t, s, Config{}), newInstance(t, s, Config{})
		in.take(in.reports, alice, 3)
		d, err := in.reports.Take(t.Context(), bob, 1)
		require.NoError(t, err)
		require.NoError(t, d.Settle(t.Context(), 4))
		other.take(other.reports, bob, 1)

		assert.Equal(t, "account:alice", in.top("").Heaviest[0].Key)
		first := in.top("reports").Heaviest[0]
		assert.Equal(t, recent{Admitted: 1, Units: 4}, first.Recent)
		assert.Equal(t, 5, first.Limits[0].Used, "the store knows of the other instance")
		assert.Empty(t, in.top("api").Heaviest)
	})
}

func TestChart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newInstance(t, nil, Config{})
		require.NoError(t, in.api.SetPolicy(ratelimit.Allow(ratelimit.PerSecond(3)).Shadow(ratelimit.Allow(ratelimit.PerSecond(1)))))
		in.take(in.api, alice, 7)
		time.Sleep(20 * time.Second)
		in.take(in.api, alice, 1)
		in.caller("alice")
		assert.Equal(t, []ruleChart{
			{"api", series{[chartSteps]int64{87: 3, 89: 1}, [chartSteps]int64{87: 4}, [chartSteps]int64{87: 2}}},
			{Rule: "reports"},
		}, in.overview().Rules)

		time.Sleep(15 * time.Minute)
		in.take(in.api, alice, 1)
		assert.Equal(t, series{Admitted: [chartSteps]int64{89: 1}}, in.overview().Rules[0].series)
	})
}

func TestRoutesAndKindsAreBounded(t *testing.T) {
	in := newInstance(t, nil, Config{})
	for i := range 1000 {
		in.take(in.api.Route(fmt.Sprint("/", i)), ratelimit.CustomKey(strconv.Itoa(i), "x"), 1)
	}
	routes, kinds := in.handler.(*handler).traffic.of("api").seen()
	assert.Len(t, routes, maxRoutes)
	assert.Len(t, kinds, maxKinds)
}

func TestTrafficAndStaffAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newIndexed(t)
		var wg sync.WaitGroup
		for g := range 8 {
			wg.Go(func() {
				for i := range 20 {
					in.take(in.api, numbered(g*20+i), 4)
					in.top("")
					if in.listed(); i%2 == 0 {
						in.post("unban", `{"key":"`+numbered(g*20+i).String()+`"}`)
					}
				}
			})
		}
		wg.Wait()
		assert.Len(t, in.bans("limit=500").Bans, 80)
		assert.EqualValues(t, 320, in.overview().Rules[0].Refused[chartSteps-1])
	})
}

func TestHeaviestCountsRefusalsAndSumsRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newInstance(t, nil, Config{})
		in.take(in.api, staff, 6)
		in.take(in.api, alice, 50)
		in.take(in.api, bob, 3)
		in.take(in.reports, bob, 4)

		heaviest := in.top("").Heaviest
		require.Len(t, heaviest, 3)
		assert.Equal(t, []string{"account:alice", "account:bob"}, []string{heaviest[0].Key, heaviest[1].Key})
		assert.Equal(t, recent{Admitted: 7, Units: 7}, heaviest[1].Total)
		assert.Equal(t, "reports", heaviest[1].Rule)
		assert.Equal(t, "account:alice", in.top("api").Heaviest[0].Key)
	})
}
