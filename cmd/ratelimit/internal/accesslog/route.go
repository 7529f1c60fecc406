package accesslog

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

const maxSegments = 8 // of a pattern; the rest of a path is a wildcard

var assetExtensions = strings.Fields(".js .mjs .css .map .png .jpg .jpeg .gif .svg .webp .avif .ico .woff .woff2 .ttf")

// IsAsset reports whether the request is for a static file, of the kinds that a browser fetches for a page.
func (e *Entry) IsAsset() bool { return slices.Contains(assetExtensions, path.Ext(e.Path)) }

// Route returns a ServeMux pattern for a request and those like it. It has a wildcard for each segment
// that looks like an id, and only the first directory of a static file. Nothing in it needs escaping.
func (e *Entry) Route() string {
	segments := strings.FieldsFunc(path.Clean(e.Path), func(c rune) bool { return c == '/' })
	if len(segments) > 1 && isWord(segments[0]) && e.IsAsset() {
		return "/" + segments[0] + "/"
	}
	pattern := strings.ToUpper(e.Method) + " "
	for i, segment := range segments {
		if i == maxSegments {
			return pattern + "/"
		}
		if !isWord(segment) {
			segment = "{id" + strconv.Itoa(i+1) + "}"
		}
		pattern += "/" + segment
	}
	if strings.HasSuffix(e.Path, "/") || len(segments) == 0 {
		pattern += "/{$}"
	}
	return pattern
}

// isWord reports whether a segment is a name, such as "v2" or "wp-login.php", and not an id.
func isWord(segment string) bool {
	var letters, digits int
	for _, c := range segment {
		switch {
		case c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z':
			letters++
		case c >= '0' && c <= '9':
			digits++
		case c != '-' && c != '_' && c != '.':
			return false
		}
	}
	return letters > 0 && digits <= 2 && len(segment) <= 40
}
