package auth

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// The wait is bounded because net/http does not notice a client that leaves with its body unread.
const (
	maxWait        = 5 * time.Second
	maxQueueLength = 10_000  // waiting, for one address
	maxInAllQueues = 100_000 // waiting, in all
)

// queues has a queue for each address that has a credential being checked.
type queues struct {
	permits int // in each

	mu        sync.Mutex
	byAddress map[string]*queue
	waiting   int
}

type queue struct {
	address string
	permits chan struct{}
	members int // those that hold a permit, and those that wait
}

// A permit is one of a queue's, until it is released. A nil permit is never held.
type permit struct {
	queues   *queues
	queue    *queue
	with     *permit // of another queue, to be released with this one; may be nil
	released atomic.Bool
}

// wait returns a permit for address, or errCrowded, or the context's error.
func (qs *queues) wait(ctx context.Context, address string) (*permit, error) {
	q := qs.join(address)
	if q == nil {
		return nil, errCrowded
	}
	select {
	case q.permits <- struct{}{}:
		return &permit{queues: qs, queue: q}, nil
	default:
	}

	err := errCrowded
	select {
	case q.permits <- struct{}{}:
		return &permit{queues: qs, queue: q}, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(maxWait):
	}
	qs.leave(q)
	return nil, err
}

// join returns nil if there is no room to wait.
func (qs *queues) join(address string) *queue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byAddress[address]
	if q == nil {
		if qs.byAddress == nil {
			qs.byAddress = make(map[string]*queue)
		}
		q = &queue{address: address, permits: make(chan struct{}, qs.permits)}
		qs.byAddress[address] = q
	}
	if waiting := q.members - qs.permits; waiting >= 0 {
		if waiting >= maxQueueLength || qs.waiting >= maxInAllQueues {
			return nil
		}
		qs.waiting++
	}
	q.members++
	return q
}

func (qs *queues) leave(q *queue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q.members > qs.permits {
		qs.waiting--
	}
	q.members--
	if q.members == 0 {
		delete(qs.byAddress, q.address)
	}
}

func (p *permit) held() bool { return p != nil && !p.released.Load() }

func (p *permit) release() {
	if p != nil && !p.released.Swap(true) {
		<-p.queue.permits
		p.queues.leave(p.queue)
		p.with.release()
	}
}
