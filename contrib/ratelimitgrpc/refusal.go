package ratelimitgrpc

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ratelimit/ratelimit"
)

const (
	// errorDomain says whose reasons an ErrorInfo holds.
	errorDomain = "github.com/ratelimit/ratelimit"

	// headerPushback tells a client's retry policy how long to wait, or with a negative value not to retry.
	headerPushback = "Grpc-Retry-Pushback-Ms"
)

// refusalOf returns the status error for a refused visit, or nil if it may go on.
func refusalOf(visit *ratelimit.Visit) error {
	d, refused := visit.Refusal()
	if !refused {
		return nil
	}
	if err := visit.Request().Context().Err(); err != nil && d.Reason == ratelimit.ReasonCanceled {
		return status.FromContextError(err).Err()
	}

	s := statusOf(d)
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Domain: errorDomain, Reason: strings.ToUpper(string(d.Reason))}}
	if d.RetryAfter != ratelimit.Forever {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)})
	}
	if detailed, err := s.WithDetails(details...); err == nil {
		s = detailed
	}
	return s.Err()
}

// statusOf returns the code and the message of a refusal. The code follows the HTTP
// status, and the message blames the caller only for what the caller has done.
func statusOf(d ratelimit.Decision) *status.Status {
	code, message := codes.ResourceExhausted, "rate limited"
	if d.Status() == http.StatusServiceUnavailable {
		code, message = codes.Unavailable, "the call cannot be checked now"
	}
	switch d.Reason {
	case ratelimit.ReasonPaused:
		message = "these calls are paused for now"
	case ratelimit.ReasonReserved:
		message = "the service is too busy for this kind of call now"
	case ratelimit.ReasonUnreadable:
		code, message = codes.InvalidArgument, "the call does not say clearly whose it is"
	case ratelimit.ReasonLookupFailed:
		message = "the service cannot look up your limits now"
	}
	return status.New(code, message+": "+string(d.Reason))
}

// setPushback adds gRPC's own form of Retry-After to the headers of a refusal.
// Like Retry-After, a wait is left out under Headers.NoRetryAfter.
func setPushback(h http.Header, d ratelimit.Decision) {
	switch {
	case d.RetryAfter == ratelimit.Forever:
		h.Set(headerPushback, "-1")
	case h.Get("Retry-After") != "":
		roundedUp := d.RetryAfter + time.Millisecond - 1
		h.Set(headerPushback, strconv.FormatInt(roundedUp.Milliseconds(), 10))
	}
}
