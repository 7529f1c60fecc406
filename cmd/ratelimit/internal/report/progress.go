package report

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

const (
	progressEvery = 500 * time.Millisecond
	clearLine     = "\r\x1b[K"
)

// ShowProgress keeps one line of a terminal up to date until stop is called, which erases it. A short run shows none.
func ShowProgress(terminal io.Writer, p *accesslog.Progress) (stop func()) {
	stopped := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for shown := false; ; shown = true {
			select {
			case <-time.After(progressEvery):
				_, _ = io.WriteString(terminal, clearLine+progressText(p))
			case <-stopped:
				if shown {
					_, _ = io.WriteString(terminal, clearLine)
				}
				return
			}
		}
	})
	return func() {
		close(stopped)
		wg.Wait()
	}
}

func progressText(p *accesslog.Progress) string {
	switch pass, done, total := p.Pass.Load(), p.Done.Load(), p.Total.Load(); {
	case total == 0:
		return fmt.Sprintf("Reading: %s MB", number(int(done>>20)))
	case pass == 0:
		return fmt.Sprintf("Reading: %d%%", min(100*done/total, 100))
	default:
		return fmt.Sprintf("Pass %d over %s: %d%%", pass, count(int(total), "request"), min(100*done/total, 100))
	}
}
