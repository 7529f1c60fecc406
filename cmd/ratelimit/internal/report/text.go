package report

import (
	"fmt"
	"slices"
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

// table writes rows under their head. Each of the details goes on a line of its own, below its row.
func (t *text) table(rows [][]string, details ...string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, "  "+strings.Join(row, "\t")) // It writes to memory.
	}
	_ = w.Flush()
	t.WriteString("\n")
	for i, line := range slices.Collect(strings.Lines(aligned.String())) {
		t.WriteString(strings.TrimRight(line, " \n") + "\n")
		if i > 0 && i <= len(details) && details[i-1] != "" {
			t.lines("      ", details[i-1])
		}
	}
}

// more says where to find the rest of a list, if it was cut.
func (t *text) more(length int) {
	if length > callersInText {
		t.lines("  ", fmt.Sprintf("and %s more; --html lists up to %d, and --json all", number(length-callersInText), callersOnPage))
	}
}

func first[T any](n int, list []T) []T { return list[:min(n, len(list))] }

// ReplayText returns the report of a replay for a terminal.
func ReplayText(r *replay.Report) string {
	var t text
	t.paragraph(headline(r))
	if len(r.Candidates) > 1 {
		t.comparison(r)
	}
	for _, o := range r.Candidates {
		t.paragraph("Under " + plain(o.Name) + ": " + verdict(o, r.Requests))
		if len(o.Rules) > 1 || o.Rules[0].Limits != o.Name {
			t.rules(o)
		}
		if o.Refused > 0 {
			t.affected(o)
		}
		t.passing(o)
	}
	t.notes(r)
	return t.String()
}

func (t *text) comparison(r *replay.Report) {
	rows := [][]string{{"CANDIDATE", "REQUESTS REFUSED", "CALLERS REFUSED", "BANNED"}}
	for _, o := range r.Candidates {
		rows = append(rows, []string{plain(o.Name), share(o.Refused, r.Requests), share(o.CallersRefused, o.Callers), number(o.CallersBanned)})
	}
	t.table(rows)
	if len(r.Disputed) == 0 {
		return
	}
	t.paragraph("Refused by only some of the candidates:")
	rows = [][]string{{"CALLER", "REQUESTS", "REFUSED BY"}}
	for _, d := range first(callersInText, r.Disputed) {
		rows = append(rows, []string{cut(48, d.Caller), number(d.Requests), refusers(d, r.Candidates)})
	}
	t.table(rows)
	t.more(len(r.Disputed))
}

func (t *text) rules(o *replay.Outcome) {
	rows := [][]string{{"RULE", "LIMITS", "REQUESTS", "REFUSED", "CALLERS REFUSED", "BANNED"}}
	var shadows []string
	for _, rule := range o.Rules {
		rows = append(rows, []string{rule.Name, limitsOf(rule), number(rule.Requests), share(rule.Refused, rule.Requests), number(rule.CallersRefused), number(rule.CallersBanned)})
		shadows = append(shadows, shadowOf(rule))
	}
	t.table(rows, shadows...)
}

func (t *text) affected(o *replay.Outcome) {
	rows := [][]string{{"CALLER", "REFUSED", "PEAK", "WHEN", "FIRST REFUSED"}}
	var profiles []string
	for _, c := range first(callersInText, o.Affected) {
		rows = append(rows, []string{cut(48, c.Name), number(c.Refused) + " of " + number(c.Requests), refusedBy(c, o), between(c.First, c.Last), cut(48, c.Route)})
		profiles = append(profiles, joined(profileOf(c.Profile), cut(60, c.Agent)))
	}
	t.table(rows, profiles...)
	t.more(len(o.Affected))
	worst := worstPeriod(o)
	t.WriteString("\n")
	t.lines("  ", fmt.Sprintf("The worst time is %s, with %s of %s refused.", between(worst.Start, worst.End), number(worst.Refused), count(worst.Requests, "request")))
}

func (t *text) passing(o *replay.Outcome) {
	if len(o.Passing) == 0 {
		return
	}
	t.paragraph("Let through: the busiest of the others, and those nearest to a limit.")
	rows := [][]string{{"CALLER", "REQUESTS", "MOST OF A LIMIT USED"}}
	var profiles []string
	for _, c := range o.Passing {
		rows, profiles = append(rows, []string{cut(48, c.Name), number(c.Requests), nearest(c)}), append(profiles, joined(profileOf(c.Profile), cut(60, c.Agent)))
	}
	t.table(rows, profiles...)
}

func (t *text) notes(r *replay.Report) {
	for _, warning := range r.Warnings {
		t.paragraph("Warning: " + warning)
	}
	t.paragraph("What the log cannot show:")
	for _, note := range r.Notes {
		t.lines("  - ", note)
	}
	t.lines("  - ", alwaysTrue)
	if r.SkippedLines > 0 {
		t.WriteString("\n" + skipped(&r.Summary) + "\n")
	}
}

// SuggestionText returns the suggested file, with the report in comments around it.
func SuggestionText(s *suggest.Suggestion) string {
	var t text
	t.paragraph(headline(s.Report))
	t.paragraph("Under the rules below: " + verdict(s.Candidates[0], s.Requests))
	t.outliers(s)
	t.passing(s.Candidates[0])

	t.paragraph("The most requests that a caller made in any:")
	rows := [][]string{{"", "MEDIAN", "90%", "99%", "99.9%", "MAX"}}
	for _, p := range s.Peaks {
		rows = append(rows, []string{windowName(p), number(p.P50), number(p.P90), number(p.P99), number(p.P999), number(p.Max)})
	}
	t.table(rows)
	if len(s.Routes) > 0 {
		t.paragraph("Routes that need a rule of their own:")
		for _, r := range s.Routes {
			t.lines("  - ", r.Pattern+": "+r.Why+".")
		}
	}
	t.notes(s.Report)
	t.paragraph("To use the rules: ratelimit serve --config ratelimit.yaml --upstream http://127.0.0.1:9000")
	if s.ByAccount == nil {
		return t.comments() + s.Config
	}

	var other text
	other.paragraph(byAccount + " " + verdict(s.ByAccount.Candidates[0], s.Requests))
	other.outliers(s.ByAccount)
	other.WriteString("\n" + s.ByAccount.Config)
	return t.comments() + s.Config + "\n" + other.comments()
}

func (t *text) outliers(s *suggest.Suggestion) {
	if len(s.Outliers) > 0 {
		t.paragraph("The outliers:")
		rows := [][]string{{"CALLER", "RULE", "PEAK", "USUAL", "REQUESTS REFUSED"}}
		var profiles []string
		for _, o := range first(callersInText, s.Outliers) {
			rows, profiles = append(rows, []string{cut(48, o.Caller), o.Rule, o.Peak, o.Usual, stopped(o)}), append(profiles, joined(conductOf(o), cut(60, o.Agent)))
		}
		t.table(rows, profiles...)
		t.more(len(s.Outliers))
	}
	for _, advice := range s.Advice {
		t.paragraph(advice)
	}
}

func (t *text) comments() string {
	var file strings.Builder
	for line := range strings.Lines(t.String()) {
		file.WriteString(strings.TrimSpace("# "+line) + "\n")
	}
	return file.String()
}
