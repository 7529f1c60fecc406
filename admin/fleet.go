package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/board"
)

// longestSurvey keeps a store that hangs from holding up the news that it does.
const longestSurvey = 2 * time.Second

// A fleet is what all instances have seen, as of one request to the handler.
type fleet struct {
	now       time.Time
	instances []peer // this one first
	gaps      []gap

	// This instance's own.
	traffic  *traffic
	refusals *refusalLog

	// From the summaries of the others.
	otherRules    map[string]*ruleNews
	otherRecents  map[string]recent          // by the name of each record
	otherRefusals map[string][]loggedRefusal // by the digest of each caller
}

// ruleNews is what other instances have seen of one rule.
type ruleNews struct {
	series
	routes, kinds map[string]bool
}

// A peer is one instance.
type peer struct {
	identity
	This     bool  `json:"this,omitempty"`
	ActiveAt int64 `json:"active_at,omitempty"`
	SilentAt int64 `json:"silent_at,omitempty"` // its last summary, if it was busy and has sent none since

	ledger backlog
}

func (p *peer) String() string { return fmt.Sprintf("%s (process %d)", p.Host, p.PID) }

// A gap is a reason why the fleet's view may lack something.
type gap struct {
	in   part // "" for all of them
	text string
}

// survey reads the summaries of the other instances. It never fails: what it cannot read is a gap.
func (h *handler) survey(ctx context.Context) *fleet {
	f := &fleet{
		traffic: &h.traffic, refusals: &h.refusals,
		instances:  []peer{{identity: thisProcess(), This: true, ActiveAt: h.traffic.activeAt.Load(), ledger: h.backlog()}},
		otherRules: map[string]*ruleNews{}, otherRecents: map[string]recent{}, otherRefusals: map[string][]loggedRefusal{},
	}
	notes, err := h.readNotes(ctx)
	f.now = time.Now()
	if err != nil {
		f.addGap("", "What other instances have seen cannot be read from the store.")
	}
	if len(notes) >= board.MaxInstances-1 {
		f.addGap("", "The store has room for the summaries of only %d instances.", board.MaxInstances)
	}
	for _, note := range notes {
		f.addNote(note)
	}
	slices.SortFunc(f.instances[1:], func(a, b peer) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID)) })
	return f
}

func (h *handler) readNotes(ctx context.Context) ([]board.Note, error) {
	if !h.limiter.Board().Shared {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, longestSurvey)
	defer cancel()
	return h.limiter.Board().Others(ctx)
}

// surveyAndProbe also tries each of the store's servers, since an instance without requests would not notice a failure.
func (h *handler) surveyAndProbe(ctx context.Context) (*fleet, []node) {
	probed := make(chan []node, 1)
	go func() { probed <- h.probe(ctx) }()
	f, nodes := h.survey(ctx), <-probed
	if slices.ContainsFunc(nodes, node.isDown) {
		f.addGap("", "A server of the store is out of order, so each instance decides by itself for the callers kept there.")
	}
	return f, nodes
}

func (f *fleet) addGap(in part, format string, args ...any) {
	f.gaps = append(f.gaps, gap{in, fmt.Sprintf(format, args...)})
}

const maxGapsShown = 5

// gapsIn says why those parts may lack something.
func (f *fleet) gapsIn(parts ...part) (texts []string) {
	for _, g := range f.gaps {
		if g.in == "" || slices.Contains(parts, g.in) {
			texts = append(texts, g.text)
		}
	}
	slices.Sort(texts)
	texts = slices.Compact(texts)
	if more := len(texts) - maxGapsShown; more > 0 {
		texts = append(texts[:maxGapsShown], fmt.Sprintf("There are %d more such reasons.", more))
	}
	return texts
}

func (f *fleet) newsOf(rule string) *ruleNews {
	if f.otherRules[rule] == nil {
		f.otherRules[rule] = &ruleNews{routes: map[string]bool{}, kinds: map[string]bool{}}
	}
	return f.otherRules[rule]
}

// seen returns the routes and the kinds of key that the rule has counted, in order.
func (f *fleet) seen(rule string) (routes, kinds []string) {
	union := func(own []string, others map[string]bool) []string {
		return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(own, maps.Keys(others)))))
	}
	routes, kinds = f.traffic.of(rule).seen()
	if news := f.otherRules[rule]; news != nil {
		return union(routes, news.routes), union(kinds, news.kinds)
	}
	return routes, kinds
}

func (f *fleet) series(rule string) series {
	sum, others := f.traffic.of(rule).series(f.now), f.newsOf(rule)
	for i := range chartSteps {
		sum.Admitted[i] += others.Admitted[i]
		sum.Refused[i] += others.Refused[i]
		sum.ShadowRefused[i] += others.ShadowRefused[i]
	}
	return sum
}

// recent returns the counts of the last minutes under the rules, by the name of each record.
func (f *fleet) recent(rules ruleSet) map[string]recent {
	all := f.traffic.recent(rules)
	for name, counts := range f.otherRecents {
		if _, rule, _ := splitName(name); rules[rule] != nil {
			all[name] = counts.plus(all[name])
		}
	}
	for name, counts := range all {
		counts.Units = max(counts.Units, 0) // A refund may be for a charge from before these minutes.
		all[name] = counts
	}
	return all
}

// refusalsOf returns the refusals of key's requests, the latest first.
func (f *fleet) refusalsOf(key ratelimit.Key) (found []loggedRefusal) {
	all := append(f.refusals.of(key), f.otherRefusals[digestOf(key)]...)
	slices.SortStableFunc(all, func(a, b loggedRefusal) int { return b.at.Compare(a.at) })
	for _, entry := range all {
		isLike := func(later loggedRefusal) bool {
			return later.name == entry.name && magnitude(later.cost) == magnitude(entry.cost)
		}
		if len(found) < 2*refusalsPerSet && !slices.ContainsFunc(found, isLike) {
			found = append(found, entry)
		}
	}
	return found
}
