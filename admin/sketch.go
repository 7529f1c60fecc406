package admin

import (
	"iter"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	sketchMinutes = 5
	sketchSets    = 32
	slotsPerSet   = 8

	recentWindow = sketchMinutes * time.Minute
)

// A sketch finds the records with the most weight in the last minutes, in fixed memory.
//
// It is Space-Saving (Metwally and others, 2005), once for each minute. A record
// hashes to a small set of slots. If it is in none, it takes over the lightest, and
// inherits its weight. So one with over an eighth of its set's weight is always held,
// however many others pass through. The tallies leave out what was inherited, and
// so are never too high.
type sketch [sketchMinutes]struct {
	minute int64
	sets   [sketchSets][slotsPerSet]slot
}

type slot struct {
	hash   uint64
	name   string // as in the index; "" if the slot is free
	weight int64
	tally  tally
}

type tally struct {
	requests int64
	units    float64          // a sum of costs up to 10^15 each could overflow an integer
	reason   ratelimit.Reason // of the last refusal
	repeats  repeats
}

func (t tally) plus(later tally) tally {
	return tally{t.requests + later.requests, t.units + later.units, later.reason, t.repeats.plus(later.repeats)}
}

// maxWeight keeps the sums of weights from overflowing.
const maxWeight = 1 << 32

// add counts t for r, whose hash is given. It returns r's name if that has taken a slot.
func (s *sketch) add(minute int64, hash uint64, r record, t tally) (newName string) {
	current := &s[minute%sketchMinutes]
	if current.minute != minute {
		current.minute = minute
		clear(current.sets[:])
	}
	weight := int64(min(max(t.units, float64(t.requests)), maxWeight))
	set := &current.sets[hash%sketchSets]
	lightest := &set[0]
	for i := range set {
		held := &set[i]
		if held.hash == hash && held.name != "" {
			held.weight, held.tally = held.weight+weight, held.tally.plus(t)
			return ""
		}
		if held.weight < lightest.weight {
			lightest = held
		}
	}
	name, fits := r.name()
	if !fits || weight == 0 {
		return ""
	}
	*lightest = slot{hash, name, lightest.weight + weight, t}
	return name
}

// tallies yields each name that is held for a minute, with its tally.
func (s *sketch) tallies(minute int64) iter.Seq2[string, tally] {
	return func(yield func(string, tally) bool) {
		past := &s[(minute+sketchMinutes)%sketchMinutes]
		if past.minute != minute {
			return
		}
		for i := range past.sets {
			for _, held := range past.sets[i] {
				if held.name != "" && !yield(held.name, held.tally) {
					return
				}
			}
		}
	}
}
