// Package admin serves a page, and the JSON behind it, on which support staff
// can find a caller, see why they are refused, and lift a ban or raise their limits.
//
//	mux.Handle("/admin/", admin.New(limiter, isStaff, admin.Config{Index: redisStore.Index()}))
//
// The handler works under any prefix, loads nothing from elsewhere, and needs no closing.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/store"
)

// Config holds the handler's options. The zero value is usable.
type Config struct {
	// Index, if set, keeps the list of who is banned or demoted. It holds their keys
	// in clear, which the store's records do not. Take it from the Index method of a
	// Redis or SQL store, or from memstore.NewIndex. Memcached has none.
	//
	// It is written in the background, and no decision depends on it.
	Index store.Index

	// MaxIndexed is how many penalties the index keeps. Beyond it, those that end
	// soonest still apply, but are no longer listed. Zero is 200,000.
	MaxIndexed int

	// Logger gets each change with the user who made it, and failures of the
	// index. Nil is slog.Default.
	Logger *slog.Logger
}

func (c Config) logger() *slog.Logger { return cmp.Or(c.Logger, slog.Default()) }

// New returns the handler for limiter, and from then on observes it. Call it once
// on every instance, also on one that does not mount the handler: each instance
// tells the index of the penalties that it imposes, and the other instances of its
// traffic. For that it keeps a summary in the store, with some callers' keys in clear.
//
// Every request goes to authorize first, which returns the user's name for the log
// and whether they may go on. Only POST requests change a caller's standing. To
// turn a request away, authorize may write its own answer, such as a 401 or a
// redirect. If it writes none, the answer is 403.
//
// To learn whether to show its buttons, the page has authorize asked about a POST
// once at each load. That request changes nothing, and its answer is discarded. See [IsProbe].
//
// New panics if limiter or authorize is nil, or if c has a mistake.
func New(limiter *ratelimit.Limiter, authorize func(http.ResponseWriter, *http.Request) (user string, ok bool), c Config) http.Handler {
	switch {
	case limiter == nil:
		panic("ratelimit: admin.New needs a limiter")
	case authorize == nil:
		panic("ratelimit: admin.New needs a function that authorizes each request")
	case c.MaxIndexed < 0:
		panic(fmt.Sprintf("ratelimit: admin: MaxIndexed is %d, and must not be negative", c.MaxIndexed))
	}
	h := &handler{limiter: limiter, authorize: authorize, logger: c.logger}
	limiter.Observe(h.traffic.observe)
	limiter.Observe(h.refusals.observe)
	limiter.Observe(noteLookupError)
	limiter.Observe(noteGrant)
	if limiter.Board().Shared {
		p := &publisher{board: limiter.Board(), summarize: h.summarize}
		limiter.Observe(p.observe)
		p.notify() // That it is running is news too.
	}
	if c.Index != nil {
		h.indexer = newIndexer(c, limiter)
		limiter.Observe(h.indexer.observe)
	}
	return h
}

type handler struct {
	limiter     *ratelimit.Limiter
	authorize   func(http.ResponseWriter, *http.Request) (string, bool)
	logger      func() *slog.Logger
	crossOrigin http.CrossOriginProtection
	traffic     traffic
	refusals    refusalLog
	indexer     *indexer // nil without Config.Index
}

// A request is one that has been authorized.
type request struct {
	*http.Request
	user string
}

// A route writes its answer, or returns an error.
type route struct {
	method string
	serve  func(*handler, http.ResponseWriter, request) error
}

// routes go by the last segment of the path, so that the prefix does not matter.
var routes = map[string]route{
	"overview": jsonRoute(http.MethodGet, (*handler).overview),
	"top":      jsonRoute(http.MethodGet, (*handler).top),
	"caller":   jsonRoute(http.MethodGet, (*handler).caller),
	"periods":  jsonRoute(http.MethodGet, (*handler).periods),
	"bans":     jsonRoute(http.MethodGet, (*handler).bans),
	"rights":   jsonRoute(http.MethodGet, (*handler).rights),
	"ban":      jsonRoute(http.MethodPost, (*handler).ban),
	"unban":    jsonRoute(http.MethodPost, (*handler).unban),
	"reset":    jsonRoute(http.MethodPost, (*handler).reset),
	"grant":    jsonRoute(http.MethodPost, (*handler).grant),
	"revoke":   jsonRoute(http.MethodPost, (*handler).revoke),
	"boost":    jsonRoute(http.MethodPost, (*handler).boost),
	"unboost":  jsonRoute(http.MethodPost, (*handler).unboost),
	"resume":   jsonRoute(http.MethodPost, (*handler).resume),
	"usage":    {http.MethodGet, (*handler).usage},
}

// jsonRoute sends the value that answer returns within [callTimeout].
func jsonRoute(method string, answer func(*handler, context.Context, request) (any, error)) route {
	return route{method, func(h *handler, w http.ResponseWriter, r request) error {
		// A change is not left half made because its client has gone.
		ctx := r.Context()
		if method == http.MethodPost {
			ctx = context.WithoutCancel(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		value, err := answer(h, ctx, r)
		if err == nil {
			writeJSON(w, http.StatusOK, value)
		}
		return err
	}}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	watched := &watchedWriter{ResponseWriter: w}
	user, ok := h.authorize(watched, r)
	if !ok && watched.written {
		return
	}
	setSecurityHeaders(w.Header())
	if !ok {
		writeError(w, failf(http.StatusForbidden, "You are not allowed to do this."))
		return
	}
	if watched.written { // It has turned the request away, and forgotten to say so.
		h.logger().WarnContext(r.Context(), "ratelimit: admin: the authorize function wrote an answer and returned true; the request is refused")
		return
	}
	if err := h.serve(w, request{r, user}); err != nil {
		writeError(w, err)
	}
}

func (h *handler) serve(w http.ResponseWriter, r request) error {
	if h.crossOrigin.Check(r.Request) != nil {
		return failf(http.StatusForbidden, "A page on another origin cannot make changes.")
	}
	name := r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:]
	route, found := routes[name]
	// To a browser, an unknown name may be the prefix itself, without its slash.
	isPage := name == "" || !found && strings.Contains(r.Header.Get("Accept"), "text/html")
	if !found && !isPage {
		return failf(http.StatusNotFound, "There is nothing here. The page's address ends in a slash.")
	}

	method := cmp.Or(route.method, http.MethodGet)
	if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
		w.Header().Set("Allow", method)
		return failf(http.StatusMethodNotAllowed, "Use %s here.", method)
	}
	if isPage {
		writePage(w)
		return nil
	}
	return route.serve(h, w, r)
}
