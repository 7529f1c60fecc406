package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/parallel"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// There are five kinds of evidence that the store has lost data:
//
//   - A record is as it was before a write that the store had confirmed.
//   - So is a witness, or it is gone. A witness is a record on each node that only this instance writes.
//   - A record is gone, and its node has evicted keys since it was seen.
//   - A record lacks something, and a node has restarted since it was seen. Its snapshot may be newer than the witness.
//   - Another instance has restored a record since it was seen. That is evidence for the one record.

const (
	witnessLife = maxAge + protocol.Day
	nodeWorkers = 32

	// Counting evictions may need a connection of its own.
	countTimeout = 2 * time.Second
)

var (
	witnessLease = []protocol.Limit{{Algorithm: protocol.InFlight, Count: 1, Window: witnessLife}}

	errEvicted = errors.New("has evicted records")
)

type evidence struct {
	instance string // names its witnesses

	mu        sync.Mutex
	lostAt    time.Time // when a loss was last found. What was seen before that is restored.
	evictedAt time.Time // the same for evictions
	restart   restart   // the latest that was found
	next      *check    // is yet to start, and is shared by all who wait for one
	checking  bool

	witnesses []*witness // belong to the check that is running
}

type restart struct {
	at   time.Time
	node string
}

type witness struct {
	key       protocol.Key
	written   *protocol.Copy // nil until the store has answered
	evictions int64          // as last counted, or -1
	run       uint32         // of the node, at that count

	// These are as the latest check has found. A blind witness, such as a new one, cannot tell whether there was a loss.
	isBlind, lost, evicted, restarted bool
	err                               error
}

// A check is one look at every witness.
type check struct {
	rolledBack      *entry // of a record that has gone back in time, if there is one
	countsEvictions bool

	done   chan struct{}
	failed map[string]error // by node; is set before done is closed
}

func (ev *evidence) times() (lostAt, evictedAt, restartedAt time.Time) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	return ev.lostAt, ev.evictedAt, ev.restart.at
}

// blameRestart returns the loss, if a restart explains a gap in a record that was seen at that time, and nobody has said so yet.
func (ev *evidence) blameRestart(seen time.Time) error {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	if seen.After(ev.restart.at) || !seen.After(ev.lostAt) {
		return nil
	}
	ev.lostAt = ev.restart.at
	return fmt.Errorf("%s has restarted from an earlier state", ev.restart.node)
}

func (ev *evidence) isEvicting() bool {
	_, evictedAt, _ := ev.times()
	return time.Since(evictedAt) < 3*lookEvery
}

// isLoss reports whether a gap in a record is the store's doing.
func (l *Layer) isLoss(known *entry, gap algo.Gap) (bool, error) {
	if l.isExplained(known, gap) {
		return true, nil
	}
	c := l.checkSoon(func(c *check) {
		c.countsEvictions = c.countsEvictions || gap != algo.RolledBack
		if gap == algo.RolledBack {
			c.rolledBack = known
		}
	})
	<-c.done
	if l.isExplained(known, gap) {
		return true, nil
	}
	return false, c.failed[l.NodeOf(known.key)]
}

// isExplained goes by the evidence so far. Evictions and restarts are a loss only once they have cost a record, so it reports those.
func (l *Layer) isExplained(known *entry, gap algo.Gap) bool {
	if loss := l.evidence.blameRestart(known.seen); loss != nil {
		l.sweepSoon(loss)
	}
	lostAt, evictedAt, _ := l.evidence.times()
	if gap == algo.Restored || !known.seen.After(lostAt) {
		return true
	}
	isEvicted := gap == algo.Vanished && !known.seen.After(evictedAt)
	if isEvicted {
		l.sweepSoon(fmt.Errorf("%s %w", l.NodeOf(known.key), errEvicted))
	}
	return isEvicted
}

// checkSoon returns a check that starts from now on. The function, which may be nil, adds to what it is asked.
func (l *Layer) checkSoon(ask func(*check)) *check {
	ev := &l.evidence
	ev.mu.Lock()
	defer ev.mu.Unlock()
	if ev.next == nil {
		ev.next = &check{done: make(chan struct{})}
	}
	if ask != nil {
		ask(ev.next)
	}
	if !ev.checking {
		ev.checking = true
		go l.runChecks()
	}
	return ev.next
}

func (l *Layer) runChecks() {
	ev := &l.evidence
	for {
		ev.mu.Lock()
		c := ev.next
		ev.next, ev.checking = nil, c != nil
		ev.mu.Unlock()
		if c == nil {
			return
		}
		l.run(c)
		close(c.done)
	}
}

func (l *Layer) run(c *check) {
	ev := &l.evidence
	parallel.Each(ev.witnesses, nodeWorkers, func(w *witness) { l.visit(w, c) })
	for range 2 { // A Cluster's client knows its nodes only after a first call.
		parallel.Each(l.addWitnesses(), nodeWorkers, func(w *witness) { l.visit(w, c) })
	}

	ev.mu.Lock()
	defer ev.mu.Unlock()
	var loss error
	now := time.Now()
	if c.rolledBack != nil && c.rolledBack.seen.After(ev.lostAt) {
		ev.lostAt, loss = now, fmt.Errorf("%s has gone back to an earlier state", l.NodeOf(c.rolledBack.key))
	}
	c.failed = map[string]error{}
	for _, w := range ev.witnesses {
		if w.lost || w.isBlind {
			ev.lostAt = now
		}
		if w.restarted {
			ev.restart = restart{now, l.NodeOf(w.key)}
		}
		switch node := l.NodeOf(w.key); {
		case w.err != nil:
			c.failed[node] = w.err
		case w.evicted && w.lost:
			ev.evictedAt, loss = now, cmp.Or(loss, fmt.Errorf("%s %w", node, errEvicted))
		case w.evicted:
			ev.evictedAt = now
			defer l.sweepAfterRest()
		case w.lost:
			loss = fmt.Errorf("%s has been emptied, or has gone back to an earlier state", node)
		}
	}
	if loss != nil || slices.ContainsFunc(ev.witnesses, func(w *witness) bool { return w.isBlind || w.restarted }) {
		l.sweepSoon(loss)
	}
}

// addWitnesses gives a witness to each node that has none, and returns those.
func (l *Layer) addWitnesses() []*witness {
	ev := &l.evidence
	before := len(ev.witnesses)
	for _, onNode := range l.Nodes() {
		node := l.NodeOf(onNode)
		if slices.ContainsFunc(ev.witnesses, func(w *witness) bool { return l.NodeOf(w.key) == node }) {
			continue
		}
		if key, found := protocol.KeyOnNode(protocol.Key{Rule: "instance", Role: protocol.Witness, ID: ev.instance}, node, l.NodeOf); found {
			ev.witnesses = append(ev.witnesses, &witness{key: key, evictions: -1})
		}
	}
	return ev.witnesses[before:]
}

// visit writes a witness, and so finds out whether the last write is still there.
func (l *Layer) visit(w *witness, c *check) {
	w.isBlind, w.lost, w.evicted, w.restarted = false, false, false, false
	var res protocol.Result
	res, w.err = l.Ask(context.Background(), protocol.Request{
		Op: protocol.Renew, Key: w.key, Limits: witnessLease, Leases: []uint64{1}, Detail: protocol.Summary,
	})
	if w.err != nil {
		return
	}
	last, now := w.written, res.Copy
	w.written = now
	if last == nil || now.Wall-last.Wall >= maxAge.Milliseconds() {
		w.isBlind = true
	} else {
		w.lost = now.Found < last.Written || algo.IDOf(now) != algo.IDOf(last)
		w.isBlind = now.Found > last.Written // by a write that got no answer, and may have come after a loss
	}
	if !w.lost && !c.countsEvictions && w.evictions >= 0 {
		return
	}

	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	if res, err := l.Ask(ctx, protocol.Request{Op: protocol.CountEvictions, Key: w.key}); err == nil {
		w.restarted, w.run = w.evictions >= 0 && res.Run != w.run, res.Run
		w.evicted, w.evictions = w.evictions >= 0 && res.Evictions > w.evictions, res.Evictions
	} else if !w.lost {
		w.err = err
	}
}
