package breaker

import (
	"context"
	"errors"
	"time"

	"github.com/ratelimit/ratelimit/internal/call"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

const (
	probeEvery = 250 * time.Millisecond

	// Probing stops after this many probes with no request for the node, so
	// that a limiter that is out of use leaves nothing running.
	idleProbes = 240
)

// probe writes to the node of key, and changes nothing.
func (l *Layer) probe(key protocol.Key) error {
	m := &call.Member{Key: key, Policy: new(call.Policy)}
	return l.Next.Do(context.Background(), &call.Call{Op: protocol.Probe, Members: []*call.Member{m}, Unreported: true})
}

// probeSoon probes a failing node in the background until it works, so that no request has to find out.
func (l *Layer) probeSoon(n *node, key protocol.Key) {
	time.AfterFunc(probeEvery, func() {
		if l.healthOf(n).Failing { // A request's write may have cleared the failures meanwhile.
			sent := time.Now()
			switch err := l.probe(key); {
			case fault.Outage(err):
				l.failed(key, sent, err, 1)
			case !errors.Is(err, fault.ErrBusy):
				l.recover(n)
			}
		}

		wanted := n.idle.Add(1) < idleProbes || l.Awaited()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.probing = n.failures > 0 && wanted
		if n.probing {
			l.probeSoon(n, key)
		} else {
			n.open = false // The next request finds out, and one failure opens the breaker again.
		}
	})
}

// abandoned follows up a call whose caller left before the answer. If every
// caller does, as under a deadline below the timeout, no call would ever fail.
// So a probe waits in their place, and its fate counts for each of them.
func (l *Layer) abandoned(key protocol.Key) {
	n := l.node(&key)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.abandoned++
	if n.abandoned > 1 {
		return
	}
	go func() {
		sent := time.Now()
		err := l.probe(key)
		n.mu.Lock()
		calls := n.abandoned
		n.abandoned = 0
		n.mu.Unlock()
		if fault.Outage(err) {
			l.failed(key, sent, err, calls)
		}
	}()
}
