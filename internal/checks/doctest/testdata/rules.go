package app

var (
	ctx                   context.Context
	limiter               *ratelimit.Limiter
	api                   *ratelimit.Rule
	mux                   *http.ServeMux
	items, orders, search http.Handler
)

func authenticate(http.Handler) http.Handler
