package ratelimitecho

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/adapter"
)

// serveWatched runs next with a writer that tells v of the status and of a hijack, and ends v.
func serveWatched(c echo.Context, v *ratelimit.Visit, next echo.HandlerFunc) error {
	response := c.Response()
	w := adapter.NewWriter(response.Writer, v, nil)
	defer w.Done()
	response.Writer = w

	// Middleware such as Gzip removes the writer before echo responds to an error, so
	// echo's hook reports the status too. The hook alone would miss a flush and a hijack.
	response.Before(func() {
		if response.Status >= http.StatusOK || response.Status == http.StatusSwitchingProtocols {
			w.Report(response.Status)
		}
	})
	return w.Serve(func() error { return passOn(c, v, next) })
}
