package routes

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/internal/form"
)

// Cookies returns those of r that have the name, or that start with it if it ends in "*". Each is its text as sent, such as "id=1".
// The standard library would leave out a cookie whose value has a character that PHP accepts.
func Cookies(r *http.Request, name string) (cookies []string) {
	prefix, isPrefix := strings.CutSuffix(name, "*")
	for _, line := range r.Header["Cookie"] {
		for cookie := range strings.SplitSeq(line, ";") {
			cookie = strings.TrimSpace(cookie)
			own, value, _ := strings.Cut(cookie, "=")
			if isPrefix {
				own = own[:min(len(own), len(prefix))]
			}
			if value != "" && form.Name(own) == form.Name(prefix) {
				cookies = append(cookies, cookie)
			}
		}
	}
	return cookies
}

// CookieValue returns the value of one of [Cookies], without the quotes and escapes that an application would remove.
func CookieValue(cookie string) string {
	_, value, _ := strings.Cut(cookie, "=")
	value = strings.Trim(value, `" `)
	if plain, err := url.PathUnescape(value); err == nil {
		return plain
	}
	return value
}
