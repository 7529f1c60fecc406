package ratelimitecho5

import (
	"cmp"
	"context"
	"net/http"

	"github.com/labstack/echo/v5"
)

// noRoute is the pattern of every request that matches no route. An empty one
// would make a per-route rule warn that it is mounted in the wrong place.
const noRoute = "(no route)"

type contextKey struct{}

// ContextFrom returns echo's context for a request that has reached this package's
// middleware, and nil for any other. It lets key functions, verifiers and other
// callbacks use methods such as Get and RealIP.
//
// Echo reuses its contexts, so do not use the result after the request has ended.
func ContextFrom(ctx context.Context) *echo.Context {
	c, _ := ctx.Value(contextKey{}).(*echo.Context)
	return c
}

// describedRequest returns a copy of c's request that carries c, its route and its parameters.
func describedRequest(c *echo.Context) *http.Request {
	r := c.Request().WithContext(context.WithValue(c.Request().Context(), contextKey{}, c))
	r.Pattern = cmp.Or(c.Path(), noRoute)
	for _, param := range c.PathValues() {
		r.SetPathValue(param.Name, param.Value)
	}
	return r
}
