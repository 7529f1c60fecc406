package ratelimitgin

import (
	"bufio"
	"cmp"
	"errors"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/adapter"
)

// errAborted stands for an abort without an error, which outer middleware may still respond to.
var errAborted = errors.New("ratelimitgin: the handlers aborted")

// serveWatched runs next with a writer that tells v of the status and of a hijack, and ends v.
func serveWatched(c *gin.Context, v *ratelimit.Visit, next gin.HandlerFunc) {
	watcher := adapter.NewWriter(c.Writer, v, c.Writer.Status)
	defer watcher.Done()
	w := &ginWriter{ResponseWriter: c.Writer, watcher: watcher}
	c.Writer = w

	_ = watcher.Serve(func() error { // Gin keeps the errors in c.
		next(c)
		w.handlersReturned = true
		if c.Writer.Written() || c.Writer.Status() != http.StatusOK {
			watcher.Report(c.Writer.Status())
		}
		return failureOf(c, v.Request())
	})
}

// failureOf returns the way that the handlers of r failed as an error, or nil if they did not.
func failureOf(c *gin.Context, r *http.Request) error {
	if last := c.Errors.Last(); last != nil {
		return last
	}
	if c.IsAborted() {
		// To abort a cancelled request is to give up on it.
		return cmp.Or(r.Context().Err(), errAborted)
	}
	return nil
}

// A ginWriter gives an [adapter.Writer] the methods of a [gin.ResponseWriter].
type ginWriter struct {
	gin.ResponseWriter
	watcher          *adapter.Writer
	handlersReturned bool
}

// WriteHeader only sets the status on gin, and handlers can change it until the first
// write. A status that outer middleware sets afterwards is reported at once, because
// if no body follows, gin sends it without going through w.
func (w *ginWriter) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	if w.handlersReturned {
		w.watcher.Report(w.Status())
	}
}

func (w *ginWriter) WriteHeaderNow() {
	w.watcher.Report(w.Status())
	w.ResponseWriter.WriteHeaderNow()
}

func (w *ginWriter) WriteString(s string) (int, error) {
	w.watcher.Report(w.Status())
	return w.ResponseWriter.WriteString(s)
}

func (w *ginWriter) Write(b []byte) (int, error) { return w.watcher.Write(b) }

func (w *ginWriter) Flush() { w.watcher.Flush() }

func (w *ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.watcher.Hijack() }

// Unwrap lets an [http.ResponseController] reach the connection's deadlines.
func (w *ginWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
