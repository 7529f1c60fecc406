package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// MaxProfiles is for how many of a candidate's refused callers the routes and statuses are found.
const MaxProfiles = 500

const (
	routesCounted = 256 // of one caller at once
	mainParts     = 3
)

// A Profile is what a caller did, in all of its requests.
type Profile struct {
	Routes   []Part[string] `json:"routes,omitempty"`   // the main ones, as patterns
	Statuses []Part[int]    `json:"statuses,omitempty"` // the main ones
	Agent    string         `json:"agent,omitempty"`    // of its first refused request, or else of the first that has one

	routes   map[string]int
	statuses map[int]int
}

// A Part is how many of a caller's requests have one value.
type Part[T any] struct {
	Value    T   `json:"value"`
	Requests int `json:"requests"`
}

func (p *Profile) count(e *accesslog.Entry, route string) {
	if p.routes == nil {
		p.routes, p.statuses = map[string]int{}, map[int]int{}
	}
	if p.Agent == "" {
		p.Agent = strings.Clone(accesslog.WithoutSecrets(e.Agent))
	}
	if e.Status != 0 {
		p.statuses[e.Status]++
	}
	if len(p.routes) == routesCounted { // A scanner has a new route for each request, so the rarest make room.
		for rare := 1; len(p.routes) > routesCounted/2; rare *= 2 {
			maps.DeleteFunc(p.routes, func(_ string, requests int) bool { return requests <= rare })
		}
	}
	p.routes[route]++
}

func (p *Profile) finish() {
	p.Routes, p.Statuses = largest(p.routes), largest(p.statuses)
	p.routes, p.statuses = nil, nil
	for i := range p.Routes {
		p.Routes[i].Value = accesslog.WithoutSecrets(p.Routes[i].Value)
	}
}

func largest[T cmp.Ordered](counts map[T]int) (parts []Part[T]) {
	for value, requests := range counts {
		parts = append(parts, Part[T]{value, requests})
	}
	slices.SortFunc(parts, func(a, b Part[T]) int { return cmp.Or(b.Requests-a.Requests, cmp.Compare(a.Value, b.Value)) })
	return slices.Clone(parts[:min(len(parts), mainParts)])
}

// profile goes over the log again, now that it is known which callers the report will list.
func profile(log *accesslog.Log, runs []*run) error {
	err := log.Each(func(e *accesslog.Entry) error {
		var route string
		for _, r := range runs {
			key, _, _ := r.callers.Of(e, log.Headers)
			if p := r.profiles[key]; p != nil {
				if route == "" {
					route = e.Route()
				}
				p.count(e, route)
			}
		}
		return nil
	})
	for _, r := range runs {
		for _, p := range r.profiles {
			p.finish()
		}
	}
	return err
}
