package ratelimit

import (
	"context"
	"errors"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/adapter"
	"github.com/ratelimit/ratelimit/internal/scope"
)

// A Visit is one request at a rule or a group, from [Rule.Check] until [Visit.Done].
// Applications need none: it is for adapting the limiter to a framework.
//
//	v := rule.Check(w.Header(), r)
//	defer v.Done()
//	if _, refused := v.Refusal(); refused {
//		v.Refuse(w)
//		return
//	}
//	status := serve(w, v.Request())
//	v.Status(status)
type Visit struct {
	group    *Group // nil if all its rules skipped the request
	original *http.Request
	refusal  *refusal

	// The rest is here, and not behind pointers, to save allocations.
	request    http.Request
	entry      scope.Entry
	headerText headerText
	flags      atomic.Uint32
	users      atomic.Int32 // of its permits, beside the handler: connections that it has hijacked
}

// The flags of a Visit.
const (
	hadForm = 1 << iota
	hasStatus
	isDone
	hasEstimates
	awaitsStatus // to confirm its estimates, as it has ended without one
)

// mark sets a flag, and reports whether it was set already.
func (v *Visit) mark(flag uint32) bool { return v.flags.Or(flag)&flag != 0 }

// A loneVisit is all that a request allocates at one rule. With the allocator's
// header, it just fills the size class of 768 bytes.
type loneVisit struct {
	Visit
	uses [1]scope.Use
}

func newVisit(g *Group, r *http.Request) *Visit {
	var v *Visit
	var uses []scope.Use
	if len(g.rules) == 1 {
		lone := new(loneVisit)
		v, uses = &lone.Visit, lone.uses[:]
	} else {
		v, uses = new(Visit), g.newUses()
	}
	v.group, v.original = g, r
	if r.MultipartForm != nil {
		v.mark(hadForm)
	}
	v.entry.Open(r.Context(), uses)
	v.request = *r.WithContext(&v.entry)
	return v
}

// newUses returns an empty use for each of the group's rules.
func (g *Group) newUses() []scope.Use {
	if uses, ok := g.spareUses.Get().(*[]scope.Use); ok {
		return *uses
	}
	return make([]scope.Use, len(g.rules))
}

// recycle keeps the uses of a visit that has ended, if the group refused it and no handler or
// observer can have kept the decision. They are most of what a flood at a group allocates.
func (g *Group) recycle(v *Visit) {
	if len(g.rules) > 1 && v.refusal != nil && v.refusal.custom == nil && !g.limiter.observed() {
		g.spareUses.Put(new(v.entry.Close()))
	}
}

// start has check decide the visit. If check panics, nobody else can end the visit.
func (v *Visit) start(check func(*Visit) *refusal) *Visit {
	checked := false
	defer func() {
		if !checked {
			v.Done()
		}
	}()
	v.refusal, checked = check(v), true
	return v
}

func (v *Visit) caller(r *Rule) caller {
	return caller{rule: r, request: &v.request, entry: &v.entry, visit: v}
}

// Request returns the request to pass on. Its context carries the decision to
// handlers and to rules further in.
func (v *Visit) Request() *http.Request {
	if v.group == nil {
		return v.original
	}
	return &v.request
}

// Refusal returns the decision that refused the request, and false if it may go on.
func (v *Visit) Refusal() (d Decision, refused bool) {
	if v.refusal == nil {
		return Decision{}, false
	}
	return v.refusal.decision(), true
}

// Refuse answers a refused request through [Config.OnRefused]. It does nothing for one that may go on.
func (v *Visit) Refuse(w http.ResponseWriter) {
	if v.refusal != nil {
		v.refusal.answer(w, &v.request)
	}
}

// NeedsStatus reports whether [Visit.Status] has any effect, as it has under
// [Rule.CountIf] and [Limiter.FailedAuth].
func (v *Visit) NeedsStatus() bool {
	return v.refusal == nil && (v.entry.NeedsStatus() || v.entry.Pass() != nil)
}

// Status reports the response's final status, if possible before the client can
// see it. Only the first call has any effect. Without one, as after a panic, a
// charge stands and the auth throttle counts no failure. It may come after Done.
func (v *Visit) Status(status int) {
	if !v.NeedsStatus() || v.mark(hasStatus) {
		return
	}
	if v.entry.Pass() != nil {
		v.group.limiter.failures.finish(v.group.rules[0], &v.entry, status)
	}
	v.entry.Respond(status)
	if v.flags.Load()&awaitsStatus != 0 {
		v.entry.Confirm()
	}
}

// HoldsPlace reports whether the request has a permit under an [InFlight] limit.
// A connection that its handler hijacks then has to go through [Visit.Hijacked].
func (v *Visit) HoldsPlace() bool { return v.entry.HoldsPermit() }

// leave is for each user of the visit's permits. The last releases them.
func (v *Visit) leave() {
	if v.users.Add(-1) < 0 {
		v.entry.Release()
	}
}

// Done ends the visit, and has to be called, also after a refusal or a panic.
func (v *Visit) Done() {
	if v.group == nil {
		return
	}
	v.entry.Pass().Release()
	if v.HoldsPlace() && !v.mark(isDone) {
		v.leave()
	}
	if v.flags.Load()&hasEstimates != 0 {
		v.confirm()
	}
	for i, rule := range v.group.rules {
		if charge := v.entry.Use(i).Charge(); rule.perRoute && charge != nil && v.refusal == nil {
			rule.checkRoute(charge.First.Key.Route, &v.request)
		}
	}
	// The server removes an upload's temporary files only from the request that it made.
	if form := v.request.MultipartForm; form != nil && v.flags.Load()&hadForm == 0 {
		_ = form.RemoveAll()
	}
	copyRoute(v.original, &v.request)
}

// confirm lets the estimates of a request that has ended stand, unless its status may yet refund them.
func (v *Visit) confirm() {
	if v.entry.NeedsStatus() && v.flags.Load()&hasStatus == 0 {
		v.mark(awaitsStatus)
	} else {
		v.entry.Confirm()
	}
}

// serve answers a request that has been decided.
func (v *Visit) serve(w http.ResponseWriter, next http.Handler) {
	switch {
	case v.refusal != nil:
		v.Refuse(w)
	case v.NeedsStatus() || v.HoldsPlace():
		serveWatched(next, w, v)
	default:
		next.ServeHTTP(w, &v.request)
	}
}

// copyRoute shows middleware further out what a router wrote to our copy of the request.
func copyRoute(original, routed *http.Request) {
	if routed.Pattern == original.Pattern {
		return
	}
	original.Pattern = routed.Pattern
	for rest := routed.Pattern; strings.Contains(rest, "{"); {
		_, rest, _ = strings.Cut(rest, "{")
		name := rest[:max(strings.IndexAny(rest, "}.:"), 0)] // as in {id}, {path...} and chi's {id:[0-9]+}
		if value := routed.PathValue(name); value != "" {
			original.SetPathValue(name, value)
		}
	}
}

// Hijacked returns conn, which the request's handler has taken over, in a form
// that keeps the visit's permits until it is closed. Give that to the
// handler, and close it if the handler panics. Call Hijacked before Done.
func (v *Visit) Hijacked(conn net.Conn) net.Conn {
	if !v.HoldsPlace() {
		return conn
	}
	v.users.Add(1)
	c := &hijackedConn{Conn: conn, leave: sync.OnceFunc(v.leave)}
	// Nothing else would end the lease of a connection that is dropped without a Close.
	c.cleanup = runtime.AddCleanup(c, func(leave func()) { go leave() }, c.leave)
	return c
}

type hijackedConn struct {
	net.Conn
	leave   func()
	cleanup runtime.Cleanup
}

func (c *hijackedConn) Close() error {
	c.cleanup.Stop()
	defer c.leave()
	return c.Conn.Close()
}

// CloseWrite is for proxies, which pass on the end of one direction.
func (c *hijackedConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// NetConn returns the connection underneath, as [tls.Conn.NetConn] does.
func (c *hijackedConn) NetConn() net.Conn { return c.Conn }

// serveWatched serves v's request. It tells v the status before the client can see it,
// and ties v's permits to a hijacked connection. There is no status if next panics, or
// gives up on a cancelled request. The caller ends the visit.
func serveWatched(next http.Handler, w http.ResponseWriter, v *Visit) {
	if _, canHijack := w.(http.Hijacker); !canHijack && v.Request().ProtoMajor > 1 && !v.NeedsStatus() {
		// HTTP/2 has no hijacking, so there is nothing to watch.
		next.ServeHTTP(w, v.Request())
		return
	}
	watched := &statusWriter{Writer: *adapter.NewWriter(w, v, nil), visit: v}
	_ = watched.Serve(func() error {
		next.ServeHTTP(watched, v.Request())
		return nil
	})
}

// A statusWriter adds CloseNotify to the shared writer, which it holds by value to save an allocation.
type statusWriter struct {
	adapter.Writer
	visit *Visit
}

// CloseNotify lets a gin engine run behind the middleware. Gin's Stream panics without it.
func (w *statusWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.visit.Request().Context(), func() { closed <- true })
	return closed
}
