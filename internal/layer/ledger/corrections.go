package ledger

import (
	"maps"
	"strconv"
	"sync"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// The store forgets a period when it ends. So it cannot take a refund that comes later, nor usage
// from an outage that has lasted until then. Those are rows of their own, which a reader adds to the period's.

const maxCorrections = 100_000

type corrections struct {
	mu      sync.Mutex
	open    map[string]*ledgerrow.Period // by the name of the period's own row
	closed  []protocol.Row               // have names of their own, so they can be sent again
	numbers int64
}

// Correct adds units, which may be negative, to the period of a calendar limit that holds the given Unix millisecond.
func (l *Layer) Correct(key *protocol.Key, policy *call.Policy, limit *protocol.Limit, at, units int64) {
	if key.Role != protocol.Enforced {
		return
	}
	p := l.periodOf(key, policy.Plan(), limit, at)
	name, c := p.Row(l.Months).Name, &l.corrections
	defer l.writeSoon()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.open[name] != nil:
	case len(c.open)+len(c.closed) >= maxCorrections:
		l.pending.dropped.Add(1)
		return
	case c.open == nil:
		c.open = map[string]*ledgerrow.Period{name: &p}
	default:
		c.open[name] = &p
	}
	c.open[name].Used += units
}

func (c *corrections) len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.open) + len(c.closed)
}

// correctionRows returns those that are yet to be written. Only the writer calls it, and then [corrections.clear].
func (l *Layer) correctionRows() []protocol.Row {
	c := &l.corrections
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := range maps.Values(c.open) {
		c.numbers++
		p.Amender = l.instance + strconv.FormatInt(c.numbers, 36)
		c.closed = append(c.closed, p.Row(l.Months))
	}
	c.open = nil
	return c.closed
}

func (c *corrections) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = nil
}
