package client

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A count is what a response says is left of one limit.
type count struct {
	name      string // Only the IETF field names its limits.
	limit     int    // It is zero if the server did not say.
	remaining int
	reset     time.Duration // This is the time until more quota is there.
	form      resetForm
}

// A family is a set of headers that give a count.
type family struct {
	limit, remaining, reset string

	// resetAfter is a more exact header, which is read in place of reset if it is there.
	resetAfter string

	// refills says that quota returns steadily, and that reset is when all of it is back.
	refills bool
}

var families = []family{
	{limit: "X-Ratelimit-Limit", remaining: "X-Ratelimit-Remaining", reset: "X-Ratelimit-Reset", resetAfter: "X-Ratelimit-Reset-After"},
	{limit: "Ratelimit-Limit", remaining: "Ratelimit-Remaining", reset: "Ratelimit-Reset"},
	{limit: "X-Rate-Limit-Limit", remaining: "X-Rate-Limit-Remaining", reset: "X-Rate-Limit-Reset"},
	{limit: "X-Ratelimit-Limit-Requests", remaining: "X-Ratelimit-Remaining-Requests", reset: "X-Ratelimit-Reset-Requests", refills: true},
	{
		limit: "Anthropic-Ratelimit-Requests-Limit", remaining: "Anthropic-Ratelimit-Requests-Remaining",
		reset: "Anthropic-Ratelimit-Requests-Reset", refills: true,
	},
}

// readCount returns the tightest count in h, or nil. A server that sends several
// families says the same in each, so only the first is read.
func readCount(h http.Header, now time.Time) *count {
	counts := readIETF(h)
	for _, f := range families {
		if len(counts) == 0 {
			counts = f.read(h, now)
		}
	}
	if len(counts) == 0 {
		return nil
	}
	return new(slices.MinFunc(counts, func(a, b count) int {
		return cmp.Or(cmp.Compare(a.remaining, b.remaining), cmp.Compare(b.reset, a.reset))
	}))
}

// read returns a count for each item, since a proxy may add its own to the server's.
func (f family) read(h http.Header, now time.Time) []count {
	limits, resets, resetsAfter := items(h, f.limit), items(h, f.reset), items(h, f.resetAfter)
	policies := byValue(slices.Concat(limits, items(h, "Ratelimit-Policy")))
	var counts []count
	for i, left := range items(h, f.remaining) {
		remaining, ok := parseCount(left.value)
		if !ok {
			continue
		}
		limit := itemAt(limits, i)
		c := count{remaining: remaining}
		c.limit, _ = parseCount(limit.value)
		// Without a reset, only the end of a whole window is sure to bring more quota.
		window := cmp.Or(left.param("w"), limit.param("w"), policies[limit.value].param("w"))
		c.reset, c.form = parseReset(cmp.Or(itemAt(resetsAfter, i).value, itemAt(resets, i).value, window), now)
		if used := c.limit - c.remaining; f.refills && used > 0 {
			c.reset /= time.Duration(used)
		}
		counts = append(counts, c)
	}
	return counts
}

// readIETF reads the RateLimit field. Since draft 8 it has an item for each limit,
// as in `"api";r=5;t=30`. In draft 7 it is `limit=9, remaining=5, reset=30`.
func readIETF(h http.Header) []count {
	policies := byValue(items(h, "Ratelimit-Policy"))
	var counts []count
	add := func(name, left, reset string, policy item) {
		if remaining, ok := parseCount(left); ok {
			delay, _ := parseDelay(cmp.Or(reset, policy.param("w")))
			counts = append(counts, count{name: name, remaining: remaining, reset: delay})
		}
	}
	draft7 := map[string][]item{}
	for _, state := range items(h, "Ratelimit") {
		add(state.value, state.param("r"), state.param("t"), policies[state.value])
		key, value, _ := strings.Cut(state.value, "=")
		draft7[key] = append(draft7[key], item{value: value})
	}
	for i, left := range draft7["remaining"] {
		add("", left.value, itemAt(draft7["reset"], i).value, policies[itemAt(draft7["limit"], i).value])
	}
	return counts
}
