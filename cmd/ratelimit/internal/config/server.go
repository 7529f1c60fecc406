package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/stores"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

// Server is the part of a configuration that takes a restart to change.
type Server struct {
	Listen          string
	Upstream        string
	UpstreamTimeout time.Duration // until its response begins
	UpstreamHeaders UpstreamHeaders
	ForwardAuth     string // one of Proxies, in place of Upstream
	Store           string
	StorePassword   string
	State           string // a directory, or None; empty is the default
	Ledger          string // the URL of a database, or None; empty is the store's own
	LedgerMonths    int    // zero is the default
	TrustedProxies  []string
	TLS             TLS
	Admin           Admin
	ShutdownDelay   time.Duration // for which requests are still accepted after SIGTERM
	ShutdownTimeout time.Duration // for which they may then run
}

// TLS names the files of a certificate and its key. The zero value is plain HTTP.
type TLS struct{ Cert, Key string }

// Admin is the second listener. The zero value is none.
type Admin struct{ Listen, User, Password, Token string }

// None is the value that turns off the state file or the ledger.
const None = "none"

// DefaultListen is loopback, so that nothing is exposed before somebody asks for it.
const DefaultListen = "127.0.0.1:8080"

var defaultServer = Server{Listen: DefaultListen, UpstreamTimeout: 5 * time.Minute, ShutdownTimeout: 20 * time.Second}

// Proxies are the values of forward_auth.
var Proxies = []string{"nginx", "caddy", "traefik"}

// CheckMode returns an error unless s says what to do with a request.
func (s *Server) CheckMode() error {
	if s.Upstream == "" && s.ForwardAuth == "" {
		return errors.New(`say where requests go: "upstream" or --upstream for the application's URL, or "forward_auth" or --forward-auth behind a proxy`)
	}
	if u, err := url.Parse(s.Upstream); err == nil && u.Host == s.Listen {
		return fmt.Errorf(`give "listen" or --listen another address than the upstream's, %s, or requests would go round in a loop`, s.Listen)
	}
	return nil
}

// Differences returns the names of the fields in which other differs from s.
func (s *Server) Differences(other *Server) (names []string) {
	for name, same := range map[string]bool{
		"listen": s.Listen == other.Listen, "upstream": s.Upstream == other.Upstream, "upstream_timeout": s.UpstreamTimeout == other.UpstreamTimeout,
		"forward_auth": s.ForwardAuth == other.ForwardAuth, "store": s.Store == other.Store, "store_password": s.StorePassword == other.StorePassword, "tls": s.TLS == other.TLS, "admin": s.Admin == other.Admin,
		"shutdown_delay": s.ShutdownDelay == other.ShutdownDelay, "shutdown_timeout": s.ShutdownTimeout == other.ShutdownTimeout,
		"state": s.State == other.State, "ledger": s.Ledger == other.Ledger, "ledger_months": s.LedgerMonths == other.LedgerMonths,
		"trusted_proxies": slices.Equal(s.TrustedProxies, other.TrustedProxies), "upstream_headers": maps.Equal(s.UpstreamHeaders, other.UpstreamHeaders),
	} {
		if !same {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

const wantAddress = `a host and a port, as in "127.0.0.1:8080", or ":8080" for every interface`

func (r *reader) readStorage(f *record) Server {
	s := Server{
		Listen:        value(f, "listen", text(wantAddress, checkAddress), defaultServer.Listen),
		StorePassword: value(f, "store_password", text("a password", nil), ""),
		State:         value(f, "state", r.readState, ""),
		Ledger:        value(f, "ledger", text(wantLedger, checkLedger), ""),
		LedgerMonths:  value(f, "ledger_months", readMonths, 0),
	}
	s.Store = value(f, "store", text("the URL of a store", s.checkStore), "")
	return s
}

func (r *reader) readServer(f *record) Server {
	s := r.readStorage(f)
	s.Upstream = value(f, "upstream", text("the application's URL", checkUpstream), "")
	s.UpstreamTimeout = value(f, "upstream_timeout", readDuration, defaultServer.UpstreamTimeout)
	s.UpstreamHeaders = value(f, "upstream_headers", readUpstreamHeaders, nil)
	s.ForwardAuth = strings.ToLower(value(f, "forward_auth", text("nginx, caddy or traefik", checkProxy), ""))
	s.TrustedProxies = readTrustedProxies(f)
	s.TLS = value(f, "tls", r.readTLS, TLS{})
	s.Admin = value(f, "admin", readAdmin, Admin{})
	s.ShutdownDelay = value(f, "shutdown_delay", readDurationOrZero, 0)
	s.ShutdownTimeout = value(f, "shutdown_timeout", readDurationOrZero, defaultServer.ShutdownTimeout)
	if s.Upstream != "" && s.ForwardAuth != "" {
		f.fail(f.fields["forward_auth"].Errorf(`write "upstream" to be the proxy, or "forward_auth" to answer one, and not both`))
	}
	if s.Admin.Listen == s.Listen && !strings.HasSuffix(s.Listen, ":0") {
		f.fail(f.fields["admin"].Errorf(`its "listen" is the same as that for requests; give it an address of its own`))
	}
	return s
}

func (r *reader) readState(n configfile.Node) (string, error) {
	if text, err := readText(n, `a directory, or "none"`); err != nil || text == None {
		return text, err
	}
	return r.path(n)
}

const wantLedger = `a URL that starts with postgres://, mysql:// or mariadb://, or "none"`

func checkLedger(address string) error {
	if address == None {
		return nil
	}
	if !stores.IsSQL(address) {
		return errors.New("want " + wantLedger)
	}
	_, err := stores.Parse(address, "")
	return err
}

func readMonths(n configfile.Node) (int, error) {
	const want = "a number of months, from 1 to 1200"
	text, err := readText(n, want)
	months, notNumber := strconv.Atoi(text)
	if err == nil && (notNumber != nil || months < 1 || months > 1200) {
		return 0, n.IsNot(want)
	}
	return months, err
}

func readTrustedProxies(f *record) []string {
	return list(f, "trusted_proxies", text("an address or a network", checkTrusted))
}

func (r *reader) readTLS(n configfile.Node) (TLS, error) {
	f, err := recordOf(n, "{cert: FILE, key: FILE}", "cert", "key")
	if err != nil {
		return TLS{}, err
	}
	f.require("cert", "the file of the certificate")
	f.require("key", "the file of its private key")
	t := TLS{value(f, "cert", r.path, ""), value(f, "key", r.path, "")}
	if f.err == nil {
		_, err = tls.LoadX509KeyPair(t.Cert, t.Key)
		f.fail(n.Wrap(err))
	}
	return t, f.err
}

func readAdmin(n configfile.Node) (Admin, error) {
	f, err := recordOf(n, "{listen: ADDRESS, user: NAME, password: SECRET}", "listen", "user", "password", "token")
	if err != nil {
		return Admin{}, err
	}
	f.require("listen", `as in "127.0.0.1:8081"`)
	if f.has("user") {
		f.require("password", `as in "${ADMIN_PASSWORD}"`)
	}
	return Admin{
		Listen: value(f, "listen", text(wantAddress, checkAddress), ""), User: value(f, "user", text("a name", nil), "admin"),
		Password: value(f, "password", text("a password", nil), ""), Token: value(f, "token", text("a token", nil), ""),
	}, f.err
}

func checkAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("found %.64q; want %s", address, wantAddress)
	}
	return nil
}

// checkURL does not quote the address, which may hold a password.
func checkURL(address string) error {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return errors.New(`want a URL that starts with http:// or https://, as in "http://127.0.0.1:9000"`)
	}
	return nil
}

func checkUpstream(address string) error {
	if err := checkURL(address); err != nil {
		return err
	}
	if u, _ := url.Parse(address); strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.User != nil {
		return errors.New("want only a scheme, a host and a port, since a request is forwarded as it came")
	}
	return nil
}

func checkProxy(name string) error {
	if !slices.Contains(Proxies, strings.ToLower(name)) {
		return fmt.Errorf("unknown proxy %.64q; want one of %q", name, Proxies)
	}
	return nil
}

func (s *Server) checkStore(address string) error {
	_, err := stores.Parse(address, s.StorePassword)
	return err
}

// Networks is a set of address ranges.
type Networks []netip.Prefix

// Contain reports whether addr is in one of the ranges.
func (n Networks) Contain(addr netip.Addr) bool {
	return slices.ContainsFunc(n, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// Trusted returns the networks of the trusted proxies, which have been checked.
func (s *Server) Trusted() (trusted Networks) {
	for _, text := range s.TrustedProxies {
		network, _ := ParseNetwork(text)
		trusted = append(trusted, network)
	}
	return trusted
}

func readNetwork(n configfile.Node) (netip.Prefix, error) {
	text, err := readText(n, "an address or a network")
	if err != nil {
		return netip.Prefix{}, err
	}
	network, err := ParseNetwork(text)
	return network, n.Wrap(err)
}

// ParseNetwork reads a network, or an address as the network of only that.
func ParseNetwork(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), nil
	}
	network, err := netip.ParsePrefix(text)
	if err != nil || network.Addr().Is4In6() {
		return network, fmt.Errorf(`found %.64q; want an address or a network, as in "10.0.0.0/8"`, text)
	}
	return network.Masked(), nil
}

func checkTrusted(text string) error {
	network, err := ParseNetwork(text)
	if err == nil && network.Bits() == 0 {
		return fmt.Errorf("%v would let every client choose its address; name the proxies", network)
	}
	return err
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}$`)

func checkHeader(name string) error {
	if !headerName.MatchString(name) {
		return fmt.Errorf(`%.64q is not the name of a header, such as "X-Tenant"`, name)
	}
	return nil
}
