// Package config reads ratelimit.yaml and its files of keys, and the flags that stand for them.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/answer"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

const maxMegabytes = 1

// Config is all that a file or the flags say.
type Config struct {
	Server Server // which takes a restart to change

	Accounts   []accounts.Source
	FailedAuth FailedAuth
	Preflights ratelimit.Policy // for the CORS preflights of an address
	Rules      []Rule

	RequireAccount RequireAccount
	QuotaPath      string
	RefusalPage    answer.Page

	needsProxy error // says where in the file, if a setting cannot work under forward_auth
}

// FailedAuth is how many wrong credentials an address may send, unless it is skipped.
type FailedAuth struct {
	Policy ratelimit.Policy
	Skip   Networks
}

var (
	defaultFailedAuth = FailedAuth{Policy: ratelimit.Allow(ratelimit.PerMinute(20))}
	defaultPreflights = ratelimit.Allow(ratelimit.PerMinute(600))
)

// A reader reads one version of a file.
type reader struct {
	files   *Files
	dir     string             // that relative paths start from
	limiter *ratelimit.Limiter // only for checking
	offline bool               // nothing will be served, so the listeners' secrets and certificates need not be there
	config  Config

	storageOnly bool
}

// Load reads the file at path. Its error has the file, the line and the cause.
func Load(files *Files, path string) (*Config, error) {
	return (&reader{files: files}).load(path)
}

// LoadRules is [Load] for a replay. Of the server's settings, it reads only the trusted proxies.
func LoadRules(path string) (*Config, error) {
	return (&reader{files: new(Files), offline: true}).load(path)
}

// LoadStorage reads only the settings that say where usage is kept, so that a billing job needs no other secret.
func LoadStorage(path string) (*Config, error) {
	return (&reader{files: new(Files), storageOnly: true}).load(path)
}

// Parse reads the text of a file.
func Parse(text string) (*Config, error) {
	r := &reader{files: new(Files)}
	root, err := configfile.Read(strings.NewReader(text), maxMegabytes)
	if err == nil {
		err = r.read(root)
	}
	return &r.config, err
}

func (r *reader) load(path string) (*Config, error) {
	r.dir = filepath.Dir(path)
	root, err := r.files.config.Open(path, maxMegabytes)
	if err == nil {
		err = r.read(root)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, unknownAnchor.ReplaceAllString(err.Error(), `a value that starts with "*" needs quotes, unless it names an anchor`))
	}
	return &r.config, nil
}

// unknownAnchor is what YAML says of a password that starts with "*", quoting the rest of it.
var unknownAnchor = regexp.MustCompile(`unknown anchor '.*' referenced.*`)

func (r *reader) read(root configfile.Node) error {
	f, err := recordOf(root, `settings, such as "upstream" and "rules"`,
		"listen", "upstream", "upstream_timeout", "forward_auth", "store", "store_password", "state", "ledger", "ledger_months",
		"trusted_proxies", "tls", "admin", "accounts", "failed_auth", "preflights", "rules",
		"upstream_headers", "require_account", "quota_path", "refusal_page", "shutdown_delay", "shutdown_timeout")
	if err != nil {
		return err
	}
	c := &r.config
	if r.storageOnly {
		c.Server = r.readStorage(f)
		return f.err
	}
	r.limiter = ratelimit.New(ratelimit.Config{})
	if r.offline {
		c.Server.TrustedProxies = readTrustedProxies(f)
	} else {
		c.Server = r.readServer(f)
	}
	c.FailedAuth = value(f, "failed_auth", readFailedAuth, defaultFailedAuth)
	c.Preflights = value(f, "preflights", readRate, defaultPreflights)
	// The rules need to know whether there are accounts, and the files of keys which tiers there are.
	f.require("rules", `as in "rules: {api: 50/m}"`)
	c.Rules = value(f, "rules", func(n configfile.Node) ([]Rule, error) { return r.readRules(n, f.has("accounts")) }, nil)
	c.Accounts = r.readAccounts(f)
	r.readApplication(f)
	return f.err
}

func readFailedAuth(n configfile.Node) (FailedAuth, error) {
	if !n.IsMapping() {
		policy, err := readRate(n)
		return FailedAuth{Policy: policy}, err
	}
	f, err := recordOf(n, "{limits: RATE, skip: NETWORKS}", "limits", "skip")
	if err != nil {
		return FailedAuth{}, err
	}
	return FailedAuth{value(f, "limits", readRate, defaultFailedAuth.Policy), list(f, "skip", readNetwork)}, f.err
}

func readRate(n configfile.Node) (ratelimit.Policy, error) {
	const want = `a rate for each address, as in "20/m", or "unlimited"`
	text, err := readText(n, want)
	if err != nil {
		return ratelimit.Policy{}, err
	}
	p, err := ratelimit.ParsePolicy(text)
	if err == nil && hasLimitInFlight(p) {
		return p, n.IsNot(want)
	}
	return p, n.Wrap(err)
}

func hasLimitInFlight(p ratelimit.Policy) bool { return strings.Contains(p.String(), "in flight") }

// path returns a path from the file as one from the working directory.
func (r *reader) path(n configfile.Node) (string, error) {
	path, err := readText(n, "the path of a file")
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	return filepath.Join(r.dir, path), nil
}

// Flags are those of the serve command. What is empty has not been given.
type Flags struct {
	Listen, Upstream, ForwardAuth, Store, State string
	TrustedProxies, Limits                      []string
}

// DefaultRule is the name of the rule that the flags describe.
const DefaultRule = "default"

// FromLimit returns the configuration that the flag --limit stands for.
func FromLimit(text string) (*Config, error) {
	policy, err := ratelimit.ParsePolicy(text)
	if err != nil {
		return nil, fmt.Errorf("--limit: %s", strings.TrimPrefix(err.Error(), "ratelimit: "))
	}
	return &Config{
		Server: defaultServer, FailedAuth: defaultFailedAuth, Preflights: defaultPreflights, RefusalPage: answer.DefaultPage,
		Rules: []Rule{ByAddress(DefaultRule, policy)},
	}, nil
}

// CheckTrustedProxies returns the first mistake in the values of the flag --trusted-proxies.
func CheckTrustedProxies(networks []string) error {
	for _, network := range networks {
		if err := inFlag("trusted-proxies", cmp.Or(network, " "), checkTrusted); err != nil {
			return err
		}
	}
	return nil
}

// Place puts those of the flags into s that say where usage is kept.
func (f Flags) Place(s *Server) {
	s.Listen, s.Store, s.State = cmp.Or(f.Listen, s.Listen), cmp.Or(f.Store, s.Store), cmp.Or(f.State, s.State)
}

// HasCalendarQuota reports whether any rule counts by the day, the week or the month.
func (c *Config) HasCalendarQuota() bool {
	return slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.calendar })
}

// Apply returns c, which may be nil, with the flags in place of its fields. It checks that the result can be served.
func (f Flags) Apply(c *Config) (_ *Config, err error) {
	if c == nil {
		if c, err = FromLimit(strings.Join(f.Limits, "; ")); err != nil {
			return nil, err
		}
	}
	s := &c.Server
	if f.Upstream != "" || f.ForwardAuth != "" {
		s.Upstream, s.ForwardAuth = f.Upstream, strings.ToLower(f.ForwardAuth)
	}
	f.Place(s)
	if f.TrustedProxies != nil {
		s.TrustedProxies = f.TrustedProxies
	}
	errs := []error{inFlag("listen", f.Listen, checkAddress), inFlag("upstream", f.Upstream, checkUpstream), inFlag("forward-auth", f.ForwardAuth, checkProxy), inFlag("store", f.Store, s.checkStore)}
	errs = append(errs, CheckTrustedProxies(f.TrustedProxies))
	if s.ForwardAuth != "" {
		errs = append(errs, c.needsProxy)
		for _, rule := range c.Rules {
			errs = append(errs, rule.needsProxy)
		}
	}
	return c, cmp.Or(cmp.Or(errs...), s.CheckMode())
}

func inFlag(name, value string, check func(string) error) error {
	if value == "" {
		return nil
	}
	if err := check(value); err != nil {
		return fmt.Errorf("--%s: %w", name, err)
	}
	return nil
}

const useUpstream = `so this cannot work; use upstream, which for PHP-FPM is described under "PHP-FPM behind the command" in docs/applications.md`

var (
	errNoResponse = errors.New("under forward_auth the limiter never sees a response or the end of a request, " + useUpstream)
	errNoBody     = errors.New("under forward_auth the limiter never sees a request's body, " + useUpstream)
)
