package app

var (
	limiter *ratelimit.Limiter
	account ratelimit.KeySource
	api     *ratelimit.Rule
	db      *sql.DB
	mux     *http.ServeMux
	items   http.Handler
)

func hash(apiKey string) []byte
func accountForKey(ctx context.Context, apiKey string) (string, bool, error)
func accountForPassword(ctx context.Context, user, password string) (string, bool, error)
