package accesslog

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"
)

// A role is what a field of a log says of its request.
type role uint8

const (
	ignored   role = iota
	number         // is not used, but shows that the line is in the format
	header         // of the request
	client         // an address, with or without a port, or a list as in X-Forwarded-For
	peer           // an address that always has a port, even if it is IPv6 and has no brackets
	started        // a time
	ended          // a time
	seconds        // that the request took
	millis         // likewise
	nanos          // likewise
	status         // of the response
	user           // as from Basic authentication
	host           // that the request was for
	request        // such as "GET /a HTTP/1.1"
	method         // if there is no request
	target         // likewise
	roleCount      // is no role
)

// A field is the meaning of one name in a log.
type field struct {
	role   role
	rank   int    // among the fields of a line that have the same role, the lowest counts
	header string // in canonical form, if it is a header of the request, whatever its role
}

// A dialect is the names that one server has for its fields.
type dialect map[string]field

// newDialect takes the names for each role, best first and with spaces between them, and the header that some names stand for.
func newDialect(roles map[role]string, headers map[string]string) dialect {
	d := dialect{}
	for name, h := range headers {
		d[name] = field{role: header, header: h}
	}
	for r, names := range roles {
		for rank, name := range strings.Fields(names) {
			d[name] = field{r, rank, headers[name]}
		}
	}
	return d
}

// field looks a name up. One that starts with the prefix is a header, as "http_user_agent" is.
func (d dialect) field(name, headerPrefix string) field {
	f := d[name]
	if h, ok := strings.CutPrefix(name, headerPrefix); ok {
		f.role, f.header = cmp.Or(f.role, header), http.CanonicalHeaderKey(strings.ReplaceAll(h, "_", "-"))
	}
	return f
}

// A record is the text that one line has for each role. Every format but the common one is read through it.
type record [roleCount]struct {
	logged bool // the line has such a field, though it may be empty
	rank   int
	text   string
}

// set takes the value of one field of a line.
func (p *parser) set(r *record, e *Entry, f field, text string) {
	if f.header != "" {
		p.setHeader(e, f.header, text)
	}
	text = orNothing(text)
	if best := &r[f.role]; best.text == "" || text != "" && f.rank < best.rank {
		best.logged, best.rank, best.text = true, f.rank, text
	}
}

var errNoClient = errors.New("its field for the client's address is empty; if that is X-Forwarded-For, log the peer's address too")

// fill puts what a line has into its entry. A format with no request at all stands for "GET /".
func (p *parser) fill(r *record, e *Entry) (err error) {
	if err := p.fillTimes(r, e); err != nil {
		return err
	}
	if e.Status, err = parseStatus(cmp.Or(r[status].text, "-")); err != nil {
		return err
	}
	e.User, e.Host = r[user].text, r[host].text
	switch {
	case r[request].logged && (r[request].text != "" || !r[target].logged):
		err = e.setRequestLine(r[request].text)
	case r[method].logged && r[method].text == "" || r[target].logged && r[target].text == "":
		err = errNoRequest
	default:
		err = e.setRequest(cmp.Or(r[method].text, http.MethodGet), cmp.Or(r[target].text, "/"))
	}
	switch address := r[peer].text; {
	case err != nil:
		return err
	case address != "":
		e.Client = strings.Trim(address[:max(strings.LastIndexByte(address, ':'), 0)], "[]")
	case r[client].text == "":
		return errNoClient
	case r[client].text == e.ForwardedFor || strings.Contains(r[client].text, ","):
		e.setClients(r[client].text)
	default:
		e.Client = r[client].text
	}
	return nil
}

func (p *parser) fillTimes(r *record, e *Entry) (err error) {
	for i, unit := range [...]time.Duration{time.Second, time.Millisecond, time.Nanosecond} {
		if text := r[seconds+role(i)].text; text != "" {
			if e.Duration, err = parseDuration(text, unit); err != nil {
				return err
			}
		}
	}
	var end time.Time
	if r[ended].text != "" || r[started].text == "" {
		if end, err = p.parseTime(r[ended].text); err != nil {
			return err
		}
	}
	if r[started].text == "" {
		e.Start = startOf(end, e.Duration)
		return nil
	}
	if e.Start, err = p.parseTime(r[started].text); e.Duration == 0 && !end.IsZero() {
		e.Duration = end.Sub(e.Start)
	}
	return err
}
