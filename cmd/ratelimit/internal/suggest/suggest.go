// Package suggest chooses limits from an access log.
package suggest

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

const (
	generalRule = config.DefaultRule
	allRule     = "all" // only measures, where the general rule skips some routes

	outlierFactor = 5 // times the usual peak, from which a caller is named even if it is spared
	maxOutliers   = 100
)

// margins are tried in turn. The limiter may return quota up to 1/256 of a window late,
// so it can refuse a caller whose peak is a little under the limit, but never one under half of it.
var margins = []float64{1.1, 2}

// A Suggestion is a rules file, with the reasons for it and what it would have done.
type Suggestion struct {
	*replay.Report // of the file

	Spare    float64         `json:"spare"` // the percentage of callers that it had to leave alone
	Peaks    []*replay.Peaks `json:"peaks"` // of each caller, over all routes
	Outliers []Outlier       `json:"outliers"`
	Advice   []string        `json:"advice"` // on the outliers
	Routes   []Route         `json:"routes"`
	Config   string          `json:"config"`
}

// Suggest returns rules by address under which at least spare percent of the log's callers would never be refused.
func Suggest(log *accesslog.Log, spare float64, trustedProxies []string) (s *Suggestion, err error) {
	s = &Suggestion{Spare: spare}
	if s.Routes, err = findRoutes(log, replay.NewClients(trustedProxies)); err != nil {
		return nil, err
	}
	file := rulesFile{trustedProxies, s.Routes}
	measured, err := measure(log, file)
	if err != nil {
		return nil, err
	}
	var dimensions []dimension
	for i, rule := range measured.Rules {
		switch rule.Name {
		case allRule:
			s.Peaks = rule.Peaks
		case generalRule:
			s.Peaks, dimensions = rule.Peaks, dimensionsOf(rule, "", &log.Summary)
		default:
			dimensions = append(dimensions, dimensionsOf(rule, s.Routes[i-1].Kind, &log.Summary)...)
		}
	}

	// The small amount keeps 0.1% of 1,000 callers from coming out as just under one.
	mayRefuse := int(math.Floor(float64(measured.Callers)*(100-spare)/100 + 1e-6))
	ranked := rank(dimensions)
	for _, margin := range margins {
		s.Config = file.text(chooseLimits(dimensions, ranked[:min(mayRefuse, len(ranked))], margin))
		c, err := config.Parse(s.Config)
		if err != nil {
			return nil, err
		}
		if s.Report, err = replay.Run(log, []replay.Candidate{{Name: "the suggested rules", Config: c}}); err != nil {
			return nil, err
		}
		if s.CallersRefused <= mayRefuse {
			break
		}
	}
	s.Outliers = outliers(ranked, s.Candidates[0].Affected)
	s.Advice, s.Notes = s.advice(), append(s.Notes, s.notes()...)
	return s, nil
}

// measure replays the file's rules with no limits, to find the peaks under each.
func measure(log *accesslog.Log, file rulesFile) (*replay.Outcome, error) {
	text := file.text(nil)
	if slices.ContainsFunc(file.routes, func(r Route) bool { return r.Kind == Busy }) {
		text += "  " + allRule + ": unlimited\n"
	}
	c, err := config.Parse(text)
	if err != nil {
		return nil, err
	}
	report, err := replay.Run(log, []replay.Candidate{{Config: c, Windows: windows}})
	if err != nil {
		return nil, err
	}
	return report.Candidates[0], nil
}

// outliers returns the callers who are refused, or are far above the usual.
func outliers(ranked []standing, affected []*replay.Caller) []Outlier {
	refused := map[string]int{}
	for _, c := range affected {
		refused[c.Name] = c.Refused
	}
	found := []Outlier{}
	for _, s := range ranked[:min(len(ranked), maxOutliers)] {
		name, peaks := replay.NameOf(s.key), s.in.rule.Peaks[s.in.window]
		if s.factor >= outlierFactor || refused[name] > 0 {
			found = append(found, Outlier{name, s.in.rule.Name, peaks.Rate(s.peak), peaks.Rate(s.in.usual), math.Round(s.factor*10) / 10, refused[name]})
		}
	}
	return found
}

func (s *Suggestion) advice() []string {
	advice := []string{}
	if i := slices.IndexFunc(s.Outliers, func(o Outlier) bool { return o.Refused == 0 }); i >= 0 && s.Spare < 100 {
		enough := math.Floor(1000*float64(s.Callers-len(s.Outliers))/float64(s.Callers)) / 10
		advice = append(advice, fmt.Sprintf("To leave %v%% of %d callers alone, the limits had to make room for outliers. With --spare %v they need not.", s.Spare, s.Callers, enough))
	}
	if s.Refused*10 > s.Requests {
		advice = append(advice, "The few callers who would be refused send much of the traffic. If they are customers and not robots, give them a tier of their own, or raise --spare.")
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

// A rulesFile is all of a suggested file but its limits.
type rulesFile struct {
	trustedProxies []string
	routes         []Route
}

// text writes the general rule, and then one for each route. A rule that has no limits is unlimited.
func (f rulesFile) text(limits map[string][]string) string {
	var b strings.Builder
	field := func(indent, name string, values []string) {
		if len(values) > 0 {
			quoted := make([]string, len(values))
			for i, value := range values {
				quoted[i] = strconv.Quote(value)
			}
			fmt.Fprintf(&b, "%s%s: [%s]\n", indent, name, strings.Join(quoted, ", "))
		}
	}
	rule := func(name string, match, skip []string) {
		text := "unlimited"
		if limits[name] != nil {
			text = strings.Join(limits[name], "; ")
		}
		fmt.Fprintf(&b, "  %s:\n    limits: %s\n", name, text)
		field("    ", "match", match)
		field("    ", "skip", skip)
	}

	field("", "trusted_proxies", f.trustedProxies)
	b.WriteString("rules:\n")
	var busy []string
	for _, r := range f.routes {
		if r.Kind == Busy {
			busy = append(busy, r.Pattern)
		}
	}
	rule(generalRule, nil, busy)
	for _, r := range f.routes {
		rule(r.Rule, []string{r.Pattern}, nil)
	}
	return b.String()
}
