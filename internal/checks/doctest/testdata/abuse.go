package app

var (
	ctx        context.Context
	limiter    *ratelimit.Limiter
	api, flood *ratelimit.Rule
	mux        *http.ServeMux
	r          chi.Router
	logIn      http.Handler
)

func authenticate(http.Handler) http.Handler
func cors(http.Handler) http.Handler
