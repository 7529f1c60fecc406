package replay

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/rules"
)

// KeyHeaders are those in which an API key is looked for when there is no file of keys to say.
var KeyHeaders = []string{"Authorization", "X-Api-Key"}

// Callers finds who the requests of a log are from, as the command would under a candidate's configuration.
type Callers struct {
	limiter   *ratelimit.Limiter
	byIP      *ratelimit.Rule     // nil if no proxy is trusted
	directory *accounts.Directory // nil if no rule is by account
	anyKey    bool
}

// NewCallers takes a configuration that has been checked.
func NewCallers(c Candidate) *Callers {
	proxies := c.Config.Server.TrustedProxies
	callers := &Callers{limiter: ratelimit.New(ratelimit.Config{TrustedProxies: proxies, Logger: slog.New(slog.DiscardHandler)}), anyKey: c.AnyKey}
	if proxies != nil {
		callers.byIP = callers.limiter.Rule("client", ratelimit.ByIP(), ratelimit.Unlimited())
	}
	if slices.ContainsFunc(c.Config.Rules, func(r config.Rule) bool { return slices.Contains(r.Key, config.KeyAccount) }) {
		callers.directory = accounts.Offline(c.Config.Accounts)
	}
	return callers
}

// Of returns the key of an entry's account, or else of its client, and whether a trusted proxy named that client.
// The headers are those with which the log was read.
func (c *Callers) Of(e *accesslog.Entry, headers []string) (key ratelimit.Key, account accounts.Caller, viaProxy bool) {
	key, viaProxy = c.clientOf(e)
	if c.directory == nil {
		return key, account, viaProxy
	}
	user := e.User
	if c.anyKey {
		user = LoggedAccount(e, headers)
	} else if e.Status == http.StatusUnauthorized { // Servers log the name that came with a wrong password too.
		user = ""
	}
	account = c.directory.Logged(headerOf(e, headers), user)
	return cmp.Or(ratelimit.AccountKey(account.Account), key), account, viaProxy
}

func (c *Callers) clientOf(e *accesslog.Entry) (key ratelimit.Key, viaProxy bool) {
	addr, err := netip.ParseAddr(e.Client)
	if err != nil {
		return ratelimit.CustomKey(rules.HostKind, e.Client), false
	}
	if c.byIP == nil || e.ForwardedFor == "" {
		return c.limiter.IPKey(addr), false
	}
	v := c.byIP.Check(http.Header{}, &http.Request{RemoteAddr: e.Client, Header: headerOf(e, nil)})
	defer v.Done()
	key = c.byIP.Decision(v.Request().Context()).Key
	return key, key != c.limiter.IPKey(addr)
}

// LoggedAccount returns the user name of a request that did not get 401, or else a name for its API key that does not give the key away.
func LoggedAccount(e *accesslog.Entry, headers []string) string {
	if e.Status == http.StatusUnauthorized {
		return ""
	}
	for i, name := range headers {
		key, isBearer := strings.CutPrefix(e.Headers[i], "Bearer ")
		if e.User == "" && key != "" && key != "REDACTED" && (isBearer || name != "Authorization") {
			sum := sha256.Sum256([]byte(key))
			return fmt.Sprintf("%s... (%x)", key[:min(len(key)/3, 8)], sum[:4])
		}
	}
	return e.User
}

func headerOf(e *accesslog.Entry, names []string) http.Header {
	if len(names) == 0 && e.ForwardedFor == "" {
		return nil
	}
	header := http.Header{"X-Forwarded-For": {e.ForwardedFor}}
	for i, name := range names {
		header[name] = []string{e.Headers[i]}
	}
	return header
}
