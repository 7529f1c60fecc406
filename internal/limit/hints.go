package limit

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// hintFor returns an error that shows what to write in place of text, which
// parseLimit has refused. It returns nil if it does not recognize the mistake.
// A hint only ever words an error, so it may guess where the parser must not.
func hintFor(text string) error {
	text = normalize(text)
	if billingWord.MatchString(text) {
		return billingHint(text)
	}
	if zoneClause.MatchString(text) || anchorClause.MatchString(text) {
		return nil // their own errors say more
	}
	return cmp.Or(nginxHint(text), laravelHint(text), separatorHint(text), rewriteHint(text), generalHint(text))
}

var (
	nginxWord  = regexp.MustCompile(`\b(?:nodelay\b|delay=|zone=|rate=\d+r/)`)
	nginxRate  = regexp.MustCompile(`(?:^|[ =])(\d+) ?r?/([sm])\b`)
	nginxBurst = regexp.MustCompile(`\bburst[ =](\d{1,9})\b`)
)

// nginxHint translates the arguments of limit_req and limit_req_zone. nginx
// counts its burst beyond the one request that is due, and ours includes it.
func nginxHint(text string) error {
	if !nginxWord.MatchString(text) {
		return nil
	}
	burst := 0
	if m := nginxBurst.FindStringSubmatch(text); m != nil {
		burst, _ = strconv.Atoi(m[1]) // Nine digits always fit.
	}
	difference := fmt.Sprintf("nginx with burst=%d admits %d", burst, burst+1)
	if burst > 0 && !strings.Contains(text, "nodelay") {
		difference += ", and delays some that pass at once here"
	}
	m := nginxRate.FindStringSubmatch(text)
	if m == nil {
		return fmt.Errorf(`%s; write the zone's rate and that number, as in "10/s burst %d"`, difference, burst+1)
	}
	return suggest(difference+"; write", fmt.Sprintf("%s/%s burst %d", m[1], m[2], burst+1))
}

// Laravel's throttle takes a count, or one for guests and one for users, then
// minutes, and then a prefix for its keys.
var laravelThrottle = regexp.MustCompile(`^(?:throttle: ?)?(\d+)(?:\|(\d+))?(?:, ?([\d.]+)(?:,\w+)?)?$`)

// laravelHint translates Laravel's throttle, whose windows are fixed.
func laravelHint(text string) error {
	m := laravelThrottle.FindStringSubmatch(text)
	if m == nil || m[1] == text { // A number alone could come from anywhere.
		return nil
	}
	count, userCount, window := m[1], m[2], "/"+m[3]+"m fixed"
	if userCount == "" {
		return suggest("if this is Laravel's count and minutes, write", count+window)
	}
	if guests, err := parseLimit(count + window); err == nil {
		return suggest(fmt.Sprintf("if this is Laravel's throttle, use Tiers, with %q for guests, and for users", guests), userCount+window)
	}
	return nil
}

// separatedCount matches a count with a separator in it, and the rest of the text.
var separatedCount = regexp.MustCompile(`^(\d+(?:[.,_' ]\d+)+)(\D.*)$`)

// separatorHint shows each reading of a count such as "1,500", whose separator
// marks thousands in some countries and decimals in others.
func separatorHint(text string) error {
	m := separatedCount.FindStringSubmatch(text)
	if m == nil || isFraction(m[1]) {
		return nil
	}
	count, rest := m[1], m[2]
	// Without its trailing zeros, "1.500" no longer looks like thousands.
	decimals := strings.TrimSuffix(strings.TrimRight(strings.Replace(count, ",", ".", 1), "0"), ".")
	var readings []string
	if l, err := parseLimit(withoutGrouping(count) + rest); err == nil && groupedDigits.FindString(count) == count {
		readings = append(readings, fmt.Sprintf("%q for thousands", l))
	}
	if l, err := parseLimit(decimals + rest); err == nil && strings.Count(count, ".")+strings.Count(count, ",") == 1 {
		readings = append(readings, fmt.Sprintf("%q for decimals", l))
	}
	if len(readings) == 0 {
		return nil
	}
	return fmt.Errorf("the count %q is ambiguous; write %s", count, strings.Join(readings, ", or "))
}

var withoutGrouping = strings.NewReplacer(",", "", ".", "", "_", "", "'", "", " ", "").Replace

// rewrites are the mistakes that one substitution mends. The advice and the
// mended text can both name the pattern's groups.
var rewrites = []struct {
	pattern        *regexp.Regexp
	advice, mended string
}{
	// django-allauth's "5/15m/key", and "100 per minute per user".
	{
		regexp.MustCompile(`^(.+) ?(?:/|\bper |\bby ) ?([a-z][a-z_ -]+)$`),
		`a limit does not say who is counted; give the rule a key source for "$2", and write`, "$1",
	},
	{
		regexp.MustCompile(`^(\d+) ?(?:concurrent(?:ly)?|parallel|simultaneous|at once|at a time|connections?|streams?)(?: requests?)?$`),
		"for requests at once, write", "$1 in flight",
	},
	// django-ratelimit's "100/300".
	{
		regexp.MustCompile(`^(\d+) ?/ ?(\d+)$`),
		`the window "$2" is not a unit; if it is in seconds, write`, "$1/${2}s",
	},
	{
		regexp.MustCompile(`^(\d+) ?k\b(.*)$`),
		"want a whole number in digits alone; write", "${1}000$2",
	},
	{
		regexp.MustCompile(`^([\d.]+) ?[rqt]p([smhd])\b(.*)$`),
		`want "/" or "per" before the window; write`, "$1/$2$3",
	},
	{
		regexp.MustCompile(`^(\d+) ?(?:requests?|calls?|hits?|times?|tokens?|attempts?)? ?(?:/|-|per |an? |each |every |in )(.+)$`),
		`want a number, "/" or "per", and a window; write`, "$1/$2",
	},
	{
		regexp.MustCompile(`^(.+?) ?[;|] ?((?:burst|sliding|fixed|aligned).*)$`),
		`"$2" is part of the limit before it; write`, "$1 $2",
	},
	{
		regexp.MustCompile(`^(.+ burst[ =:]*[1-9]\d*)[.,_' ](\d{3})$`),
		"the burst is ambiguous; for thousands, write", "$1$2",
	},
	// A value that was copied with its quotes, or with the end of its statement.
	{
		regexp.MustCompile(`^["'\[(]*(.+?)["'\]);.]*$`),
		"there is punctuation around the limit; write", "$1",
	},
}

func rewriteHint(text string) error {
	for _, r := range rewrites {
		if !r.pattern.MatchString(text) {
			continue
		}
		advice, mended := r.pattern.ReplaceAllString(text, r.advice), r.pattern.ReplaceAllString(text, r.mended)
		if hint := suggest(advice, mended); hint != nil {
			return hint
		}
	}
	return nil
}

var (
	noLimitWord = regexp.MustCompile(`^(?:none|null|off|false|disabled|no ?limits?|inf|infinite|infinity|0|-1)$`)
	twoRates    = regexp.MustCompile(`(?:/|per).*[ ,|]\d+ ?(?:/|per)`)
	twoOptions  = regexp.MustCompile(`\b(?:burst|sliding|fixed|aligned)\b.*\b(?:burst|sliding|fixed|aligned)\b`)
)

// generalHint covers the mistakes that no single limit mends.
func generalHint(text string) error {
	switch {
	case noLimitWord.MatchString(text):
		return errors.New(`to admit everything, write the policy "unlimited"; to refuse everything, write "0/s"`)
	case twoRates.MatchString(text):
		return errors.New(`this looks like several limits; a policy has ";" between them, as in "10/s burst 20; 500/h"`)
	case twoOptions.MatchString(text):
		return errors.New(`a limit takes only one of "burst", "sliding", "fixed" and "aligned"`)
	}
	return nil
}

// suggest returns the advice followed by the limit that mended spells. It
// returns nil if that is no limit either, so that a hint never leads to another error.
func suggest(advice, mended string) error {
	if l, err := parseLimit(mended); err == nil {
		return fmt.Errorf("%s %q", advice, l)
	}
	return nil
}
