package accesslog

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// A parser reads lines. It is for one goroutine.
type parser struct {
	headers []string // in canonical form
	format  *Format  // nil to recognise each line

	// Most lines have the same time as the one before.
	lastStamp string
	lastTime  time.Time
}

var errUnknownFormat = errors.New("it is in none of the formats of nginx, Apache, Caddy, Traefik and AWS ALB; for another, use --format")

// parse decides on the format of each line by itself, so that one run can read the logs of several servers.
func (p *parser) parse(line string) (e Entry, err error) {
	e.Headers = make([]string, len(p.headers))
	switch first, _, _ := strings.Cut(line, " "); {
	case p.format != nil:
		err = p.parseFormat(line, &e)
	case strings.HasPrefix(line, "{"):
		err = p.parseJSON(line, &e)
	case isALBType(first):
		err = p.parseALB(line, &e)
	default:
		err = p.parseCommon(line, &e)
	}
	if err != nil {
		return e, err
	}
	err = e.check()
	return e, err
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

const localTime = "02/Jan/2006:15:04:05 -0700"

func (p *parser) parseTime(layout, stamp string) (time.Time, error) {
	if stamp != p.lastStamp || stamp == "" {
		t, err := time.Parse(layout, stamp)
		if err != nil {
			return t, fmt.Errorf("its time is %.40q, and not like %q", stamp, layout)
		}
		p.lastStamp, p.lastTime = stamp, t
	}
	return p.lastTime, nil
}

// parseCommon reads the common and the combined format of nginx and Apache. The parts in braces are optional:
//
//	{host} client ident user [time] "request" status bytes {"referer" "agent" {"X-Forwarded-For"}}
func (p *parser) parseCommon(line string, e *Entry) (err error) {
	// A client chooses its user name, which can look like a time. It cannot hold a bare quote, though.
	before, after, found := strings.Cut(line, `] "`)
	bracket := strings.LastIndex(before, " [")
	if !found || bracket < 0 {
		return errUnknownFormat
	}
	if err := e.setWho(before[:bracket]); err != nil {
		return err
	}
	if e.Start, err = p.parseTime(localTime, before[bracket+2:]); err != nil {
		return err
	}
	request, after, found := cutUnescaped(after, `" `)
	if strings.HasPrefix(after, "HTTP/") { // Traefik does not escape a quote, so the one found was the end of the target.
		request += `"`
		_, after, found = cutUnescaped(after, `" `)
	}
	if !found {
		return errors.New("it ends before its status")
	}
	rest := fields(after)
	if e.Status, err = parseStatus(rest.next()); err != nil {
		return err
	}
	rest.next() // the size of the response
	for _, name := range []string{"Referer", "User-Agent", "X-Forwarded-For"} {
		if !strings.HasPrefix(string(rest), `"`) {
			break
		}
		p.setHeader(e, name, unescape(rest.next()))
	}
	return e.setRequestLine(unescape(request))
}

// setWho reads the fields before the time. The ident is nearly always "-", which shows whether a host comes first.
func (e *Entry) setWho(text string) error {
	first, rest, _ := strings.Cut(text, " ")
	second, rest, _ := strings.Cut(rest, " ")
	if user, hasHost := strings.CutPrefix(rest, "- "); hasHost && second != "-" {
		e.Host, e.Client, rest = first, second, user
	} else if e.Client = first; second != "-" {
		if _, err := netip.ParseAddr(first); err != nil {
			return errUnknownFormat
		}
	}
	if rest != `""` { // Apache's way to write an empty name
		e.User = unescape(orNothing(rest))
	}
	return nil
}
