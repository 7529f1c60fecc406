package routes

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
)

// maxReadings bounds the work of matching. An ordinary request has up to four, and one that has more than this matches every pattern.
const maxReadings = 32

// Readings are the ways in which an application may understand a request.
type Readings struct {
	request *http.Request
	methods methods

	// places are the hosts and paths that the request may be for, and aliases adds
	// the other names by which they may be routed. The aliases are in lower case.
	places, aliases []*http.Request
	tooMany         bool
}

// Read returns the readings of r. To match them may read the start of r's body, which is then put back.
// A nil body stands for one that cannot be seen.
func Read(r *http.Request) *Readings {
	rs := &Readings{request: r, methods: methodsOf(r)}
	paths := pathsOf(r.URL)
	for _, name := range pathHeaders {
		for _, value := range r.Header[name] {
			paths = union(paths, pathsOf(ParseTarget(value))...)
		}
	}
	var aliases []string
	for _, p := range paths[:min(len(paths), maxReadings)] {
		aliases = union(aliases, aliasesOf(strings.ToLower(p))...)
	}
	hosts := hostsOf(r)
	rs.tooMany = len(hosts)*max(len(paths), len(aliases)) > maxReadings
	if !rs.tooMany {
		rs.places, rs.aliases = requestsFor(hosts, paths), requestsFor(hosts, aliases)
	}
	return rs
}

// AnyMatches reports whether the request may be for any of the patterns.
func (rs *Readings) AnyMatches(patterns []Pattern) bool {
	return slices.ContainsFunc(patterns, func(p Pattern) bool {
		return (rs.tooMany || slices.ContainsFunc(rs.aliases, p.mayMatch)) && rs.methods.mayBeFor(p) && rs.mayHave(p.query)
	})
}

// AllMatch reports whether the request is certainly for one of the patterns.
func (rs *Readings) AllMatch(patterns []Pattern) bool {
	for _, place := range rs.places {
		for _, method := range rs.methods.stated {
			matches := func(p Pattern) bool {
				return p.takes(method) && p.matchesExactly(place) && rs.certainlyHas(p.query) && (!p.isForFiles() || rs.asksOnlyForFile())
			}
			if !slices.ContainsFunc(patterns, matches) {
				return false
			}
		}
	}
	return !rs.tooMany
}

func requestsFor(hosts, paths []string) (requests []*http.Request) {
	for _, host := range hosts {
		for _, p := range paths {
			requests = append(requests, &http.Request{Method: http.MethodGet, Host: host, URL: &url.URL{Path: p}})
		}
	}
	return requests
}

// hostsOf includes the host that a proxy has forwarded, which applications prefer.
func hostsOf(r *http.Request) []string {
	hosts := []string{Host(r.Host)}
	for _, line := range r.Header["X-Forwarded-Host"] {
		for host := range strings.SplitSeq(line, ",") {
			if len(hosts) <= maxReadings {
				hosts = union(hosts, Host(strings.TrimSpace(host)))
			}
		}
	}
	return hosts
}

// escapedSlash stands for "%2F" in a decoded path, where some routers take it for part of a segment. No valid target has this byte.
const escapedSlash = "\x00"

var (
	markEscapedSlashes = strings.NewReplacer("%2F", "%00", "%2f", "%00").Replace
	asSlashes          = strings.NewReplacer(escapedSlash, "/", `\`, "/").Replace
)

// pathsOf returns the decoded paths that servers make of u.
func pathsOf(u *url.URL) (paths []string) {
	sent := []string{u.Path}
	if u.RawPath != "" {
		sent[0], _ = url.PathUnescape(markEscapedSlashes(u.RawPath)) // It has been decoded before.
	}
	if strings.HasPrefix(sent[0], "//") { // A parser of URLs takes what follows for a host.
		_, rest, _ := strings.Cut(strings.TrimLeft(sent[0], "/"), "/")
		sent = append(sent, "/"+rest)
	}
	for _, p := range sent {
		split := asSlashes(p)
		paths = union(paths, clean(p), clean(trimmed(p)), clean(split), clean(trimmed(split)))
	}
	return paths
}

// trimmed returns p without what some servers drop: a query that was escaped, as after a
// rewrite; parameters such as ";jsessionid=1"; and spaces or dots at the end of a segment.
func trimmed(p string) string {
	if end := strings.IndexAny(p, "?#"); end >= 0 {
		p = p[:end]
	}
	segments := strings.Split(p, "/")
	for i, segment := range segments {
		segment, _, _ = strings.Cut(segment, ";")
		segments[i] = strings.TrimRightFunc(segment, func(c rune) bool { return c == '.' || unicode.IsSpace(c) || c != 0 && unicode.IsControl(c) })
	}
	return strings.Join(segments, "/")
}

// aliasesOf returns p, and the other routes that frameworks serve for it.
func aliasesOf(p string) (aliases []string) {
	for _, route := range append(scriptRoutes(p), p) {
		bare := clean(strings.TrimSuffix(route, "/"))
		aliases = union(aliases, route, bare)

		// Rails and Symfony serve "/login.json" as "/login".
		directory, name := path.Split(bare)
		if stem, _, hasDot := strings.Cut(name, "."); hasDot {
			aliases = union(aliases, directory+stem, directory+name[:strings.LastIndex(name, ".")])
		}
	}
	return aliases
}

// scriptRoutes returns what PHP makes of p. It runs the script for "/login.php/x", and its frameworks route "/index.php/login" as "/login".
func scriptRoutes(p string) []string {
	if script, route, ok := strings.Cut(p, ".php/"); ok {
		return []string{script + ".php", clean(path.Dir(script) + "/" + route)}
	}
	if directory, route, ok := strings.Cut(p, "/index.php"); ok {
		return []string{clean(directory + "/" + route)}
	}
	return nil
}

// clean resolves repeated slashes, and keeps a slash at the end.
func clean(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	cleaned := path.Clean(p)
	if cleaned != "/" && strings.HasSuffix(p, "/") {
		cleaned += "/"
	}
	return cleaned
}

// union adds to set those of more that it lacks.
func union(set []string, more ...string) []string {
	for _, s := range more {
		if !slices.Contains(set, s) {
			set = append(set, s)
		}
	}
	return set
}
