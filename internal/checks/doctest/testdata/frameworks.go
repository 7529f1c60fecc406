package app

var (
	limiter *ratelimit.Limiter
	api     *ratelimit.Rule
	router  *gin.Engine
)

func accountForKey(ctx context.Context, apiKey string) (account string, ok bool, err error)
func listItems(*gin.Context)
func unauthorized(*gin.Context)

// call is the context of the reader's own framework.
type call struct {
	writer  http.ResponseWriter
	request *http.Request
}
