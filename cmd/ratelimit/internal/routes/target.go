package routes

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"
)

// CheckTarget returns an error for a request whose target no ordinary client sends. Browsers and HTTP
// libraries resolve or escape all of these before they send a URL, and servers disagree on what they mean.
// The error completes a sentence that starts with "The target".
func CheckTarget(r *http.Request) error {
	target := r.RequestURI
	if r.Method == http.MethodConnect {
		return errors.New("is for a tunnel")
	}
	if strings.ContainsFunc(target, func(c rune) bool { return c <= ' ' || c == 0x7f || c == '#' }) {
		return errors.New("has a fragment, a space or a control character")
	}
	escaped, _, _ := strings.Cut(target, "?")
	if strings.Contains(escaped, `\`) || !utf8.ValidString(escaped) {
		return errors.New("has a backslash, or bytes that are not UTF-8")
	}
	if !strings.HasPrefix(target, "/") && !isAbsolute(target) {
		return errors.New("is neither a path nor a URL")
	}
	decoded, err := url.PathUnescape(escaped)
	if err != nil || strings.Contains(decoded, "\x00") {
		return errors.New("has a wrong escape")
	}
	if hasDotSegment(decoded) {
		return errors.New("has a segment of one or two dots")
	}
	for _, name := range pathHeaders {
		for _, value := range r.Header[name] {
			if err := CheckTarget(&http.Request{RequestURI: value}); err != nil {
				return err
			}
		}
	}
	return nil
}

// pathHeaders replace the request's own path in some frameworks, for the sake of IIS.
var pathHeaders = []string{"X-Original-Url", "X-Rewrite-Url"}

func isAbsolute(target string) bool {
	u, err := url.ParseRequestURI(target)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

func hasDotSegment(path string) bool {
	for segment := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '/' || c == '\\' }) {
		segment, _, _ = strings.Cut(segment, ";")
		segment = strings.TrimSpace(segment)
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

// ParseTarget returns the URL for a request's target. A path with a wrong escape is taken as it stands.
func ParseTarget(target string) *url.URL {
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return &url.URL{Path: target}
	}
	return u
}

// Host returns the name in a Host header, in the one spelling that rules use.
func Host(header string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: header}).Hostname()), ".")
}
