package accesslog

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A w3cFormat is what the "#Fields:" line of a W3C extended log has said, as IIS and CloudFront write it.
type w3cFormat struct {
	fields            []field
	date, time, taken int // the positions of those fields, or -1
}

func newW3CFormat(line string) *w3cFormat {
	names := strings.Fields(strings.ToLower(line))
	w := &w3cFormat{date: slices.Index(names, "date"), time: slices.Index(names, "time"), taken: slices.Index(names, "time-taken")}
	for _, name := range names {
		f := w3c[name]
		if h, ok := strings.CutPrefix(name, "cs("); ok {
			f.header = http.CanonicalHeaderKey(strings.TrimSuffix(h, ")"))
		}
		w.fields = append(w.fields, f)
	}
	return w
}

func (p *parser) parseW3C(line string, e *Entry) error {
	w, values := p.w3c, strings.Split(line, "\t")
	if len(values) == 1 {
		values = nil
		for rest := fields(line); rest != ""; {
			values = append(values, rest.next())
		}
	}
	switch {
	case w.date < 0 || w.time < 0 || !slices.Contains(w.fields, w3c["c-ip"]):
		return errors.New(`the file's "#Fields:" line lacks one of date, time and c-ip`)
	case len(values) != len(w.fields):
		return fmt.Errorf(`it has %d fields, and the file's "#Fields:" line names %d`, len(values), len(w.fields))
	}
	var r record
	for i, f := range w.fields {
		value := values[i]
		if f.header == "User-Agent" || f.header == "X-Forwarded-For" { // IIS writes a space as "+", and CloudFront as "%20".
			if plain, err := url.QueryUnescape(value); err == nil {
				value = plain
			}
		}
		p.set(&r, e, f, unescape(value))
	}
	r[ended].text = values[w.date] + "T" + values[w.time] + "Z" // The format says that its times are in UTC.
	if w.taken >= 0 {
		unit := seconds
		if !strings.Contains(values[w.taken], ".") { // IIS counts whole milliseconds.
			unit = millis
		}
		r[unit].text = orNothing(values[w.taken])
	}
	return p.fill(&r, e)
}
