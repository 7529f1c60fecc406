package app

var (
	limiter *ratelimit.Limiter
	mux     *http.ServeMux
)

func lookUpKey(ctx context.Context, key string) (account string, ok bool, err error)
