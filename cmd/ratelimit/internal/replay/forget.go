package replay

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// longLog is from how many requests it is worth a pass to learn when callers can be forgotten.
var longLog = 1_000_000

// countAhead counts each caller's requests, so that the limiter can forget a caller after its last one.
// Under a limit for the day, it would otherwise hold the usage of all who came in a day.
//
// It leaves out rules by account, as there the key of an address can count the requests of other callers.
func countAhead(log *accesslog.Log, runs []*run, keys *Keys) error {
	runs = slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r.callers.directory != nil || !r.hasLongLimit() })
	if len(runs) == 0 || log.Requests < longLog {
		return nil
	}
	for _, r := range runs {
		r.left = new(Column[uint32])
	}
	return log.Each(func(e *accesslog.Entry) error {
		for _, r := range runs {
			key, _, _ := r.callers.Of(e, log.Headers)
			*r.left.At(keys.ID(key))++
		}
		return keys.CheckSize()
	})
}

func (r *run) hasLongLimit() bool {
	return slices.ContainsFunc(r.outcome.Rules, func(rule *Rule) bool {
		return slices.ContainsFunc(rule.Peaks, func(p *Peaks) bool { return p.Limit != ratelimit.Limit{} && p.Window >= time.Hour })
	})
}

// countDown follows each request of a caller.
func (r *run) countDown(id ID, key ratelimit.Key) {
	left := r.left.At(id)
	*left--
	if *left > 0 {
		return
	}
	for _, rule := range r.rules.Rules() {
		_ = rule.Direct.Reset(context.Background(), key) // If it fails, the usage only takes memory.
	}
}
