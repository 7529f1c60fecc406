package app

var limiter *ratelimit.Limiter
