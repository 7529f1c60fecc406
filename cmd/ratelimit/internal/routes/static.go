package routes

import (
	"net/http"
	"regexp"
	"strings"
)

// script is in a path that a web server hands to a program, as it does "/index.php/x.css".
var script = regexp.MustCompile(`\.(php|phtml|aspx?|jsp|cgi|cfm|(pl|py|rb)/)`)

// isFile reports whether a path certainly names a file with that extension.
func isFile(path, extension string) bool {
	stem, found := strings.CutSuffix(strings.ToLower(path), extension)
	return found && !script.MatchString(stem)
}

// isForFiles reports whether the pattern is like "*.css", and says nothing else of the request.
func (p Pattern) isForFiles() bool {
	return p.extension != "" && !p.HasQuery() && p.takes(http.MethodGet)
}

// cacheBuster is a query that only makes a browser fetch a file anew, such as "ver=6.1" or "3f9a".
var cacheBuster = regexp.MustCompile(`^((v|ver|version|rev|t|ts|_|id|h|hash)=)?[\w.%+-]*$`)

// asksOnlyForFile reports whether a request has nothing for an application to act on. A web server passes it the
// requests for files that do not exist, and to WordPress "/x.css?s=word" is a search.
func (rs *Readings) asksOnlyForFile() bool {
	isGet := rs.request.Method == http.MethodGet || rs.request.Method == http.MethodHead
	return isGet && cacheBuster.MatchString(rs.request.URL.RawQuery)
}
