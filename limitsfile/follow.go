package limitsfile

import (
	"context"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit/internal/configfile"
)

// Follow applies the file at path, or returns the error and does no more. It then
// reads the file twice a second in the background, until ctx ends, and applies each
// change once two reads in a row agree. A file that is bad or missing changes nothing.
//
// The path is opened anew each time, so the file may be rewritten, replaced by a
// rename, or reached through links that move, as those of a Kubernetes ConfigMap do.
//
// report is called once for each version of the file that follows the first: with nil if
// it was applied, and otherwise with the error. A nil report logs to [slog.Default].
func (l *Loader) Follow(ctx context.Context, path string, report func(error)) error {
	var files configfile.Follower
	apply := func() error {
		root, err := files.Open(path, maxMegabytes)
		return inFile(path, l.load(root, err, l.set))
	}
	if err := apply(); err != nil {
		return err
	}
	if report == nil {
		report = func(err error) { logChange(path, err) }
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(configfile.PollEvery):
			}
			if files.Poll() {
				report(apply())
			}
		}
	}()
	return nil
}

func logChange(path string, err error) {
	if err != nil {
		slog.Error("ratelimit: limits file refused; the limits stay as they were", "error", err)
		return
	}
	slog.Info("ratelimit: limits file applied", "file", path)
}
