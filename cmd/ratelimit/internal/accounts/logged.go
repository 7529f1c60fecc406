package accounts

import (
	"context"
	"net/http"
	"slices"
)

// Offline returns a directory of the files of keys among sources. It asks no server.
func Offline(sources []Source) *Directory {
	return New(slices.DeleteFunc(slices.Clone(sources), func(s Source) bool {
		_, isFile := s.(*Keys)
		return !isFile
	}), nil)
}

// Headers returns those that may carry a credential.
func (d *Directory) Headers() []string { return d.headers }

// Logged returns the caller of a request in an access log: by a key that was logged, or else by the user name, which may be empty.
func (d *Directory) Logged(h http.Header, user string) Caller {
	for _, header := range d.headers {
		if value := h.Get(header); value != "" {
			if caller, _ := d.verify(context.Background(), credential{header: header, value: value}); caller.Account != "" { // A file cannot fail.
				return caller
			}
		}
	}
	tier, _ := d.TierOf(user)
	return Caller{Account: user, Tier: tier}
}
