// Package form reads a field of a request, in any way in which an application might.
//
// A client must not hide a value from the limiter that the application will then act on. So names
// are compared loosely, every value is returned, and a body on which parsers could disagree is an error.
package form

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// MaxSize is the largest body that is searched.
const MaxSize = 1 << 20

// ErrUnreadable says that a request may give a field a value that could not be read.
var ErrUnreadable = errors.New("the body is too large, compressed or malformed")

// Values returns all that r's query and body give for a field. It leaves the whole body to be read again.
func Values(r *http.Request, name string) ([]string, error) {
	values, err := InBody(r, name)
	return append(values, InQuery(r.URL.RawQuery, name)...), err
}

// InBody is [Values] without the query.
func InBody(r *http.Request, name string) (values []string, _ error) {
	name = Name(name)
	for field, parsed := range r.PostForm { // Middleware further out has read the body.
		if Name(field) == name {
			values = append(values, parsed...)
		}
	}
	if r.Body == nil || r.Body == http.NoBody || r.MultipartForm != nil {
		return values, nil
	}

	contentType := strings.Join(r.Header["Content-Type"], ";")
	is := func(kind string) bool { return strings.Contains(strings.ToLower(contentType), kind) }
	body, whole := peek(r)
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	start := bytes.TrimLeft(body, " \t\r\n")
	isEncoded := is("x-www-form-urlencoded") || contentType == "" // as for Rack
	// Many handlers decode JSON without a look at its type.
	isJSON := is("json") || bytes.HasPrefix(start, []byte("{")) || len(start) == 0
	switch {
	case whole && len(start) == 0 || !isEncoded && !isJSON && !is("multipart/"):
		return values, nil
	case !whole || r.Header["Content-Encoding"] != nil || hasOddCharset(contentType):
		return values, ErrUnreadable
	}

	var more []string
	var err error
	if isEncoded {
		values = append(values, InQuery(string(body), name)...)
	}
	switch {
	case is("multipart/") && isJSON:
		err = ErrUnreadable
	case is("multipart/"):
		more, err = inParts(body, contentType, name)
	case isJSON:
		more, err = inJSON(body, name)
	}
	return append(values, more...), err
}

var charsets = regexp.MustCompile(`(?i)charset\W*([\w-]*)`)

// hasOddCharset is for one such as UTF-16, in which a name is spelt with other bytes.
func hasOddCharset(contentType string) bool {
	for _, match := range charsets.FindAllStringSubmatch(contentType, -1) {
		switch strings.ToLower(match[1]) {
		case "utf-8", "utf8", "us-ascii", "iso-8859-1", "windows-1252":
		default:
			return true
		}
	}
	return false
}

// A peeked is a body whose start has been read, and is read again.
type peeked struct {
	io.Reader
	io.Closer
	start []byte
	whole bool
}

// peek returns the start of r's body, and whether that is all of it.
func peek(r *http.Request) (start []byte, whole bool) {
	if p, ok := r.Body.(*peeked); ok {
		return p.start, p.whole
	}
	start, err := io.ReadAll(io.LimitReader(r.Body, MaxSize+1))
	rest := io.Reader(r.Body)
	if err != nil {
		rest = failedReader{err}
	}
	whole = err == nil && len(start) <= MaxSize
	r.Body = &peeked{io.MultiReader(bytes.NewReader(start), rest), r.Body, start, whole}
	return start, whole
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }
