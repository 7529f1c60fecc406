package routes

import (
	"net/url"
	"slices"

	"github.com/ratelimit/ratelimit/internal/form"
)

// HasQuery reports whether the pattern asks for any parameter.
func (p Pattern) HasQuery() bool { return len(p.query) > 0 }

// mayHave reports whether an application may find each of the parameters in the request. Many look in the body too.
func (rs *Readings) mayHave(parameters url.Values) bool {
	for name, wanted := range parameters {
		isWanted := func(value string) bool { return wanted[0] == "" || slices.ContainsFunc(wanted, sameAs(value)) }
		query := rs.request.URL.RawQuery
		// DokuWiki reads "do[login]=1" as "do=login".
		if slices.ContainsFunc(form.InQuery(query, name), isWanted) || form.InQuery(query, name+"."+wanted[0]) != nil {
			continue
		}
		values, err := inBody(rs.request, name)
		asList, _ := inBody(rs.request, name+"."+wanted[0]) // It fails in the same way.
		if err == nil && asList == nil && !slices.ContainsFunc(values, isWanted) {
			return false
		}
	}
	return true
}

func sameAs(value string) func(string) bool {
	return func(other string) bool { return form.Normal(other) == form.Normal(value) }
}

// certainlyHas reports whether the query has each of the parameters as it is spelt, and the request gives it no other value.
func (rs *Readings) certainlyHas(parameters url.Values) bool {
	for name, wanted := range parameters {
		values, err := inBody(rs.request, name)
		values = append(values, form.InQuery(rs.request.URL.RawQuery, name)...)
		isOther := func(value string) bool { return wanted[0] != "" && !slices.Contains(wanted, value) }
		if err != nil || !rs.request.URL.Query().Has(name) || slices.ContainsFunc(values, isOther) {
			return false
		}
	}
	return true
}
