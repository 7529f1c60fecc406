package ratelimitgin

import (
	"cmp"
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
)

// noRoute is the pattern of every request that matches no route. An empty one
// would make a per-route rule warn that it is mounted in the wrong place.
const noRoute = "(no route)"

type contextKey struct{}

// ContextFrom returns gin's context for a request that has reached this package's
// middleware, and nil for any other. It lets key functions, verifiers and other
// callbacks use methods such as GetString and ClientIP.
//
// Gin reuses its contexts, so do not use the result after the request has ended.
func ContextFrom(ctx context.Context) *gin.Context {
	c, _ := ctx.Value(contextKey{}).(*gin.Context)
	return c
}

// describedRequest returns a copy of c's request that carries c, its route and its parameters.
func describedRequest(c *gin.Context) *http.Request {
	r := c.Request.WithContext(context.WithValue(c.Request.Context(), contextKey{}, c))
	r.Pattern = cmp.Or(c.FullPath(), noRoute)
	for _, param := range c.Params {
		r.SetPathValue(param.Key, param.Value)
	}
	return r
}
