package app

var (
	api, tokens *ratelimit.Rule
	mux         *http.ServeMux
	complete    http.Handler
	upstream    *url.URL
)
