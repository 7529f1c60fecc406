package accesslog

import (
	"errors"
	"strings"
	"time"
)

// The positions of the fields that we read in the log of an AWS Application Load Balancer. Any after those are ignored.
const (
	albEnd     = 1
	albClient  = 3
	albStatus  = 8
	albRequest = 12
	albAgent   = 13
	albStart   = 21
)

func isALBType(field string) bool {
	switch field {
	case "http", "https", "h2", "grpcs", "ws", "wss":
		return true
	}
	return false
}

func (p *parser) parseALB(line string, e *Entry) error {
	var f [albStart + 1]string
	rest := fields(line)
	for i := range f {
		f[i] = rest.next()
	}
	end, err := p.parseTime(time.RFC3339, f[albEnd])
	if err != nil {
		return err
	}
	if f[albAgent] == "" && f[albAgent+1] == "" {
		return errors.New("it ends before the end of its request")
	}
	if e.Start, err = time.Parse(time.RFC3339, f[albStart]); err != nil { // Older logs lack that field.
		e.Start = end
	}
	e.Duration = end.Sub(e.Start)
	if e.Status, err = parseStatus(f[albStatus]); err != nil {
		return err
	}
	// The client always has a port, and an IPv6 address may have no brackets.
	e.Client = strings.Trim(f[albClient][:max(strings.LastIndexByte(f[albClient], ':'), 0)], "[]")
	p.setHeader(e, "User-Agent", unescape(f[albAgent]))
	return e.setRequestLine(unescape(f[albRequest]))
}
