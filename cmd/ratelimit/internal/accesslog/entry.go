// Package accesslog reads the access logs of web servers and load balancers, and
// gives back their requests in the order in which they started.
package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An Entry is one request of a log. What the log does not say is zero.
type Entry struct {
	Start    time.Time
	Duration time.Duration

	Client       string // an address or a host name, without a port
	ForwardedFor string // the X-Forwarded-For that the client sent
	User         string // as from Basic authentication, which the server may not have checked
	Agent        string

	Method, Host string
	Path         string // as it was sent, but without the query, which may hold secrets
	Status       int

	Headers []string // the values of [Options.Headers], in their order
}

// The sizes beyond which an entry's text is cut off.
const (
	maxPath  = 2048
	maxAgent = 160
	maxText  = 1024
)

// errNoRequest is for a line that is well formed, but records something that the server turned away by itself.
var errNoRequest = errors.New("it records no HTTP request for a path")

// errOtherMessage is for a line in which a server speaks of something else.
var errOtherMessage = fmt.Errorf("%w, but another message", errNoRequest)

// check validates what a parser has found, and bounds its size.
func (e *Entry) check() error {
	if year := e.Start.Year(); year < 1990 || year > 2200 {
		return fmt.Errorf("its time is in the year %d", year)
	}
	if e.Status != 0 && (e.Status < 100 || e.Status > 999) {
		return fmt.Errorf("its status is %d", e.Status)
	}
	client, ok := withoutPort(e.Client)
	if !ok {
		return fmt.Errorf("its client, %.64q, is neither an address nor a host name", e.Client)
	}
	e.Client, e.Duration = client, max(e.Duration, 0)
	e.Path, e.Agent = shorten(e.Path, maxPath), shorten(e.Agent, maxAgent)
	e.User, e.Host = shorten(e.User, maxText), shorten(e.Host, maxText)
	e.ForwardedFor = e.ForwardedFor[max(len(e.ForwardedFor)-maxText, 0):] // Proxies add to its end.
	for i, value := range e.Headers {
		e.Headers[i] = shorten(value, maxText)
	}
	return nil
}

func shorten(text string, size int) string { return text[:min(len(text), size)] }

var hostName = regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`)

// withoutPort returns a client's address or name, and false if it is neither.
func withoutPort(client string) (string, bool) {
	if _, err := netip.ParseAddr(client); err == nil {
		return client, true
	}
	if addr, err := netip.ParseAddrPort(client); err == nil {
		return addr.Addr().String(), true
	}
	// nginx calls the peer of a Unix socket "unix:".
	return strings.ToLower(client), client == "unix:" || len(client) <= 253 && hostName.MatchString(client)
}

// setClients takes a list of addresses, as in X-Forwarded-For, of which the last is the nearest.
func (e *Entry) setClients(list string) {
	comma := strings.LastIndexByte(list, ',')
	e.Client, e.ForwardedFor = strings.TrimSpace(list[comma+1:]), list[:max(comma, 0)]
}

// setRequestLine reads a line such as "GET /a?b HTTP/1.1".
func (e *Entry) setRequestLine(line string) error {
	method, target, _ := strings.Cut(line, " ")
	if end := strings.LastIndex(target, " HTTP/"); end >= 0 {
		target = target[:end]
	}
	if !isMethod(method) { // The line is whatever bytes the client sent.
		return errNoRequest
	}
	return e.setRequest(method, strings.TrimSpace(target))
}

// setRequest takes a target that is a path or an absolute URL.
func (e *Entry) setRequest(method, target string) error {
	if !isMethod(method) {
		return fmt.Errorf("its method is %.20q", method)
	}
	target, _, _ = strings.Cut(target, "?")
	if !strings.HasPrefix(target, "/") {
		_, rest, isURL := strings.Cut(target, "://")
		if !isURL {
			return errNoRequest
		}
		host, path, _ := strings.Cut(rest, "/")
		e.Host, target = cmp.Or(host, e.Host), "/"+path
	}
	e.Method, e.Path = method, target
	return nil
}

func isMethod(text string) bool {
	notInMethod := func(c rune) bool { return (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') && c != '-' && c != '_' }
	return orNothing(text) != "" && len(text) <= maxText && !strings.ContainsFunc(text, notInMethod)
}

// parseStatus reads three digits, or what a server writes for a request that got no response.
func parseStatus(text string) (int, error) {
	if text == "-" || text == "0" || text == "-1" {
		return 0, nil
	}
	status, err := strconv.Atoi(text)
	if err != nil || len(text) != 3 {
		return 0, fmt.Errorf("its status is %.20q", text)
	}
	return status, nil
}

// orNothing returns "" for the "-" that logs have in place of an empty value.
func orNothing(text string) string {
	if text == "-" {
		return ""
	}
	return text
}
