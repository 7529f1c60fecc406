package app

var (
	ctx                          context.Context
	limiter                      *ratelimit.Limiter
	account                      ratelimit.KeySource
	api, streams, jobs, capacity *ratelimit.Rule
	mux                          *http.ServeMux
	messages                     <-chan string

	events, search, checkout, reports, sitemap http.Handler
)

func send(message string)
func isPaying(*http.Request) bool
