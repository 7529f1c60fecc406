package batch

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A listeningClock measures the time in which this process could have heard a
// reply. A reply that has arrived is not heard while its goroutine waits for a
// CPU, or while the whole process is paused, so that time says nothing about a node.
//
// The clock moves in ticks, and only while somebody uses it. A tick counts in
// full if its timer was punctual and no other goroutine was waiting to run.
// Any other tick counts for a little, however long it took. So the clock crawls
// under load but never stops, and a dead node is found out even then.
type listeningClock struct {
	listened     atomic.Int64
	lastOverload atomic.Pointer[time.Time]
	busyTicks    int // in a row; only the ticks touch it

	users   atomic.Int64
	timeout atomic.Int64 // of the latest user
	ticking atomic.Bool
	heard   atomic.Bool // an inline call has been answered during this tick
}

const (
	ticksPerTimeout = 20
	minTick         = time.Millisecond
	maxTick         = 10 * time.Millisecond

	// Each busy tick waits its turn behind the goroutines that can run. A timeout is
	// 100 of them, or at least 16 that take 2 s in all. Either is enough for the
	// runtime to get through 10,000 ready sockets, and a long pause is only one.
	mostBusyTicks   = 100
	fewestBusyTicks = 16
	busySpell       = 2 * time.Second

	// So many busy ticks in a row are an overload, which is remembered for a while.
	overloadTicks  = 10
	overloadMemory = 5 * time.Second

	maxTimerDelay = 2 * time.Millisecond // an idle runtime sleeps in whole milliseconds
	maxYieldDelay = 250 * time.Microsecond
	yields        = 4
)

func tickFor(timeout time.Duration) time.Duration {
	return min(max(timeout/ticksPerTimeout, minTick), maxTick)
}

// now returns the time listened so far. It may lag by a tick.
func (c *listeningClock) now() time.Duration { return time.Duration(c.listened.Load()) }

// overloaded reports whether the process has just had more work than CPU.
func (c *listeningClock) overloaded() bool {
	last := c.lastOverload.Load()
	return last != nil && time.Since(*last) < overloadMemory
}

// use keeps the clock running until done, finely enough to measure timeout.
func (c *listeningClock) use(timeout time.Duration) {
	if c.timeout.Load() != int64(timeout) {
		c.timeout.Store(int64(timeout))
	}
	c.users.Add(1)
	c.keepTicking()
}

// noteAnswer says that an inline call has been answered. Calls go inline only while they
// are quick, so the process is listening, and this tick is spared the test for that.
func (c *listeningClock) noteAnswer() {
	if !c.heard.Load() {
		c.heard.Store(true)
	}
}

func (c *listeningClock) done() { c.users.Add(-1) }

// keepTicking starts a tick, if the clock is in use and none is under way.
func (c *listeningClock) keepTicking() {
	if c.ticking.Load() || c.users.Load() == 0 || c.ticking.Swap(true) {
		return
	}
	timeout := time.Duration(c.timeout.Load())
	start, tick := time.Now(), tickFor(timeout)
	time.AfterFunc(tick, func() {
		if elapsed := time.Since(start); elapsed-tick <= maxTimerDelay && (c.heard.Swap(false) || nobodyWaitsToRun()) {
			c.listened.Add(int64(elapsed))
			c.busyTicks = 0
		} else {
			runtime.Gosched()
			c.listened.Add(int64(busyCredit(time.Since(start), timeout)))
			c.busyTicks++
			if c.busyTicks >= overloadTicks {
				c.lastOverload.Store(new(time.Now()))
			}
		}

		c.ticking.Store(false)
		c.keepTicking()
	})
}

// busyCredit returns what a busy tick counts for.
func busyCredit(took, timeout time.Duration) time.Duration {
	share := time.Duration(float64(timeout) * float64(took) / float64(busySpell))
	return min(max(share, timeout/mostBusyTicks), timeout/fewestBusyTicks, took)
}

// nobodyWaitsToRun offers the CPU to other goroutines, and sees if they take
// it. A punctual timer alone proves little, as the runtime lets it jump the queue.
func nobodyWaitsToRun() bool {
	start := time.Now()
	for range yields {
		runtime.Gosched()
		if time.Since(start) > maxYieldDelay {
			return false
		}
	}
	return true
}
