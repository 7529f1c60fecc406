package accesslog

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Format is an nginx log_format.
type Format struct {
	name      string // for messages
	prefix    string // before the first variable
	variables []variable
}

type variable struct {
	field
	name string
	end  string // the text from it to the next variable
	next string // the name of that variable
}

var (
	variablePattern = regexp.MustCompile(`\$(?:(\w+)|\{(\w+)\})`)
	quotedPattern   = regexp.MustCompile(`'([^']*)'|"((?:[^"\\]|\\.)*)"`)
)

// ParseFormat reads the string of a log_format, or the whole directive as nginx.conf has it.
func ParseFormat(text string) (*Format, error) {
	if trimmed := strings.TrimSpace(text); strings.HasPrefix(trimmed, "log_format") || strings.HasPrefix(trimmed, "'") {
		var joined strings.Builder
		for _, part := range quotedPattern.FindAllStringSubmatch(trimmed, -1) {
			joined.WriteString(part[1] + strings.ReplaceAll(part[2], `\"`, `"`))
		}
		text = joined.String()
	}
	text = strings.TrimSpace(strings.ReplaceAll(text, `\t`, "\t"))

	f := compile(text, "--format", nginx)
	has := func(r role) bool {
		return slices.ContainsFunc(f.variables, func(v variable) bool { return v.role == r })
	}
	switch joined := slices.IndexFunc(f.variables, func(v variable) bool { return v.end == "" && v.next != "" }); {
	case text == "combined" || text == "common":
		return nil, fmt.Errorf("the %s format is read without this flag", text)
	case f.variables == nil && strings.Contains(text, "%"):
		return nil, errors.New(`want nginx's variables in place of Apache's, as in '$remote_addr [$time_local] "$request" $status' for '%h %t "%r" %>s'`)
	case f.variables == nil:
		return nil, errors.New(`want an nginx log_format with variables such as $remote_addr, in single quotes so that the shell leaves them alone`)
	case joined >= 0:
		return nil, fmt.Errorf("nothing separates $%s from the next variable; write one name, such as $request_uri, for both", f.variables[joined].name)
	case !has(client):
		return nil, errors.New("it has no $remote_addr; give that name to the field with the client's address")
	case !has(ended):
		return nil, errors.New("it has no time; want $time_local, $time_iso8601 or $msec")
	}
	return f, nil
}

func compile(text, name string, names dialect) *Format {
	between := variablePattern.Split(text, -1)
	f := &Format{name: name, prefix: between[0]}
	for i, match := range variablePattern.FindAllStringSubmatch(text, -1) {
		v := variable{name: strings.ToLower(match[1] + match[2]), end: between[i+1]}
		v.field = names.field(v.name, "http_")
		if i > 0 {
			f.variables[i-1].next = v.name
		}
		f.variables = append(f.variables, v)
	}
	return f
}

func (p *parser) parseFormat(f *Format, line string, e *Entry) error {
	rest, matches := strings.CutPrefix(line, f.prefix)
	if !matches {
		return fmt.Errorf("it does not start with the %.40q of %s", f.prefix, f.name)
	}
	var r record
	for _, v := range f.variables {
		var value string
		if value, rest, matches = v.cut(rest); !matches {
			return fmt.Errorf("it lacks the %.40q that %s has after $%s", v.end, f.name, v.name)
		}
		if v.role == number && strings.Trim(value, "+-.0123456789") != "" {
			return fmt.Errorf("it has %.40q where %s has a number", value, f.name)
		}
		p.set(&r, e, v.field, value)
	}
	return p.fill(&r, e)
}

// cut returns the variable's value, with which text starts, and what follows the separator after it.
func (v variable) cut(text string) (value, rest string, found bool) {
	if v.end == "" {
		return unescape(text), "", true
	}
	from := min(v.spacesUntil(text), len(text))
	value, rest, found = cutUnescaped(text[from:], v.end)
	return unescape(text[:from+len(value)]), rest, found
}

// spacesUntil returns how far into text the variable certainly goes, though it has spaces that look like separators.
func (v variable) spacesUntil(text string) int {
	switch {
	case v.name == "time_local":
		return len(localTime)
	case v.name == "remote_user" && (v.next == "time_local" || v.next == "time_iso8601"):
		// A client chooses its user name, but that cannot hold a colon, so the first colon is in the time.
		beforeColon, _, _ := strings.Cut(text, ":")
		return max(strings.LastIndex(beforeColon, v.end), 0)
	case v.end[0] != ' ':
		return 0
	case v.name == "request":
		return max(strings.Index(text, " HTTP/")+1, 0)
	}
	list, _ := cutList(text) // as of $upstream_addr or X-Forwarded-For
	return len(list)
}
