package accesslog

import (
	"strconv"
	"strings"
)

// fields is the rest of a line whose fields are separated by spaces, and may be in quotes.
type fields string

// next returns a field as it was written, without its quotes, or "" at the end. A quote that is never closed runs to the end.
func (f *fields) next() string {
	text, separator := string(*f), " "
	if strings.HasPrefix(text, `"`) {
		text, separator = text[1:], `"`
	}
	field, rest, _ := cutUnescaped(text, separator)
	if separator != " " {
		rest = strings.TrimPrefix(rest, " ")
	}
	*f = fields(rest)
	return field
}

// cutList cuts text at its first space that is not beside a comma, as those of a list are.
func cutList(text string) (list, rest string) {
	for end := 0; ; end++ {
		space := strings.IndexByte(text[end:], ' ')
		if space < 0 {
			return text, ""
		}
		end += space
		if !strings.HasSuffix(strings.TrimRight(text[:end], " "), ",") && !strings.HasPrefix(text[end+1:], ",") {
			return text[:end], text[end+1:]
		}
	}
}

// cutUnescaped is strings.Cut, except that a quote after a backslash is no separator.
func cutUnescaped(text, separator string) (before, after string, found bool) {
	for from := 0; ; from++ {
		at := strings.Index(text[from:], separator)
		if at < 0 {
			return text, "", false
		}
		from += at
		backslashes := from - len(strings.TrimRight(text[:from], `\`))
		if separator[0] != '"' || backslashes%2 == 0 {
			return text[:from], text[from+len(separator):], true
		}
	}
}

// unescape undoes the escapes of nginx and Apache, such as \x22 and \", which Go's syntax includes.
func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	if plain, err := strconv.Unquote(`"` + text + `"`); err == nil {
		return plain
	}
	return text
}
