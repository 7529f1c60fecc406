package limit

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	maxLimitText = 200

	// maxStretch is the most windows over which a fractional count is gathered
	// into a whole one above 1. Ten is enough for any count with one decimal.
	maxStretch = 10
)

var (
	limitPattern = regexp.MustCompile(
		`^(-?\.?\d[\d.,_' ]*?) ?(?:r|reqs?|requests?)? ?(?:/|per) ?(.*?)[ ,]*(?:(sliding|fixed|aligned)|burst[ =:]*(-?\d+))?$`)
	windowPart = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?([a-z]+) ?`)

	// ulule/limiter writes "1000-H". It has only these four units, and its M is a minute.
	ululeRate = regexp.MustCompile(`^(\d+) ?- ?([smhd])\b`)

	// Three digits after a point could be thousands.
	maybeThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

	decimalNumber = regexp.MustCompile(`^-?\d*\.\d+$`)
	groupedDigits = regexp.MustCompile(`[1-9]\d*(?:[.,_' ]\d{3})+\b`)
)

var timeUnits = []struct {
	size  time.Duration
	names string // the first is the one printed
}{
	{protocol.Day, "d day days"},
	{time.Hour, "h hr hrs hour hours"},
	{time.Minute, "m min mins minute minutes"},
	{time.Second, "s sec secs second seconds"},
	{time.Millisecond, "ms millisecond milliseconds"},
	{protocol.Week, "w wk week weeks"}, // never printed, as days come first
}

// Parse reads one limit. Its error quotes the text, and shows what to write if it can tell.
func Parse(text string) (Limit, error) {
	if len(text) > maxLimitText {
		return Limit{}, fmt.Errorf("limit %.40q... is longer than %d bytes", text, maxLimitText)
	}
	l, err := parseLimit(text)
	if err != nil {
		return Limit{}, fmt.Errorf("limit %q: %w", text, cmp.Or(policyHint(text), hintFor(text), err))
	}
	return l, nil
}

// parseLimit is the grammar of one limit. It knows nothing of hints, so a hint
// can use it to check what it suggests.
func parseLimit(text string) (Limit, error) {
	return parseBilling(strings.Join(strings.Fields(text), " "), parseCounting)
}

// parseCounting reads the part of a limit that the store sees.
func parseCounting(text string) (Limit, error) {
	if l, ok, err := parseInFlight(normalize(text)); ok {
		return l, err
	}
	var zoneText, anchorText string
	if m := zoneClause.FindStringSubmatch(text); m != nil {
		text, zoneText = m[1]+m[3], m[2]
	}
	if m := anchorClause.FindStringSubmatch(text); m != nil {
		text, anchorText = m[1], m[2]
	}

	l, err := parseRate(text)
	if err != nil {
		return Limit{}, err
	}
	if zoneText != "" {
		zone, err := parseZone(zoneText)
		if err != nil {
			return Limit{}, err
		}
		l = l.In(zone)
	}
	if anchorText != "" {
		if l, err = withAnchor(l, anchorText); err != nil {
			return Limit{}, err
		}
	}
	return l, l.Check()
}

// normalize returns text in lower case, with one plain space between words.
func normalize(text string) string {
	return strings.ToLower(strings.Join(strings.Fields(text), " "))
}

// parseRate reads a limit up to any time zone or billing anchor.
func parseRate(text string) (Limit, error) {
	m := limitPattern.FindStringSubmatch(ululeRate.ReplaceAllString(normalize(text), "$1/$2"))
	if m == nil {
		return Limit{}, errors.New(`want a whole number and a window, as in "100/m" or "5 per second"`)
	}
	countText, windowText, algorithm, burstText := m[1], m[2], m[3], m[4]
	count, windows, err := parseFraction(countText)
	if err != nil {
		return Limit{}, err
	}
	if monthWindow.MatchString(windowText) {
		if windows > 1 || algorithm+burstText != "" {
			return Limit{}, errors.New(`a month takes a whole count and no options; for a window that slides, write "30d"`)
		}
		return PerMonth(count), nil
	}
	window, err := parseWindow(windowText)
	if err != nil {
		return Limit{}, err
	}
	if window > protocol.MaxDuration/time.Duration(windows) {
		return Limit{}, fmt.Errorf("the count %s is whole only over a window above ten years", countText)
	}
	l := Per(count, window*time.Duration(windows))
	switch {
	case algorithm == "fixed":
		l = l.As(protocol.Fixed, 0)
	case algorithm == "aligned":
		l = l.As(protocol.Aligned, 0)
	case burstText != "":
		burst, err := parseCount("burst", burstText)
		if err != nil {
			return Limit{}, err
		}
		l = l.As(protocol.Bucket, burst)
	}
	if err := l.Check(); err != nil {
		return Limit{}, err
	}
	// Whoever writes "0.333/s" does not expect 333 requests to pass at once.
	// A bucket is safe from that, because its burst says how many may.
	if windows > maxStretch && count > 1 && burstText == "" {
		return Limit{}, fmt.Errorf(`the count %s is whole only as %q, which admits %d at once; write that, or add "burst 1" for an even pace`,
			countText, l, count)
	}
	return l, nil
}

// parseFraction reads a count that may have decimals. It returns the smallest
// whole count with the same rate, and how many windows that count spans:
// "1.5" is 3 in 2 windows.
func parseFraction(text string) (count, windows int, err error) {
	if !isFraction(text) {
		count, err = parseCount("count", text)
		return count, 1, err
	}
	fraction, _ := new(big.Rat).SetString(text) // It reads all that decimalNumber matches.
	if fraction.Sign() == 0 {
		return 0, 0, fmt.Errorf(`the count %s is ambiguous, as Celery takes it for no limit; write 0 to refuse everything, or the policy "unlimited"`, text)
	}
	count, countErr := strconv.Atoi(fraction.Num().String())
	windows, windowsErr := strconv.Atoi(fraction.Denom().String())
	if countErr != nil || windowsErr != nil {
		return 0, 0, fmt.Errorf("the count %s has too many digits", text)
	}
	return count, windows, nil
}

// isFraction reports whether text has a point that can only mark decimals.
func isFraction(text string) bool {
	return decimalNumber.MatchString(text) && !groupedDigits.MatchString(text)
}

func parseCount(what, text string) (int, error) {
	n, err := strconv.Atoi(text)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("the %s %s is out of range", what, text)
	} else if err != nil {
		return 0, fmt.Errorf("the %s %q is ambiguous; write a whole number in digits alone", what, text)
	}
	return n, nil
}

// parseWindow reads a unit, or numbers with units that get smaller.
func parseWindow(text string) (time.Duration, error) {
	if text == "" {
		return 0, errors.New("the window is missing")
	}
	total, previous := new(big.Rat), protocol.Forever
	for rest := text; rest != ""; {
		m := windowPart.FindStringSubmatch(rest)
		if m == nil || m[1] == "" && m[0] != text {
			return 0, fmt.Errorf(`the window %q is not a unit or a number with a unit, as in "m" or "90s"`, text)
		}
		unit, err := parseUnit(m[2])
		if err != nil {
			return 0, err
		}
		if unit >= previous || maybeThousands.MatchString(m[1]) {
			return 0, fmt.Errorf("the window %q is ambiguous; write one whole number and a unit", text)
		}
		n := big.NewRat(1, 1)
		if m[1] != "" {
			n.SetString(m[1])
		}
		total.Add(total, n.Mul(n, big.NewRat(unit.Milliseconds(), 1)))
		rest, previous = rest[len(m[0]):], unit
	}
	switch {
	case !total.IsInt():
		return 0, fmt.Errorf("the window %q is not whole milliseconds", text)
	case total.Cmp(big.NewRat(protocol.MaxDuration.Milliseconds(), 1)) > 0:
		return 0, errors.New("the window is above ten years")
	}
	return time.Duration(total.Num().Int64()) * time.Millisecond, nil
}

func parseUnit(name string) (time.Duration, error) {
	for _, u := range timeUnits {
		if strings.Contains(" "+u.names+" ", " "+name+" ") {
			return u.size, nil
		}
	}
	switch name {
	case "mo", "mon", "month", "months", "y", "yr", "year", "years":
		return 0, fmt.Errorf(`%q is ambiguous, as its length varies; write days, as in "30d"`, name)
	}
	return 0, fmt.Errorf("unknown unit %q; use ms, s, m, h, d, w or month", name)
}

var inFlightPattern = regexp.MustCompile(`^(-?\d[\d.,_' ]*?) ?(?:requests? )?in[ -]?flight(?:[ ,]*lease[ =:]*(.*))?$`)

// parseInFlight reads a limit such as "5 in flight lease 10s". It reports false for text of another kind.
func parseInFlight(text string) (l Limit, ok bool, err error) {
	m := inFlightPattern.FindStringSubmatchIndex(text)
	if m == nil {
		return Limit{}, false, nil
	}
	count, err := parseCount("count", text[m[2]:m[3]])
	if err != nil {
		return Limit{}, true, err
	}
	l = InFlight(count)
	if m[4] >= 0 {
		lease, err := parseWindow(text[m[4]:m[5]])
		if err != nil {
			return Limit{}, true, fmt.Errorf(`want a lease such as "10s": %w`, err)
		}
		l = l.Lease(lease)
	}
	return l, true, l.Check()
}
