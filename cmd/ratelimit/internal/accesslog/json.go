package accesslog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A jsonLine has the fields of both Caddy and Traefik.
type jsonLine struct {
	caddyLine
	traefikLine
}

type caddyLine struct {
	Logger  string          `json:"logger"`
	End     json.RawMessage `json:"ts"`
	Seconds json.RawMessage `json:"duration"`
	Status  int             `json:"status"`
	User    string          `json:"user_id"`
	Request struct {
		RemoteIP   string              `json:"remote_ip"`
		RemoteAddr string              `json:"remote_addr"` // in place of remote_ip, before Caddy 2.5
		ClientIP   string              `json:"client_ip"`
		Method     string              `json:"method"`
		Host       string              `json:"host"`
		URI        string              `json:"uri"`
		Headers    map[string][]string `json:"headers"`
	} `json:"request"`
}

type traefikLine struct {
	StartUTC                                time.Time
	Duration                                time.Duration
	ClientHost, ClientUsername              string
	RequestMethod, RequestHost, RequestPath string
	DownstreamStatus                        int
	Agent                                   string `json:"request_User-Agent"`
}

func (p *parser) parseJSON(line string, e *Entry) error {
	var l jsonLine
	err := json.Unmarshal([]byte(line), &l)
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		return fmt.Errorf("it is no whole JSON object: %w", err)
	}
	switch {
	case err == nil && !l.StartUTC.IsZero():
		return p.readTraefik(&l.traefikLine, line, e)
	case err == nil && strings.HasPrefix(l.Logger, "http.log.access"): // Caddy's error log repeats some requests.
		return p.readCaddy(&l.caddyLine, e)
	}
	return errors.New("it is JSON, but no entry of Caddy's or Traefik's access log; for nginx's JSON, use --format")
}

func (p *parser) readCaddy(l *caddyLine, e *Entry) error {
	end, err := parseUnixTime(string(l.End))
	if err != nil && end.UnmarshalJSON(l.End) != nil {
		return fmt.Errorf("its time is %.40s, and neither Unix seconds nor RFC 3339; remove time_format from Caddy's log, or set it to rfc3339_nano", l.End)
	}
	if e.Duration, err = parseSeconds(string(l.Seconds)); err != nil {
		e.Duration, _ = time.ParseDuration(strings.Trim(string(l.Seconds), `"`)) // as with "duration_format string"
	}
	r := &l.Request
	e.Start, e.Status, e.User, e.Host = startOf(end, e.Duration), l.Status, l.User, r.Host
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

func (p *parser) readTraefik(l *traefikLine, line string, e *Entry) error {
	if len(p.headers) > 0 { // Each header that Traefik is told to keep is a field of its own.
		var all map[string]json.RawMessage
		_ = json.Unmarshal([]byte(line), &all) // It has been read once.
		for _, name := range p.headers {
			var value string
			if json.Unmarshal(all["request_"+name], &value) == nil {
				p.setHeader(e, name, value)
			}
		}
	}
	e.Start, e.Duration, e.Status = l.StartUTC, l.Duration, l.DownstreamStatus
	e.User, e.Host, e.Agent = orNothing(l.ClientUsername), l.RequestHost, l.Agent
	e.setClients(l.ClientHost) // From a trusted peer, this is the whole X-Forwarded-For.
	return e.setRequest(l.RequestMethod, l.RequestPath)
}

// maxSeconds is far beyond any time that a log may have, and fits a time.Duration.
const maxSeconds = 9e9

// parseSeconds reads a number of seconds, to the microsecond.
func parseSeconds(text string) (time.Duration, error) {
	seconds, err := strconv.ParseFloat(text, 64)
	if valid := err == nil && seconds >= 0 && seconds < maxSeconds; !valid {
		return 0, fmt.Errorf("it has %.40q for a number of seconds", text)
	}
	return time.Duration(math.Round(seconds*1e6)) * time.Microsecond, nil
}

func parseUnixTime(text string) (time.Time, error) {
	sinceEpoch, err := parseSeconds(text)
	return time.Unix(0, 0).Add(sinceEpoch), err
}

// startOf returns when a request began. It keeps a time of whole seconds whole, since its real fraction is unknown.
func startOf(end time.Time, duration time.Duration) time.Time {
	if end.Nanosecond() == 0 {
		duration = duration.Truncate(time.Second)
	}
	return end.Add(-duration)
}
