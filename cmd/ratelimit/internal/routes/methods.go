package routes

import (
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/form"
)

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
	named := append(form.InQuery(r.URL.RawQuery, methodField), r.Method)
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

// methodField is the one that Rails, Laravel and Symfony obey.
const methodField = "_method"

func methodsInBody(r *http.Request) []string {
	contentType := strings.ToLower(strings.Join(r.Header["Content-Type"], ";"))
	if contentType != "" && !isForm(r) && !strings.Contains(contentType, "json") {
		return nil // No framework looks for one in an upload.
	}
	named, err := inBody(r, methodField)
	if err != nil {
		return formMethods
	}
	return named
}

func isForm(r *http.Request) bool {
	contentType := strings.ToLower(strings.Join(r.Header["Content-Type"], ";"))
	return strings.Contains(contentType, "x-www-form-urlencoded") || strings.Contains(contentType, "multipart/")
}

// inBody is [form.InBody], but for a form that cannot be seen, which may have any value.
func inBody(r *http.Request, name string) ([]string, error) {
	if r.Body == nil && isForm(r) {
		return nil, form.ErrUnreadable
	}
	return form.InBody(r, name)
}

// IsPreflight reports whether r is what a browser sends before a script's request to another origin. That has no body and no credentials.
func IsPreflight(r *http.Request) bool {
	h := r.Header
	return r.Method == http.MethodOptions && h["Origin"] != nil && h["Access-Control-Request-Method"] != nil &&
		r.ContentLength == 0 && h["Content-Type"] == nil && h["Cookie"] == nil && h["Authorization"] == nil && len(methodsOf(r).stated) == 1
}
