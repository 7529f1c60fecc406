package accesslog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// An object is a line of JSON.
type object map[string]json.RawMessage

// text returns a string or a number as text, and "" for what is null or missing.
func (o object) text(name string) string {
	raw := o[name]
	var text string
	if len(raw) > 0 && json.Unmarshal(raw, &text) != nil {
		return string(raw)
	}
	return text
}

var errUnknownJSON = errors.New("it is JSON, but its names for the client, the time and the request are not those of Caddy, Traefik, Envoy or nginx's variables; for nginx's JSON, use --format")

func (p *parser) parseJSON(line string, e *Entry) error {
	var o object
	if err := json.Unmarshal([]byte(line), &o); err != nil {
		return fmt.Errorf("it is no whole JSON object: %w", err)
	}
	format := nginxJSON
	switch {
	case strings.HasPrefix(o.text("logger"), "http.log.access"): // Caddy's error log repeats some requests.
		return p.parseCaddy(o, e)
	case o["ClientHost"] != nil:
		format = traefikJSON
	case o["start_time"] != nil && o["response_code"] != nil:
		format = envoyJSON
	case o["level"] != nil && (o["msg"] != nil || o["message"] != nil) && o["remote_addr"] == nil:
		return errOtherMessage
	}
	var r record
	for name := range o {
		if f := format.names.field(name, format.headerPrefix); f.role != ignored {
			p.set(&r, e, f, o.text(name))
		}
	}
	if !r[client].logged || !r[started].logged && !r[ended].logged || !r[request].logged && !r[target].logged {
		return errUnknownJSON
	}
	return p.fill(&r, e)
}

type caddyRequest struct {
	RemoteIP   string              `json:"remote_ip"`
	RemoteAddr string              `json:"remote_addr"` // in place of remote_ip, before Caddy 2.5
	ClientIP   string              `json:"client_ip"`
	Method     string              `json:"method"`
	Host       string              `json:"host"`
	URI        string              `json:"uri"`
	Headers    map[string][]string `json:"headers"`
}

func (p *parser) parseCaddy(o object, e *Entry) (err error) {
	var r caddyRequest
	if err := json.Unmarshal(o["request"], &r); err != nil {
		return fmt.Errorf(`its "request" is not as Caddy writes it: %w`, err)
	}
	end, err := p.parseTime(o.text("ts"))
	if err != nil {
		return fmt.Errorf(`in "ts", %w; remove time_key and time_format from Caddy's log`, err)
	}
	if e.Status, err = parseStatus(cmp.Or(o.text("status"), "-")); err != nil {
		return err
	}
	e.Duration = p.caddyDuration(o.text("duration"))
	e.Start, e.User, e.Host = startOf(end, e.Duration), o.text("user_id"), r.Host
	for name, values := range r.Headers {
		p.setHeader(e, name, strings.Join(values, ", "))
	}
	peer := cmp.Or(r.RemoteIP, r.RemoteAddr)
	e.Client = cmp.Or(r.ClientIP, peer)
	if e.Client != peer {
		e.ForwardedFor = "" // Caddy has followed it already.
	}
	return e.setRequest(r.Method, r.URI)
}

// caddyDuration reads any duration_format. Seconds have a fraction, and no request takes under a thousand nanoseconds.
func (p *parser) caddyDuration(text string) time.Duration {
	if d, err := time.ParseDuration(text); err == nil || text == "" {
		return d
	}
	unit := time.Second
	if !strings.ContainsAny(text, ".e") {
		unit = time.Nanosecond
	}
	d, err := parseDuration(text, unit)
	if err != nil || unit == time.Nanosecond && len(text) <= 3 {
		p.note(`Caddy's "duration" is a whole number in no clear unit, so such requests were taken to start when they ended. Remove duration_format from its log.`)
		return 0
	}
	return d
}
