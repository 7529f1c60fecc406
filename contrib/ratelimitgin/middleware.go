// Package ratelimitgin mounts the rules of package ratelimit on gin.
//
// Handlers pass c, or c.Request.Context(), to functions such as
// [ratelimit.AccountFrom] and [ratelimit.Rule.Decision].
package ratelimitgin

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/adapter"
)

// A Checker decides requests, as a [*ratelimit.Rule] does.
type Checker interface {
	Check(http.Header, *http.Request) *ratelimit.Visit
}

// Middleware is [ratelimit.Rule.Handler] for gin. It fits an engine, a group or
// a route, and aborts the chain when it refuses. It panics if rule is nil.
func Middleware(rule Checker) gin.HandlerFunc {
	if rule == nil || rule == (*ratelimit.Rule)(nil) {
		panic("ratelimitgin: Middleware needs a rule")
	}
	return func(c *gin.Context) {
		r := describedRequest(c)
		defer adapter.RemoveUploads(r, c.Request)
		c.Request = r
		serve(c, rule.Check(c.Writer.Header(), r), (*gin.Context).Next)
	}
}

// RequireAccount is [ratelimit.Limiter.RequireAccount] for gin. If source finds
// no account, it aborts the chain and calls unauthorized, which should answer 401.
// It panics if an argument has a mistake.
func RequireAccount(limiter *ratelimit.Limiter, source ratelimit.KeySource, unauthorized gin.HandlerFunc) gin.HandlerFunc {
	if limiter == nil || unauthorized == nil {
		panic("ratelimitgin: RequireAccount needs a limiter and a handler")
	}
	limiter.RequireAccount(source, http.NotFoundHandler()) // It panics if source cannot find accounts.

	turnAway := func(c *gin.Context) {
		c.Abort()
		unauthorized(c)
	}
	return func(c *gin.Context) {
		r := describedRequest(c)
		defer adapter.RemoveUploads(r, c.Request)
		c.Request = r
		v, account := limiter.CheckAccount(source, c.Writer.Header(), r)
		if account == "" {
			serve(c, v, turnAway)
		} else {
			serve(c, v, (*gin.Context).Next)
		}
	}
}

// serve answers a request that has been decided, and ends its visit.
func serve(c *gin.Context, v *ratelimit.Visit, next gin.HandlerFunc) {
	adapter.KeepForm(v.Request(), c.Request)
	c.Request = v.Request()
	c.Set(adapter.RequestContextKey, c.Request.Context())
	if v.NeedsStatus() || v.HoldsPlace() {
		serveWatched(c, v, next)
		return
	}

	defer v.Done()
	if _, refused := v.Refusal(); refused {
		c.Abort()
		v.Refuse(c.Writer)
		return
	}
	next(c)
}
