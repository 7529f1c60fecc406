package accesslog

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Summary is what is known of a log once it has been read.
type Summary struct {
	Requests     int       `json:"requests"`
	From         time.Time `json:"from"`
	To           time.Time `json:"to"`
	WholeSeconds bool      `json:"whole_seconds"` // most of its times have no fraction

	// Strays are a few requests that are dated far from all the others, as by a wrong clock. From and To leave them out.
	Strays int `json:"stray_requests"`

	SkippedLines   int      `json:"skipped_lines"`
	WithoutRequest int      `json:"lines_without_request"` // those of the skipped lines that record no request for a path
	FirstSkipped   *Skipped `json:"first_skipped,omitempty"`

	Assumed []string `json:"-"` // what the lines left open, in sentences

	wholeTimes int
	hours      map[int64]stretch // by hours since 1970; the years that an entry may have bound it
}

// A stretch is some requests, and the times of the first and the last.
type stretch struct {
	requests int
	from, to time.Time
}

// Covers reports whether the log is about as long as a window, or longer.
func (s *Summary) Covers(window time.Duration) bool { return s.To.Sub(s.From) >= window*9/10 }

func (s *Summary) count(e *Entry) {
	s.Requests++
	if e.Start.Nanosecond() == 0 {
		s.wholeTimes++
	}
	at, number := e.Start.Truncate(time.Microsecond).UTC(), e.Start.Unix()/3600
	hour := s.hours[number]
	hour.requests++
	if hour.requests == 1 || at.Before(hour.from) {
		hour.from = at
	}
	if at.After(hour.to) {
		hour.to = at
	}
	s.hours[number] = hour
}

// finish is for a log that has requests.
func (s *Summary) finish() {
	hours := slices.SortedFunc(maps.Values(s.hours), func(a, b stretch) int { return a.from.Compare(b.from) })
	hours = withoutStrays(hours, s.Requests)
	s.From, s.To, s.Strays = hours[0].from, hours[len(hours)-1].to, s.Requests
	for _, hour := range hours {
		s.Strays -= hour.requests
	}
	s.WholeSeconds, s.hours = s.wholeTimes*2 > s.Requests, nil
}

// withoutStrays drops up to a hundredth of the requests at each end, if they lie beyond a gap that is longer than all the rest.
func withoutStrays(hours []stretch, requests int) []stretch {
	first, last := 0, len(hours)-1
	for n := hours[first].requests; n <= requests/100; n += hours[first].requests {
		first++
	}
	for n := hours[last].requests; n <= requests/100; n += hours[last].requests {
		last--
	}
	longestGap := max(hours[last].to.Sub(hours[first].from), time.Hour)
	for first > 0 && hours[first].from.Sub(hours[first-1].to) <= longestGap {
		first--
	}
	for last < len(hours)-1 && hours[last+1].from.Sub(hours[last].to) <= longestGap {
		last++
	}
	return hours[first : last+1]
}

// Skipped is a line that could not be used.
type Skipped struct {
	File  string `json:"file"`
	Line  int    `json:"line"`
	Text  string `json:"text"` // its start, without secrets
	Cause string `json:"cause"`

	noRequest bool
}

func (s *Skipped) String() string {
	return fmt.Sprintf("%s:%d: %s: %q", s.File, s.Line, s.Cause, s.Text)
}

func newSkipped(file string, number int, line string, cause error) *Skipped {
	text := strings.Clone(shorten(WithoutSecrets(shorten(line, maxText)), 120))
	return &Skipped{File: file, Line: number, Text: text, Cause: WithoutSecrets(cause.Error()), noRequest: errors.Is(cause, errNoRequest)}
}

// skip counts a line. Most logs have some without a request, so the first that is really unreadable is shown in place of those.
func (s *Summary) skip(file string, number int, line string, cause error) {
	noRequest := errors.Is(cause, errNoRequest)
	s.SkippedLines++
	if noRequest {
		s.WithoutRequest++
	}
	if s.FirstSkipped == nil || s.FirstSkipped.noRequest && !noRequest {
		s.FirstSkipped = newSkipped(file, number, line, cause)
	}
}
