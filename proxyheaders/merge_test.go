package proxyheaders

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var now = time.Unix(1_800_000_000, 0) // 2027-01-15 08:00:00 UTC

// headers reads text such as "A: b | C: d".
func headers(text string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(text, " | ") {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
	return h
}

func x(limit, remaining, reset string) string {
	return "X-RateLimit-Limit: " + limit + " | X-RateLimit-Remaining: " + remaining + " | X-RateLimit-Reset: " + reset
}

func TestWhichQuotaIsShown(t *testing.T) {
	ours, spent, theirs := x("10", "5", "1800000060"), x("10", "0", "1800000060"), x("100", "2", "1800000030")
	const ietf = `RateLimit-Policy: "api";q=10;w=60 | RateLimit: "api";r=5;t=60`
	const added = `RateLimit-Policy: "(upstream)";q=100 | RateLimit: "(upstream)";r=2;t=30`
	const openAI = "X-RateLimit-Limit-Requests: 100 | X-RateLimit-Remaining-Requests: 2 | X-RateLimit-Reset-Requests: 49m"
	for name, c := range map[string]struct {
		status             int
		ours, theirs, want string
	}{
		"none upstream":       {200, ours, "", ours},
		"looser":              {200, ours, x("100", "99", "30"), ours},
		"tighter":             {200, ours, x("100", "2", "30"), theirs},
		"equal, and sooner":   {200, ours, x("100", "5", "30"), ours},
		"equal, and later":    {200, ours, x("100", "5", "90"), x("100", "5", "1800000090")},
		"only what is left":   {200, ours, "X-RateLimit-Remaining: 2.5", "X-RateLimit-Remaining: 2"},
		"only a limit":        {200, ours, "X-RateLimit-Limit: 1", ours},
		"unreadable":          {200, ours, x("many", "NaN", "soon"), ours},
		"unlimited":           {200, ours, x("-1", "-1", "-1"), ours},
		"two lines":           {200, ours, x("7", "6", "1") + " | " + x("100", "2", "30"), theirs},
		"lists":               {200, ours, x("7, 100", "6, 2", "1, 30"), theirs},
		"another spelling":    {200, ours, "X-Rate-Limit-Limit: 100 | X-Rate-Limit-Remaining: 2 | X-Rate-Limit-Reset: 30", theirs},
		"draft 6":             {200, ours, "RateLimit-Limit: 100, 100;w=60 | RateLimit-Remaining: 2 | RateLimit-Reset: 30", theirs},
		"draft 7":             {200, ours, "RateLimit: limit=100, remaining=2, reset=30 | RateLimit-Policy: 100;w=60", theirs},
		"draft 10":            {200, ours, `RateLimit: "d";r=9, "a,;\"";r=2; t=30 | RateLimit-Policy: "a,;\"";q=100`, theirs},
		"a window":            {200, ours, "RateLimit-Limit: 100;w=30 | RateLimit-Remaining: 2;w=30", theirs},
		"Reset-After":         {200, ours, x("100", "2", "99") + " | X-RateLimit-Reset-After: 29.5", theirs},
		"a vendor's own":      {200, ours, openAI, theirs + " | " + openAI},
		"a past reset":        {200, ours, x("100", "2", "1700000000"), x("100", "2", "1700000000")},
		"a quota of bytes":    {200, ours, `RateLimit: "b";r=2 | RateLimit-Policy: "b";q=100;qu="content-bytes"`, ours},
		"IETF, the same name": {200, ietf, `RateLimit: "api";r=2;t=30 | RateLimit-Policy: "api";q=100`, ietf + " | " + added},
		"IETF from the trio":  {200, ietf, x("100", "2", "30"), ietf + " | " + added},
		"both forms":          {200, ours + " | " + ietf, x("100", "2", "30"), theirs + " | " + ietf + " | " + added},
		"none of ours":        {200, "", x("100", "2", "30"), x("100", "2", "30")},

		"refused":                  {429, ours, x("100", "50", "30") + " | Retry-After: 30", x("100", "50", "1800000030") + " | Retry-After: 30"},
		"refused without figures":  {429, ours + " | " + ietf, "Retry-After: 30", "Retry-After: 30"},
		"refused, in IETF":         {429, ietf, x("100", "2", "30"), added},
		"ours is spent for longer": {429, spent, x("100", "0", "30") + " | Retry-After: 30", spent + " | Retry-After: 30"},
		"in milliseconds":          {429, spent, "Retry-After-Ms: 90000", "Retry-After-Ms: 90000"},
		"ours is back sooner":      {429, spent, "Retry-After: Fri, 15 Jan 2027 09:00:00 GMT", "Retry-After: Fri, 15 Jan 2027 09:00:00 GMT"},
	} {
		h, res := headers(c.ours), &http.Response{StatusCode: c.status, Header: headers(c.theirs)}
		merge(h, res, now)
		for field, lines := range res.Header {
			h[field] = append(h[field], lines...)
		}
		assert.Equal(t, headers(c.want), h, name)
	}
}

func TestFormsOfAReset(t *testing.T) {
	shownFor := func(reset string) http.Header {
		h := headers(x("10", "5", "1800000060"))
		merge(h, &http.Response{Header: headers(x("1", "0", reset))}, now)
		return h
	}
	for _, text := range []string{
		"90", "89.2", "1m30s", "89500ms", "1800000090", "1800000089.5", "1800000089001",
		"Fri, 15 Jan 2027 08:01:30 GMT", "2027-01-15T09:01:29.5+01:00",
	} {
		assert.Equal(t, headers(x("1", "0", "1800000090")), shownFor(text), text)
	}
	for _, text := range []string{"", "soon", "-5", "-5s", "NaN", "1e999"} {
		assert.Equal(t, headers("X-RateLimit-Limit: 1 | X-RateLimit-Remaining: 0"), shownFor(text), text)
	}
}

func TestQuotasUnderASuffix(t *testing.T) {
	for left, want := range map[string]string{"2": "2", "500": "99", "junk": "99"} {
		ours := http.Header{"X-Ratelimit-Remaining-Tokens": {"99"}}
		theirs := http.Header{"X-Ratelimit-Remaining-Tokens": {left}, "X-Ratelimit-Remaining-Images": {"1"}}
		mergeSuffixed(ours, theirs, time.Now())
		assert.Equal(t, http.Header{"X-Ratelimit-Remaining-Tokens": {want}}, ours)
		assert.Equal(t, http.Header{"X-Ratelimit-Remaining-Images": {"1"}}, theirs)
	}
}
