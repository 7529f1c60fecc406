// Package suggest chooses limits from an access log.
package suggest

import (
	"fmt"
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

const (
	generalRule = config.DefaultRule
	allRule     = "all" // only measures, where the general rule skips some routes
)

// margins are tried in turn. The limiter may return quota up to 1/256 of a window late,
// so it can refuse a caller whose peak is a little under the limit, but never one under half of it.
var margins = []float64{1.1, 2}

// A Suggestion is a rules file, with the reasons for it and what it would have done.
type Suggestion struct {
	*replay.Report // of the file

	Spare    float64         `json:"spare,omitzero"` // the percentage of callers that it had to leave alone, if one was given
	Peaks    []*replay.Peaks `json:"peaks"`          // of each caller, over all routes
	Outliers []Outlier       `json:"outliers"`       // the furthest out first
	Advice   []string        `json:"advice"`         // on the outliers
	Routes   []Route         `json:"routes"`
	Config   string          `json:"config"`

	// ByAccount is the same for rules by account, if the log has accounts. Its file lacks the "accounts" that say who is who.
	ByAccount *Suggestion `json:"by_account,omitempty"`
}

// An Outlier is a caller who is far busier than most, or whom the suggested rules refuse.
type Outlier struct {
	Caller         string  `json:"caller"`
	Rule           string  `json:"rule"`  // under which it stands out most
	Peak           string  `json:"peak"`  // such as "900/m"
	Usual          string  `json:"usual"` // which nine ordinary callers in ten stay within
	Factor         float64 `json:"factor"`
	Conduct        Conduct `json:"conduct,omitempty"`
	Refused        int     `json:"refused"` // of its requests, under the suggested rules
	replay.Profile         // if it is refused
}

// Options say what to suggest.
type Options struct {
	Spare          float64 // the percentage of callers to leave alone, or zero for all but the outliers
	TrustedProxies []string
}

// Suggest returns rules that refuse none of the log's ordinary callers. The log has to be read with [replay.KeyHeaders].
func Suggest(log *accesslog.Log, options Options) (*Suggestion, error) {
	keys, file := new(replay.Keys), rulesFile{trustedProxies: options.TrustedProxies}
	c, err := file.candidate(file.text(nil))
	if err != nil {
		return nil, err
	}
	if file.routes, err = findRoutes(log, replay.NewCallers(c), keys); err != nil {
		return nil, err
	}
	s, hasAccounts, err := fit(log, keys, file, options.Spare)
	if err == nil && hasAccounts {
		file.byAccount = true
		s.ByAccount, _, err = fit(log, keys, file, options.Spare)
	}
	return s, err
}

// fit chooses the limits of a file, and replays it.
func fit(log *accesslog.Log, keys *replay.Keys, file rulesFile, spare float64) (s *Suggestion, hasAccounts bool, _ error) {
	m, err := measure(log, keys, file)
	if err != nil {
		return nil, false, err
	}
	s = &Suggestion{Spare: spare, Routes: file.routes, Peaks: m.peaks}
	leftOut := map[replay.ID]bool{}
	for i, caller := range m.ranked {
		// The small amount keeps 0.1% of 1,000 callers from coming out as just under one.
		if spare == 0 && caller.excess() > 1 || spare > 0 && float64(i+1) <= float64(m.callers)*(100-spare)/100+1e-6 {
			leftOut[caller.id] = true
		}
	}
	for _, margin := range margins {
		s.Config = file.text(chooseLimits(m.dimensions, leftOut, margin))
		c, err := file.candidate(s.Config)
		if err != nil {
			return nil, false, err
		}
		if s.Report, err = replay.Run(log, []replay.Candidate{c}, keys); err != nil {
			return nil, false, err
		}
		if !slices.ContainsFunc(s.Candidates[0].Affected, func(c *replay.Caller) bool { return !leftOut[c.ID] }) {
			break
		}
	}
	s.Outliers = outliers(m.ranked, s.Candidates[0].Affected, keys)
	madeRoom := len(leftOut) < len(m.ranked) && m.ranked[len(leftOut)].excess() > 1
	s.Advice, s.Notes = s.advice(madeRoom), append(s.Notes, s.notes()...)
	if advice := loneSetter(m.dimensions, leftOut, keys); advice != "" && !madeRoom {
		s.Advice = append(s.Advice, advice)
	}
	return s, m.withAccount >= enoughRequests, nil
}

// A measurement is how a log's callers compare under the rules of a file.
type measurement struct {
	callers, withAccount int
	peaks                []*replay.Peaks // over all routes
	dimensions           []dimension
	ranked               []standing
}

// measure replays the file's rules with no limits.
func measure(log *accesslog.Log, keys *replay.Keys, file rulesFile) (m measurement, _ error) {
	text := file.text(nil)
	if slices.ContainsFunc(file.routes, func(r Route) bool { return r.Kind == Busy }) {
		text += file.rule(allRule, "", nil)
	}
	c, err := file.candidate(text)
	if err != nil {
		return m, err
	}
	var records replay.Column[record]
	outcome, err := replay.Measure(log, c, keys, windows, func(id replay.ID, e *accesslog.Entry) {
		records.At(id).add(e)
		if m.withAccount < enoughRequests && replay.LoggedAccount(e, log.Headers) != "" {
			m.withAccount++
		}
	})
	if err != nil {
		return m, err
	}
	conductOf := conducts(&records)
	for i, rule := range outcome.Rules {
		var kind Kind
		if rule.Name == generalRule || rule.Name == allRule {
			m.peaks = rule.Peaks
		} else {
			kind = file.routes[i-1].Kind
		}
		m.dimensions = append(m.dimensions, dimensionsOf(rule, kind, &log.Summary, conductOf)...)
	}
	m.callers, m.ranked = outcome.Callers, rank(m.dimensions, conductOf)
	return m, nil
}

func outliers(ranked []standing, affected []*replay.Caller, keys *replay.Keys) []Outlier {
	refused := map[replay.ID]*replay.Caller{}
	for _, c := range affected {
		refused[c.ID] = c
	}
	found := []Outlier{}
	for _, s := range ranked {
		c, p := refused[s.id], s.in.peaks
		if s.excess() <= 1 && c == nil {
			continue
		}
		o := Outlier{Caller: keys.Name(s.id), Rule: s.in.rule, Peak: p.Rate(p.Of(s.id)), Usual: p.Rate(s.in.usual), Factor: math.Round(s.factor*10) / 10, Conduct: s.conduct}
		if c != nil {
			o.Refused, o.Profile = c.Refused, c.Profile
		}
		found = append(found, o)
	}
	return found
}

func (s *Suggestion) advice(madeRoom bool) []string {
	advice := []string{}
	if madeRoom {
		advice = append(advice, fmt.Sprintf("To leave %v%% of %d callers alone, the limits had to make room for outliers. Without --spare they need not.", s.Spare, s.Callers))
	}
	if !madeRoom && slices.ContainsFunc(s.Outliers, func(o Outlier) bool { return o.Refused == 0 }) {
		advice = append(advice, "An outlier is let through where a limit that stopped it would come too near an ordinary caller's peak.")
	}
	if s.Refused*10 > s.Requests {
		advice = append(advice, "The callers who would be refused send much of the traffic. If they are customers and not robots, give them a tier of their own, or add them to skip.")
	}
	return advice
}

// notes says which limits the log cannot judge.
func (s *Suggestion) notes() (notes []string) {
	if s.WholeSeconds {
		notes = append(notes, "The log's times are in whole seconds, so its peaks per second are rough, and no limit per second is suggested.")
	}
	if !s.Covers(windows[len(windows)-1]) {
		notes = append(notes, "The log covers less than a day. Real peaks for any window longer than the log will be higher, so no limit is suggested for one.")
	}
	return notes
}
