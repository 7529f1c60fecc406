package admin

import (
	"cmp"
	"context"
	"regexp"

	"github.com/ratelimit/ratelimit/internal/parallel"
)

// A node is one server of the store.
type node struct {
	Name      string `json:"name"`
	DownSince int64  `json:"down_since,omitempty"`
	Error     string `json:"error,omitempty"`   // why it has just failed a probe, which comes before an outage starts
	Refuses   string `json:"refuses,omitempty"` // why it takes no writes, if it has answered and said so
}

func (n node) isDown() bool { return n.DownSince != 0 || n.Error != "" }

func (h *handler) probe(ctx context.Context) []node {
	ctx, cancel := context.WithTimeout(ctx, longestSurvey)
	defer cancel()
	probed := h.limiter.ProbeNodes(ctx)
	nodes := make([]node, len(probed))
	parallel.Times(len(probed), maxParallel, func(i int) {
		n := probed[i]
		nodes[i] = node{Name: n.Name, DownSince: unix(n.DownSince)}
		if n.Err == nil {
			return
		}
		if !n.DownSince.IsZero() { // The limiter has not asked the node, and knows only that it is down.
			n.Err = cmp.Or(h.limiter.Board().Probe(ctx, n.Name), n.Err)
		}
		nodes[i].Error, nodes[i].Refuses = n.Err.Error(), whyRefusing(n.Err)
	})
	return nodes
}

// serverRefusals has what Redis, Memcached, PostgreSQL and MySQL say. Their drivers share no type of error.
var serverRefusals = []struct {
	says  *regexp.Regexp
	means string
}{
	{regexp.MustCompile(`\bOOM |out of memory|No space left|is full`), "is full"},
	{regexp.MustCompile(`\bREADONLY |read-only`), "is read-only"},
	{regexp.MustCompile(`\bMISCONF `), "cannot save to its disk"},
	{regexp.MustCompile(`\b(NOAUTH|WRONGPASS|NOPERM) |authentication failed|Access denied`), "rejects the login"},
}

// whyRefusing ends a sentence about the server, or is "" if err is not its answer.
func whyRefusing(err error) string {
	for _, r := range serverRefusals {
		if r.says.MatchString(err.Error()) {
			return r.means
		}
	}
	return ""
}
