package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/form"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// A KeySource finds who a request is from. If it finds nobody, as after a
// missing or wrong credential, the request is limited by its address.
type KeySource struct {
	find     func(caller) identity
	accounts bool // it may find an account
	verifies bool // it has a verifier
	explicit bool // its rule is not for HTTP
}

// A caller is a request as one rule sees it.
type caller struct {
	rule    *Rule
	request *http.Request
	entry   *scope.Entry // the request's context
	visit   *Visit
	check   *openCheck // nil unless a source that verifies is at work
}

func (c caller) ipKey() Key {
	l := c.rule.limiter
	return l.keyOfAddress(l.addresses.Find(c.request))
}

// An identity is what a [KeySource] has found.
type identity struct {
	key       Key
	anonymous bool         // the caller is certainly nobody that the source knows, so the key is the address
	unsure    bool         // a verifier failed, so the caller may be somebody else
	barred    *call.Member // the refusal of a caller whom the source could not or would not identify
}

// identify returns who the caller is, which is their address if source finds nobody.
func (c caller) identify(source KeySource) (who identity) {
	if source.verifies {
		c.check = new(openCheck)
		defer c.check.close(c)
	}
	if source.find != nil {
		who = source.find(c)
	}
	if who.key == (Key{}) {
		who.key, who.anonymous = c.ipKey(), !who.unsure && who.barred == nil
	} else if account := who.key.Account(); account != "" {
		c.entry.FoundAccount(account)
	}
	return who
}

// ByIP keys on the client's address. Behind a proxy, set [Config.TrustedProxies].
func ByIP() KeySource {
	return KeySource{find: func(c caller) identity { return identity{key: c.ipKey()} }}
}

// Everyone gives all requests one key, [EveryoneKey], and so one quota, as for the capacity of a whole service.
func Everyone() KeySource {
	who := identity{key: EveryoneKey()}
	return KeySource{find: func(caller) identity { return who }}
}

// ExplicitKeys is the source for a rule that sees no requests, and is given its key in
// each call such as [Rule.Wait]. The rule's Handler and QuotaHandler panic.
func ExplicitKeys() KeySource {
	return KeySource{explicit: true, find: func(caller) identity { return identity{} }}
}

var errExplicitKeys = errors.New("with ExplicitKeys it cannot tell who a request is from; give it a key source such as ByIP or Everyone")

// ByBasicAuth keys on the account that verify finds for a Basic-Auth user and password.
//
// For a wrong credential, verify returns ok false and no error. An error means
// that it could not tell, which does not count towards [Config.FailedAuth].
// It runs at most once per request, however many rules use the KeySource.
func ByBasicAuth(verify func(ctx context.Context, user, password string) (account string, ok bool, err error)) KeySource {
	must(verify != nil, "ByBasicAuth needs a verifier")
	return verifying((*http.Request).BasicAuth, verify)
}

// ByAPIKey keys on the account that verify finds for the value of a header.
// The verifier works as for [ByBasicAuth].
func ByAPIKey(header string, verify func(ctx context.Context, apiKey string) (account string, ok bool, err error)) KeySource {
	must(verify != nil, "ByAPIKey needs a verifier")
	must(headerName.MatchString(header), "ByAPIKey: %q is not a header name", header)
	header = http.CanonicalHeaderKey(header)
	return BySecret(func(r *http.Request) string { return r.Header.Get(header) }, verify)
}

// ByBearer keys on the account that verify finds for the token in
// "Authorization: Bearer". The verifier works as for [ByBasicAuth].
func ByBearer(verify func(ctx context.Context, token string) (account string, ok bool, err error)) KeySource {
	must(verify != nil, "ByBearer needs a verifier")
	return BySecret(func(r *http.Request) string {
		if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
			return strings.TrimSpace(token)
		}
		return ""
	}, verify)
}

var headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")

// BySecret keys on the account that verify finds for a credential anywhere in the request, such as a
// session cookie. The function read returns it, or "" for none. The verifier works as for [ByBasicAuth].
func BySecret(read func(*http.Request) string, verify func(ctx context.Context, secret string) (account string, ok bool, err error)) KeySource {
	must(read != nil && verify != nil, "BySecret needs a function and a verifier")
	return verifying(
		func(r *http.Request) (_, secret string, present bool) {
			secret = read(r)
			return "", secret, secret != ""
		},
		func(ctx context.Context, _, secret string) (string, bool, error) { return verify(ctx, secret) })
}

// ByAccount keys on the account that the application's own authentication has
// already established, which account returns, or "" for none. Mount the rule
// inside that authentication, and never return something unverified: anyone
// could then mint quotas, or use up another's.
func ByAccount(account func(*http.Request) string) KeySource {
	must(account != nil, "ByAccount needs a function")
	return KeySource{accounts: true, find: func(c caller) identity { return identity{key: AccountKey(account(c.request))} }}
}

// ByFunc keys on anything else, such as a tenant, which id returns, or "" for
// none. The kind keeps its ids apart from those of other functions.
//
// Ids appear in logs and events, so do not return a secret. If the client can
// choose the id, [Join] it with [ByIP] and mount a rule by address as well.
func ByFunc(kind string, id func(*http.Request) string) KeySource {
	must(kind != "" && id != nil, "ByFunc needs a kind and a function")
	kind = kindCustom + kind
	return KeySource{find: func(c caller) identity { return identity{key: newKey(kind, id(c.request))} }}
}

// ByField is [ByFunc] for an id that the client sends, and could make unclear. If id returns an error, the
// request is refused with 400 and [ReasonUnreadable], and the error is logged. It may replace the request's Body, which the handler then gets.
func ByField(kind string, id func(*http.Request) (string, error)) KeySource {
	must(kind != "" && id != nil, "ByField needs a kind and a function")
	kind = kindCustom + kind
	return KeySource{find: func(c caller) identity {
		found, err := id(c.request)
		if err == nil {
			return identity{key: newKey(kind, found)}
		}
		c.rule.warn("a request was refused, as its key cannot be read", err)
		barred := c.rule.unavailable(c.ipKey())
		barred.Reason = call.Unreadable
		c.rule.report(c.entry, barred, nil, nil)
		return identity{barred: barred}
	}}
}

// ByFormField keys on a field of the query or of a URL-encoded, multipart or JSON body, such as the user name of
// a login. The handler still gets the whole body. A nested field is named as in "user.email" or "user[email]".
//
// The value is trimmed and put in lower case. Unless the field's name says that it names somebody, as "username",
// "email" and "tenant" do, the value may be a secret, and the id is a hash of it. The key's kind is "form." and the name.
//
// A request that gives the field different values, or whose body is over 1 MB or cannot be read, is refused as by [ByField].
func ByFormField(name string) KeySource {
	must(form.Name(name) != "", "ByFormField needs a field's name")
	return ByField("form."+name, func(r *http.Request) (string, error) {
		values, err := form.Values(r, name)
		if err != nil {
			return "", err
		}
		return form.ID(name, values)
	})
}

// FirstOf keys on the first of sources that finds somebody.
func FirstOf(sources ...KeySource) KeySource {
	sources = slices.Clone(sources)
	return combine("FirstOf", sources, func(c caller) identity {
		unsure := false
		for _, s := range sources {
			who := s.find(c)
			// An account is certain, whatever became of the credentials before it.
			who.unsure = who.unsure || unsure && who.key.Account() == ""
			if who.key != (Key{}) || who.barred != nil {
				return who
			}
			unsure = who.unsure
		}
		return identity{unsure: unsure}
	})
}

// Join gives a quota to each combination of what sources find. It finds nobody
// unless all of them find somebody.
func Join(sources ...KeySource) KeySource {
	sources = slices.Clone(sources)
	return combine("Join", sources, func(c caller) identity {
		parts, unsure := make([]Key, len(sources)), false
		for i, s := range sources {
			who := s.find(c)
			unsure = unsure || who.unsure
			if who.key == (Key{}) {
				return identity{unsure: unsure, barred: who.barred}
			}
			parts[i] = who.key
		}
		return identity{key: JoinKeys(parts...), unsure: unsure}
	})
}

// combine returns the source that uses find on sources. It panics if one of them has a mistake.
func combine(function string, sources []KeySource, find func(caller) identity) KeySource {
	combined := KeySource{find: find}
	must(len(sources) > 0, "%s needs a key source", function)
	for i, s := range sources {
		must(s.find != nil, "%s: key source %d is empty", function, i+1)
		must(!s.explicit, "%s: ExplicitKeys finds nobody, so it has to stand alone", function)
		combined.accounts, combined.verifies = combined.accounts || s.accounts, combined.verifies || s.verifies
	}
	return combined
}

// isFrom returns a test of whether a request's client is in networks.
func (l *Limiter) isFrom(networks clientip.Networks) func(*http.Request) bool {
	return func(r *http.Request) bool {
		client := l.addresses.Find(r)
		return !client.StandIn && networks.Contain(client)
	}
}

func mustParseNetworks(what string, list []string) clientip.Networks {
	networks, err := clientip.ParseNetworks(list)
	must(err == nil, "%s: %v", what, err)
	return networks
}
