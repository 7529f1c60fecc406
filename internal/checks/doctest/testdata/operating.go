package app

var (
	limiter *ratelimit.Limiter
	account ratelimit.KeySource
	mux     *http.ServeMux
	items   http.Handler
)
