package configfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
)

var (
	stringOrComment = regexp.MustCompile(`("(?:[^"\\]|\\.)*")|//[^\r\n]*`)
	escapes         = regexp.MustCompile(`(\\u[[:xdigit:]]{4}|\\.)+`)
)

// jsonAsYAML rewrites the parts of a JSON file that the YAML library cannot read:
// "//" comments, "5\/s" as PHP writes it, and surrogate pairs as Python writes them.
// Every line keeps its number. Any other file is returned as it is.
func jsonAsYAML(text []byte) []byte {
	withoutComments := stringOrComment.ReplaceAll(text, []byte("$1"))
	if !json.Valid(bytes.TrimPrefix(withoutComments, []byte("\ufeff"))) {
		return text
	}
	return escapes.ReplaceAllFunc(withoutComments, func(escaped []byte) []byte {
		var meaning string
		_ = json.Unmarshal(fmt.Appendf(nil, `"%s"`, escaped), &meaning) // it is part of a valid string
		quoted := strconv.Quote(meaning)
		return []byte(quoted[1 : len(quoted)-1])
	})
}
