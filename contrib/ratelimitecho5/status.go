package ratelimitecho5

import (
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/adapter"
)

// serveWatched runs next with a writer that tells v of the status and of a hijack, and ends v.
func serveWatched(c *echo.Context, v *ratelimit.Visit, next echo.HandlerFunc) error {
	w := newWriter(c.Response(), v)
	defer w.Done()
	c.SetResponse(w)
	return w.Serve(func() error { return passOn(c, v, next) })
}

// newWriter wraps inner, and also follows the [echo.Response] underneath it, unless
// the writer of outer middleware hides that.
func newWriter(inner http.ResponseWriter, v *ratelimit.Visit) *adapter.Writer {
	response, err := echo.UnwrapResponse(inner)
	if err != nil {
		return adapter.NewWriter(inner, v, nil)
	}
	w := adapter.NewWriter(inner, v, func() int {
		if isFinal(response.Status) {
			return response.Status
		}
		return http.StatusOK
	})

	// Middleware such as Gzip removes the writer before echo responds to an error, so
	// echo's hook reports the status too. The hook alone would miss a hijack.
	response.Before(func() {
		if isFinal(response.Status) {
			w.Report(response.Status)
		}
	})
	return w
}

// isFinal reports whether status is set, and is not one that another status follows.
func isFinal(status int) bool {
	return status >= http.StatusOK || status == http.StatusSwitchingProtocols
}
