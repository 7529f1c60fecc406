package routes

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// maxFormSize is how much of a body is searched for a method.
const maxFormSize = 1 << 20

// overrideHeaders are those in which frameworks let a request name another method than its own.
var overrideHeaders = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// methods are those that an application may take a request for.
type methods struct {
	stated []string      // by the request line, a header or the query
	unread *http.Request // a POST whose body may name one too
	inBody []string
}

// formMethods are those that forms ask for. One that cannot be read may be for any of them.
var formMethods = []string{http.MethodPut, http.MethodPatch, http.MethodDelete}

func methodsOf(r *http.Request) methods {
	named := append(methodsInQuery(r.URL.RawQuery), r.Method)
	for name, values := range r.Header {
		if isOverrideHeader(name) {
			named = append(named, values...)
		}
	}
	m := methods{stated: normalized(named)}
	if strings.EqualFold(r.Method, http.MethodPost) {
		m.unread = r
	}
	return m
}

// isOverrideHeader allows for PHP, which reads "X_HTTP_Method" as "X-HTTP-Method".
func isOverrideHeader(name string) bool {
	return strings.HasPrefix(name, "X") && slices.ContainsFunc(overrideHeaders, func(header string) bool {
		return len(name) == len(header) && strings.EqualFold(SignsAsDashes(name), header)
	})
}

// SignsAsDashes returns a header's name as an application may read it.
var SignsAsDashes = strings.NewReplacer("_", "-", ".", "-").Replace

func normalized(named []string) []string {
	var all []string
	for _, list := range named {
		for method := range strings.SplitSeq(list, ",") {
			all = append(all, strings.ToUpper(strings.TrimSpace(method)))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// mayBeFor reads the body only if nothing else has answered.
func (m *methods) mayBeFor(p Pattern) bool {
	if slices.ContainsFunc(m.stated, p.takes) {
		return true
	}
	if m.unread != nil {
		m.inBody, m.unread = normalized(methodsInBody(m.unread)), nil
	}
	return slices.ContainsFunc(m.inBody, p.takes)
}

// isMethodField allows for PHP, which reads ".method" as "_method" and ends a name at a zero byte,
// and for the signs that some parsers drop.
func isMethodField(name string) bool {
	name, _, _ = strings.Cut(name, "\x00")
	name = strings.Trim(name, "'[] ")
	return strings.EqualFold(name, "_method") || name == ".method"
}

func methodsInQuery(query string) (named []string) {
	for field := range strings.FieldsFuncSeq(query, func(c rune) bool { return c == '&' || c == ';' }) {
		name, value, _ := strings.Cut(field, "=")
		name, _ = url.QueryUnescape(name)
		if isMethodField(name) {
			value, _ = url.QueryUnescape(value)
			named = append(named, value)
		}
	}
	return named
}

// methodsInBody returns the values of the field "_method", which Rails, Laravel and Symfony obey.
func methodsInBody(r *http.Request) []string {
	contentType := strings.Join(r.Header["Content-Type"], ";")
	is := func(kind string) bool { return strings.Contains(strings.ToLower(contentType), kind) }
	isForm := is("x-www-form-urlencoded") || is("multipart/")
	switch {
	case r.Body == nil && isForm:
		return formMethods
	case r.Body == nil || r.ContentLength == 0:
		return nil
	case !isForm && !is("json") && contentType != "": // Rack takes a body without a type for a form.
		return nil
	}

	body, whole := peek(r)
	switch {
	case !whole || r.Header["Content-Encoding"] != nil:
		return formMethods
	case is("multipart/"):
		return methodsInParts(body, contentType)
	case is("json") && bytes.IndexByte(body, 0) >= 0: // It is in UTF-16.
		return formMethods
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	return append(methodsInJSON(body), methodsInQuery(string(body))...)
}

// peek returns r's body if it is small enough, and leaves all of it to be read again.
func peek(r *http.Request) (body []byte, whole bool) {
	if r.ContentLength > maxFormSize {
		return nil, false
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxFormSize+1))
	rest := io.Reader(r.Body)
	if err != nil {
		rest = failedReader{err}
	}
	r.Body = readCloser{io.MultiReader(bytes.NewReader(body), rest), r.Body}
	return body, err == nil && len(body) <= maxFormSize
}

type readCloser struct {
	io.Reader
	io.Closer
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

func methodsInJSON(body []byte) (named []string) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // What is no JSON object has no fields.
	var method string
	if json.Unmarshal(fields["_method"], &method) == nil {
		named = append(named, method)
	}
	return named
}

// methodsInParts gives up on a body that it does not understand, since a more lenient parser may.
func methodsInParts(body []byte, contentType string) (named []string) {
	_, parameters, _ := mime.ParseMediaType(contentType)
	parts := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
	for {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) {
			return named
		}
		if err != nil || part.FormName() == "" {
			return append(named, formMethods...)
		}
		if isMethodField(part.FormName()) {
			value, _ := io.ReadAll(part) // The next part has any error.
			named = append(named, string(value))
		}
	}
}

// IsPreflight reports whether r is what a browser sends before a script's request to another origin. That has no body and no credentials.
func IsPreflight(r *http.Request) bool {
	h := r.Header
	return r.Method == http.MethodOptions && h["Origin"] != nil && h["Access-Control-Request-Method"] != nil &&
		r.ContentLength == 0 && h["Content-Type"] == nil && h["Cookie"] == nil && h["Authorization"] == nil && len(methodsOf(r).stated) == 1
}
