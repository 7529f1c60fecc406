package ratelimit

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The kinds of key. They are hashed into stored names, and so never change.
const (
	kindIP      = "ip"
	kindAccount = "account"
	kindJoined  = "joined"
	kindCustom  = "custom." // followed by the application's name for the kind
)

// A Key is who a quota belongs to. It has a kind, so the account "192.0.2.5"
// is not that address. Keys are comparable, and the zero Key is nobody.
//
// Requests get theirs from a [KeySource]. For calls such as [Rule.Ban], use
// [AccountKey], [CustomKey], [JoinKeys] or [Limiter.IPKey].
type Key struct{ kind, id string }

// AccountKey returns the key that [ByBasicAuth], [ByAPIKey], [ByBearer] and
// [ByAccount] give an account. It is the zero Key if account is empty.
func AccountKey(account string) Key { return newKey(kindAccount, account) }

// CustomKey returns the key that [ByFunc] gives id under the same kind. It is
// the zero Key if id is empty.
func CustomKey(kind, id string) Key { return newKey(kindCustom+kind, id) }

// EveryoneKey returns the key that [Everyone] gives all requests. Its text is "custom.all:everyone".
func EveryoneKey() Key { return CustomKey("all", "everyone") }

func newKey(kind, id string) Key {
	if id == "" {
		return Key{}
	}
	return Key{kind, id}
}

func keyOf(k *protocol.Key) Key { return Key{k.Kind, k.ID} }

// JoinKeys returns the key that [Join] makes of parts. Different parts never
// give the same key. It is the zero Key if any part is.
func JoinKeys(parts ...Key) Key {
	fields := make([]string, len(parts))
	for i, part := range parts {
		switch part.kind {
		case "":
			return Key{}
		case kindJoined:
			fields[i] = part.id
		default:
			fields[i] = url.QueryEscape(part.kind) + "=" + url.QueryEscape(part.id)
		}
	}
	return newKey(kindJoined, strings.Join(fields, "&"))
}

// Account returns the account that k is or was joined from, or "".
func (k Key) Account() string { return k.part(kindAccount) }

// Custom returns the id of the custom key of that kind that k is or was joined from, or "".
func (k Key) Custom(kind string) string { return k.part(kindCustom + kind) }

// IP returns the address that k is or was joined from, or "". For IPv6 it is a
// prefix, such as "2001:db8::/64".
func (k Key) IP() string { return k.part(kindIP) }

func (k Key) part(kind string) string {
	switch k.kind {
	case kind:
		return k.id
	case kindJoined:
		parts, _ := url.ParseQuery(k.id) // JoinKeys wrote it
		return parts.Get(kind)
	}
	return ""
}

// IPKey returns the key that [ByIP] gives addr, which for IPv6 depends on
// [Config.IPv6Prefix]. Requests without an address share the key of the zero Addr.
func (l *Limiter) IPKey(addr netip.Addr) Key { return l.keyOfAddress(clientip.Of(addr)) }

func (l *Limiter) keyOfAddress(a clientip.Address) Key {
	return Key{kindIP, a.Key(l.config.IPv6Prefix)}
}

// The first colon ends the kind, so one in a custom kind is escaped.
var (
	escapeKind   = strings.NewReplacer("%", "%25", ":", "%3A").Replace
	unescapeKind = strings.NewReplacer("%25", "%", "%3A", ":").Replace
)

// String returns the kind and the id, such as "account:alice", "ip:192.0.2.1"
// or "custom.tenant:acme". Different keys have different text, which [ParseKey] reads.
func (k Key) String() string {
	if k.kind == "" {
		return ""
	}
	return escapeKind(k.kind) + ":" + k.id
}

// ParseKey reads the text of [Key.String].
func ParseKey(text string) (Key, error) {
	kind, id, _ := strings.Cut(text, ":")
	key := Key{unescapeKind(kind), id}
	if err := key.check(); err != nil {
		return Key{}, fmt.Errorf("ratelimit: key %.100q: %w", text, err)
	}
	return key, nil
}

// check returns an error for a key that no request could have.
func (k Key) check() error {
	switch {
	case k.id == "":
	case k.kind == kindAccount || strings.HasPrefix(k.kind, kindCustom):
		return nil
	case k.kind == kindIP:
		return checkAddressID(k.id)
	case k.kind == kindJoined:
		return checkJoinedID(k.id)
	}
	return errors.New(`want a kind and an id, as in "account:alice", "ip:192.0.2.1" or "custom.tenant:acme"`)
}

func checkAddressID(id string) error {
	addr, _ := netip.ParseAddr(id)
	prefix, _ := netip.ParsePrefix(id)
	if id == "unknown" || addr.Is4() || prefix.Addr().Is6() && prefix.Masked().String() == id {
		return nil
	}
	return errors.New(`want an IPv4 address, or an IPv6 prefix such as "2001:db8::/64"`)
}

func checkJoinedID(id string) error {
	var parts []Key
	for field := range strings.SplitSeq(id, "&") {
		kind, id, _ := strings.Cut(field, "=")
		kind, _ = url.QueryUnescape(kind) // an error leaves it empty, which fails the check
		id, _ = url.QueryUnescape(id)
		if kind == kindJoined {
			return errors.New("a joined key cannot be part of another")
		}
		parts = append(parts, Key{kind, id})
		if parts[len(parts)-1].check() != nil {
			return fmt.Errorf("the part %.100q is no key", field)
		}
	}
	if canonical := JoinKeys(parts...); canonical.id != id {
		return fmt.Errorf("write it as %.200q", canonical)
	}
	return nil
}

// MarshalText returns the same as String, so that a Key shows in JSON logs.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText is [ParseKey], except that empty text is the zero Key.
func (k *Key) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*k = Key{}
		return nil
	}
	parsed, err := ParseKey(string(text))
	if err == nil {
		*k = parsed
	}
	return err
}
