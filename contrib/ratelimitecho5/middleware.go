// Package ratelimitecho5 mounts the rules of package ratelimit on echo v5. For
// echo v4, use ratelimitecho.
//
// Handlers pass c.Request().Context() to functions such as
// [ratelimit.AccountFrom] and [ratelimit.Rule.Decision].
package ratelimitecho5

import (
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/adapter"
)

// A Checker decides requests, as a [*ratelimit.Rule] does.
type Checker interface {
	Check(http.Header, *http.Request) *ratelimit.Visit
}

// Middleware is [ratelimit.Rule.Handler] for echo. It fits Use, a group or a
// route. It writes a refusal itself and returns nil, and it returns a handler's
// error unchanged. It panics if rule is nil.
//
// In Pre the route is not yet known, so a per-route rule does not belong there.
func Middleware(rule Checker) echo.MiddlewareFunc {
	if rule == nil || rule == (*ratelimit.Rule)(nil) {
		panic("ratelimitecho5: Middleware needs a rule")
	}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			r := describedRequest(c)
			defer adapter.RemoveUploads(r, c.Request())
			c.SetRequest(r)
			return serve(c, rule.Check(c.Response().Header(), r), next)
		}
	}
}

// RequireAccount is [ratelimit.Limiter.RequireAccount] for echo. If source finds
// no account, the request goes to unauthorized, which should answer 401 or return
// [echo.ErrUnauthorized]. It panics if an argument has a mistake.
func RequireAccount(limiter *ratelimit.Limiter, source ratelimit.KeySource, unauthorized echo.HandlerFunc) echo.MiddlewareFunc {
	if limiter == nil || unauthorized == nil {
		panic("ratelimitecho5: RequireAccount needs a limiter and a handler")
	}
	limiter.RequireAccount(source, http.NotFoundHandler()) // It panics if source cannot find accounts.

	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			r := describedRequest(c)
			defer adapter.RemoveUploads(r, c.Request())
			c.SetRequest(r)
			v, account := limiter.CheckAccount(source, c.Response().Header(), r)
			if account == "" {
				return serve(c, v, unauthorized)
			}
			return serve(c, v, next)
		}
	}
}

// serve answers a request that has been decided, and ends its visit.
func serve(c *echo.Context, v *ratelimit.Visit, next echo.HandlerFunc) error {
	adapter.KeepForm(v.Request(), c.Request())
	c.SetRequest(v.Request())
	if v.NeedsStatus() || v.HoldsPlace() {
		return serveWatched(c, v, next)
	}

	defer v.Done()
	if _, refused := v.Refusal(); refused {
		v.Refuse(c.Response())
		return nil
	}
	return passOn(c, v, next)
}

// passOn runs next. Under Pre, that is when echo finds the route, and a per-route
// rule has to be shown it in order to warn that it counted without one.
func passOn(c *echo.Context, v *ratelimit.Visit, next echo.HandlerFunc) error {
	err := next(c)
	if r := v.Request(); r.Pattern == noRoute && c.Path() != "" {
		r.Pattern = c.Path()
	}
	return err
}
