package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Format is an nginx log_format.
type Format struct {
	prefix    string // before the first variable
	variables []variable

	// These are the names of the best variables that it has for each purpose.
	client, time string
}

type variable struct {
	name   string
	header string // in canonical form, if the variable is a header of the request
	end    string // the text from it to the next variable
	next   string // the name of that variable
}

// The variables that can serve each purpose, with the best first.
var (
	clientVariables = []string{"remote_addr", "http_cf_connecting_ip", "http_x_real_ip", "proxy_protocol_addr", "proxy_add_x_forwarded_for", "http_x_forwarded_for"}
	timeVariables   = []string{"msec", "time_iso8601", "time_local"}
)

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

	between, found := variablePattern.Split(text, -1), variablePattern.FindAllStringSubmatch(text, -1)
	switch {
	case text == "combined" || text == "common":
		return nil, fmt.Errorf("the %s format is read without this flag", text)
	case len(found) == 0 && strings.Contains(text, "%"):
		return nil, errors.New(`want nginx's variables in place of Apache's, as in '$remote_addr [$time_local] "$request" $status' for '%h %t "%r" %>s'`)
	case len(found) == 0:
		return nil, errors.New(`want an nginx log_format with variables such as $remote_addr, in single quotes so that the shell leaves them alone`)
	}
	f := &Format{prefix: between[0]}
	for i, match := range found {
		v := variable{name: strings.ToLower(match[1] + match[2]), end: between[i+1]}
		if header, ok := strings.CutPrefix(v.name, "http_"); ok {
			v.header = http.CanonicalHeaderKey(strings.ReplaceAll(header, "_", "-"))
		}
		if v.end == "" && i < len(found)-1 {
			return nil, fmt.Errorf("nothing separates $%s from the next variable; write one name, such as $request_uri, for both", v.name)
		}
		if i > 0 {
			f.variables[i-1].next = v.name
		}
		f.variables = append(f.variables, v)
	}
	f.client, f.time = f.firstOf(clientVariables), f.firstOf(timeVariables)
	switch {
	case f.client == "":
		return nil, errors.New("it has no $remote_addr; give that name to the field with the client's address")
	case f.time == "":
		return nil, errors.New("it has no time; want $time_local, $time_iso8601 or $msec")
	}
	return f, nil
}

func (f *Format) firstOf(names []string) string {
	for _, name := range names {
		if slices.ContainsFunc(f.variables, func(v variable) bool { return v.name == name }) {
			return name
		}
	}
	return ""
}

func (p *parser) parseFormat(line string, e *Entry) (err error) {
	rest, matches := strings.CutPrefix(line, p.format.prefix)
	if !matches {
		return fmt.Errorf("it does not start with the %.40q of --format", p.format.prefix)
	}
	var end time.Time
	var client, request, method, target string
	for _, v := range p.format.variables {
		var value string
		if value, rest, err = v.cut(rest); err != nil {
			return err
		}
		if v.header != "" {
			p.setHeader(e, v.header, value)
		}
		switch v.name {
		case p.format.client:
			client = value
		case p.format.time:
			end, err = p.parseTimeVariable(value)
		case "request_time":
			e.Duration, err = parseSeconds(value)
		case "status":
			e.Status, err = parseStatus(value)
		case "remote_user":
			e.User = orNothing(value)
		case "host", "http_host", "server_name":
			e.Host = cmp.Or(e.Host, orNothing(value))
		case "request":
			request = cmp.Or(value, "-")
		case "request_method":
			method = cmp.Or(value, "-")
		case "request_uri":
			target = cmp.Or(value, "-")
		case "uri": // This is the path after any rewrite, so it is the second choice.
			target = cmp.Or(target, value, "-")
		}
		if err != nil {
			return err
		}
	}
	e.Start, e.Client = startOf(end, e.Duration), client
	if strings.HasSuffix(p.format.client, "forwarded_for") {
		e.setClients(client)
	}
	if request != "" {
		return e.setRequestLine(request)
	}
	return e.setRequest(cmp.Or(method, http.MethodGet), cmp.Or(target, "/"))
}

// cut returns the variable's value, with which text starts, and what follows the separator after it.
func (v variable) cut(text string) (value, rest string, err error) {
	if v.end == "" {
		return unescape(text), "", nil
	}
	from := min(v.spacesUntil(text), len(text))
	value, rest, found := cutUnescaped(text[from:], v.end)
	if !found {
		return "", "", fmt.Errorf("it lacks the %.40q that --format has after $%s", v.end, v.name)
	}
	return unescape(text[:from+len(value)]), rest, nil
}

// spacesUntil returns how far into text the variable certainly goes, though it has spaces that look like separators.
func (v variable) spacesUntil(text string) (end int) {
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
	// A list, such as that of $upstream_addr or X-Forwarded-For, has a space after each comma.
	for {
		space := strings.IndexByte(text[end:], ' ')
		if space < 1 || text[end+space-1] != ',' {
			return end
		}
		end += space + 1
	}
}

func (p *parser) parseTimeVariable(value string) (time.Time, error) {
	switch p.format.time {
	case "msec":
		t, err := parseUnixTime(value)
		// A nanosecond keeps a time that happens to end in .000 from being taken for one of whole seconds.
		return t.Add(time.Nanosecond), err
	case "time_iso8601":
		return p.parseTime(time.RFC3339, value)
	}
	return p.parseTime(localTime, value)
}
