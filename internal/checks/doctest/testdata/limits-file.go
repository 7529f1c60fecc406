package app

var (
	ctx     context.Context
	limiter *ratelimit.Limiter
)
