package accesslog

import (
	"errors"
	"net/netip"
	"strings"
	"time"
)

// parseCommon reads the common and the combined format of nginx, Apache and Traefik. The parts in braces are optional:
//
//	{host} clients ident user [time] "request" status bytes {"referer" "agent" {"X-Forwarded-For"}} {... 12ms}
func (p *parser) parseCommon(line string, e *Entry) (err error) {
	// A client chooses its user name, which can look like a time. It cannot hold a bare quote, though.
	before, after, found := strings.Cut(line, `] "`)
	bracket := strings.LastIndex(before, " [")
	if !found || bracket < 0 {
		return errUnknownFormat
	}
	clients, err := e.setWho(before[:bracket])
	if err != nil {
		return err
	}
	if e.Start, err = p.parseTime(before[bracket+2:]); err != nil {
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
	if strings.HasSuffix(line, "ms") {
		e.Duration, _ = time.ParseDuration(line[strings.LastIndexByte(line, ' ')+1:]) // It is zero if this is something else.
	}
	if e.Client = clients; strings.Contains(clients, ",") {
		e.setClients(clients)
	}
	return e.setRequestLine(unescape(request))
}

// setWho reads the fields before the time. The ident is nearly always "-", which shows whether a host comes first.
// Behind a proxy that it trusts, Traefik has the whole X-Forwarded-For for the client.
func (e *Entry) setWho(text string) (clients string, _ error) {
	first, rest := cutList(text)
	second, rest := cutList(rest)
	if user, hasHost := strings.CutPrefix(rest, "- "); hasHost && second != "-" {
		e.Host, first, rest = first, second, user
	} else if second != "-" {
		if _, err := netip.ParseAddr(first); err != nil {
			return "", errUnknownFormat
		}
	}
	if rest != `""` { // Apache's way to write an empty name
		e.User = unescape(orNothing(rest))
	}
	return first, nil
}
