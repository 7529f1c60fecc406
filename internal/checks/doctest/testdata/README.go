package app

var (
	mux   *http.ServeMux
	items http.Handler
)

func accountOf(*http.Request) string
func planOf(ctx context.Context, account string) (string, error)
