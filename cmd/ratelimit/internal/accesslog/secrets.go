package accesslog

import (
	"regexp"
	"strings"
)

var (
	parameters = regexp.MustCompile(`(\?|;\w+=|\b(?:Basic|Bearer) )[^\s"]+`)
	longWord   = regexp.MustCompile(`[\w+=-]{20,}`)

	// A slug is three or more words or short numbers, as in "top-10-limits-for-http2".
	slug = regexp.MustCompile(`^(?:(?:[A-Za-z]?[a-z]{1,15}\d{0,2}|[A-Z]{1,5}|\d{1,8})(?:[-_]+|$)){3,}$`)
	// Hexadecimal digits in groups can pass for a slug, but have none of these letters.
	beyondHex = regexp.MustCompile(`[g-zG-Z]`)
)

// WithoutSecrets is for text that a report shows. It removes queries, credentials and parameters such as
// ";jsessionid=", and keeps only the start of a long word that may be a key or a token.
func WithoutSecrets(text string) string {
	return longWord.ReplaceAllStringFunc(parameters.ReplaceAllString(text, "$1..."), func(word string) string {
		if slug.MatchString(word) && beyondHex.MatchString(word) || len(word) < 32 && !strings.ContainsAny(word, "0123456789") {
			return word
		}
		return word[:8] + "..."
	})
}
