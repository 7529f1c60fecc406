package admin

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/board"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/store"
)

// This file adds another instance's summary to the fleet. Anything that can write to the
// store may have written it, so each text is cut to size and each number kept in range.

const (
	// staleAfter is how long a busy instance may be silent before it is taken to be cut off or gone.
	staleAfter = 10 * time.Second

	maxSharedCount = 1 << 36 // Sums of these neither overflow nor lose digits in a browser.
	maxSharedRules = 1024
)

var partNames = map[part]string{partRefusals: "recent refusals", partCallers: "top callers", partSeen: "routes", partCharts: "charts"}

func clip(text string) string { return fmt.Sprintf("%.100s", text) }

func inRange(n int64) int64 { return min(max(n, 0), maxSharedCount) }

func (f *fleet) addNote(note board.Note) {
	var s summary
	if len(note.Data) > board.MaxNote || json.Unmarshal(note.Data, &s.summaryHeader) != nil || s.Format < 1 ||
		s.Format == summaryFormat && json.Unmarshal(note.Data, &s) != nil {
		f.addGap("", "The summary of another instance is unreadable.")
		return
	}
	postedAt := f.now.Add(-note.Age).Unix()
	clock := clockOf(inRange(s.Now), postedAt)
	p := peer{identity: identity{clip(s.Host), s.PID, clip(s.Version)}, ledger: s.Ledger.inRange()}
	if s.ActiveAt > 0 {
		p.ActiveAt = min(clock.ours(s.ActiveAt), f.now.Unix())
	}
	if s.Busy && note.Age > staleAfter {
		p.SilentAt = postedAt
	}
	f.instances = append(f.instances, p)
	if s.Format != summaryFormat {
		f.addGap("", "%s runs a later version, %s, whose summary this instance cannot read.", &p, p.Version)
		return
	}
	if note.Age < recentWindow {
		f.addGapsOf(&p, s.Cut)
	}
	sentAt := clock.ours(s.Now)
	f.addRefusals(s.Refusals, clock)
	f.addCallers(s.Callers, max(f.now.Unix()/60-sentAt/60, 0))
	f.addSeen(s.Seen)
	f.addCharts(s.Charts, max(f.now.Unix()/chartStepSeconds-sentAt/chartStepSeconds, 0))
}

// A senderClock is how many seconds the sender's clock is behind ours.
type senderClock int64

// clockOf rounds to whole steps of a chart, so that the usual delay of a summary moves nothing.
func clockOf(theirNow, ourNow int64) senderClock {
	return senderClock(math.Round(float64(ourNow-theirNow)/chartStepSeconds) * chartStepSeconds)
}

func (c senderClock) ours(theirs int64) int64 { return inRange(theirs) + int64(c) }

func (f *fleet) addGapsOf(p *peer, cut []part) {
	if p.SilentAt != 0 {
		f.addGap("", "%s has stopped reporting: it has ended, or cannot write to the store.", p)
	}
	for _, in := range cut[:min(len(cut), len(partNames))] {
		if name, known := partNames[in]; known {
			f.addGap(in, "%s has more %s than fit in its summary.", p, name)
		}
	}
}

func (f *fleet) addRefusals(refusals []sharedRefusal, clock senderClock) {
	for _, r := range refusals {
		if name, ok := r.name(); ok {
			at := time.Unix(min(clock.ours(r.At), f.now.Unix()), 0)
			cost := int(min(max(int64(r.Cost), 1), protocol.MaxCount))
			f.otherRefusals[r.Caller] = append(f.otherRefusals[r.Caller], loggedRefusal{name: name, at: at, cost: cost, reason: ratelimit.Reason(clip(string(r.Reason)))})
		}
	}
}

func (f *fleet) addCallers(callers []sharedCaller, minutesSince int64) {
	for _, c := range callers {
		name, ok := c.name()
		for _, m := range c.Minutes[:min(len(c.Minutes), sketchMinutes)] {
			if !ok || inRange(m.Ago)+minutesSince >= sketchMinutes {
				continue
			}
			counts := recent{Admitted: inRange(m.Admitted), Units: min(max(m.Units, -protocol.MaxCount), protocol.MaxCount), Refused: inRange(m.Refused)}
			counts.repeats = repeats{inRange(m.RepeatRequests), inRange(m.RepeatRefusals)}
			if counts.Refused > 0 {
				counts.Reason = ratelimit.Reason(clip(string(c.Reason)))
			}
			f.otherRecents[name] = f.otherRecents[name].plus(counts)
		}
	}
}

func (f *fleet) hasRoomFor(rule string) bool {
	return len(f.otherRules) < maxSharedRules || f.otherRules[rule] != nil
}

func (f *fleet) addSeen(seen []sharedSeen) {
	for _, s := range seen {
		if !f.hasRoomFor(s.Rule) {
			continue
		}
		news := f.newsOf(s.Rule)
		for _, kind := range s.Kinds {
			remember(news.kinds, clip(kind), maxKinds)
		}
		for _, route := range s.Routes {
			if len(route) <= store.MaxIndexName {
				remember(news.routes, route, maxRoutes)
			}
		}
	}
}

func (f *fleet) addCharts(charts []sharedChart, stepsSince int64) {
	add := func(sum *[chartSteps]int64, counts []int64) {
		first := chartSteps - stepsSince - int64(len(counts))
		for i, n := range counts {
			if step := first + int64(i); step >= 0 {
				sum[step] += inRange(n)
			}
		}
	}
	for _, c := range charts {
		if f.hasRoomFor(c.Rule) {
			news := f.newsOf(c.Rule)
			add(&news.Admitted, c.Admitted)
			add(&news.Refused, c.Refused)
			add(&news.ShadowRefused, c.ShadowRefused)
		}
	}
}
