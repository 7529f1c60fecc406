package ratelimit

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/adapter"
)

// serveWatched serves v's request. It tells v the status before the client can see it,
// and ties v's permits to a hijacked connection. There is no status if next panics, or
// gives up on a cancelled request. The caller ends the visit.
func serveWatched(next http.Handler, w http.ResponseWriter, v *Visit) {
	if _, canHijack := w.(http.Hijacker); !canHijack && v.Request().ProtoMajor > 1 && !v.NeedsStatus() {
		// HTTP/2 has no hijacking, so there is nothing to watch.
		next.ServeHTTP(w, v.Request())
		return
	}
	watched := &statusWriter{Writer: *adapter.NewWriter(w, v, nil), visit: v}
	_ = watched.Serve(func() error {
		next.ServeHTTP(watched, v.Request())
		return nil
	})
}

// A statusWriter adds CloseNotify to the shared writer, which it holds by value to save an allocation.
type statusWriter struct {
	adapter.Writer
	visit *Visit
}

// CloseNotify lets a gin engine run behind the middleware. Gin's Stream panics without it.
func (w *statusWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.visit.Request().Context(), func() { closed <- true })
	return closed
}
