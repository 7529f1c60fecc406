package app

var (
	limiter    *ratelimit.Limiter
	mux        *http.ServeMux
	redisStore *redisstore.Store
)

func sessionOf(*http.Request) struct {
	Email              string
	IsAdmin, IsSupport bool
}
