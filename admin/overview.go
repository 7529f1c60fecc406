package admin

import (
	"context"
	"time"
)

// longestProbe keeps a store that hangs from holding up the news that it does.
const longestProbe = 2 * time.Second

type overview struct {
	User  string       `json:"user"`
	Now   int64        `json:"now"`
	Step  int          `json:"step"` // seconds for each count in a series
	Rules []ruleChart  `json:"rules"`
	Nodes []node       `json:"nodes"`
	Index *indexHealth `json:"index,omitempty"`
}

type ruleChart struct {
	Rule string `json:"rule"`
	series
}

type node struct {
	Name      string `json:"name"`
	DownSince int64  `json:"down_since,omitempty"`
	Error     string `json:"error,omitempty"` // why it has just failed a probe, which comes before an outage starts
}

// overview shows what this instance knows by itself, and so works in an outage.
// It probes the store, since an instance without requests would not notice a failure.
func (h *handler) overview(ctx context.Context, r request) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, longestProbe)
	defer cancel()
	nodes := h.limiter.ProbeNodes(ctx)

	now := time.Now()
	o := overview{User: r.user, Now: now.Unix(), Step: chartStepSeconds, Rules: []ruleChart{}}
	for _, rule := range h.limiter.Rules() {
		o.Rules = append(o.Rules, ruleChart{rule.Name(), h.traffic.of(rule.Name()).series(now)})
	}
	for _, n := range nodes {
		shown := node{Name: n.Name, DownSince: unix(n.DownSince)}
		if n.Err != nil {
			shown.Error = n.Err.Error()
		}
		o.Nodes = append(o.Nodes, shown)
	}
	if h.indexer != nil {
		o.Index = h.indexer.health()
	}
	return o, nil
}
