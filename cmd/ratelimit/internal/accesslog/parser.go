package accesslog

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// A parser reads the lines of one file.
type parser struct {
	headers []string // in canonical form
	format  *Format  // nil to recognise each line
	notes   []string // on what it had to assume

	wrappers unwrapper
	w3c      *w3cFormat // nil unless the file has named its fields

	// Most lines have the same time as the one before, and nearly all the same layout.
	lastStamp  string
	lastTime   time.Time
	lastLayout int
}

var (
	errUnknownFormat = errors.New("it is in none of the formats of " + Servers + "; for another, use --format")
	errJSONArray     = errors.New(`it starts a JSON array; want one object on each line, as "jq -c '.[]'" prints them`)
	errCaddyConsole  = errors.New(`it is in Caddy's console format; give the log "format json"`)

	// errNotALine is for a comment, an empty line, or a part of a longer line. It is not counted as skipped.
	errNotALine = errors.New("it is no line of the log")
)

// parse decides on the format of each line by itself, so that one run can read the logs of several servers.
func (p *parser) parse(line string) (Entry, error) {
	inner := strings.TrimSpace(p.wrappers.unwrap(line))
	line = strings.TrimSpace(line)
	e, err := p.parseUnwrapped(inner)
	if err != nil && p.format != nil && inner != line { // The user's format may have the wrapper, or look like one.
		if whole, err := p.parseUnwrapped(line); err == nil {
			return whole, nil
		}
	}
	return e, err
}

func (p *parser) parseUnwrapped(line string) (e Entry, err error) {
	e.Headers = make([]string, len(p.headers))
	switch {
	case len(line) > MaxLine:
		return e, errLongLine
	case line == "":
		return e, errNotALine
	case line[0] == '#' && (p.format == nil || !strings.HasPrefix(p.format.prefix, "#")):
		if names, ok := strings.CutPrefix(line, "#Fields:"); ok {
			p.w3c = newW3CFormat(names)
		}
		return e, errNotALine
	case p.format != nil:
		err = p.parseFormat(p.format, line, &e)
	case p.w3c != nil:
		err = p.parseW3C(line, &e)
	case line[0] == '{':
		err = p.parseJSON(line, &e)
	case line == "[" || strings.HasPrefix(line, "[{"):
		err = errJSONArray
	case strings.Contains(line, "\thttp.log.access"):
		err = errCaddyConsole
	default:
		err = p.parseText(line, &e)
	}
	if err == nil {
		err = e.check()
	}
	if err != nil && otherMessage.MatchString(line) {
		err = errOtherMessage
	}
	return e, err
}

func (p *parser) parseText(line string, e *Entry) error {
	err := p.parseCommon(line, e)
	if err == nil || errors.Is(err, errNoRequest) {
		return err
	}
	i := slices.IndexFunc(textFormats, func(t textFormat) bool { return t.start.MatchString(line) })
	if i < 0 {
		return err
	}
	for _, pattern := range textFormats[i].patterns {
		*e = Entry{Headers: make([]string, len(p.headers))}
		if err = p.parseFormat(pattern, line, e); err == nil || errors.Is(err, errNoRequest) {
			break
		}
	}
	return err
}

func (p *parser) note(text string) {
	if !slices.Contains(p.notes, text) {
		p.notes = append(p.notes, text)
	}
}

// setHeader keeps a header of the request, given in canonical form, if it is wanted.
func (p *parser) setHeader(e *Entry, name, value string) {
	value = orNothing(value)
	switch name {
	case "User-Agent":
		e.Agent = value
	case "X-Forwarded-For":
		e.ForwardedFor = value
	}
	for i, wanted := range p.headers {
		if wanted == name {
			e.Headers[i] = value
		}
	}
}
