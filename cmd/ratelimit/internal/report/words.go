// Package report shows the result of a replay or a suggestion, in a terminal or as a page.
package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/suggest"
)

// This file has the wording that the terminal and the page share.

const alwaysTrue = "A log shows what callers did without these limits. Once refused, some would retry and some would slow down."

const byAccount = `The log has user names or API keys. To limit by account, add "accounts" to the file, and use the following rules instead.`

// plain makes text from a log safe to show. What could move a terminal's cursor or reorder a line becomes an escape, such as \x1b.
func plain(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(c rune) bool { return !strconv.IsPrint(c) }) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// cut is plain for a column that has room for so many characters.
func cut(size int, text string) string {
	text = plain(text)
	if utf8.RuneCountInString(text) > size {
		return string([]rune(text)[:size-1]) + "…"
	}
	return text
}

var english = message.NewPrinter(language.English)

func number(n int) string { return english.Sprint(n) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

// percent never rounds a part to nothing or to the whole.
func percent(part, whole int) string {
	switch share := 100 * float64(part) / float64(max(whole, 1)); {
	case part == 0 || part == whole:
		return fmt.Sprintf("%.0f%%", share)
	case share < 0.1:
		return "<0.1%"
	case share > 99.9:
		return ">99.9%"
	default:
		return fmt.Sprintf("%.1f%%", share)
	}
}

func share(part, whole int) string { return number(part) + " (" + percent(part, whole) + ")" }

// between spells a span of time in UTC, and gives its date once if it has only one.
func between(from, to time.Time) string {
	first, last := from.UTC().Format(time.DateTime), to.UTC().Format(time.DateTime)
	switch date := first[:len(time.DateOnly)+1]; {
	case from.IsZero():
		return "never"
	case first == last:
		return first
	default:
		return first + " to " + strings.TrimPrefix(last, date)
	}
}

func headline(r *replay.Report) string {
	return fmt.Sprintf("%s from %s, %s UTC.", count(r.Requests, "request"), count(r.Callers, "caller"), between(r.From, r.To))
}

func verdict(o *replay.Outcome, requests int) string {
	if o.Refused == 0 {
		return "Nobody would be refused."
	}
	text := fmt.Sprintf("%s (%s) would be refused, from %s (%s).",
		count(o.Refused, "request"), percent(o.Refused, requests), count(o.CallersRefused, "caller"), percent(o.CallersRefused, o.Callers))
	if o.CallersBanned > 0 {
		text += fmt.Sprintf(" %s would be banned.", count(o.CallersBanned, "caller"))
	}
	return text
}

// skipped describes the lines that were not replayed, or returns "".
func skipped(s *accesslog.Summary) string {
	if s.SkippedLines == 0 {
		return ""
	}
	text := "Skipped " + count(s.SkippedLines, "line")
	if s.WithoutRequest > 0 {
		text += fmt.Sprintf(": %s unreadable, and %s without a request for a path", number(s.SkippedLines-s.WithoutRequest), number(s.WithoutRequest))
	}
	return text + ". The first is " + plain(s.FirstSkipped.String())
}

func limitsOf(rule *replay.Rule) string {
	if rule.Tiered {
		return rule.Limits + " by default"
	}
	return rule.Limits
}

// refusedBy names the rules that refused a caller, with the caller's peaks under each.
func refusedBy(c *replay.Caller, o *replay.Outcome) string {
	var parts []string
	for _, rule := range c.Rules {
		text := strings.Join(rule.Peaks, ", ")
		if rule.Key != c.Name {
			text += " as " + cut(48, rule.Key)
		}
		if len(o.Rules) > 1 {
			text = rule.Name + ": " + text
		}
		if rule.Banned {
			text += " (banned)"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

// refusers names the candidates that refuse a caller, with how many requests each does.
func refusers(d replay.Dispute, candidates []*replay.Outcome) string {
	var parts []string
	for i, refused := range d.Refused {
		if refused > 0 {
			parts = append(parts, fmt.Sprintf("%s (%s)", plain(candidates[i].Name), number(refused)))
		}
	}
	return strings.Join(parts, ", ")
}

func routesOf(p replay.Profile) string {
	var parts []string
	for _, r := range p.Routes {
		parts = append(parts, number(r.Requests)+" to "+cut(64, strings.TrimSuffix(r.Value, "{$}")))
	}
	return strings.Join(parts, ", ")
}

func statusesOf(p replay.Profile) string {
	var parts []string
	for _, s := range p.Statuses {
		parts = append(parts, fmt.Sprintf("%s got %d", number(s.Requests), s.Value))
	}
	return strings.Join(parts, ", ")
}

func profileOf(p replay.Profile) string { return joined(routesOf(p), statusesOf(p)) }

func conductOf(o suggest.Outlier) string { return joined(string(o.Conduct), profileOf(o.Profile)) }

func joined(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "; " + b
}

func stopped(o suggest.Outlier) string {
	if o.Refused == 0 {
		return "none: it is let through"
	}
	return number(o.Refused)
}

// nearest has no figure for a caller who only shares limits with others.
func nearest(c *replay.Passer) string {
	if c.Nearest == 0 {
		return "-"
	}
	return strconv.Itoa(c.Nearest) + "%"
}

func shadowOf(rule *replay.Rule) string {
	switch s := rule.Shadow; {
	case s == nil:
		return ""
	case s.Refused == 0:
		return "Its shadow limits would refuse nothing more."
	default:
		return fmt.Sprintf("Its shadow limits would refuse %s more, from %s. The most refused: %s.",
			count(s.Refused, "request"), count(s.KeysRefused, "caller"), cut(250, strings.Join(s.MostRefused, ", ")))
	}
}

func windowName(p *replay.Peaks) string {
	if name, ok := map[string]string{"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week", "31d": "31 days"}[p.Per]; ok {
		return name
	}
	return p.Per
}

// worstPeriod returns the period with the most refusals.
func worstPeriod(o *replay.Outcome) (worst replay.Period) {
	for _, p := range o.Timeline {
		if p.Refused > worst.Refused {
			worst = p
		}
	}
	return worst
}
