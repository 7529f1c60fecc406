package admin

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/ledger"
)

const (
	monthsShown = 13
	maxPeriods  = 200
)

type periodList struct {
	Periods []period `json:"periods"`        // the latest first
	More    bool     `json:"more,omitempty"` // the ledger has earlier ones
}

// A period is a row of the ledger. Its times have the offset of the limit's zone.
type period struct {
	Rule     string    `json:"rule"`
	Tier     string    `json:"tier,omitempty"`
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Used     int64     `json:"used"`
	Included int64     `json:"included"`
	Granted  int64     `json:"granted,omitempty"`
	Overage  int64     `json:"overage,omitempty"`
}

// periods lists what one caller has used in the days, weeks and months that have ended.
func (h *handler) periods(ctx context.Context, r request) (any, error) {
	l, err := h.ledger()
	if err != nil {
		return nil, err
	}
	key, err := h.keyInQuery(r)
	if err != nil {
		return nil, err
	}
	now, list := time.Now().UTC(), periodList{Periods: []period{}}
	since := time.Date(now.Year(), now.Month()-monthsShown, 1, 0, 0, 0, 0, time.UTC)
	for row, err := range ledger.Of(ctx, l, key.String(), since, now) {
		if err != nil {
			return nil, ledgerFailure(err)
		}
		if !row.End.After(now) {
			list.add(period{row.Rule, row.Tier, row.Start, row.End, row.Used, row.Included, row.Granted, row.Overage})
		}
	}
	return list, nil
}

func (l *periodList) add(p period) {
	i, _ := slices.BinarySearchFunc(l.Periods, p, func(held, p period) int { return p.End.Compare(held.End) })
	l.Periods = slices.Insert(l.Periods, i, p)
	if len(l.Periods) > maxPeriods {
		l.Periods, l.More = l.Periods[:maxPeriods], true
	}
}
