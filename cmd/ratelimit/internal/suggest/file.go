package suggest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/replay"
)

// A rulesFile is all of a suggested file but its limits.
type rulesFile struct {
	trustedProxies []string
	routes         []Route
	byAccount      bool
}

// text writes the general rule, and then one for each route. A rule that has no limits is unlimited.
func (f rulesFile) text(limits map[string][]string) string {
	var busy []string
	var others strings.Builder
	for _, r := range f.routes {
		if r.Kind == Busy {
			busy = append(busy, r.Pattern)
		}
		others.WriteString(f.rule(r.Rule, r.Kind, limits[r.Rule]) + list("    match", r.Pattern))
	}
	return list("trusted_proxies", f.trustedProxies...) + "rules:\n" + f.rule(generalRule, "", limits[generalRule]) + list("    skip", busy...) + others.String()
}

func (f rulesFile) rule(name string, kind Kind, limits []string) string {
	text := fmt.Sprintf("  %s:\n    limits: %s\n", name, cmp.Or(strings.Join(limits, "; "), "unlimited"))
	if f.byAccount && kind != Login { // Whoever logs in has no account yet.
		text += "    key: account\n"
	}
	return text
}

// list returns the line of a field, or nothing if it has no values.
func list(name string, values ...string) string {
	if len(values) == 0 {
		return ""
	}
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return fmt.Sprintf("%s: [%s]\n", name, strings.Join(quoted, ", "))
}

// candidate loads a text of the file, and gives it the accounts that it needs for that. A replay never asks their server.
func (f rulesFile) candidate(text string) (replay.Candidate, error) {
	if f.byAccount {
		text = "accounts: [{verify: 'http://accounts.invalid'}]\n" + text
	}
	c, err := config.Parse(text)
	return replay.Candidate{Name: "the suggested rules", Config: c, AnyKey: f.byAccount}, err
}
