package app

var (
	ctx     context.Context
	limiter *ratelimit.Limiter
	account ratelimit.KeySource
	plan    *ratelimit.Rule
	db      *sql.DB
	rdb     *redis.Client
	mux     *http.ServeMux
	search  http.Handler
)

func tierOf(context.Context, ratelimit.Key) (string, error)
func contractLimits(ctx context.Context, account string) (string, error)
func queueMail(account string, share float64)
func complete(http.ResponseWriter, *http.Request) (tokens int)
func orgOf(*http.Request) string
