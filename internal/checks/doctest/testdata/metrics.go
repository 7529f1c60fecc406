package app

var (
	limiter *ratelimit.Limiter
	mux     *http.ServeMux
)
