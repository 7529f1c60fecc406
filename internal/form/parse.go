package form

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"regexp"
	"slices"
	"strings"
)

var separators = strings.NewReplacer(" ", "_", ".", "_", "[", "_", "]", "", "'", "")

// Name returns the one spelling of a field's name. PHP ends a name at a zero byte and reads "a.b" as "a_b",
// Go and ASP.NET ignore letter case, Rails reads "a[b]" as JSON's {"a": {"b": …}}, and Express takes "a[0]" for a list.
func Name(name string) string {
	name, _, _ = strings.Cut(name, "\x00")
	name = strings.TrimLeft(name, " []")
	if before, isItem := strings.CutSuffix(strings.TrimRight(strings.TrimSuffix(name, "]"), "0123456789"), "["); isItem {
		name = before
	}
	return strings.TrimRight(separators.Replace(fold(name)), "_")
}

// fold goes by way of upper case, which makes "ſ" an "s".
func fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }

// InQuery returns the values of a field in a query, or in a URL-encoded body.
func InQuery(query, name string) (values []string) {
	name = Name(name)
	read := func(pair string) {
		if field, value, _ := strings.Cut(pair, "="); Name(unescape(field)) == name {
			values = append(values, unescape(value))
		}
	}
	for pair := range strings.SplitSeq(query, "&") {
		read(pair)
		if strings.Contains(pair, ";") { // Older parsers split there too.
			for part := range strings.SplitSeq(pair, ";") {
				read(part)
			}
		}
	}
	return values
}

// unescape leaves a wrong escape as it is, like PHP. The standard library would give up on the whole text.
func unescape(text string) string {
	parts := strings.Split(strings.ReplaceAll(text, "+", " "), "%")
	for i, part := range parts[1:] {
		if b, err := hex.DecodeString(part[:min(len(part), 2)]); err == nil && len(b) == 1 {
			parts[i+1] = string(b) + part[2:]
		} else {
			parts[i+1] = "%" + part
		}
	}
	return strings.Join(parts, "")
}

const maxDepth = 32

// inJSON reads the first value in body, as decoders ignore what follows it.
func inJSON(body []byte, name string) ([]string, error) {
	d := json.NewDecoder(bytes.NewReader(body))
	d.UseNumber()
	values, err := inValue(d, name, 0)
	if err != nil { // A parser that allows NaN or comments may still read it.
		return nil, ErrUnreadable
	}
	return values, nil
}

// inValue returns what the decoder's next value has under name, or its own text if name is empty.
func inValue(d *json.Decoder, name string, depth int) (values []string, _ error) {
	token, err := d.Token()
	if err != nil || depth > maxDepth {
		return nil, ErrUnreadable
	}
	switch value := token.(type) {
	case string:
		return onlyIf(name == "", value), nil
	case json.Number:
		return onlyIf(name == "", value.String()), nil
	case json.Delim:
		for d.More() {
			var found []string
			if value == '{' {
				found, err = inMember(d, name, depth+1)
			} else {
				found, err = inValue(d, name, depth+1)
			}
			if err != nil {
				return nil, err
			}
			values = append(values, found...)
		}
		_, err = d.Token()
	}
	return values, err
}

func inMember(d *json.Decoder, name string, depth int) ([]string, error) {
	token, err := d.Token()
	if err != nil {
		return nil, err
	}
	member := Name(token.(string))
	if name == "" || name == member { // An object in place of a name, as in {"$eq": "admin"}, can still find that user.
		return inValue(d, "", depth)
	}
	if rest, isInside := strings.CutPrefix(name, member+"_"); isInside {
		return inValue(d, rest, depth)
	}
	return nil, d.Decode(new(json.RawMessage))
}

func onlyIf(wanted bool, value string) []string {
	if !wanted {
		return nil
	}
	return []string{value}
}

// These match only what clients send, since PHP, Django and Go each read anything else in a way of their own.
var (
	plainMultipart   = regexp.MustCompile(`(?i)^multipart/[\w-]+(; ?charset=[\w-]+)?; ?boundary=("[^"\\;]+"|[^"\\;, ]+)(; ?charset=[\w-]+)?$`)
	plainDisposition = regexp.MustCompile(`(?i)^form-data; ?name=("[^"\\]*"|[\w.-]+)(; ?filename=("[^"]*"|[^"';]+))?(; ?filename\*=[^"; ]+)?$`)
)

func inParts(body []byte, contentType, name string) (values []string, _ error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || !plainMultipart.MatchString(contentType) {
		return nil, ErrUnreadable
	}
	boundaries := bytes.Count(body, []byte("--"+parameters["boundary"]))
	parts := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
	for seen := 1; ; seen++ {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) && seen == boundaries { // PHP also finds parts after the end, and after a bare LF.
			return values, nil
		}
		if err != nil {
			return nil, ErrUnreadable
		}
		disposition := plainDisposition.FindStringSubmatch(strings.Join(part.Header["Content-Disposition"], "\n"))
		if disposition == nil {
			return nil, ErrUnreadable
		}
		if Name(strings.Trim(disposition[1], `"`)) != name {
			continue
		}
		isPlain := slices.Contains([]string{"", "7bit", "8bit", "binary"}, strings.ToLower(strings.Join(part.Header["Content-Transfer-Encoding"], ",")))
		if !isPlain || hasOddCharset(strings.Join(part.Header["Content-Type"], ";")) {
			return nil, ErrUnreadable
		}
		value, _ := io.ReadAll(part) // The next part has any error.
		values = append(values, string(value))
	}
}
