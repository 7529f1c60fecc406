package proxyheaders

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/rateheader"
)

// upstreamItem cannot be the name of a rule.
const upstreamItem = `"(upstream)"`

// readIETF leaves out the quotas that cannot be compared with one of requests, such as those of bytes.
func readIETF(h http.Header, now time.Time) []rateheader.Quota {
	return slices.DeleteFunc(rateheader.ReadIETF(h, now), func(q rateheader.Quota) bool {
		return q.Unit != "" && q.Unit != "requests"
	})
}

// setFamily replaces all the headers of a family, so that they never mix two quotas.
func setFamily(h http.Header, f rateheader.Family, q rateheader.Quota) {
	deleteFamily(h, f)
	h.Set(f.Remaining, strconv.FormatInt(q.Remaining, 10))
	if q.Limit != rateheader.Unknown {
		h.Set(f.Limit, strconv.FormatInt(q.Limit, 10))
	}
	if !q.Reset.IsZero() {
		h.Set(f.Reset, strconv.FormatInt(unixCeil(q.Reset), 10))
	}
}

// addIETF adds q to the IETF fields, which list every limit that applies.
func addIETF(h http.Header, q rateheader.Quota, now time.Time) {
	state := fmt.Sprintf("%s;r=%d", upstreamItem, q.Remaining)
	if wait := unixCeil(q.Reset) - unixCeil(now); wait > 0 {
		state += fmt.Sprintf(";t=%d", wait)
	}
	h.Add(rateheader.StateField, state)
	if q.Limit != rateheader.Unknown {
		h.Add(rateheader.PolicyField, fmt.Sprintf("%s;q=%d", upstreamItem, q.Limit))
	}
}

func deleteFamily(h http.Header, f rateheader.Family) {
	for _, name := range []string{f.Limit, f.Remaining, f.Reset, f.PreferredReset} {
		h.Del(name)
	}
}

// deleteGeneric leaves a vendor's own headers, which clients of that vendor may depend on.
func deleteGeneric(h http.Header) {
	for _, family := range rateheader.Generic {
		deleteFamily(h, family)
	}
	h.Del(rateheader.StateField)
	h.Del(rateheader.PolicyField)
}

func unixCeil(t time.Time) int64 { return t.Add(time.Second - 1).Unix() }
