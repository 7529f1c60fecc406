package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/configfile"
)

// maxKeysMegabytes has room for about 70,000 keys.
const maxKeysMegabytes = 8

var readHeader = text("the name of a header", checkHeader)

func (r *reader) readSource(n configfile.Node) (accounts.Source, error) {
	const want = `one of "keys: FILE", "verify: URL" and "jwt: {...}"`
	f, err := recordOf(n, want, "keys", "verify", "jwt", "header", "cache")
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
	case f.has("keys"):
		source = accounts.NewKeys(header, value(f, "keys", r.readKeysFile, nil))
	case f.has("verify"):
		source = &accounts.Endpoint{EndpointSettings: accounts.EndpointSettings{
			URL: value(f, "verify", text("a URL", checkURL), ""), Header: header, CacheFor: value(f, "cache", readDuration, time.Minute),
		}}
	default:
		settings := value(f, "jwt", readJWT, accounts.JWTSettings{})
		settings.Header = header
		source = &accounts.JWT{JWTSettings: settings}
	}
	return source, f.err
}

func readJWT(n configfile.Node) (accounts.JWTSettings, error) {
	f, err := recordOf(n, "{jwks: URL, issuer: TEXT, audience: TEXT}", "jwks", "issuer", "audience", "account", "tier")
	if err != nil {
		return accounts.JWTSettings{}, err
	}
	f.require("jwks", "the URL of the issuer's keys")
	f.require("issuer", `as in the tokens' "iss"`)
	f.require("audience", `as in the tokens' "aud", or else tokens for other services would pass`)
	claim := text("the name of a claim", nil)
	return accounts.JWTSettings{
		JWKS: value(f, "jwks", text("a URL", checkURL), ""), Issuer: value(f, "issuer", text("text", nil), ""), Audience: value(f, "audience", text("text", nil), ""),
		AccountClaim: value(f, "account", claim, "sub"), TierClaim: value(f, "tier", claim, ""),
	}, f.err
}

// KeyEntry returns the line for a key in a file of keys.
func KeyEntry(key string, c accounts.Caller) string {
	entry := fmt.Sprintf("- {sha256: %x, account: %q", accounts.HashOf(key), c.Account)
	if c.Tier != "" {
		entry += fmt.Sprintf(", tier: %q", c.Tier)
	}
	return entry + "}\n"
}

func (r *reader) readKeysFile(n configfile.Node) (map[accounts.Hash]accounts.Caller, error) {
	path, err := r.path(n)
	if err != nil {
		return nil, err
	}
	root, err := r.files.Open(path, maxKeysMegabytes)
	var callers map[accounts.Hash]accounts.Caller
	if err == nil {
		callers, err = r.readKeys(root)
	}
	if err != nil && !errors.Is(err, configfile.ErrEmpty) {
		return nil, n.Errorf("%s: %v", path, err)
	}
	return callers, nil
}

func (r *reader) readKeys(root configfile.Node) (map[accounts.Hash]accounts.Caller, error) {
	type first struct {
		line int
		tier string
	}
	callers, keyLines, ofAccount, tiers := map[accounts.Hash]accounts.Caller{}, map[accounts.Hash]int{}, map[string]first{}, r.config.Tiers()
	for _, n := range root.Items() {
		hash, caller, err := readKey(n, tiers)
		if err != nil {
			return nil, err
		}
		if line, ok := keyLines[hash]; ok {
			return nil, n.Errorf("this key is also on line %d; keep one", line)
		}
		if earlier, ok := ofAccount[caller.Account]; ok && earlier.tier != caller.Tier {
			return nil, n.Errorf("the account %.64q has another tier on line %d; its keys share a quota, so give them the same", caller.Account, earlier.line)
		}
		callers[hash], keyLines[hash], ofAccount[caller.Account] = caller, n.Line(), first{n.Line(), caller.Tier}
	}
	return callers, nil
}

// readKey quotes no value in its errors but a tier's, in case somebody has pasted a key itself.
func readKey(n configfile.Node, tiers []string) (hash accounts.Hash, caller accounts.Caller, _ error) {
	const want = `entries such as "- {sha256: HASH, account: NAME, tier: NAME}", which "ratelimit key" makes`
	known := []string{"sha256", "account", "tier"}
	fields, err := n.Fields(want, known)
	if err != nil {
		return hash, caller, n.Errorf("want %s", want)
	}
	var hashed []byte
	for _, f := range fields {
		switch text := f.Value.String(); f.Name {
		case "sha256":
			if hashed, err = hex.DecodeString(text); err != nil || len(hashed) != len(hash) {
				return hash, caller, f.Value.Errorf(`want the 64 hexadecimal digits of the key's SHA-256; "ratelimit key --stdin" hashes a key`)
			}
		case "account":
			caller.Account = text
		case "tier":
			if caller.Tier = configfile.InKnownCase(text, tiers); len(tiers) > 0 && !f.Value.IsNull() && !slices.Contains(tiers, caller.Tier) {
				return hash, caller, unknown(f.Value, "tier", tiers)
			}
		default:
			if len(f.Name) > len("accounts") {
				return hash, caller, f.Key.Errorf("unknown field; want %s", want)
			}
			return hash, caller, unknown(f.Key, "field", known)
		}
	}
	if hashed == nil {
		return hash, caller, n.Errorf("want %s", want)
	}
	return accounts.Hash(hashed), caller, n.Wrap(caller.Check())
}
