package app

var (
	ctx     context.Context
	limiter *ratelimit.Limiter
	account ratelimit.KeySource
	api     *ratelimit.Rule
	mux     *http.ServeMux

	events, search, checkout, reports, sitemap http.Handler
)
