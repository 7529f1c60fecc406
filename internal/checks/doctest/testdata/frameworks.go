package app

// call is the context of the reader's own framework.
type call struct {
	writer  http.ResponseWriter
	request *http.Request
}
