package adapter

import "github.com/ratelimit/ratelimit/internal/scope"

// RequestContextKey is for a framework whose own context is a [context.Context] that hides the request's,
// as gin's does. Store the context of the visit's request in it under this key, and handlers
// can pass either one to functions such as ratelimit.AccountFrom.
const RequestContextKey = scope.RequestContextKey
