// Package ledger reads what callers have used in each calendar period, to bill from. A limiter writes that if it has a Config.Ledger:
//
//	limiter := ratelimit.New(ratelimit.Config{Store: store, Ledger: store.Ledger()})
//	...
//	for row, err := range ledger.Month(ctx, store.Ledger(), 2027, time.January) {
//
// Rows are read a page at a time, so any number of them take little memory. An error ends the sequence.
package ledger

import (
	"context"
	"iter"
	"time"

	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/store"
)

// A Row is what one caller has used under one rule, in one day, week or month.
type Row struct {
	Rule string // with a space and the route after it, if the rule has a quota for each route
	Key  string // such as "account:acme", which ratelimit.ParseKey reads
	Tier string // at the caller's last request in the period

	Start, End time.Time // of the period, with the offsets of the limit's zone

	Used     int64
	Included int64 // the limit's count, without any grant
	Granted  int64
	Overage  int64 // under a soft limit, what was used beyond those two
}

// Rows is a sequence of rows, or of some and then an error.
type Rows = iter.Seq2[Row, error]

// Month returns the periods that begin in a month, by the zones of their limits. Accounts and
// other keys come first, in the order of their bytes, and then addresses.
func Month(ctx context.Context, l store.Ledger, year int, month time.Month) Rows {
	return concat(list(ctx, l, ledgerrow.List(year, month, false), ""), list(ctx, l, ledgerrow.List(year, month, true), ""))
}

// Running returns the periods that have begun by the given time, and have not ended.
func Running(ctx context.Context, l store.Ledger, now time.Time) Rows {
	// A period may have begun a month ago, and a zone may be in the next month already.
	var months []Rows
	first, last := now.UTC().AddDate(0, 0, -32), now.UTC().AddDate(0, 0, 1)
	for month := firstOf(first); !month.After(last); month = month.AddDate(0, 1, 0) {
		months = append(months, Month(ctx, l, month.Year(), month.Month()))
	}
	return func(yield func(Row, error) bool) {
		for row, err := range concat(months...) {
			if (err != nil || !now.Before(row.Start) && now.Before(row.End)) && !yield(row, err) {
				return
			}
		}
	}
}

// Of returns one key's periods that have begun since the start of the month of a given time, the earliest month first.
func Of(ctx context.Context, l store.Ledger, key string, since, now time.Time) Rows {
	var months []Rows
	for month := firstOf(since.UTC()); !month.After(now.AddDate(0, 0, 1)); month = month.AddDate(0, 1, 0) {
		months = append(months, list(ctx, l, ledgerrow.List(month.Year(), month.Month(), ledgerrow.IsAddress(key)), ledgerrow.Prefix(key)))
	}
	return concat(months...)
}

func firstOf(t time.Time) time.Time { return time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC) }

func concat(all ...Rows) Rows {
	return func(yield func(Row, error) bool) {
		for _, rows := range all {
			for row, err := range rows {
				if !yield(row, err) || err != nil {
					return
				}
			}
		}
	}
}

// list returns the rows whose names have a prefix. It merges into each the amendments that follow it.
func list(ctx context.Context, l store.Ledger, name, prefix string) Rows {
	return func(yield func(Row, error) bool) {
		var held *ledgerrow.Period
		for stored, err := range ledgerrow.Scan(ctx, l, name, prefix) {
			var p ledgerrow.Period
			if err == nil {
				p, err = ledgerrow.ParsePeriod(stored)
			}
			switch {
			case err != nil:
				yield(Row{}, err)
				return
			case held != nil && held.Key == p.Key && held.Rule == p.Rule && held.Start.Equal(p.Start) && held.End.Equal(p.End):
				held.Merge(&p)
			case held != nil && !yield(rowOf(held), nil):
				return
			default:
				held = &p
			}
		}
		if held != nil {
			yield(rowOf(held), nil)
		}
	}
}

func rowOf(p *ledgerrow.Period) Row {
	row := Row{Rule: p.Rule, Key: p.Key, Tier: p.Tier, Start: p.Start, End: p.End, Used: max(p.Used, 0), Included: p.Included, Granted: p.Granted}
	if p.Soft {
		row.Overage = max(row.Used-row.Included-row.Granted, 0)
	}
	return row
}
