package report

import (
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"encoding/json"
	"html/template"
	"io"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

const (
	callersInSight = 10                 // the rest are behind a summary that opens
	callersOnPage  = replay.MaxProfiles // for each candidate
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

// callerRows are some of the callers that an outcome affects.
type callerRows struct {
	Outcome *replay.Outcome
	Callers []*replay.Caller
}

// WritePage writes the report as one page that needs no other file. The suggestion may be nil.
func WritePage(w io.Writer, r *replay.Report, s *suggest.Suggestion) error {
	rows := func(from, to int) func(*replay.Outcome) callerRows {
		return func(o *replay.Outcome) callerRows {
			return callerRows{o, o.Affected[min(from, len(o.Affected)):min(to, len(o.Affected))]}
		}
	}
	page, err := template.New("page").Funcs(template.FuncMap{
		"plain": plain, "cut": cut, "number": number, "count": count, "percent": percent, "share": share, "between": between,
		"headline": headline, "verdict": verdict, "skipped": skipped, "limitsOf": limitsOf, "refusedBy": refusedBy, "windowName": windowName,
		"refusers": refusers, "routesOf": routesOf, "statusesOf": statusesOf, "conductOf": conductOf, "stopped": stopped, "nearest": nearest, "shadowOf": shadowOf,
		"worstPeriod": worstPeriod, "timePlots": timePlots, "peakBars": peakBars, "peaksJSON": peaksJSON,
		"firstCallers": rows(0, callersInSight), "moreCallers": rows(callersInSight, callersOnPage),
		"unlisted": func(length int) int { return max(length-callersOnPage, 0) },
		"outliers": func(s *suggest.Suggestion) []suggest.Outlier { return first(callersOnPage, s.Outliers) },
		"disputes": func() []replay.Dispute { return first(callersOnPage, r.Disputed) },
		"last":     func(periods []replay.Period) replay.Period { return periods[len(periods)-1] },
		"moment":   func(t time.Time) string { return between(t, t) },
	}).Parse(pageHTML)
	if err != nil {
		return err
	}
	scriptHash := sha256.Sum256([]byte(pageJS))
	return page.Execute(w, struct {
		*replay.Report
		Suggestion            *suggest.Suggestion
		AlwaysTrue, ByAccount string
		Style                 template.CSS
		Script                template.JS
		ScriptHash            string
	}{r, s, alwaysTrue, byAccount, template.CSS(pageCSS), template.JS(pageJS), base64.StdEncoding.EncodeToString(scriptHash[:])})
}

// peaksJSON is what the page's script needs to try another limit.
func peaksJSON(p replay.Peaks) (string, error) {
	p.Busiest = slices.Clone(p.Busiest)
	for i := range p.Busiest {
		p.Busiest[i].Key = cut(64, p.Busiest[i].Key)
	}
	text, err := json.Marshal(p)
	return string(text), err
}
