package app

var (
	ctx     context.Context
	limiter *ratelimit.Limiter
)

func newLimiter() *ratelimit.Limiter
