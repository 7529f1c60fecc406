package report

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

const (
	callersInText = 10
	textWidth     = 100
)

// A text is a report for a terminal.
type text struct{ strings.Builder }

// paragraph writes words in lines that fit, with an empty line before them.
func (t *text) paragraph(words string) {
	if t.Len() > 0 {
		t.WriteString("\n")
	}
	t.lines("", words)
}

func (t *text) lines(bullet, words string) {
	line := bullet
	for word := range strings.FieldsSeq(words) {
		if len(line)+len(word) > textWidth && len(line) > len(bullet) {
			t.WriteString(strings.TrimRight(line, " ") + "\n")
			line = strings.Repeat(" ", len(bullet))
		}
		line += word + " "
	}
	t.WriteString(strings.TrimRight(line, " ") + "\n")
}

func (t *text) table(rows [][]string) {
	t.WriteString("\n")
	w := tabwriter.NewWriter(t, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, "  "+strings.Join(row, "\t")) // It writes to memory.
	}
	_ = w.Flush()
}

// ReplayText returns the report of a replay for a terminal.
func ReplayText(r *replay.Report) string {
	var t text
	t.summary(r)
	if len(r.Candidates) > 1 {
		rows := [][]string{{"CANDIDATE", "REQUESTS REFUSED", "CALLERS REFUSED", "BANNED"}}
		for _, o := range r.Candidates {
			rows = append(rows, []string{plain(o.Name), share(o.Refused, r.Requests), share(o.CallersRefused, o.Callers), number(o.CallersBanned)})
		}
		t.table(rows)
	}
	for _, o := range r.Candidates {
		t.paragraph("Under " + plain(o.Name) + ": " + verdict(o, r.Requests))
		if len(o.Rules) > 1 || o.Rules[0].Limits != o.Name {
			t.rules(o)
		}
		if o.Refused > 0 {
			t.affected(o)
		}
	}
	t.notes(r)
	return t.String()
}

func (t *text) summary(r *replay.Report) {
	t.paragraph(headline(r))
	if r.SkippedLines > 0 {
		t.WriteString(skipped(&r.Summary) + "\n")
	}
}

func (t *text) rules(o *replay.Outcome) {
	rows := [][]string{{"RULE", "LIMITS", "REQUESTS", "REFUSED", "CALLERS REFUSED", "BANNED"}}
	for _, rule := range o.Rules {
		rows = append(rows, []string{rule.Name, limitsOf(rule), number(rule.Requests), share(rule.Refused, rule.Requests), number(rule.CallersRefused), number(rule.CallersBanned)})
	}
	t.table(rows)
}

func (t *text) affected(o *replay.Outcome) {
	rows := [][]string{{"CALLER", "REFUSED", "PEAK", "WHEN", "FIRST REFUSED"}}
	for _, c := range o.Affected[:min(len(o.Affected), callersInText)] {
		rows = append(rows, []string{cut(48, c.Name), number(c.Refused) + " of " + number(c.Requests), refusedBy(c, o), between(c.First, c.Last), cut(32, c.Route)})
	}
	t.table(rows)
	if more := len(o.Affected) - callersInText; more > 0 {
		t.lines("  ", fmt.Sprintf("and %s more; --html lists up to %d, and --json all", number(more), callersOnPage))
	}
	worst := worstPeriod(o)
	t.WriteString("\n")
	t.lines("  ", fmt.Sprintf("The worst time is %s, with %s of %s refused.", between(worst.Start, worst.End), number(worst.Refused), count(worst.Requests, "request")))
}

func (t *text) notes(r *replay.Report) {
	t.paragraph("What the log cannot show:")
	for _, note := range r.Notes {
		t.lines("  - ", note)
	}
	t.lines("  - ", alwaysTrue)
}

// SuggestionText returns the suggested file, with the report in comments before it.
func SuggestionText(s *suggest.Suggestion) string {
	var t text
	t.summary(s.Report)
	t.paragraph("The most requests that a caller made in any:")
	rows := [][]string{{"", "MEDIAN", "90%", "99%", "99.9%", "MAX"}}
	for _, p := range s.Peaks {
		rows = append(rows, []string{windowName(p), number(p.P50), number(p.P90), number(p.P99), number(p.P999), number(p.Max)})
	}
	t.table(rows)

	if len(s.Outliers) > 0 {
		t.paragraph("Outliers:")
		rows = [][]string{{"CALLER", "RULE", "PEAK", "USUAL", "REQUESTS REFUSED"}}
		for _, o := range s.Outliers[:min(len(s.Outliers), callersInText)] {
			rows = append(rows, []string{cut(48, o.Caller), o.Rule, o.Peak, o.Usual, number(o.Refused)})
		}
		t.table(rows)
		if len(s.Outliers) > callersInText {
			t.lines("  ", "and more, which --html and --json list")
		}
	}
	for _, advice := range s.Advice {
		t.paragraph(advice)
	}
	if len(s.Routes) > 0 {
		t.paragraph("Routes that need a rule of their own:")
		for _, r := range s.Routes {
			t.lines("  - ", r.Pattern+": "+r.Why+".")
		}
	}
	t.notes(s.Report)
	t.paragraph("Under the rules below: " + verdict(s.Candidates[0], s.Requests))
	t.WriteString("To use them: ratelimit serve --config ratelimit.yaml --upstream http://127.0.0.1:9000\n")

	var file strings.Builder
	for line := range strings.Lines(t.String()) {
		file.WriteString(strings.TrimSpace("# "+line) + "\n")
	}
	return file.String() + s.Config
}
