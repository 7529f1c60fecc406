package ratelimitgrpc

import (
	"context"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ratelimit/ratelimit"
)

// A Direction says which messages of a stream are counted, as the server sees them.
type Direction uint8

// The directions. To count both against one quota, use Received|Sent.
const (
	Received Direction = 1 << iota // from the client
	Sent                           // to the client
)

// StreamMessageInterceptor limits the messages of streams. The rule decides each
// message in the counted direction as it would a call with the stream's method and metadata.
//
// Under [ratelimit.Rule.Delay], RecvMsg and SendMsg wait for room, which slows the stream
// down. A refusal ends the stream: the message is dropped, the handler's context is
// cancelled, and the client gets the refusal whatever the handler returns.
//
// A message holds no permit. To limit how many streams are open, use [StreamServerInterceptor].
// StreamMessageInterceptor panics if checker is nil, or counted is neither direction nor both.
func StreamMessageInterceptor(checker Checker, counted Direction) grpc.StreamServerInterceptor {
	check := checkRule(checker)
	if counted == 0 || counted > Received|Sent {
		panic("ratelimitgrpc: the direction must be Received, Sent or Received|Sent")
	}
	return func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, cancel := context.WithCancelCause(stream.Context())
		defer cancel(nil)
		s := &limitedStream{ServerStream: stream, ctx: ctx, cancel: cancel, check: check, counted: counted}
		s.request = newRequest(ctx, info.FullMethod, streamRoute(service, info))

		err := handler(service, s)
		// A handler may take any error for the end of the stream. The client must not think that all its messages arrived.
		if refusal := s.refusal.Load(); refusal != nil {
			stream.SetTrailer(refusal.trailer)
			return refusal.err
		}
		return err
	}
}

// A limitedStream decides each of its messages. One goroutine may receive while another sends.
type limitedStream struct {
	grpc.ServerStream
	ctx     context.Context
	cancel  context.CancelCauseFunc
	check   check
	counted Direction
	request *http.Request // Each message is checked as a copy of this.

	// firstChecked is the context of the first message that a rule saw. Later messages
	// start from it, so that the stream's credential is not verified again for each.
	firstChecked atomic.Pointer[context.Context]
	refusal      atomic.Pointer[messageRefusal]
}

// A messageRefusal is what a stream ends with after one of its messages was refused.
type messageRefusal struct {
	err     error
	trailer metadata.MD
}

func (s *limitedStream) Context() context.Context { return s.ctx }

// RecvMsg decides a message after it has come, so that neither an idle stream nor the end of one is charged.
func (s *limitedStream) RecvMsg(message any) error {
	if err := s.refused(); err != nil {
		return err
	}
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	return s.admit(Received)
}

func (s *limitedStream) SendMsg(message any) error {
	if err := s.admit(Sent); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}

// refused returns the stream's first refusal, or nil.
func (s *limitedStream) refused() error {
	if refusal := s.refusal.Load(); refusal != nil {
		return refusal.err
	}
	return nil
}

// admit decides one message, and returns an error if the stream has to end.
func (s *limitedStream) admit(direction Direction) error {
	if err := s.refused(); err != nil || s.counted&direction == 0 {
		return err
	}
	ctx := s.request.Context()
	if first := s.firstChecked.Load(); first != nil {
		ctx = *first
	}
	// Without Detach, a rule that has charged the stream or an earlier message would not charge this one.
	h, request := http.Header{}, s.request.WithContext(ratelimit.Detach(ctx))
	visit, err := s.check(h, request)
	defer visit.Done()

	if d, refused := visit.Refusal(); refused {
		s.refusal.CompareAndSwap(nil, &messageRefusal{err: err, trailer: retryTrailer(h, d)})
		s.cancel(err)
		return s.refused()
	}
	visit.Status(http.StatusOK)
	if checked := visit.Request(); checked != request { // It is the same if the rules skipped it.
		s.firstChecked.CompareAndSwap(nil, new(checked.Context()))
	}
	return nil
}

// retryTrailer returns the metadata that says when to try again. It leaves out the
// quota's figures, which would be mixed up with those of the rules that admitted the stream.
func retryTrailer(h http.Header, d ratelimit.Decision) metadata.MD {
	setPushback(h, d)
	md := metadata.MD{}
	for _, name := range []string{"Retry-After", headerPushback} {
		md.Set(name, h[name]...)
	}
	return md
}
