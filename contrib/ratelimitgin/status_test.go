package ratelimitgin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/contrib/ratelimitgin"
)

var errPassword = errors.New("wrong password")

func wrongPassword(c *gin.Context) { _ = c.Error(errPassword) }

// onFailure returns middleware that runs answer after an error or an abort that has no response.
func onFailure(answer gin.HandlerFunc) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Next()
		if !c.Writer.Written() && (len(c.Errors) > 0 || c.IsAborted()) {
			answer(c)
		}
	}
}

func TestFiveOfAHundredGuessesRun(t *testing.T) {
	withJSON := func(c *gin.Context) { c.JSON(http.StatusUnauthorized, "no") }
	for name, test := range map[string]struct{ outer, handler gin.HandlerFunc }{
		"JSON":           {handler: withJSON},
		"status alone":   {handler: unauthorized},
		"BasicAuth":      {handler: gin.BasicAuth(gin.Accounts{"alice": "secret"})},
		"AbortWithError": {handler: func(c *gin.Context) { _ = c.AbortWithError(http.StatusUnauthorized, errPassword) }},
		"status changed before the write": {handler: func(c *gin.Context) {
			c.Status(http.StatusNoContent)
			withJSON(c)
		}},
		"error answered further out":       {onFailure(withJSON), wrongPassword},
		"error given a status further out": {onFailure(unauthorized), wrongPassword},
		"abort answered further out":       {onFailure(withJSON), (*gin.Context).Abort},
	} {
		t.Run(name, func(t *testing.T) {
			for _, rule := range []*ratelimit.Rule{newRule(ratelimit.ByIP(), 5).CountIf(isUnauthorized), newGate()} {
				router := app(test.outer, ratelimitgin.Middleware(rule), test.handler)
				assert.Equal(t, map[int]int{401: 5, 429: 95}, tally(router))
			}
		})
	}
}

func TestGuessesThroughHandleContextAreCounted(t *testing.T) {
	router := gin.New()
	router.Use(ratelimitgin.Middleware(newGate()))
	router.GET("/login", func(c *gin.Context) { c.AbortWithStatus(http.StatusUnauthorized) })
	router.GET("/", func(c *gin.Context) {
		c.Request.URL.Path = "/login"
		router.HandleContext(c)
	})
	assert.Equal(t, map[int]int{401: 5, 429: 95}, tally(router))
}

func TestOtherStatusesAreFree(t *testing.T) {
	forbidden := func(c *gin.Context) { c.Status(http.StatusForbidden) }
	for status, handler := range map[int]gin.HandlerFunc{
		200: func(*gin.Context) {},
		201: func(c *gin.Context) { c.JSON(http.StatusCreated, "made") },
		204: func(c *gin.Context) { c.Status(http.StatusNoContent) },
		403: wrongPassword,
	} {
		login := newRule(ratelimit.ByIP(), 5).CountIf(isUnauthorized)
		router := app(onFailure(forbidden), ratelimitgin.Middleware(newGate()), ratelimitgin.Middleware(login), handler)
		assert.Equal(t, map[int]int{status: 100}, tally(router))
	}
}

func TestParallelGuessesWaitForASlowAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guesses atomic.Int32
		router := app(onFailure(func(c *gin.Context) {
			guesses.Add(1)
			time.Sleep(10 * time.Millisecond)
			unauthorized(c)
		}), ratelimitgin.Middleware(newGate()), wrongPassword)
		var group sync.WaitGroup
		for i := range 50 {
			group.Go(func() { get(router, "/", "Authorization", fmt.Sprint(i)) })
		}
		group.Wait()
		assert.EqualValues(t, 5, guesses.Load())
	})
}

func TestUnansweredErrorReleasesItsAuthThrottlePermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := app(ratelimitgin.Middleware(newGate()), wrongPassword)
		assert.Equal(t, []int{200, 200, 200}, statusesOf(router, "/", "/", "/"))
	})
}

func TestPanic(t *testing.T) {
	crash := func(*gin.Context) { panic("crash") }
	recovery := gin.RecoveryWithWriter(nil)
	limit := func() gin.HandlerFunc {
		return ratelimitgin.Middleware(newRule(ratelimit.ByIP(), 5).CountIf(isUnauthorized))
	}
	assert.Equal(t, map[int]int{500: 5, 429: 95}, tally(app(recovery, limit(), crash)), "the charge stands")
	assert.Equal(t, map[int]int{500: 100}, tally(app(limit(), recovery, crash)), "the rule sees a 500")

	router := app(ratelimitgin.Middleware(newGate()), limit(), crash)
	for range 5 {
		assert.PanicsWithValue(t, "crash", func() { get(router, "/") })
	}
	assert.Equal(t, http.StatusTooManyRequests, get(router, "/").Code)
}

func TestCancelledRequestHasAStatusOnlyIfItIsAnswered(t *testing.T) {
	for name, test := range map[string]struct {
		handler  gin.HandlerFunc
		reported int
	}{
		"nothing":             {func(*gin.Context) {}, 0},
		"the context's error": {func(c *gin.Context) { _ = c.Error(context.Canceled) }, 0},
		"a status":            {unauthorized, 1},
		"another error":       {wrongPassword, 1},
	} {
		rule, statuses := reportingRule()
		ctx, cancel := context.WithCancel(t.Context())
		router := app(onFailure(unauthorized), ratelimitgin.Middleware(rule), func(*gin.Context) { cancel() }, test.handler)
		send(router, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		assert.Len(t, statuses, test.reported, name)
	}
}

func TestStatusIsKnownBeforeTheClientSeesIt(t *testing.T) {
	overflowsTheBuffer := make([]byte, 16<<10)
	for name, test := range map[string]struct {
		status int
		start  gin.HandlerFunc
	}{
		"write":        {201, func(c *gin.Context) { c.Data(http.StatusCreated, "text/plain", overflowsTheBuffer) }},
		"write string": {200, func(c *gin.Context) { _, _ = c.Writer.WriteString(string(overflowsTheBuffer)) }},
		"stream": {202, func(c *gin.Context) {
			assert.NoError(t, http.NewResponseController(c.Writer).SetWriteDeadline(time.Time{}))
			c.Status(http.StatusAccepted)
			c.Stream(func(io.Writer) bool { return false })
		}},
		"hijack": {101, func(c *gin.Context) {
			if conn, _, err := c.Writer.Hijack(); assert.NoError(t, err) {
				_, _ = fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
				assert.NoError(t, conn.Close())
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			rule, statuses := reportingRule()
			server := httptest.NewServer(app(ratelimitgin.Middleware(rule), test.start, func(*gin.Context) { <-t.Context().Done() }))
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
