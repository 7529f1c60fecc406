package main

import (
	"fmt"
	"net/http"
	"time"
)

const defaultSeconds, maxSeconds = 5, 30

// stream sends an event at once and after each second, unless it loses its permit.
func stream(w http.ResponseWriter, r *http.Request, lost <-chan struct{}) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	seconds, out := numberFrom(r.Context()), http.NewResponseController(w)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for second := 0; ; second++ {
		_, _ = fmt.Fprintf(w, "data: %d\n\n", second)
		if out.Flush() != nil || second == seconds {
			return
		}
		select {
		case <-tick.C:
		case <-lost:
			return
		case <-r.Context().Done():
			return
		}
	}
}
