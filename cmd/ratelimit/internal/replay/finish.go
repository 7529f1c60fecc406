package replay

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
)

// listed is the length of each short list: the busiest callers who pass, those nearest to a limit, and those that a shadow refuses.
const listed = 5

// finish returns the outcome once every request has been replayed, with profiles that are yet to be filled in.
func (r *run) finish() *Outcome {
	r.listAffected()
	r.listPassing()
	for _, rule := range r.outcome.Rules {
		for _, p := range rule.Peaks {
			p.summarize(r.keys)
		}
		if rule.Shadow != nil {
			rule.Shadow.summarize(r.keys)
		}
	}
	if rule := r.outcome.Rules[0]; len(r.outcome.Rules) == 1 && len(rule.Peaks) == 1 {
		p, settings := rule.Peaks[0], r.rules.Rules()[0]
		policy, _ := settings.Policies.(ratelimit.Policy)
		byCaller := slices.Equal(settings.Key, []string{config.KeyIP}) || slices.Equal(settings.Key, []string{config.KeyAccount})
		p.Decides = p.Sliding && policy.String() == p.Limit.String() && byCaller && settings.CountIf == nil && settings.Reserve == 0 &&
			p.Over(p.Limit.Count()) == r.outcome.CallersRefused // A peak that is not exact can be on the wrong side.
	}
	o := r.outcome // a copy, so that the limiter can be collected
	return &o
}

func (r *run) listAffected() {
	o := &r.outcome
	o.CallersRefused = len(r.affected)
	for id, c := range r.affected {
		c.Requests = int(r.tallies.At(id).requests)
		if c.Banned {
			o.CallersBanned++
		}
		for _, by := range c.Rules {
			for _, p := range by.rule.Peaks {
				by.Peaks = append(by.Peaks, p.Rate(p.Of(by.key)))
			}
		}
		o.Affected = append(o.Affected, c)
	}
	slices.SortFunc(o.Affected, func(a, b *Caller) int {
		return cmp.Or(b.Refused-a.Refused, strings.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	for _, c := range o.Affected[:min(len(o.Affected), MaxProfiles)] {
		r.profiles[r.keys.key(c.ID)] = &c.Profile
	}
}

// listPassing counts the callers too.
func (r *run) listPassing() {
	busiest, nearest := podium{size: listed}, podium{size: listed}
	for id, t := range r.tallies.All {
		if t.requests > 0 {
			r.outcome.Callers++
		}
		if r.affected[id] == nil {
			busiest.offer(id, int(t.requests))
			nearest.offer(id, int(t.nearest))
		}
	}
	for _, p := range slices.Concat(busiest.places, nearest.places) {
		if key, t := r.keys.key(p.id), r.tallies.At(p.id); r.profiles[key] == nil {
			passer := &Passer{Name: r.keys.Name(p.id), Requests: int(t.requests), Nearest: int(t.nearest)}
			r.outcome.Passing, r.profiles[key] = append(r.outcome.Passing, passer), &passer.Profile
		}
	}
}

func (s *Shadow) summarize(keys *Keys) {
	most := podium{size: listed}
	for id, refused := range s.refused.All {
		if refused > 0 {
			s.KeysRefused++
			most.offer(id, int(refused))
		}
	}
	for _, p := range most.places {
		s.MostRefused = append(s.MostRefused, keys.Name(p.id))
	}
}

// disputed returns the callers whom some of the runs have refused, and others have not. One that
// is no caller in some run, as an account is not under rules by address, cannot be compared.
func disputed(runs []*run, keys *Keys) []Dispute {
	disputes := []Dispute{}
	for first, r := range runs {
		for id := range r.affected {
			d := Dispute{Requests: int(r.tallies.At(id).requests), Refused: make([]int, len(runs))}
			for i, other := range runs {
				if c := other.affected[id]; c != nil {
					d.Refused[i] = c.Refused
				}
			}
			isNew := slices.IndexFunc(d.Refused, func(n int) bool { return n > 0 }) == first
			inAll := !slices.ContainsFunc(runs, func(r *run) bool { return r.tallies.At(id).requests == 0 })
			if isNew && inAll && slices.Contains(d.Refused, 0) {
				d.Caller = keys.Name(id)
				disputes = append(disputes, d)
			}
		}
	}
	slices.SortFunc(disputes, func(a, b Dispute) int {
		return cmp.Or(slices.Max(b.Refused)-slices.Max(a.Refused), strings.Compare(a.Caller, b.Caller))
	})
	return disputes
}
