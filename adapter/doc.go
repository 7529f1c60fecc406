// Package adapter has the parts that every adapter from package ratelimit to an
// HTTP framework needs. Applications do not use it. The net/http middleware and
// the adapters for gin and echo are built on it.
//
// Some rules have to watch the response. A rule with CountIf, and the auth
// throttle, must learn the status before the client sees it. A concurrency limit
// must learn of a hijacked connection, which keeps its permit until it is closed.
// When a visit's NeedsStatus or HoldsPlace reports true, give the handler a
// [Writer], which does both.
//
// An adapter that checks a copy of the request also needs [KeepForm] and
// [RemoveUploads], because a form that is parsed on one copy is missing from the others.
package adapter
