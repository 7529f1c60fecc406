// Package routes matches requests against ServeMux patterns, as an application would read them.
//
// Applications differ on whether "/a/../b" is "/b", or "/LOGIN/" is "/login". A client must
// not escape a rule by the spelling of its path, so a request has several readings. A rule
// applies if any of them matches, and skips a request only if all of them do.
package routes

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A Pattern is a ServeMux pattern. Each has muxes of its own, so that none conflicts with another.
type Pattern struct {
	exact, lowerCase *http.ServeMux
	NeedsHost        bool // it is only for one host
}

// Compile returns the pattern that text spells, such as "POST /login" or "/api/".
func Compile(text string) (p Pattern, err error) {
	defer func() { // A ServeMux has no other way to refuse one.
		if problem := recover(); problem != nil {
			_, cause, _ := strings.Cut(fmt.Sprint(problem), fmt.Sprintf("%q: ", text))
			err = fmt.Errorf(`%.100q is no pattern: %s; want one such as "/api/" or "POST /login"`, text, cause)
		}
	}()
	method, target := "", text
	if fields := strings.Fields(text); len(fields) == 2 {
		method, target = strings.ToUpper(fields[0])+" ", fields[1]
	}
	http.NewServeMux().Handle(text, matched{})
	host, rest, _ := strings.Cut(target, "/")
	p = Pattern{exact: http.NewServeMux(), lowerCase: http.NewServeMux(), NeedsHost: host != ""}
	switch {
	case strings.Contains(rest, "*"):
		return p, fmt.Errorf(`%.100q has a "*"; for all below a path, end it with "/", and for one segment write "{name}"`, text)
	case strings.Contains(rest, "?"):
		return p, fmt.Errorf("%.100q has a query, and only the path is matched", text)
	case strings.Contains("/"+rest, "/:"):
		return p, fmt.Errorf(`%.100q has a ":"; for any one segment, write "{name}"`, text)
	case strings.ContainsAny(host, ":*"):
		return p, fmt.Errorf("%.100q has a port, a scheme or a wildcard in its host, and only a whole name is matched", text)
	case host != "" && host != "localhost" && !strings.Contains(host, "."):
		return p, fmt.Errorf(`%.100q is for the host %q; a path starts with "/"`, text, host)
	}
	p.exact.Handle(method+strings.ToLower(host)+"/"+rest, matched{})
	p.lowerCase.Handle(method+strings.ToLower(target), matched{})
	return p, nil
}

type matched struct{ http.Handler }

// Readings are the ways in which an application may understand a request.
type Readings struct{ exact, lowerCase []*http.Request }

// Read returns the readings of r.
func Read(r *http.Request) Readings {
	method, host := strings.ToUpper(r.Method), strings.TrimSuffix(strings.ToLower(hostOf(r)), ".")
	request := func(u url.URL) *http.Request { return &http.Request{Method: method, Host: host, URL: &u} }
	if isPlain(r.URL) {
		only := []*http.Request{request(url.URL{Path: r.URL.Path})}
		return Readings{only, only}
	}

	var readings Readings
	lenient := clean(pathParameter.ReplaceAllString(strings.ReplaceAll(r.URL.Path, `\`, "/"), ""))
	for _, u := range []url.URL{{Path: clean(r.URL.Path)}, literal(r.URL), {Path: lenient}} {
		readings.exact = append(readings.exact, request(u))
		readings.lowerCase = append(readings.lowerCase, request(url.URL{Path: strings.ToLower(u.Path), RawPath: strings.ToLower(u.RawPath)}))
	}
	// PHP runs the script for "/login.php/x", and frameworks route "/index.php/login" as "/login".
	lenient = strings.ToLower(lenient)
	others := []string{strings.TrimSuffix(lenient, "/")}
	if script, info, ok := strings.Cut(lenient, ".php/"); ok {
		route := path.Join(path.Dir(script), info)
		others = append(others, script+".php", route, route+"/")
	}
	for _, other := range others {
		readings.lowerCase = append(readings.lowerCase, request(url.URL{Path: clean(other)}))
	}
	return readings
}

func hostOf(r *http.Request) string { return (&url.URL{Host: r.Host}).Hostname() }

var pathParameter = regexp.MustCompile(`;[^/]*`)

// isPlain reports whether u's path can be read in only one way, as most can.
func isPlain(u *url.URL) bool {
	unusual := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '/' && c != '-' && c != '_'
	}
	return u.Path == "/" ||
		u.RawPath == "" && strings.HasPrefix(u.Path, "/") && !strings.HasSuffix(u.Path, "/") && !strings.Contains(u.Path, "//") && !strings.ContainsFunc(u.Path, unusual)
}

// clean resolves dots and repeated slashes, and keeps a slash at the end.
func clean(p string) string {
	cleaned := path.Clean("/" + p)
	if cleaned != "/" && (strings.HasSuffix(p, "/") || strings.HasSuffix(p, "/.") || strings.HasSuffix(p, "/..")) {
		cleaned += "/"
	}
	return cleaned
}

// literal returns the reading in which ".." and an escaped slash are only text in a segment.
func literal(u *url.URL) url.URL {
	escaped := clean(strings.ReplaceAll(u.EscapedPath(), ".", "%2E"))
	decoded, _ := url.PathUnescape(escaped) // EscapedPath wrote it.
	return url.URL{Path: decoded, RawPath: escaped}
}

// AnyMatches reports whether the request may be for any of the patterns.
func (rs Readings) AnyMatches(patterns []Pattern) bool {
	return slices.ContainsFunc(rs.lowerCase, func(r *http.Request) bool {
		return slices.ContainsFunc(patterns, func(p Pattern) bool {
			_, found := p.lowerCase.Handler(r) // "/api" counts as "/api/", to which it would be redirected
			return found != ""
		})
	})
}

// AllMatch reports whether the request is certainly for one of the patterns.
func (rs Readings) AllMatch(patterns []Pattern) bool {
	return !slices.ContainsFunc(rs.exact, func(r *http.Request) bool {
		return !slices.ContainsFunc(patterns, func(p Pattern) bool {
			h, _ := p.exact.Handler(r)
			_, ok := h.(matched)
			return ok
		})
	})
}
