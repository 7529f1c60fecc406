package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/board"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// A postingStore counts an instance's posts to the board, and can fail them.
type postingStore struct {
	store.Store
	posts  atomic.Int32
	cutOff atomic.Bool
}

func (s *postingStore) Do(ctx context.Context, req store.Request) (store.Result, error) {
	if req.Op == protocol.Post {
		s.posts.Add(1)
		if s.cutOff.Load() {
			return store.Result{}, errDown
		}
	}
	return s.Store.Do(ctx, req)
}

// newPair returns two instances, and the second one's way to their store.
func newPair(t *testing.T) (a, b *instance, link *postingStore) {
	s := newSharedStore()
	link = &postingStore{Store: s}
	return newInstance(t, s, Config{}), newInstance(t, link, Config{}), link
}

func awaitSummaries() {
	time.Sleep(publishEvery)
	synctest.Wait()
}

func byName(name string) ratelimit.KeySource {
	return ratelimit.ByFunc(name, func(r *http.Request) string { return r.Header.Get(name) })
}

var noContent = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestAFlooderOnAnotherInstanceLeadsBothLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := newPair(t)
		require.NoError(t, b.api.SetPolicy(ratelimit.Allow(ratelimit.PerHour(100))))
		b.take(b.api, alice, 1500)
		a.take(a.api, bob, 9)
		awaitSummaries()
		for _, in := range []*instance{a, b} {
			top := in.top("")
			assert.Empty(t, top.Gaps)
			for _, list := range [][]topCaller{top.Heaviest, top.MostRefused} {
				require.Len(t, list, 2)
				assert.Equal(t, recent{Admitted: 100, Units: 100, Refused: 1400}, list[0].Total)
			}
			o := in.overview()
			assert.EqualValues(t, 1405, o.Rules[0].Refused[chartSteps-1])
			require.Len(t, o.Instances, 2)
			assert.Equal(t, peer{identity: thisProcess(), ActiveAt: time.Now().Add(-publishEvery).Unix()}, o.Instances[1])
		}

		time.Sleep(recentWindow)
		assert.Empty(t, a.top("").Heaviest, "the counts of an idle instance lapse too")
		assert.EqualValues(t, 1405, a.overview().Rules[0].Refused[chartSteps-31])
		time.Sleep(summaryLife)
		assert.Len(t, a.overview().Instances, 1)
	})
}

func TestATeamsRefusalAndARouteAreKnownEverywhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := newPair(t)
		var app http.Handler
		for _, in := range []*instance{a, b} {
			app = ratelimit.All(
				in.limiter.Rule("user", byName("user"), ratelimit.Allow(ratelimit.PerHour(1000))),
				in.limiter.Rule("team", byName("team"), ratelimit.Allow(ratelimit.PerHour(3))),
			).Handler(noContent)
		}
		for range 200 {
			send(app, "GET /", "", "user: ann", "team: acme")
		}
		b.take(b.api.Route("/items"), alice, 1)
		b.take(b.limiter.Rule("new", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1))), bob, 2)
		awaitSummaries()

		view := a.caller("custom.user:ann")
		require.Len(t, view.Refusals, 1)
		r := view.Refusals[0]
		assert.Equal(t, []any{"team", "custom.team:acme", ratelimit.ReasonLimit}, []any{r.Rule, r.Key, r.Reason})
		assert.Empty(t, view.Gaps)
		assert.Equal(t, "/items", a.caller("alice").Quotas[1].Route)
		assert.Equal(t, []string{"They have been refused under new, a rule that this instance does not have."}, a.caller("bob").Gaps)
	})
}

func TestAnInstancePostsOnlyWhileItHasNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, b, link := newPair(t)
		time.Sleep(time.Hour)
		assert.EqualValues(t, 2, link.posts.Swap(0), "that it has started, and that it is idle")

		b.take(b.api, alice, 1000)
		b.overview()
		synctest.Wait()
		assert.Zero(t, link.posts.Load())
		time.Sleep(time.Hour)
		assert.EqualValues(t, 2, link.posts.Swap(0))

		link.cutOff.Store(true)
		b.take(b.api, alice, 1)
		time.Sleep(time.Hour)
		assert.EqualValues(t, recentWindow/publishEvery+1, link.posts.Load(), "it gives up")
	})
}

func TestAnInstanceThatIsCutOffIsAGapAndAnIdleOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, link := newPair(t)
		time.Sleep(time.Minute)
		assert.Empty(t, a.caller("alice").Gaps)

		b.take(b.api, bob, 1)
		awaitSummaries()
		link.cutOff.Store(true)
		time.Sleep(staleAfter + time.Second)
		for _, gaps := range [][]string{a.caller("alice").Gaps, a.top("").Gaps, a.overview().Gaps} {
			assert.Contains(t, strings.Join(gaps, ""), "has stopped reporting")
		}
		assert.NotZero(t, a.overview().Instances[1].SilentAt)

		link.cutOff.Store(false)
		awaitSummaries()
		assert.Empty(t, a.caller("alice").Gaps)
		link.Store.(*sharedStore).down.Store(true)
		assert.Contains(t, a.top("").Gaps, "What other instances have seen cannot be read from the store.")
	})
}

func TestASummaryFitsAndSaysWhatItLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := newPair(t)
		_, err := b.reports.Take(t.Context(), alice, 6)
		require.NoError(t, err)
		for i := range 10_000 {
			b.take(b.api, numbered(i), 3)
		}
		awaitSummaries()
		view := a.caller("alice")
		assert.Len(t, view.Refusals, 1, "a flood of plain refusals does not push out a dear one")
		assert.Empty(t, view.Gaps)

		long := strings.Repeat("<", 200) // Each takes six bytes in JSON.
		for i := range 60 {
			rule := b.limiter.Rule(fmt.Sprint("rule-", i), ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerHour(1)))
			for j := range 20 {
				b.take(rule.Route(fmt.Sprint(long, j)), ratelimit.AccountKey(long), 2)
			}
		}
		s := b.handler.(*handler).summarize(true)
		note, err := json.Marshal(s)
		require.NoError(t, err)
		assert.LessOrEqual(t, len(note), board.MaxNote)
		assert.Equal(t, []part{partRefusals, partCallers, partSeen}, s.Cut)
		awaitSummaries()
		assert.Contains(t, a.caller("bob").Gaps[0], "has more recent refusals than fit in its summary")
		assert.Contains(t, a.top("").Gaps[0], "has more top callers than fit in its summary")
	})
}

// withNote returns an instance whose only peer has posted that note.
func withNote(t *testing.T, note string) *instance {
	s := newSharedStore()
	require.NoError(t, ratelimit.New(ratelimit.Config{Store: s}).Board().Post(t.Context(), []byte(note), time.Hour))
	return newInstance(t, s, Config{})
}

func TestANoteThatCannotBeReadIsAGap(t *testing.T) {
	for note, want := range map[string]string{
		`{"format":2,"host":"web-2","pid":7,"version":"v9.0.0","callers":"other"}`: "web-2 (process 7) runs a later version, v9.0.0, whose summary this instance cannot read.",
		`{"format":1,"callers":"other"}`:                                           "The summary of another instance is unreadable.",
		`{}`:                                                                       "The summary of another instance is unreadable.",
		"\xff":                                                                     "The summary of another instance is unreadable.",
	} {
		synctest.Test(t, func(t *testing.T) { assert.Equal(t, []string{want}, withNote(t, note).caller("alice").Gaps, note) })
	}
}

func TestWildValuesInANoteAreKeptInRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := withNote(t, `{"format":1,"host":"`+strings.Repeat("h", 5000)+`","now":-9223372036854775808,"active_at":9223372036854775807,
			"refusals":[{"key":"account:alice","rule":"api","caller":"`+digestOf(alice)+`","at":9223372036854775807,"cost":-5},{"key":"","rule":"api"}],
			"callers":[{"key":"account:alice","rule":"api","minutes":[{"m":-3,"a":9223372036854775807,"u":1e308},{"a":9223372036854775807,"u":1e308,"r":-1}]}],
			"charts":[{"rule":"api","admitted":[`+strings.Repeat("-1,", 500)+`3]}],"cut":["later"]}`)
		o := in.overview()
		assert.Len(t, o.Instances[1].Host, 100)
		assert.Equal(t, time.Now().Unix(), o.Instances[1].ActiveAt)
		assert.Equal(t, series{Admitted: [chartSteps]int64{chartSteps - 1: 3}}, o.Rules[0].series)
		assert.Equal(t, recent{Admitted: 2 * maxSharedCount, Units: 2 * protocol.MaxCount}, in.top("").Heaviest[0].Total)
		r := in.caller("alice").Refusals[0]
		assert.Equal(t, []any{1, time.Now().Unix()}, []any{r.Cost, r.LastAt})
	})
}

// Instances of different releases share a board, so each has to write and read the same summary.
func TestTheSummaryNeverChanges(t *testing.T) {
	const released = `{"format":1,"host":"web-1","pid":7,"version":"v0.4.0","now":946684860,"active_at":946684860,"busy":true,
		"refusals":[{"key":"account:alice","rule":"reports","route":"/r","caller":"Waso0EK5AlE7","at":946684860,"cost":4,"reason":"limit_exceeded"}],
		"callers":[{"key":"account:alice","rule":"reports","route":"/r","minutes":[{"r":1},{"m":1,"a":2,"u":2}],"reason":"limit_exceeded"}],
		"seen":[{"rule":"reports","kinds":["account"],"routes":["/r"]}],
		"charts":[{"rule":"reports","admitted":[2,0,0,0,0,0,0],"refused":[1]}]}`
	synctest.Test(t, func(t *testing.T) {
		in := newInstance(t, nil, Config{})
		in.take(in.reports.Route("/r"), alice, 2)
		time.Sleep(time.Minute)
		_, err := in.reports.Route("/r").Take(t.Context(), alice, 4)
		require.NoError(t, err)
		s := in.handler.(*handler).summarize(true)
		s.identity = identity{"web-1", 7, "v0.4.0"}
		note, err := json.Marshal(s)
		require.NoError(t, err)
		assert.JSONEq(t, released, string(note))

		time.Sleep(3 * time.Hour) // The sender's clock is now that far behind.
		reader := withNote(t, released)
		assert.Equal(t, recent{Admitted: 2, Units: 2, Refused: 1}, reader.top("").Heaviest[0].Total)
		assert.Equal(t, time.Now().Unix(), reader.caller("alice").Refusals[0].LastAt)
		assert.EqualValues(t, 2, reader.overview().Rules[1].Admitted[chartSteps-7])
	})
}

func TestARequestThroughTwoRulesCountsOnce(t *testing.T) {
	for name, mount := range map[string]func(first, second *ratelimit.Rule) http.Handler{
		"nested": func(first, second *ratelimit.Rule) http.Handler { return first.Handler(second.Handler(noContent)) },
		"grouped": func(first, second *ratelimit.Rule) http.Handler {
			return ratelimit.All(first, second).Handler(noContent)
		},
	} {
		for _, limits := range [][2]int{{100, 100}, {100, 10}, {10, 100}, {10, 10}} {
			synctest.Test(t, func(t *testing.T) {
				a, b, _ := newPair(t)
				var first, second, single *ratelimit.Rule
				for _, in := range []*instance{a, b} {
					rule := func(name string, limit int) *ratelimit.Rule {
						return in.limiter.Rule(name, byName("user"), ratelimit.Allow(ratelimit.PerHour(limit)))
					}
					first, second, single = rule("first", limits[0]), rule("second", limits[1]), rule("single", 100)
				}
				for range 30 {
					send(mount(first, second), "GET /", "", "user: two")
				}
				for range 50 {
					send(single.Handler(noContent), "GET /", "", "user: one")
				}
				awaitSummaries()
				admitted := int64(min(limits[0], limits[1], 30))
				for _, in := range []*instance{a, b} {
					top := in.top("").Heaviest
					assert.Equal(t, []any{"custom.user:one", int64(50)}, []any{top[0].Key, top[0].Total.Admitted}, name, limits)
					assert.Equal(t, []int64{admitted, 30 - admitted}, []int64{top[1].Total.Admitted, top[1].Total.Refused}, name, limits)
				}
			})
		}
	}
}
