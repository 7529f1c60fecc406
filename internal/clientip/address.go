package clientip

import (
	"net/netip"
	"strconv"
	"strings"
)

// An Address is a client's, or the zero value if it has none.
type Address struct {
	netip.Addr
	StandIn bool // it is a proxy's, because the client's was unreadable

	text string // as it was written, if that is how Key would write it
}

// Of returns addr as an Address.
func Of(addr netip.Addr) Address { return Address{Addr: addr.WithZone("").Unmap()} }

// parse reads an address, dropping any port, brackets and zone.
func parse(text string) Address {
	text = strings.TrimSpace(text)
	if rest, ok := strings.CutPrefix(text, "["); ok {
		text, _, _ = strings.Cut(rest, "]")
	} else if i := strings.IndexByte(text, ':'); i >= 0 && strings.IndexByte(text[i+1:], ':') < 0 {
		text = text[:i]
	}
	addr, err := netip.ParseAddr(text)
	if err != nil { // some proxies put a port after an IPv6 address without brackets
		addr, _ = netip.ParseAddr(withoutPort(text))
		return Of(addr)
	}
	if addr.Is4() {
		return Address{Addr: addr, text: text}
	}
	return Of(addr)
}

func withoutPort(text string) string {
	i := strings.LastIndexByte(text, ':')
	if _, err := strconv.ParseUint(text[i+1:], 10, 16); i < 0 || err != nil {
		return text
	}
	return text[:i]
}

var (
	// A translator writes an IPv4 client's address into the last 32 bits of these.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	siit  = netip.MustParsePrefix("::ffff:0:0:0/96")

	// Here too, but the operator chooses where.
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")
)

// untranslated returns the IPv4 address that addr stands for, or else addr.
func untranslated(addr netip.Addr) netip.Addr {
	if !nat64.Contains(addr) && !siit.Contains(addr) {
		return addr
	}
	bytes := addr.As16()
	return netip.AddrFrom4([4]byte(bytes[12:]))
}

// Key returns the text that a's quota is kept under. IPv6 clients are grouped
// by the given number of bits, since each can choose the rest.
func (a Address) Key(ipv6Bits int) string {
	if a.text != "" {
		return a.text
	}
	switch network := a.network(ipv6Bits); {
	case !network.IsValid():
		return "unknown"
	case network.Addr().Is4():
		return network.Addr().String()
	default:
		return network.String()
	}
}

// network returns the addresses that share a's key.
func (a Address) network(ipv6Bits int) netip.Prefix {
	addr, bits := untranslated(a.Addr), ipv6Bits
	if addr.Is4() || localNAT64.Contains(addr) {
		bits = addr.BitLen()
	}
	prefix, _ := addr.Prefix(bits) // the caller has checked the length
	return prefix
}
