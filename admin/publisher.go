package admin

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/board"
)

const (
	publishEvery = 2 * time.Second
	summaryLife  = chartSteps * chartStepSeconds * time.Second
)

// A publisher posts this instance's summary while it has news. A request only sets a flag, and at most starts a timer.
type publisher struct {
	board     *board.Board
	summarize func(busy bool) summary

	hasNews, scheduled atomic.Bool
	newsAt             time.Time // belongs to the one call of publish that is scheduled
}

func (p *publisher) observe(_ context.Context, e ratelimit.Event) {
	if isTraffic(&e) || e.Kind == ratelimit.EventDataLost {
		p.notify()
	}
}

func (p *publisher) notify() {
	if !p.hasNews.Load() { // Requests share this memory, so they write to it only when that changes it.
		p.hasNews.Store(true)
	}
	p.schedule()
}

func (p *publisher) schedule() {
	if !p.scheduled.Load() && p.scheduled.CompareAndSwap(false, true) {
		time.AfterFunc(publishEvery, p.publish)
	}
}

// publish follows the last news with a summary that is not busy, by which others tell an idle instance from one that is cut off.
func (p *publisher) publish() {
	hadNews := p.hasNews.Swap(false)
	if hadNews {
		p.newsAt = time.Now()
	}
	s := p.summarize(hadNews)
	err := recovering(func() error { return p.post(s) })
	isUnsettled := (err != nil || s.Ledger.Waiting > 0) && time.Since(p.newsAt) < recentWindow

	p.scheduled.Store(false)
	if hadNews || isUnsettled || p.hasNews.Load() {
		p.schedule()
	}
}

func (p *publisher) post(s summary) error {
	note, err := json.Marshal(s)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return p.board.Post(ctx, note, summaryLife)
}
