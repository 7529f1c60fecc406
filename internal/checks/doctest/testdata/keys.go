package app

var (
	limiter *ratelimit.Limiter
	db      *sql.DB
	mux     *http.ServeMux
	items   http.Handler
)

func authenticate(http.Handler) http.Handler
func hash(apiKey string) []byte
func userOf(*http.Request) string
