package app

var (
	ctx     context.Context
	limiter *ratelimit.Limiter
	vendor  *ratelimit.Rule
	resp    *http.Response
)
