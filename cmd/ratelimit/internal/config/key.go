package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/configfile"
	"github.com/ratelimit/ratelimit/internal/form"
)

// The parts that a rule's key can have. Those that end in a colon are followed by a name, in lower case.
const (
	KeyIP       = "ip"
	KeyAccount  = "account"
	KeyEveryone = "everyone"
	KeyHeader   = "header:"
	KeyCookie   = "cookie:"
	KeyQuery    = "query:"
	KeyForm     = "form:"

	// KeyHost is the one header that net/http does not keep with the others.
	KeyHost = KeyHeader + "host"
)

// SplitKey returns one of the constants above, and the name that follows it.
func SplitKey(part string) (place, name string) {
	if colon := strings.IndexByte(part, ':'); colon >= 0 {
		return part[:colon+1], part[colon+1:]
	}
	return part, ""
}

// KindOf returns the kind of custom key that a part with a name has, such as "x-tenant" for a header, and "form.log".
func KindOf(part string) string {
	return strings.Replace(strings.TrimPrefix(part, KeyHeader), ":", ".", 1)
}

// NeedsCaller reports whether the rule's key has a part that a request may lack, as a CORS preflight always does.
func (r *Rule) NeedsCaller() bool {
	return slices.ContainsFunc(r.Key, func(part string) bool { return part != KeyIP && part != KeyEveryone && part != KeyHost })
}

// ReadsFields reports whether the rule's key has a part from the query or the body.
func (r *Rule) ReadsFields() bool { return r.Reads(KeyQuery) || r.Reads(KeyForm) }

// Reads reports whether the rule's key has a part from that place, such as [KeyForm].
func (r *Rule) Reads(place string) bool {
	return slices.ContainsFunc(r.Key, func(part string) bool { return strings.HasPrefix(part, place) })
}

var (
	fieldName  = regexp.MustCompile(`^[\w$:.\[\]-]{1,100}$`)
	cookieName = regexp.MustCompile(`^[\w.-]{1,100}\*?$`)
)

func readKeyPart(n configfile.Node, hasAccounts bool) (string, error) {
	const want = "ip, account, host, everyone, header:NAME, cookie:NAME, query:NAME or form:NAME, or a list of those to join"
	part, err := readText(n, want)
	if fields, notMapping := n.Fields(want, nil); notMapping == nil && len(fields) == 1 {
		part, err = fields[0].Name+":"+fields[0].Value.String(), nil // as YAML reads "header: NAME"
	}
	if err != nil {
		return "", err
	}
	part = strings.ToLower(part)
	switch place, name := SplitKey(part); place {
	case KeyIP, KeyEveryone:
	case "host":
		return KeyHost, nil
	case KeyAccount:
		if !hasAccounts {
			return "", n.Errorf(`there are no "accounts" to say who a credential belongs to`)
		}
	case KeyHeader:
		return part, checkKeyHeader(n, name)
	case KeyCookie:
		return part, n.Wrap(checkCookie(name))
	case KeyQuery, KeyForm:
		if !fieldName.MatchString(name) || form.Name(name) == "" {
			return "", n.Errorf(`%.64q is not the name of a field, such as "username" or "user.email"`, name)
		}
	default:
		return "", n.Errorf("%s", unknownName(part, "key", []string{KeyIP, KeyAccount, "host", KeyEveryone, KeyHeader + "NAME", KeyCookie + "NAME", KeyQuery + "NAME", KeyForm + "NAME"}))
	}
	return part, nil
}

func checkKeyHeader(n configfile.Node, name string) error {
	switch name {
	case "authorization", "x-api-key", "cookie":
		return n.Errorf(`anyone could make up a new %s for each request, and keys appear in logs; verify it under "accounts", and write "key: account"`, name)
	case "transfer-encoding", "trailer", "connection", "upgrade":
		return n.Errorf("the header %s describes the connection, and not the caller", name)
	}
	return n.Wrap(checkHeader(name))
}

func checkCookie(name string) error {
	if !cookieName.MatchString(name) {
		return fmt.Errorf(`%.64q is not the name of a cookie, such as "session" or "wordpress_logged_in_*"`, name)
	}
	return nil
}
