package app

var (
	ctx    context.Context
	vendor *ratelimit.Rule
	resp   *http.Response
)
