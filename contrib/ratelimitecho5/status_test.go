package ratelimitecho5_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitecho5"
)

var errPassword = errors.New("wrong password")

func wrongPassword(*echo.Context) error { return errPassword }

// onError returns middleware that passes errors to answer.
func onError(answer echo.HandlerFunc) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			if next(c) != nil {
				return answer(c)
			}
			return nil
		}
	}
}

func TestFiveOfAHundredGuessesRun(t *testing.T) {
	noContent := func(c *echo.Context) error { return c.NoContent(http.StatusUnauthorized) }
	wrapped := echo.WrapMiddleware(func(h http.Handler) http.Handler { return h })
	for name, build := range map[string]func(limit echo.MiddlewareFunc) *echo.Echo{
		"returned error": func(limit echo.MiddlewareFunc) *echo.Echo { return app(unauthorized, limit) },
		"no content":     func(limit echo.MiddlewareFunc) *echo.Echo { return app(noContent, limit) },
		"JSON": func(limit echo.MiddlewareFunc) *echo.Echo {
			return app(func(c *echo.Context) error { return c.JSON(http.StatusUnauthorized, "no") }, limit)
		},
		"status set before the write": func(limit echo.MiddlewareFunc) *echo.Echo {
			return app(func(c *echo.Context) error {
				response, err := echo.UnwrapResponse(c.Response())
				require.NoError(t, err)
				response.Status = http.StatusUnauthorized
				_, err = c.Response().Write([]byte("no"))
				return err
			}, limit)
		},
		"error handler called early": func(limit echo.MiddlewareFunc) *echo.Echo {
			return app(func(c *echo.Context) error {
				c.Echo().HTTPErrorHandler(c, echo.ErrUnauthorized)
				return nil
			}, limit)
		},
		"error mapped further out": func(limit echo.MiddlewareFunc) *echo.Echo {
			return app(wrongPassword, onError(unauthorized), limit)
		},
		"gzip outside":          func(limit echo.MiddlewareFunc) *echo.Echo { return app(unauthorized, middleware.Gzip(), limit) },
		"gzip inside":           func(limit echo.MiddlewareFunc) *echo.Echo { return app(unauthorized, limit, middleware.Gzip()) },
		"gzip holds the status": func(limit echo.MiddlewareFunc) *echo.Echo { return app(noContent, middleware.Gzip(), limit) },
		"net/http middleware":   func(limit echo.MiddlewareFunc) *echo.Echo { return app(unauthorized, wrapped, limit, wrapped) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, rule := range []*ratelimit.Rule{newRule(ratelimit.ByIP(), 5).CountIf(isUnauthorized), newGate()} {
				e := build(ratelimitecho5.Middleware(rule))
				assert.Equal(t, map[int]int{401: 5, 429: 95}, tally(e, "Accept-Encoding", "gzip"))
			}
		})
	}
}

func TestOtherStatusesAreFree(t *testing.T) {
	for status, handler := range map[int]echo.HandlerFunc{
		200: func(*echo.Context) error { return nil },
		201: func(c *echo.Context) error { return c.JSON(http.StatusCreated, "made") },
		403: func(*echo.Context) error { return echo.ErrForbidden },
	} {
		e := app(handler, ratelimitecho5.Middleware(newGate()), ratelimitecho5.Middleware(newRule(ratelimit.ByIP(), 5).CountIf(isUnauthorized)))
		assert.Equal(t, map[int]int{status: 100}, tally(e))
	}
}

func TestCustomErrorHandlerRunsOnceAndChoosesTheStatus(t *testing.T) {
	var handled []error
	rule, statuses := reportingRule()
	e := app(wrongPassword, ratelimitecho5.Middleware(rule))
	e.HTTPErrorHandler = func(c *echo.Context, err error) {
		handled = append(handled, err)
		assert.NoError(t, c.String(http.StatusTeapot, "no"))
		assert.Len(t, statuses, 1)
	}
	assert.Equal(t, "no", get(e, "/").Body.String())
	assert.Equal(t, []error{errPassword}, handled)
	require.Len(t, statuses, 1)
	assert.Equal(t, http.StatusTeapot, <-statuses)
}

func TestParallelGuessesWaitForASlowAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guesses atomic.Int32
		e := app(wrongPassword, onError(func(*echo.Context) error {
			guesses.Add(1)
			time.Sleep(10 * time.Millisecond)
			return echo.ErrUnauthorized
		}), ratelimitecho5.Middleware(newGate()))
		var group sync.WaitGroup
		for i := range 50 {
			group.Go(func() { get(e, "/", "Authorization", fmt.Sprint(i)) })
		}
		group.Wait()
		assert.EqualValues(t, 5, guesses.Load())
	})
}

func TestUnansweredErrorReleasesItsAuthThrottlePermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := app(wrongPassword, onError(func(*echo.Context) error { return nil }), ratelimitecho5.Middleware(newGate()))
		assert.Equal(t, []int{200, 200, 200}, statusesOf(e, "/", "/", "/"))
	})
}

func TestPanic(t *testing.T) {
	crash := func(*echo.Context) error { panic("crash") }
	recovery := middleware.RecoverWithConfig(middleware.RecoverConfig{DisablePrintStack: true})
	limit := func() echo.MiddlewareFunc {
		return ratelimitecho5.Middleware(newRule(ratelimit.ByIP(), 5).CountIf(isUnauthorized))
	}
	assert.Equal(t, map[int]int{500: 5, 429: 95}, tally(app(crash, recovery, limit())), "the charge stands")
	assert.Equal(t, map[int]int{500: 100}, tally(app(crash, limit(), recovery)), "the rule sees a 500")

	e := app(crash, ratelimitecho5.Middleware(newGate()), limit())
	for range 5 {
		assert.PanicsWithValue(t, "crash", func() { get(e, "/") })
	}
	assert.Equal(t, http.StatusTooManyRequests, get(e, "/").Code)
}

func TestCancelledRequestHasAStatusOnlyIfItIsAnswered(t *testing.T) {
	for err, reported := range map[error]int{nil: 0, context.Canceled: 0, echo.ErrUnauthorized: 1} {
		rule, statuses := reportingRule()
		ctx, cancel := context.WithCancel(t.Context())
		e := app(func(*echo.Context) error {
			cancel()
			return err
		}, ratelimitecho5.Middleware(rule))
		send(e, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		assert.Len(t, statuses, reported, "after %v", err)
	}
}

func TestStatusIsKnownBeforeTheClientSeesIt(t *testing.T) {
	for name, test := range map[string]struct {
		status int
		start  func(http.ResponseWriter)
	}{
		"flush": {200, func(w http.ResponseWriter) { w.(http.Flusher).Flush() }},
		"stream": {202, func(w http.ResponseWriter) {
			assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Time{}))
			w.WriteHeader(http.StatusAccepted)
			w.(http.Flusher).Flush()
		}},
		"early hints": {200, func(w http.ResponseWriter) {
			w.WriteHeader(http.StatusEarlyHints)
			w.(http.Flusher).Flush()
		}},
		"hijack": {101, func(w http.ResponseWriter) {
			if conn, _, err := w.(http.Hijacker).Hijack(); assert.NoError(t, err) {
				_, _ = fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
				assert.NoError(t, conn.Close())
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			rule, statuses := reportingRule()
			server := httptest.NewServer(app(func(c *echo.Context) error {
				test.start(c.Response())
				<-t.Context().Done()
				return nil
			}, ratelimitecho5.Middleware(rule)))
			t.Cleanup(server.Close)

			response, err := server.Client().Get(server.URL)
			require.NoError(t, err)
			assert.NoError(t, response.Body.Close())
			assert.Equal(t, test.status, response.StatusCode)
			require.Len(t, statuses, 1)
			assert.Equal(t, test.status, <-statuses)
		})
	}
}

func TestWriteWithoutAKnownStatusIs200(t *testing.T) {
	for name, prepare := range map[string]func(*echo.Context){
		"a writer hides the response": func(c *echo.Context) { c.SetResponse(struct{ http.ResponseWriter }{c.Response()}) },
		"the response is new":         func(c *echo.Context) { c.SetResponse(echo.NewResponse(c.Response(), c.Logger())) },
	} {
		outer := func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				prepare(c)
				return next(c)
			}
		}
		rule, statuses := reportingRule()
		get(app(func(c *echo.Context) error {
			_, err := c.Response().Write([]byte("hello"))
			assert.Len(t, statuses, 1, name)
			return err
		}, outer, ratelimitecho5.Middleware(rule)), "/")
		require.Len(t, statuses, 1, name)
		assert.Equal(t, http.StatusOK, <-statuses, name)
	}
}
