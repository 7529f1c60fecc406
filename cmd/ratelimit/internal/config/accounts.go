package config

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

var readHeader = text("the name of a header", checkHeader)

func (r *reader) readSource(n configfile.Node) (accounts.Source, error) {
	const want = `one of "keys: FILE", "verify: URL" and "jwt: {...}"`
	f, err := recordOf(n, want, "keys", "verify", "jwt", "header", "cookie", "cache")
	if err != nil {
		return nil, err
	}
	header := value(f, "header", readHeader, "")
	var source accounts.Source
	switch kinds := slices.DeleteFunc([]string{"keys", "verify", "jwt"}, func(kind string) bool { return !f.has(kind) }); {
	case len(kinds) != 1:
		return nil, n.Errorf(`want %s in each entry, which starts with "-"`, want)
	case f.has("cache") && !f.has("verify"):
		return nil, f.fields["cache"].Errorf(`this is only for "verify"`)
	case f.has("cookie") && (!f.has("verify") || f.has("header")):
		return nil, f.fields["cookie"].Errorf(`this is only for "verify", in place of "header"; for both, write two entries`)
	case f.has("keys"):
		keys := value(f, "keys", r.readKeysFile, nil)
		if f.err != nil {
			return nil, f.err
		}
		keys.Header = header
		source = keys
	case f.has("verify"):
		address := value(f, "verify", text("a URL", r.checkVerifyURL), "")
		source = &accounts.Endpoint{EndpointSettings: accounts.EndpointSettings{
			URL: address, Header: header, CacheFor: value(f, "cache", readDuration, time.Minute),
			AtUpstream: sameHost(address, r.config.Server.Upstream),
			Cookie:     strings.Join(list(f, "cookie", text("the name of a cookie", checkCookie)), " "),
		}}
	default:
		settings := value(f, "jwt", readJWT, accounts.JWTSettings{})
		settings.Header = header
		source = &accounts.JWT{JWTSettings: settings}
	}
	return source, f.err
}

func sameHost(a, b string) bool {
	first, firstErr := url.Parse(a)
	second, secondErr := url.Parse(b)
	return firstErr == nil && secondErr == nil && first.Host == second.Host
}

func readJWT(n configfile.Node) (accounts.JWTSettings, error) {
	f, err := recordOf(n, "{jwks: URL, issuer: TEXT, audience: TEXT}", "jwks", "issuer", "audience", "account", "tier", "prefix")
	if err != nil {
		return accounts.JWTSettings{}, err
	}
	f.require("jwks", "the URL of the issuer's keys")
	f.require("issuer", `as in the tokens' "iss"`)
	f.require("audience", `as in the tokens' "aud", or else tokens for other services would pass`)
	claim := text("the name of a claim", nil)
	return accounts.JWTSettings{
		JWKS: value(f, "jwks", text("a URL", checkURL), ""), Issuer: value(f, "issuer", text("text", nil), ""), Audience: value(f, "audience", text("text", nil), ""),
		AccountClaim: value(f, "account", claim, "sub"), TierClaim: value(f, "tier", claim, ""), Prefix: value(f, "prefix", readPrefix, prefixUnset),
	}, f.err
}

// readAccounts keeps the accounts of several issuers apart, since each chooses its subjects without regard to the others.
func (r *reader) readAccounts(f *record) []accounts.Source {
	sources := list(f, "accounts", r.readSource)
	issuers := map[string]bool{}
	for _, s := range sources {
		if tokens, ok := s.(*accounts.JWT); ok {
			issuers[tokens.Issuer] = true
		}
	}
	for _, s := range sources {
		tokens, ok := s.(*accounts.JWT)
		switch {
		case !ok || tokens.Prefix != prefixUnset:
		case len(issuers) > 1:
			tokens.Prefix = tokens.Issuer + "#"
		default:
			tokens.Prefix = ""
		}
	}
	return sources
}

// prefixUnset is no valid prefix. An empty one is.
const prefixUnset = "\n"

func readPrefix(n configfile.Node) (string, error) {
	if n.IsMapping() || n.IsNull() || (accounts.Caller{Account: n.String() + "name"}).Check() != nil {
		return "", n.IsNot(`text to put before each account, such as "staff-", or "" for none`)
	}
	return n.String(), nil
}

// checkVerifyURL refuses the command's own listener, where each check would cause another.
func (r *reader) checkVerifyURL(address string) error {
	if u, err := url.Parse(address); err == nil && u.Host == r.config.Server.Listen && r.config.Server.Upstream != "" {
		return errors.New("this is the command's own address; want one that reaches the application directly")
	}
	return checkURL(address)
}

func (r *reader) readKeysFile(n configfile.Node) (*accounts.Keys, error) {
	path, err := r.path(n)
	if err != nil {
		return nil, err
	}
	table, err := r.files.keys(path, r.config.Tiers())
	keys := &accounts.Keys{Path: path}
	keys.SetTable(table)
	return keys, n.Wrap(err)
}
