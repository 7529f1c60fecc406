package app

var (
	limiter *ratelimit.Limiter
	account ratelimit.KeySource
	mux     *http.ServeMux
	orders  any

	// shopconnect is a package that Connect has generated.
	shopconnect struct {
		NewOrdersHandler func(service any) (string, http.Handler)
	}
)

func accountForToken(ctx context.Context, token string) (account string, ok bool, err error)
func refuse(http.ResponseWriter, *http.Request, ratelimit.Decision)
