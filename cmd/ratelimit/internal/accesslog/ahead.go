package accesslog

import (
	"cmp"
	"errors"
)

const aheadBatch, aheadBatches = 256, 4

var errStopped = errors.New("nobody wants the rest")

// readAhead runs each on another goroutine, so that entries are decompressed while visit works on earlier ones.
func readAhead(each func(func(*Entry) error) error, visit func(*Entry) error) error {
	full, empty := make(chan []Entry, aheadBatches), make(chan []Entry, aheadBatches)
	for range aheadBatches {
		empty <- make([]Entry, 0, aheadBatch)
	}
	var readErr error
	go func() {
		defer close(full)
		batch, isWanted := <-empty
		readErr = each(func(e *Entry) error {
			batch = batch[:len(batch)+1]
			kept := &batch[len(batch)-1]
			// The reader reuses its entry's headers, so they are copied, into the room that this entry already has.
			room := kept.Headers[:0]
			*kept = *e
			kept.Headers = room
			kept.Headers = append(kept.Headers, e.Headers...)
			if len(batch) == aheadBatch {
				full <- batch
				if batch, isWanted = <-empty; !isWanted {
					return errStopped
				}
			}
			return nil
		})
		full <- batch
	}()

	var err error
	for batch := range full {
		if err != nil {
			continue // until the reader has stopped
		}
		for i := 0; i < len(batch) && err == nil; i++ {
			err = visit(&batch[i])
		}
		if err != nil {
			close(empty)
		} else {
			empty <- batch[:0]
		}
	}
	return cmp.Or(err, readErr)
}
