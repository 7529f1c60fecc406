package rateheader

import (
	"net/http"
	"regexp"
	"strings"
)

// An item is one member of a header's list, such as 100;w=60.
type item struct {
	value  string
	params []string // Each has the form key=value.
}

// These match the text between separators. A separator does not count within
// quotes, and neither does the comma after the weekday of an HTTP date.
var (
	betweenCommas     = regexp.MustCompile(`(?:"(?:[^"\\]|\\.)*"|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,|[^,])+`)
	betweenSemicolons = regexp.MustCompile(`(?:"(?:[^"\\]|\\.)*"|[^;])+`)
)

// maxItems bounds the work on one line of a header.
const maxItems = 256

// items returns the members of a header, whether they are on one line or on several.
func items(h http.Header, name string) []item {
	var list []item
	for _, line := range h.Values(name) {
		for _, member := range betweenCommas.FindAllString(line, maxItems) {
			parts := betweenSemicolons.FindAllString(member, maxItems)
			if len(parts) > 0 {
				list = append(list, item{value: strings.TrimSpace(parts[0]), params: parts[1:]})
			}
		}
	}
	return list
}

// param returns the value of a parameter, or "".
func (it item) param(key string) string {
	for _, param := range it.params {
		if value, ok := strings.CutPrefix(strings.TrimSpace(param), key+"="); ok {
			return value
		}
	}
	return ""
}

// itemAt returns the zero item if the list is too short.
func itemAt(list []item, i int) item {
	if i >= len(list) {
		return item{}
	}
	return list[i]
}

// byValue indexes a list. Of two items with the same value, it keeps the later.
func byValue(list []item) map[string]item {
	index := map[string]item{}
	for _, it := range list {
		index[it.value] = it
	}
	return index
}
