package rulefile

import (
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

// Penalties are the arguments of Policy.Penalize. They have no steps for "none".
type penalties struct {
	period time.Duration
	steps  []ratelimit.Penalty
}

const (
	wantPenalties = `{period: 1m, steps: [{strikes: 5, ban: 24h}]}, or "none"`
	wantStep      = `{strikes: 5, ban: 24h} or {strikes: 2, demote: 10m, share: 50%}`
)

func readPenalties(n configfile.Node) (*penalties, error) {
	if strings.EqualFold(n.String(), "none") {
		return &penalties{}, nil
	}
	fields, err := n.Record(wantPenalties, "period", "steps")
	if err != nil {
		return nil, err
	}
	if len(fields) < 2 || len(fields["steps"].Items()) == 0 {
		return nil, n.Errorf("want a period and at least one step, as in %s", wantPenalties)
	}
	var p penalties
	if p.period, err = readDuration(fields["period"]); err != nil {
		return nil, err
	}
	for _, item := range fields["steps"].Items() {
		step, err := readStep(item)
		if err != nil {
			return nil, err
		}
		// A check after each step gives an error that step's line. Any limit will do for it.
		p.steps = append(p.steps, step)
		if err := ratelimit.CheckPolicy(ratelimit.Allow(ratelimit.PerSecond(1)).Penalize(p.period, p.steps...)); err != nil {
			return nil, item.Wrap(err)
		}
	}
	return &p, nil
}

func readStep(n configfile.Node) (step ratelimit.Penalty, err error) {
	fields, err := n.Record(wantStep, "strikes", "ban", "demote", "share")
	if err != nil {
		return step, err
	}
	switch strings.Join(sortedKeys(fields), " ") {
	case "ban strikes":
		step.Duration, err = readLength(fields["ban"])
	case "demote share strikes":
		if step.Share, err = readShare(fields["share"]); err == nil {
			step.Duration, err = readLength(fields["demote"])
		}
	default:
		err = n.Errorf("this step has %q; want %s", sortedKeys(fields), wantStep)
	}
	if err != nil {
		return step, err
	}
	if step.Strikes, err = strconv.Atoi(fields["strikes"].String()); err != nil {
		return step, fields["strikes"].IsNot("a whole number")
	}
	return step, nil
}

// readShare reads "0.5" or "50%".
func readShare(n configfile.Node) (float64, error) {
	number, percent := strings.CutSuffix(n.String(), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	if valid := err == nil && share > 0 && share < 1; !valid {
		return 0, n.IsNot("a share above 0 and below 1, as in 0.5 or 50%")
	}
	return share, nil
}

// readLength reads how long a penalty lasts.
func readLength(n configfile.Node) (time.Duration, error) {
	if strings.EqualFold(n.String(), "forever") {
		return ratelimit.Forever, nil
	}
	return readDuration(n)
}

// readDuration reads a duration as the window of a limit, so both have the same units, days among them.
func readDuration(n configfile.Node) (time.Duration, error) {
	limit, err := ratelimit.ParseLimit("1/" + n.String())
	if err != nil || limit != ratelimit.Per(1, limit.Window()) {
		return 0, n.IsNot(`a length of time from 1ms to ten years, as in "90s", "24h" or "30d"`)
	}
	return limit.Window(), nil
}
