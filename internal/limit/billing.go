package limit

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	// NoCap is the count that the store is given for a soft limit without a cap.
	NoCap = protocol.MaxCount

	maxThresholds = 8
	maxShare      = 100 * WholeShare

	// WholeShare is a [Share] of 100%.
	WholeShare Share = 10_000
)

// A Share is a part of a limit, in hundredths of a percent.
type Share int32

// Of returns that share of units, rounded up.
func (s Share) Of(units int64) int64 {
	const whole = int64(WholeShare)
	return units/whole*int64(s) + (units%whole*int64(s)+whole-1)/whole
}

// Float returns 1 for the whole.
func (s Share) Float() float64 { return float64(s) / float64(WholeShare) }

func (s Share) String() string { return strconv.FormatFloat(float64(s)/100, 'f', -1, 64) + "%" }

// Billing is what a calendar limit has for the sake of invoices and warnings. The store sees none of it.
type Billing struct {
	Soft     bool
	included int64 // of a soft limit, whose Count is then its cap

	thresholds [maxThresholds]Share // in rising order, and then zeros
}

// Thresholds returns the shares at which an event is raised, in rising order.
func (b *Billing) Thresholds() []Share {
	if end := slices.Index(b.thresholds[:], 0); end >= 0 {
		return b.thresholds[:end]
	}
	return b.thresholds[:]
}

// Included returns the units of l that are no overage.
func (l *Limit) Included() int64 {
	if l.Soft {
		return l.included
	}
	return l.Count
}

// Uncapped reports whether l refuses nothing.
func (l *Limit) Uncapped() bool { return l.Soft && l.Count == NoCap }

// SoftUpTo returns l as a limit that admits past its count, up to hardCap.
func (l Limit) SoftUpTo(hardCap int64) Limit {
	l.included, l.Soft, l.Count = l.Included(), true, hardCap
	return l
}

// NotifyAtShares is Notify for numbers in a program, where nothing shows whether 80 was meant as 80%.
func (l Limit) NotifyAtShares(shares ...float64) Limit {
	for _, share := range shares {
		if share >= 10 {
			return l.mistaken(fmt.Sprintf("the threshold %[1]g is %[1]g times the limit; for %[1]g%%, write %[2]g", share, share/100))
		}
	}
	return l.Notify(shares...)
}

// Notify returns l with thresholds, in place of any it had.
func (l Limit) Notify(shares ...float64) Limit {
	if len(shares) == 0 || len(shares) > maxThresholds {
		return l.mistaken(fmt.Sprintf("there are %d thresholds, and a limit takes 1 to %d", len(shares), maxThresholds))
	}
	l.thresholds = [maxThresholds]Share{}
	for i, share := range slices.Sorted(slices.Values(shares)) {
		rounded := math.Round(share * float64(WholeShare))
		if !(rounded >= 1 && rounded <= float64(maxShare)) {
			return l.mistaken(fmt.Sprintf("a threshold is %.6g%%, and must be from 0.01%% to %v", 100*share, maxShare))
		}
		l.thresholds[i] = Share(rounded)
		if i > 0 && l.thresholds[i] == l.thresholds[i-1] {
			return l.mistaken(fmt.Sprintf("the threshold %v is there twice", l.thresholds[i]))
		}
	}
	return l
}

func (l Limit) checkBilling() error {
	const calendarLimit = `a calendar limit, such as "1000/month" or "100/d in UTC"`
	thresholds := l.Thresholds()
	switch {
	case l.Soft && l.Algorithm != protocol.Calendar:
		return errors.New("overage is counted by period, so only " + calendarLimit + ", can be soft")
	case len(thresholds) > 0 && l.Algorithm != protocol.Calendar:
		return errors.New("a threshold is raised once in a period, so it needs " + calendarLimit)
	case l.Included() < 0:
		return errors.New("the count is negative")
	case l.Count < l.Included():
		return fmt.Errorf("the cap, %d, is under the limit, %d; it counts all units, and not only the overage", l.Count, l.Included())
	}
	for _, share := range thresholds {
		if share > WholeShare && (!l.Soft || share.Of(l.Included()) > l.Count) {
			return fmt.Errorf("the threshold %v is past the point at which requests are refused", share)
		}
	}
	return nil
}

func (l Limit) billingText() (text string) {
	if l.Soft {
		text = " soft"
		if !l.Uncapped() {
			text += " to " + strconv.FormatInt(l.Count, 10)
		}
	}
	for i, share := range l.Thresholds() {
		if i == 0 {
			text += " notify"
		}
		text += " " + share.String()
	}
	return text
}

var (
	softClause   = regexp.MustCompile(`(?i)[ ,]+soft(?: (?:up )?to (-?\d(?:[\d.,_']*\d)?\S*?))?(?:$|[ ,])`)
	notifyClause = regexp.MustCompile(`(?i)[ ,]+notify(?: at)?((?:[ ,]+(?:and )?-?[\d.]+ ?%?)*)(?:$|[ ,])`)
	percentage   = regexp.MustCompile(`(-?[\d.]+) ?(%?)`)
)

// cutClause takes the first match of a pattern out of text, and returns the pattern's group.
func cutClause(text string, pattern *regexp.Regexp) (rest, group string, found bool) {
	m := pattern.FindStringSubmatchIndex(text)
	if m == nil {
		return text, "", false
	}
	if m[2] >= 0 {
		group = text[m[2]:m[3]]
	}
	return strings.TrimSpace(text[:m[0]] + " " + strings.TrimSpace(text[m[1]:])), group, true
}

// parseBilling reads a limit that may have "soft", "soft to 150" and "notify 80% 100%". The rest is for parseBase.
func parseBilling(text string, parseBase func(string) (Limit, error)) (Limit, error) {
	text, shareText, notifies := cutClause(text, notifyClause)
	text, capText, soft := cutClause(text, softClause)
	l, err := parseBase(text)
	if err != nil {
		return Limit{}, err
	}
	if soft && capText == "" {
		l = l.SoftUpTo(NoCap)
	} else if soft {
		hardCap, err := parseCount("cap", capText)
		if err != nil {
			return Limit{}, err
		}
		l = l.SoftUpTo(int64(hardCap))
	}
	if notifies {
		var shares []float64
		for _, m := range percentage.FindAllStringSubmatch(shareText, -1) {
			percent, err := strconv.ParseFloat(m[1], 64)
			if err != nil || m[2] == "" && percent != 0 {
				return Limit{}, fmt.Errorf(`the threshold %q is no percentage; write it as in "notify 80%% 100%%"`, m[1])
			}
			shares = append(shares, percent/100)
		}
		l = l.Notify(shares...)
	}
	return l, l.Check()
}

var billingWord = regexp.MustCompile(`\b(?:soft|notify)\b`)

// billingHint shows the grammar for text in which parseBilling has left one of its words unread.
func billingHint(text string) error {
	text, _, _ = cutClause(text, notifyClause)
	text, _, _ = cutClause(text, softClause)
	if billingWord.MatchString(text) || leftOfBilling.MatchString(text) {
		return errors.New(`want a limit, and then "soft" or "soft to CAP", and "notify" with percentages, as in "1000/month soft to 1500 notify 80% 100%"`)
	}
	return nil
}

var leftOfBilling = regexp.MustCompile(`(?:month|mo) (?:to\b|cap\b|\d)|%`)
