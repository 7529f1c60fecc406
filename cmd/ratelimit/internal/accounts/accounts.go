// Package accounts turns a credential into an account and a tier: by a file of hashed
// keys, by the application's own endpoint, or by the claims of a JWT.
package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit"
)

const (
	// The headers that carry a credential, unless a source names its own.
	apiKeyHeader  = "X-Api-Key"
	authorization = "Authorization"

	maxNameSize = 256
)

// A Caller is who a credential belongs to.
type Caller struct {
	Account string `json:"account"`
	Tier    string `json:"tier"` // empty for each rule's default
}

// Check returns an error unless the caller's names can go into a header as they are.
func (c Caller) Check() error {
	if c.Account == "" {
		return errors.New("the account is empty")
	}
	for _, name := range []string{c.Account, c.Tier} {
		if len(name) > maxNameSize || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name {
			return fmt.Errorf("the name %.64q is over %d bytes, or has control characters, or spaces around it", name, maxNameSize)
		}
	}
	return nil
}

// A credential is the value of a header.
type credential struct{ header, value string }

// secret returns the credential without "Bearer", or "" if it has another scheme.
func (c credential) secret() string {
	if c.header != authorization {
		return c.value
	}
	if scheme, token, _ := strings.Cut(c.value, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// A Source knows some credentials.
type Source interface {
	// headers returns those that it reads, in canonical form.
	headers() []string

	// find returns the zero Caller for a credential that it does not know, and an error if it cannot tell.
	find(context.Context, credential) (Caller, error)
}

// headersOr returns a source's own header if it has one, and otherwise the usual ones.
func headersOr(own string, usual ...string) []string {
	if own != "" {
		return []string{http.CanonicalHeaderKey(own)}
	}
	return usual
}

// A Directory is the sources in their order. The first that knows a credential wins.
type Directory struct {
	sources []Source
	headers []string
	key     ratelimit.KeySource
	tiers   *cache[string, string] // of the accounts that have come lately
}

// New returns a directory. From the one that it replaces, which may be nil, it keeps what has been cached.
func New(sources []Source, old *Directory) *Directory {
	d := &Directory{sources: slices.Clone(sources), tiers: new(cache[string, string])}
	if old != nil {
		d.inherit(old)
	}
	for _, s := range d.sources {
		for _, header := range s.headers() {
			if !slices.Contains(d.headers, header) {
				d.headers = append(d.headers, header)
			}
		}
	}
	var keys []ratelimit.KeySource
	for _, header := range d.headers {
		keys = append(keys, d.keySource(header))
	}
	if d.key = ratelimit.ByIP(); keys != nil {
		d.key = ratelimit.FirstOf(keys...)
	}
	return d
}

func (d *Directory) inherit(old *Directory) {
	d.tiers = old.tiers
	for i, s := range d.sources {
		for _, earlier := range old.sources {
			if sameSettings(s, earlier) {
				d.sources[i] = earlier
			}
		}
	}
}

func sameSettings(a, b Source) bool {
	switch a := a.(type) {
	case *Endpoint:
		b, ok := b.(*Endpoint)
		return ok && a.EndpointSettings == b.EndpointSettings
	case *JWT:
		b, ok := b.(*JWT)
		return ok && a.JWTSettings == b.JWTSettings
	}
	return false
}

func (d *Directory) keySource(header string) ratelimit.KeySource {
	isEndpoint := func(s Source) bool {
		_, ok := s.(*Endpoint)
		return ok && slices.Contains(s.headers(), header)
	}
	// Only the application knows other schemes, so without it a Basic password is no failed credential.
	if header == authorization && !slices.ContainsFunc(d.sources, isEndpoint) {
		return ratelimit.ByBearer(func(ctx context.Context, token string) (string, bool, error) {
			return d.verify(ctx, credential{header, "Bearer " + token})
		})
	}
	return ratelimit.ByAPIKey(header, func(ctx context.Context, value string) (string, bool, error) {
		return d.verify(ctx, credential{header, value})
	})
}

// verify fails only if no source knows c, and one could not tell.
func (d *Directory) verify(ctx context.Context, c credential) (account string, ok bool, failure error) {
	for _, s := range d.sources {
		if !slices.Contains(s.headers(), c.header) {
			continue
		}
		caller, err := s.find(ctx, c)
		if failure = cmp.Or(failure, err); err != nil || caller.Account == "" {
			continue
		}
		if _, isFile := s.(*Keys); !isFile {
			d.tiers.put(caller.Account, caller.Tier, tierMemory)
		}
		if found, ok := ctx.Value(callerKey{}).(*atomic.Pointer[Caller]); ok {
			found.Store(&caller)
		}
		return caller.Account, true, nil
	}
	return "", false, failure
}

// KeySource finds a request's account. The request needs a context from [Track].
func (d *Directory) KeySource() ratelimit.KeySource { return d.key }

// HasCredential reports whether there is anything in a request for the directory to verify.
func (d *Directory) HasCredential(r *http.Request) bool {
	return slices.ContainsFunc(d.headers, func(header string) bool { return r.Header[header] != nil })
}

type callerKey struct{}

// Track returns a context in which the directory leaves the caller that it finds.
func Track(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, new(atomic.Pointer[Caller]))
}

// As returns a context whose caller is known without a credential.
func As(ctx context.Context, c Caller) context.Context {
	found := new(atomic.Pointer[Caller])
	found.Store(&c)
	return context.WithValue(ctx, callerKey{}, found)
}

// From returns the verified caller of a request, or the zero Caller.
func From(ctx context.Context) Caller {
	if found, ok := ctx.Value(callerKey{}).(*atomic.Pointer[Caller]); ok && found.Load() != nil {
		return *found.Load()
	}
	return Caller{}
}

// TierOf returns the tier of an account without its credential: from a file of keys, or as it last came. It reports false if it cannot know.
func (d *Directory) TierOf(account string) (tier string, known bool) {
	onlyFiles := true
	for _, s := range d.sources {
		keys, isFile := s.(*Keys)
		if onlyFiles = onlyFiles && isFile; !isFile {
			continue
		}
		if tier, ok := keys.tiers[account]; ok {
			return tier, true
		}
	}
	if onlyFiles {
		return "", true
	}
	return d.tiers.get(account)
}
