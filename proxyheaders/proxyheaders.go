// Package proxyheaders gives the responses of a rate-limited reverse proxy one
// set of rate-limit headers.
//
// On its own, an [httputil.ReverseProxy] adds the upstream's headers to those
// that rules have set, so a client sees two values of each. After an interim
// response, such as 100 or 103, it drops the rules' headers altogether.
package proxyheaders

import (
	"cmp"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/rateheader"
)

// Merge returns a handler that serves with proxy. Mount it inside the rules:
//
//	rule.Handler(proxyheaders.Merge(proxy))
//
// The X-RateLimit headers then show the quota with less left, the rules' or the
// upstream's, and the reset is always in Unix seconds. If the rules send the
// IETF fields, those gain an item named "(upstream)". On an upstream's 429, the
// rules' quota is shown only if it is spent for longer. Retry-After is never changed.
//
// The client gets only the forms of header that the rules send, and a vendor's own,
// such as OpenAI's. If the rules send none, as for a skipped request, the upstream's
// pass as they are.
//
// All headers that were set before the proxy ran survive an interim response.
// The proxy is not modified, and its ModifyResponse runs before the merge.
func Merge(proxy *httputil.ReverseProxy) http.Handler {
	if proxy == nil {
		panic("proxyheaders: the proxy is nil")
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before := w.Header().Clone()

		// The proxy's hooks see upgrades too, whose headers it writes past the ResponseWriter.
		hooked := *proxy
		hooked.ModifyResponse = func(res *http.Response) error {
			if proxy.ModifyResponse != nil {
				if err := proxy.ModifyResponse(res); err != nil {
					return err
				}
			}
			maps.Copy(w.Header(), before)
			// Resets are shown in whole seconds. Rounding up first keeps a delay from ending early.
			now := time.Unix(unixCeil(time.Now()), 0)
			mergeSuffixed(w.Header(), res.Header, now)
			merge(w.Header(), res, now)
			return nil
		}
		hooked.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
			maps.Copy(w.Header(), before)
			handleError(proxy, w, r, err)
		}
		hooked.ServeHTTP(w, r)
	})
}

// handleError does what proxy would have done with err.
func handleError(proxy *httputil.ReverseProxy, w http.ResponseWriter, r *http.Request, err error) {
	if proxy.ErrorHandler != nil {
		proxy.ErrorHandler(w, r, err)
		return
	}
	cmp.Or(proxy.ErrorLog, log.Default()).Printf("http: proxy error: %v", err)
	w.WriteHeader(http.StatusBadGateway)
}

// merge moves what the upstream's response says of its quota into h, which has the rules' headers.
func merge(h http.Header, res *http.Response, now time.Time) {
	ours, sendsX := rateheader.Tightest(rateheader.Read(h, now, rateheader.XRateLimit))
	sendsIETF := len(h[rateheader.StateField]) > 0
	if !sendsX && !sendsIETF {
		return
	}
	if !sendsX {
		ours, _ = rateheader.Tightest(readIETF(h, now))
	}
	upstream := append(rateheader.Read(res.Header, now, rateheader.Requests...), readIETF(res.Header, now)...)
	theirs, stated := rateheader.Tightest(upstream)
	deleteGeneric(res.Header)

	showTheirs := stated && rateheader.Compare(theirs, ours) < 0
	if res.StatusCode == http.StatusTooManyRequests {
		// Quota that the rules have left is of no use until the upstream's wait is over.
		retryAt := max(unixCeil(theirs.Reset), unixCeil(rateheader.RetryAt(res.Header, now)))
		if ours.Remaining > 0 || unixCeil(ours.Reset) <= retryAt {
			deleteGeneric(h)
			showTheirs = stated
		}
	}
	if sendsX && showTheirs {
		setFamily(h, rateheader.XRateLimit, theirs)
	}
	if sendsIETF && stated {
		addIETF(h, theirs, now)
	}
}

// mergeSuffixed keeps the tighter of two quotas under one suffix, such as X-RateLimit-Remaining-Tokens.
func mergeSuffixed(h, upstream http.Header, now time.Time) {
	for name := range maps.Clone(h) {
		suffix, found := strings.CutPrefix(name, "X-Ratelimit-Remaining-")
		if !found {
			continue
		}
		family := rateheader.Family{Limit: "X-Ratelimit-Limit-" + suffix, Remaining: name, Reset: "X-Ratelimit-Reset-" + suffix}
		ours, _ := rateheader.Tightest(rateheader.Read(h, now, family))
		theirs, stated := rateheader.Tightest(rateheader.Read(upstream, now, family))
		if stated && rateheader.Compare(theirs, ours) < 0 {
			setFamily(h, family, theirs)
		}
		deleteFamily(upstream, family)
	}
}
