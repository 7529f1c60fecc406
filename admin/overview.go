package admin

import "context"

type overview struct {
	User      string        `json:"user"`
	Now       int64         `json:"now"`
	Step      int           `json:"step"` // seconds for each count in a series
	Rules     []ruleChart   `json:"rules"`
	Instances []peer        `json:"instances"`
	Gaps      []string      `json:"gaps,omitempty"` // why the charts and the instances may be incomplete
	Nodes     []node        `json:"nodes"`
	Index     *indexHealth  `json:"index,omitempty"`
	Ledger    *ledgerHealth `json:"ledger,omitempty"`
}

type ruleChart struct {
	Rule string `json:"rule"`
	series
}

// overview works in an outage too, with what this instance knows by itself.
func (h *handler) overview(ctx context.Context, r request) (any, error) {
	probed := make(chan *ledgerHealth, 1)
	go func() { probed <- h.probeLedger(ctx) }()
	f, nodes := h.surveyAndProbe(ctx)

	o := overview{
		User: r.user, Now: f.now.Unix(), Step: chartStepSeconds, Rules: []ruleChart{},
		Instances: f.instances, Gaps: f.gapsIn(partCharts), Nodes: nodes, Ledger: <-probed,
	}
	for _, rule := range h.limiter.Rules() {
		o.Rules = append(o.Rules, ruleChart{rule.Name(), f.series(rule.Name())})
	}
	if o.Ledger != nil {
		o.Ledger.backlog = f.backlog()
	}
	if h.indexer != nil {
		o.Index = h.indexer.health()
	}
	return o, nil
}
