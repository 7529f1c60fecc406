package ratelimitgrpc

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/ratelimit/ratelimit"
)

// A call is one RPC at one interceptor.
type call struct {
	ctx   context.Context // for the handler; it carries the decision
	visit *ratelimit.Visit

	// headers is nil except in the outermost interceptor, which sends them for the whole chain.
	headers *responseHeaders
}

// startCall decides a call, and returns an error if it may not go on. Either
// way, the caller has to call done.
func startCall(ctx context.Context, check check, method, route string) (*call, error) {
	c := &call{}
	headers, nested := ctx.Value(headersKey{}).(*responseHeaders)
	if !nested {
		headers = &responseHeaders{}
		ctx = context.WithValue(ctx, headersKey{}, headers)
		c.headers = headers
	}

	h := headers.load()
	visit, err := check(h, newRequest(ctx, method, route))
	if d, refused := visit.Refusal(); refused {
		setPushback(h, d)
	}
	headers.store(h)

	c.ctx, c.visit = visit.Request().Context(), visit
	return c, err
}

// answering is called before each message goes to the client.
func (c *call) answering() {
	c.visit.Status(http.StatusOK)
	c.headers.sendInHeader(c.ctx)
}

// ended is called with the handler's error, which may be nil.
func (c *call) ended(err error) {
	code := codeOf(err)
	if code == codes.OK {
		c.headers.sendInHeader(c.ctx)
	}
	// A handler that only gave up has no status, so a client gets no refund by
	// leaving. Any other code is reported, so leaving hides no wrong credential.
	gaveUp := c.ctx.Err() != nil && (code == codes.OK || code == codes.Canceled || code == codes.DeadlineExceeded)
	if !gaveUp {
		c.visit.Status(httpStatus(code))
	}
}

// done ends the call, also after a refusal or a panic.
func (c *call) done() {
	c.visit.Done()
	// Headers that are still unsent belong to a call that failed. As header
	// metadata they would stop the client's retry policy from retrying it.
	c.headers.sendInTrailer(c.ctx)
}

// A watchedStream tells its call when the handler sends something.
type watchedStream struct {
	grpc.ServerStream
	call *call
}

func (s *watchedStream) Context() context.Context { return s.call.ctx }

func (s *watchedStream) SendMsg(message any) error {
	s.call.answering()
	return s.ServerStream.SendMsg(message)
}

// SendHeader reports no status, because in gRPC any code may follow the header.
// The stream may now be idle for hours, so it releases its permit at the auth throttle.
func (s *watchedStream) SendHeader(md metadata.MD) error {
	ratelimit.Detach(s.call.ctx)
	s.call.headers.sendInHeader(s.call.ctx)
	return s.ServerStream.SendHeader(md)
}
