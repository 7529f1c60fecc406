package limit

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Unlimited is the text of a policy without limits.
const Unlimited = "unlimited"

// ParseList reads the limits of a policy. There are none if it is [Unlimited].
func ParseList(text string) ([]Limit, error) {
	// One limit can contain a separator, as "20 per 1 hour\n30 minutes" does.
	// Trying it first gives such text the meaning that it has in ParseLimit.
	if l, err := parseLimit(text); err == nil && len(text) <= maxLimitText {
		return []Limit{l}, nil
	}
	if strings.Contains(normalize(text), "penalt") {
		return nil, errors.New("text cannot hold penalties; write only the limits, and add penalties with Policy.Penalize")
	}
	parts := splitLimits(text)
	switch {
	case len(parts) == 0:
		return nil, errors.New(`want limits, as in "5/s; 1000/d", or "unlimited"`)
	case len(parts) == 1 && isUnlimited(parts[0]):
		return nil, nil
	}
	limits := make([]Limit, len(parts))
	for i, part := range parts {
		var err error
		if limits[i], err = parseListItem(part); err != nil {
			if len(parts) > 1 {
				err = fmt.Errorf("limit %q: %w", part, err)
			}
			return nil, err
		}
	}
	return limits, nil
}

func parseListItem(text string) (Limit, error) {
	switch {
	case len(text) > maxLimitText:
		return Limit{}, fmt.Errorf("a limit is at most %d bytes long", maxLimitText)
	case isUnlimited(text):
		return Limit{}, errors.New(`"unlimited" must stand alone`)
	}
	l, err := parseLimit(text)
	if err != nil {
		return Limit{}, cmp.Or(hintFor(text), err)
	}
	return l, nil
}

func isUnlimited(text string) bool { return normalize(text) == Unlimited }

var (
	limitSeparator = regexp.MustCompile(`(?i)\s*(?:[;,|]\s*(?:and\s)?|\sand\s|\n)\s*`)
	optionFirst    = regexp.MustCompile(`(?i)^[\s\pZ,]*(?:burst|sliding|fixed|aligned|nodelay|delay|lease|soft|notify|[\d.]+ ?%)`)
	digitsAround   = regexp.MustCompile(`^\d[,|]\d$`)
)

// splitLimits cuts text into its limits. It leaves their letter case alone, and
// allows a separator after the last one.
func splitLimits(text string) []string {
	var parts []string
	start := 0
	for _, separator := range limitSeparator.FindAllStringIndex(text, -1) {
		from, to := separator[0], separator[1]
		// Every window has a unit, so text without a letter is not yet a limit.
		if !strings.ContainsFunc(text[start:from], unicode.IsLetter) {
			continue
		}
		insideNumber := to < len(text) && digitsAround.MatchString(text[from-1:to+1])
		beforeOption := optionFirst.MatchString(text[to:])
		if !insideNumber && !beforeOption {
			parts, start = append(parts, strings.TrimSpace(text[start:from])), to
		}
	}
	if last := strings.TrimSpace(text[start:]); last != "" {
		parts = append(parts, last)
	}
	return parts
}

// policyHint returns an error if text, which ParseLimit has refused, is meant as a policy.
func policyHint(text string) error {
	if isUnlimited(text) {
		return errors.New(`ParseLimit takes one limit, and "unlimited" is a policy; use ParsePolicy`)
	}
	if parts := splitLimits(text); len(parts) > 1 && unicode.IsDigit(rune(parts[1][0])) {
		return errors.New("ParseLimit takes one limit; for several limits, use ParsePolicy")
	}
	return nil
}
