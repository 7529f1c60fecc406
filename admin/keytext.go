package admin

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit"
)

// keyText returns a key as the page shows it. One that JSON would damage, or that
// could pass for another on a screen, is quoted as in Go. No key starts with a quote.
func keyText(key ratelimit.Key) string { return quoteIfUnclear(key.String()) }

func quoteIfUnclear(text string) string {
	hidden := func(r rune) bool { return !strconv.IsPrint(r) }
	if !utf8.ValidString(text) || strings.ContainsFunc(text, hidden) || strings.HasSuffix(text, " ") {
		return strconv.Quote(text)
	}
	return text
}

// parseKeyText reads what keyText returns.
func parseKeyText(text string) (ratelimit.Key, error) {
	if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		text = unquoted
	}
	key, err := ratelimit.ParseKey(text)
	if err != nil {
		return key, badRequest("Bad %s.", strings.TrimPrefix(err.Error(), "ratelimit: "))
	}
	return key, nil
}

// guessKey reads what a person has typed or pasted: a key, an address, or else an account.
func guessKey(limiter *ratelimit.Limiter, text string) (ratelimit.Key, error) {
	address := strings.TrimPrefix(text, "ip:")
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(address, "["), "]")); err == nil {
		return limiter.IPKey(addr), nil
	}
	if addrPort, err := netip.ParseAddrPort(address); err == nil {
		return limiter.IPKey(addrPort.Addr()), nil
	}
	if prefix, err := netip.ParsePrefix(address); err == nil {
		// A prefix that lies within one caller's network means that caller.
		key := limiter.IPKey(prefix.Addr())
		if network, err := netip.ParsePrefix(key.IP()); prefix.IsSingleIP() || err == nil && prefix.Bits() >= network.Bits() {
			return key, nil
		}
		return parseKeyText("ip:" + prefix.Masked().String())
	}
	key, err := parseKeyText(text)
	if kind, _, found := strings.Cut(text, ":"); err == nil || found && (kind == "ip" || kind == "account" || kind == "joined") {
		return key, err
	}
	return ratelimit.AccountKey(text), nil
}

// prefixWarning explains a key with an IPv6 prefix of another length than the limiter gives to requests.
func prefixWarning(limiter *ratelimit.Limiter, key ratelimit.Key) string {
	if prefix, err := netip.ParsePrefix(key.IP()); err == nil {
		if counted := limiter.IPKey(prefix.Addr()); counted.IP() != key.IP() {
			return fmt.Sprintf("No request has the key %s: a key is not a range, and a request from %s has the key %q.", prefix, prefix.Addr(), counted)
		}
	}
	return ""
}

// kindOf returns the start of a key's text, such as "ip" or "custom.tenant".
func kindOf(text string) string {
	kind, _, _ := strings.Cut(text, ":")
	return kind
}
