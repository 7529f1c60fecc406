package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/ratelimit/ratelimit/internal/board"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/scope"
	"github.com/ratelimit/ratelimit/internal/stack"
	"github.com/ratelimit/ratelimit/memstore"
	"github.com/ratelimit/ratelimit/store"
)

// Config is what a [Limiter]'s rules share. The zero value is usable.
type Config struct {
	// Store keeps the usage. Nil is a new memstore, which limits each instance separately.
	Store store.Store

	// Ledger, if set, keeps what each caller has used in every day, week or month of a calendar limit, to bill from. It is
	// written in the background, and read with package ledger. Take it from the Ledger method of a Redis or SQL store. One in
	// SQL beside another store also restores what that loses. It holds keys in clear, which the store's records do not.
	Ledger store.Ledger

	// LedgerMonths is for how many months a period stays in the ledger, after the one that it begins in. Zero is 13. An address's stays for at most 2.
	LedgerMonths int

	// Timeout is how long the store may be silent before a request does without
	// it. Time in which this process is too busy to listen does not count, nor
	// does time in which the store answers the calls ahead. Zero is what suits
	// the store: 100 ms, or 250 ms for Memcached and 1 s for SQL.
	//
	// A request waits no longer than 10 s in all, or ten times Timeout if that is
	// more, and then gets 503.
	Timeout time.Duration

	// Outage is what happens while the store is down. By default each instance
	// goes on counting, within its share of the limits. See [OutageMode].
	Outage OutageMode

	// RefusalCache is for how long a caller who was just refused is refused
	// again without asking the store. Zero is 100 ms, and a negative value is off.
	RefusalCache time.Duration

	// TrustedProxies are the peers that may name the client in a header: CIDRs,
	// addresses, or "unix" for any peer on a Unix socket.
	TrustedProxies []string

	// ClientIPHeader is the one header that those proxies maintain. Empty is
	// X-Forwarded-For. Any other, such as X-Real-IP, holds a single address.
	ClientIPHeader string

	// ClientIP, if set, supplies an address that earlier middleware has found,
	// as chi's middleware.GetClientIPAddr does. If it returns the zero Addr, the
	// fields above apply.
	ClientIP func(context.Context) netip.Addr

	// IPv6Prefix is the length of the IPv6 prefix that counts as one client. Zero is 64.
	IPv6Prefix int

	// RoutePattern, if set, finds a request's route for [Rule.PerRoute] before
	// the router has. For chi, use chiroute.Pattern.
	RoutePattern func(*http.Request) string

	// FailedAuth limits wrong credentials per address. Once an address is over
	// it, no verifier runs for it, so right and wrong passwords get the same 429.
	// A wrong credential that keeps coming, such as an expired token, counts once.
	// Zero is 20 a minute. See [Limiter.FailedAuth].
	FailedAuth Limit

	// NoFailedAuth lets every address guess without limit. It is for verifiers
	// that are protected in some other way.
	NoFailedAuth bool

	// FailedAuthExempt are the CIDRs and addresses of clients that FailedAuth
	// leaves alone, such as an office.
	FailedAuthExempt []string

	// Deprecated: It has no effect. A wrong credential that is sent to a verifier again always counts once.
	FailedAuthOnce bool

	// MaxVerifications is how many unproven credentials from one address an
	// instance checks at once under FailedAuth. The rest wait for up to 5 s, and
	// then get 503. Zero is 8.
	MaxVerifications int

	// MaxWaiters is how many requests may wait on an instance, under [Rule.Delay],
	// [Rule.Wait] and [Rule.Acquire]. The rest are refused at once. Zero is 10,000.
	MaxWaiters int

	// MaxWaitersPerKey is how many of those may wait for one key. Zero is 1,000.
	MaxWaitersPerKey int

	// Headers chooses the response headers.
	Headers Headers

	// OnRefused answers a refused request, whose headers are already set. It
	// should write the status d.Status(). Nil writes JSON with the fields error,
	// reason and retry_after. [ProblemJSON] is an alternative.
	OnRefused func(w http.ResponseWriter, r *http.Request, d Decision)

	// Observer, if set, gets every [Event]. The request waits for it, so it
	// should be quick. The context is the request's and may have ended, so write
	// to a database with [context.WithoutCancel]. [Limiter.Observe] adds more.
	Observer func(context.Context, Event)

	// Clock, if set, replaces time.Now for all that decides by time: the default
	// store, and the caches of refusals and tiers. It is for replaying a log, and
	// for tests. A memstore of your own takes [memstore.Clock], and other stores have
	// their own clocks. Timeouts, waits, the renewal of leases, the later checks of
	// thresholds, and package admin stay on real time.
	Clock func() time.Time

	// Logger gets outages, penalties and warnings. Nil is slog.Default.
	Logger *slog.Logger
}

// A Limiter makes rules. It is safe for concurrent use, and needs no closing.
type Limiter struct {
	config    Config
	stack     *stack.Stack
	charges   scope.Layer // on the stack
	addresses *clientip.Finder
	exposed   string // for Access-Control-Expose-Headers

	failedAuth func() *Rule
	failures   failures // is set with that rule
	noRule     *Rule    // counts nothing; it stands for the rule at RequireAccount

	observers atomic.Pointer[[]observer] // nil without any

	rulesMu sync.Mutex                     // for changes to rules
	rules   sync.Map                       // a *Rule for each name
	removed map[string]weak.Pointer[quota] // by name, for as long as the application has them
	warned  sync.Map                       // when each warning was last logged
}

// New returns a limiter. It does no I/O, and panics if c has a mistake.
func New(c Config) *Limiter {
	must(c.Timeout == 0 || c.Timeout >= time.Millisecond, "Timeout is %v, and must be at least 1ms", c.Timeout)
	must(c.IPv6Prefix >= 0 && c.IPv6Prefix <= 128, "IPv6Prefix is %d, and must be from 1 to 128", c.IPv6Prefix)
	must(c.LedgerMonths >= 0 && c.LedgerMonths <= 1200, "LedgerMonths is %d, and must be from 1 to 1200", c.LedgerMonths)
	must(c.MaxVerifications >= 0, "MaxVerifications is negative")
	must(c.MaxWaiters >= 0 && c.MaxWaitersPerKey >= 0, "MaxWaiters or MaxWaitersPerKey is negative")
	c.RefusalCache = cmp.Or(c.RefusalCache, 100*time.Millisecond)
	c.LedgerMonths = cmp.Or(c.LedgerMonths, ledgerrow.DefaultMonths)
	c.IPv6Prefix = cmp.Or(c.IPv6Prefix, 64)
	c.MaxVerifications = cmp.Or(c.MaxVerifications, 8)
	c.MaxWaiters = cmp.Or(c.MaxWaiters, 10_000)
	c.MaxWaitersPerKey = cmp.Or(c.MaxWaitersPerKey, 1_000)

	must(c.ClientIPHeader == "" || headerName.MatchString(c.ClientIPHeader), "ClientIPHeader %q is not a header name", c.ClientIPHeader)
	must(c.FailedAuth == Limit{} || !c.NoFailedAuth, "FailedAuth and NoFailedAuth are both set")
	must(c.FailedAuth.spec.Algorithm != protocol.InFlight, "%v", errNotARate)
	if c.Store == nil {
		c.Store = newMemoryStore(c.Clock)
	}

	l := &Limiter{config: c, exposed: c.Headers.exposed(), removed: map[string]weak.Pointer[quota]{}}
	if c.Observer != nil {
		l.Observe(c.Observer)
	}
	var err error
	l.addresses, err = clientip.New(clientip.Config{
		TrustedProxies: c.TrustedProxies, ClientIPHeader: c.ClientIPHeader, ClientIP: c.ClientIP,
		IPv6Prefix: c.IPv6Prefix, Logger: l.logger,
	})
	must(err == nil, "%v", err)
	l.stack = l.newStack(c.Store, c.Ledger)
	l.charges = scope.Layer{Next: l.stack.Layer, OnSettle: l.reportSettlement}
	l.noRule = l.newRule("require-account")
	l.failedAuth = sync.OnceValue(l.newFailedAuth)
	if c.FailedAuth != (Limit{}) || c.FailedAuthExempt != nil {
		l.failedAuth() // so that a mistake in them panics now
	}
	return l
}

func newMemoryStore(clock func() time.Time, options ...memstore.Option) store.Store {
	if clock != nil {
		options = append(options, memstore.Clock(clock))
	}
	return memstore.New(options...)
}

func (l *Limiter) newStack(s store.Store, ledger store.Ledger) *stack.Stack {
	return stack.New(stack.Config{
		Store: s, Timeout: l.config.Timeout, CacheFor: l.config.RefusalCache, Now: l.clock(), Logger: l.logger,
		Ledger: ledger, LedgerMonths: l.config.LedgerMonths, KeyText: func(key *protocol.Key) string { return keyOf(key).String() },
		MaxWaiters: l.config.MaxWaiters, MaxWaitersPerKey: l.config.MaxWaitersPerKey,
		Timed: l.observed, OnTrouble: l.reportTrouble, OnLeaseLost: l.reportLeaseLost, OnThreshold: l.reportThreshold, OnLoss: l.reportLoss,
	})
}

func (l *Limiter) clock() func() time.Time {
	if l.config.Clock != nil {
		return l.config.Clock
	}
	return time.Now
}

// Throttle returns middleware that holds each caller to limits, in this
// process's memory, with the defaults of [Config].
func Throttle(key KeySource, limits ...Limit) func(http.Handler) http.Handler {
	return New(Config{}).Rule("throttle", key, Allow(limits...)).Handler
}

func (l *Limiter) logger() *slog.Logger { return cmp.Or(l.config.Logger, slog.Default()) }

// must panics with a message about a wiring mistake, unless ok.
func must(ok bool, format string, args ...any) {
	if !ok {
		panic("ratelimit: " + fmt.Sprintf(format, args...))
	}
}

// Flush writes back the usage that an outage has left pending, and brings any ledger up to date. It waits for them
// until ctx ends. That happens in the background anyway, so call Flush only before the process exits.
func (l *Limiter) Flush(ctx context.Context) error {
	if err := l.stack.Flush(ctx); err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	return nil
}

// Restore puts back what the store has lost while no instance was running, from a [Config.Ledger] that is kept apart from it.
// The first request starts that in the background, so call Restore only to have it done before you serve.
func (l *Limiter) Restore(ctx context.Context) error {
	if l.stack.Ledger == nil {
		return nil
	}
	if err := l.stack.Ledger.Restore(ctx); err != nil {
		return fmt.Errorf("ratelimit: restoring from the ledger: %w", err)
	}
	return nil
}

// Ledger returns [Config.Ledger], which may be nil.
func (l *Limiter) Ledger() store.Ledger { return l.config.Ledger }

// LedgerBacklog returns how many keys have usage that this instance has yet to write to the ledger. It
// also returns how many it has dropped so far for want of memory. The ledger gets those at their next request.
func (l *Limiter) LedgerBacklog() (waiting, dropped int64) {
	if l.stack.Ledger == nil {
		return 0, 0
	}
	return l.stack.Ledger.Backlog()
}

// Board is for package admin, whose instances share what they have seen through the store. It may change in any release.
func (l *Limiter) Board() *board.Board { return l.stack.Board }

// A Node is one server of the store, as this instance sees it.
type Node struct {
	Name      string
	DownSince time.Time // zero unless it is in an outage
	Err       error     // why it has just failed [Limiter.ProbeNodes]; an outage starts only after three failures
}

// Nodes returns the store's servers in the order of their names. It does no I/O,
// so an instance that gets no requests does not notice that one has failed.
func (l *Limiter) Nodes() []Node { return sortedNodes(l.stack.Nodes()) }

// ProbeNodes is Nodes after a small write to each, as for a health check. It takes up to [Config.Timeout].
func (l *Limiter) ProbeNodes(ctx context.Context) []Node { return sortedNodes(l.stack.Probe(ctx)) }

func sortedNodes(found []*stack.Node) (nodes []Node) {
	for _, n := range found {
		nodes = append(nodes, Node{n.Name, n.DownSince, n.Err})
	}
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}
