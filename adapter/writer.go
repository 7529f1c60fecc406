package adapter

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// errorResponseWait is how long a visit stays open for the response to a handler's
// error. Frameworks have no hook for the end of a request, and a response may never come.
const errorResponseWait = time.Second

// A Visit is one request at a rule. Pass the *ratelimit.Visit that the rule's Check
// returned, where these methods are documented. It is an interface so that package
// ratelimit can import this package.
type Visit interface {
	Request() *http.Request
	NeedsStatus() bool
	Status(status int)
	HoldsPlace() bool
	Hijacked(conn net.Conn) net.Conn
	Done()
}

// A Writer is an [http.ResponseWriter] that tells a visit the response's status just
// before it is sent, and ties the visit's permits to a hijacked connection.
// Like the writer that it wraps, it is not safe for concurrent use.
type Writer struct {
	inner         http.ResponseWriter
	visit         Visit
	pendingStatus func() int

	statusClosed bool        // The status has been reported, or it is too late to report one.
	failed       bool        // The handler returned an error, and the visit still needs its status.
	doneTimer    *time.Timer // It ends the visit if nothing responds to that error.
	hijacked     net.Conn    // It holds the visit's permits until it is closed.
}

// NewWriter returns a Writer that writes to w and reports to v.
//
// Some frameworks let a handler set a status that is sent only with the first write
// or flush. For those, pendingStatus returns that status. If it is nil, a write or
// flush without a status means 200, as in net/http.
func NewWriter(w http.ResponseWriter, v Visit, pendingStatus func() int) *Writer {
	return &Writer{inner: w, visit: v, pendingStatus: pendingStatus}
}

// Serve calls handler, which should respond through w, and returns its error unchanged.
// If no status has been reported by then, the way that handler ends decides it:
//
//   - If it returns nil, the status is 200.
//   - If it returns an error, the status is that of the response which the framework
//     or outer middleware then writes through w.
//   - If the request was cancelled, and it returns nil or the context's error, there
//     is no status, so that a client cannot earn a refund by leaving.
//   - If it panics, there is no status. Serve closes a hijacked connection that
//     holds a permit, since the server would leave it open.
func (w *Writer) Serve(handler func() error) error {
	returned := false
	defer func() {
		if !returned && w.hijacked != nil {
			_ = w.hijacked.Close()
		}
	}()
	err := handler()
	returned = true

	if w.awaitsStatus() && !w.gaveUp(err) {
		if err != nil {
			w.failed = true
		} else {
			w.Report(http.StatusOK)
		}
	}
	return err
}

func (w *Writer) awaitsStatus() bool { return !w.statusClosed && w.visit.NeedsStatus() }

// gaveUp reports whether the request was cancelled, and the handler had no other failure.
func (w *Writer) gaveUp(err error) bool {
	cancelled := w.visit.Request().Context().Err()
	return cancelled != nil && (err == nil || errors.Is(err, cancelled))
}

// Done ends the visit. Defer it before calling [Writer.Serve], instead of the visit's own Done.
//
// If the handler's error still needs a status, the visit ends when that is reported,
// or after one second. Until then the request keeps its permit at the auth throttle,
// so that parallel guesses cannot get ahead of the count of failures.
func (w *Writer) Done() {
	if w.failed && !w.statusClosed {
		w.doneTimer = time.AfterFunc(errorResponseWait, w.visit.Done)
		return
	}
	// After a panic, the 500 that recovery middleware writes must not earn a refund.
	w.statusClosed = true
	w.visit.Done()
}

// Report tells the visit the response's final status, and sends nothing. Call it when
// the framework is about to send a status without going through w. Only the first
// status counts, whether it was reported or written.
func (w *Writer) Report(status int) {
	if w.statusClosed {
		return
	}
	w.statusClosed = true
	w.visit.Status(status)
	if w.doneTimer != nil && w.doneTimer.Stop() {
		w.visit.Done()
	}
}

// reportPending reports the status that goes out with a write or a flush.
func (w *Writer) reportPending() {
	if w.pendingStatus == nil {
		w.Report(http.StatusOK)
	} else {
		w.Report(w.pendingStatus())
	}
}

// Header returns the headers of the wrapped writer.
func (w *Writer) Header() http.Header { return w.inner.Header() }

// WriteHeader reports status and sends it. It does not report an informational
// status, such as 103 Early Hints, because the final one is still to come.
func (w *Writer) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.Report(status)
	}
	w.inner.WriteHeader(status)
}

// Write reports the pending status and writes b.
func (w *Writer) Write(b []byte) (int, error) {
	w.reportPending()
	return w.inner.Write(b)
}

// ReadFrom copies r to the response, and lets the server send a file with sendfile.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) {
	if w.awaitsStatus() {
		// An empty r sends no status, so it is left to Write to report one.
		return io.Copy(struct{ io.Writer }{w}, r)
	}
	return io.Copy(w.inner, r)
}

// Flush is [Writer.FlushError] for handlers that assert [http.Flusher].
func (w *Writer) Flush() { _ = w.FlushError() }

// FlushError reports the pending status and flushes the wrapped writer.
func (w *Writer) FlushError() error {
	w.reportPending()
	return http.NewResponseController(w.inner).Flush()
}

// Hijack takes over the connection and reports the status 101. The visit keeps its
// permits under a concurrency limit until the returned connection is closed.
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.inner).Hijack()
	if err != nil {
		return nil, nil, err
	}
	w.Report(http.StatusSwitchingProtocols)
	if w.visit.HoldsPlace() {
		conn = w.visit.Hijacked(conn)
		w.hijacked = conn
	}
	return conn, rw, nil
}

// Unwrap returns the wrapped writer, so that an [http.ResponseController] can set deadlines.
func (w *Writer) Unwrap() http.ResponseWriter { return w.inner }
