// Package routes matches requests against ServeMux patterns, as an application would read them.
//
// Applications differ on whether "/a/../b" is "/b", or "/LOGIN/" is "/login", and a client must not
// escape a rule by the spelling of its request. Spellings that no ordinary client sends are refused:
// see [CheckTarget]. Each of the others has a few [Readings]. A rule applies if any of them
// matches, and skips a request only if all of them do.
package routes

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// A Pattern is a ServeMux pattern, perhaps with an extension or a query. Each has muxes of its own, so that none conflicts with another.
type Pattern struct {
	Method    string // empty for any
	NeedsHost bool   // it is only for one host

	exact, lowerCase *http.ServeMux // without the method
	extension        string         // such as ".css", in lower case; the muxes then have the directory
	query            url.Values     // an empty value stands for any
}

// Compile returns the pattern that text spells, such as "POST /login", "/api/", "*.css" or "/doku.php?do=login".
func Compile(text string) (p Pattern, err error) {
	defer func() { // A ServeMux has no other way to refuse one.
		if problem := recover(); problem != nil {
			_, cause, _ := strings.Cut(fmt.Sprint(problem), `": `)
			err = fmt.Errorf(`%.100q is no pattern: %s; want one such as "/api/", "POST /login", "*.css" or "/?do=login"`, text, cmp.Or(cause, "it has no path"))
		}
	}()
	p = Pattern{exact: http.NewServeMux(), lowerCase: http.NewServeMux()}
	target, query, hasQuery := strings.Cut(text, "?")
	if p.query, err = url.ParseQuery(query); err != nil || hasQuery && len(p.query) == 0 || strings.Contains(query, "*") {
		return p, fmt.Errorf(`%.100q has a wrong query; want one such as "?do=login", or "?do" for any value`, text)
	}
	if m := endsInExtension.FindStringSubmatch(target); m != nil {
		target, p.extension = strings.TrimSuffix(m[1], "/")+"/", strings.ToLower(m[2])
	}
	http.NewServeMux().Handle(target, matched{})
	if fields := strings.Fields(target); len(fields) == 2 {
		p.Method, target = strings.ToUpper(fields[0]), fields[1]
	}
	host, rest, _ := strings.Cut(target, "/")
	p.NeedsHost = host != ""
	switch {
	case strings.Contains(rest, "*"):
		return p, fmt.Errorf(`%.100q has a "*"; for all below a path, end it with "/", for one segment write "{name}", and for an extension "*.css"`, text)
	case strings.Contains("/"+rest, "/:"):
		return p, fmt.Errorf(`%.100q has a ":"; for any one segment, write "{name}"`, text)
	case strings.ContainsAny(host, ":*"):
		return p, fmt.Errorf("%.100q has a port, a scheme or a wildcard in its host, and only a whole name is matched", text)
	case host != "" && host != "localhost" && !strings.Contains(host, "."):
		return p, fmt.Errorf(`%.100q is for the host %q; a path starts with "/"`, text, host)
	}
	target = strings.ToLower(host) + "/" + markEscapedSlashes(rest)
	p.exact.Handle(target, matched{})
	p.lowerCase.Handle(strings.ToLower(target), matched{})
	if directory, isIndex := strings.CutSuffix(strings.ToLower(target), "/index.php"); isIndex {
		p.lowerCase.Handle(directory+"/{$}", matched{}) // Web servers run that script for its directory.
	}
	return p, nil
}

var endsInExtension = regexp.MustCompile(`^(|.*[ /])\*((?:\.\w+)+)$`)

type matched struct{ http.Handler }

// takes reports whether the pattern is for that method. As in a ServeMux, one for GET is also for HEAD.
func (p Pattern) takes(method string) bool {
	return p.Method == "" || p.Method == method || p.Method == http.MethodGet && method == http.MethodHead
}

// mayMatch ignores letter case, and takes "/api" for "/api/", to which it would be redirected.
func (p Pattern) mayMatch(lowerCase *http.Request) bool {
	_, found := p.lowerCase.Handler(lowerCase)
	return found != "" && strings.HasSuffix(lowerCase.URL.Path, p.extension)
}

func (p Pattern) matchesExactly(r *http.Request) bool {
	h, _ := p.exact.Handler(r)
	_, ok := h.(matched)
	return ok && (p.extension == "" || isFile(r.URL.Path, p.extension))
}
