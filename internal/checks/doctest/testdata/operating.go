package app

var (
	limiter *ratelimit.Limiter
	account ratelimit.KeySource
	api     *ratelimit.Rule
	mux     *http.ServeMux
	items   http.Handler
	clock   interface{ Now() time.Time }
)
