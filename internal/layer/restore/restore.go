// Package restore notices when the store has lost data, and puts back what lasts: the usage of calendar
// limits, grants, penalties and boosts.
//
// It remembers the last copy of each record that has any of those (memory.go), and compares each answer with it.
// An instance of an older release leaves no trace of a reset or a refund, so a record that lacks something is not
// enough. There has to be evidence against the store as well (evidence.go). Then the record is restored before
// its request is answered, and all the others in the background (sweep.go). While the limiter is in use, it also
// looks for a loss every few seconds (watch.go), and learns of what operators have done elsewhere (changes.go).
package restore

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Config is what a [Layer] needs. All of it has to be set.
type Config struct {
	Next   call.Layer
	Ask    call.AskFunc
	Nodes  func() []protocol.Key // as in [protocol.Description]
	NodeOf func(protocol.Key) string
	Health func(*protocol.Key) call.Health

	// OnLoss hears of each loss once. The error says how it has shown.
	OnLoss func(error)
	// OnRestored hears of each record that has been put back, or has turned out to lack nothing. The policy may be nil.
	OnRestored func(*protocol.Key, *call.Policy, *protocol.Copy)
}

// A Layer keeps what lasts in the store.
type Layer struct {
	Config

	memory   memory
	evidence evidence
	sweeper  sweeper
	watch    watch
}

// New returns a layer that remembers nothing.
func New(c Config) *Layer {
	l := &Layer{Config: c}
	l.evidence.instance = rand.Text()
	return l
}

// Do implements [call.Layer].
func (l *Layer) Do(ctx context.Context, c *call.Call) error {
	isChange := c.IsOperators() && c.Op != protocol.Pause
	if !isChange && !c.Decides() && c.Op != protocol.Probe { // A probe is the first write after an outage, and would hide a rollback from the rest.
		return l.Next.Do(ctx, c)
	}
	if isChange || !l.memory.isEmpty() && c.Op != protocol.Probe {
		l.keepWatch()
	}
	if isChange { // It has to be made to the whole record, and not to what a loss has left.
		_ = l.refresh(ctx, l.memory.find(&c.Members[0].Key)) // If the store is failing, so will the change.
	}

	// Only an answer to a call that is sent after a copy has arrived must have all that is in the copy.
	var known [protocol.MaxMembers]*entry
	for i, m := range c.Members {
		known[i] = l.memory.find(&m.Key)
	}
	if err := l.Next.Do(ctx, c); err != nil {
		return err
	}
	if isChange {
		l.announce(ctx, c.Members[0])
	}
	for i, m := range c.Members {
		if known[i] != nil || m.Copy.Lasts {
			return l.review(ctx, c, known[:])
		}
	}
	return nil
}

// review learns from the answer to c. If that was given by records which have lost data, it restores them and corrects it.
func (l *Layer) review(ctx context.Context, c *call.Call, known []*entry) error {
	if c.Op != protocol.Probe {
		defer l.keepWatch()
	}
	var restored, absorbed [protocol.MaxMembers]bool
	for i, m := range c.Members {
		lost, err := l.compare(&m.Key, m.Policy, known[i], m.Copy)
		if lost {
			// The charge has been taken, so the work goes on if the caller leaves.
			absorbed[i], err = l.restore(context.WithoutCancel(ctx), c.Op, m, known[i])
			restored[i] = true
		}
		if err != nil {
			return leaveInDoubt(ctx, c, err)
		}
	}
	if restored != [protocol.MaxMembers]bool{} && (c.Op == protocol.Take || c.Op == protocol.Peek) {
		return l.decideAgain(context.WithoutCancel(ctx), c, absorbed[:])
	}
	return nil
}

// compare reports whether a record has lost some of what is known of it, which may be nil. If not, it is remembered as it now is.
func (l *Layer) compare(key *protocol.Key, policy *call.Policy, known *entry, answer *protocol.Copy) (lost bool, err error) {
	if known != nil {
		if gap := algo.GapBetween(known.record, answer); gap != algo.NoGap {
			if lost, err := l.isLoss(known, gap); lost || err != nil {
				return lost, err
			}
			l.memory.forget(known)
		}
	}
	l.memory.learn(key, policy, known, answer)
	return false, nil
}

// restore puts back m's record, and updates its result. It reports whether m's charge has left no trace, as
// it has in a record that was raised to the known usage. In one that was made anew, the known usage is added.
func (l *Layer) restore(ctx context.Context, op protocol.Op, m *call.Member, known *entry) (absorbed bool, err error) {
	// The copy has to follow what m has done to the record. A Take is left out, as it is about to be decided again.
	charge := protocol.Request{Limits: m.Policy.Limits}
	_, charge.Refund = m.Amounts(op)
	if charge.Refund > 0 {
		charge.Receipt = m.Replaces.Receipt
	}
	if op == protocol.Charge && algo.IDOf(m.Copy) == algo.IDOf(known.record) {
		charge.Cost = m.Receipt.Cost
	}
	data, forgotten := algo.Amended(known.record, charge)

	res, err := l.Ask(ctx, protocol.Request{
		Op: protocol.Restore, Key: m.Key, Known: data, Limits: m.Policy.Limits, Cost: m.Cost, Detail: protocol.Exact,
	})
	if err != nil {
		return false, err
	}
	l.memory.learn(&m.Key, m.Policy, known, res.Copy)
	l.OnRestored(&m.Key, known.policy, res.Copy)

	res.Receipt, res.Penalized, res.Forgotten = m.Receipt, m.Penalized, m.Forgotten && forgotten
	res.Receipt.Record = algo.IDOf(res.Copy)
	conflict := m.Conflict
	m.SetAnswer(protocol.Restore, &res)
	m.Conflict = conflict

	i := algo.LongestCalendar(m.Policy.Limits)
	return i >= 0 && m.Usage[i].Used > 0 && m.Usage[i].Used == algo.Used(known.record, &m.Policy.Limits[i]), nil
}

// decideAgain repeats c, in place of the charges that it has taken.
func (l *Layer) decideAgain(ctx context.Context, c *call.Call, absorbed []bool) error {
	again := make([]*call.Member, len(c.Members))
	for i, m := range c.Members {
		again[i] = &call.Member{Key: m.Key, Policy: m.Policy, Cost: m.Cost, Patience: m.Patience, NoStrike: !m.MayStrike() || m.Penalized}
		if m.Charged() && !absorbed[i] {
			again[i].Replaces = m
		}
		if m.Permit != nil && !m.Permit.Granted {
			again[i].Permit = m.Permit
		}
	}
	if err := call.Do(ctx, l.Next, c.Op, c.LastFailure, again...); err != nil {
		return leaveInDoubt(ctx, c, err)
	}
	for i, m := range c.Members {
		again[i].Penalized, again[i].Forgotten = again[i].Penalized || m.Penalized, m.Forgotten
		m.Result = again[i].Result
		l.memory.learn(&m.Key, m.Policy, nil, m.Copy)
		l.OnRestored(&m.Key, m.Policy, m.Copy) // A refusal has given back the charge that the restored record had.
	}
	return nil
}

// leaveInDoubt follows an answer that may be wrong, and cannot be corrected now. The record is restored later.
// Meanwhile, an admission is left to the outage mode, which knows whether the caller had room.
func leaveInDoubt(ctx context.Context, c *call.Call, cause error) error {
	if c.Op != protocol.Take && c.Op != protocol.Peek {
		return nil
	}
	// The cause is not wrapped, since it may say that nothing was applied. The call itself has been.
	return c.Fail(ctx, fault.Lost(fmt.Errorf("the store seems to have lost the record, and did not take it back: %s", cause.Error())))
}

// refresh reads a known record, which may be nil, and restores it if it is lost.
func (l *Layer) refresh(ctx context.Context, known *entry) error {
	if known == nil {
		return nil
	}
	res, err := l.Ask(ctx, protocol.Request{Op: protocol.Peek, Key: known.key, Cost: 1, Detail: protocol.Summary})
	if err != nil {
		return err
	}
	lost, err := l.compare(&known.key, nil, known, res.Copy)
	if lost {
		return l.putBack(ctx, known)
	}
	return err
}

func (l *Layer) putBack(ctx context.Context, known *entry) error {
	res, err := l.Ask(ctx, protocol.Request{Op: protocol.Restore, Key: known.key, Known: known.record.Data, Detail: protocol.Summary})
	if err == nil {
		l.memory.learn(&known.key, nil, known, res.Copy)
		l.OnRestored(&known.key, known.policy, res.Copy)
	}
	return err
}
