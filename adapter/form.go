package adapter

import "net/http"

// KeepForm gives next the form that was parsed on checked, unless next has its own.
//
// Call it after a rule's Check, with the visit's request and the framework's. A key
// function may have read a form through the framework, and the handler could not
// read the body a second time.
func KeepForm(next, checked *http.Request) {
	if next.PostForm == nil && checked.PostForm != nil {
		next.Form, next.PostForm = checked.Form, checked.PostForm
	}
	if next.MultipartForm == nil {
		next.MultipartForm = checked.MultipartForm
	}
}

// RemoveUploads removes the temporary files of a multipart form that was parsed on
// copied, unless original has the same form.
//
// Defer it after copying a request, because the server removes only the files of the
// request that it made.
func RemoveUploads(copied, original *http.Request) {
	if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll()
	}
}
