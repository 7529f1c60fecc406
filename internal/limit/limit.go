// Package limit builds and checks limits, and reads and writes them as text. The
// root package's Limit wraps the one here, and has the documentation for users.
package limit

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

const defaultLease, minLease = 30 * time.Second, 100 * time.Millisecond

// A Limit is a [protocol.Limit] that may have a mistake, which is reported where it is used.
type Limit struct {
	protocol.Limit
	Billing
	mistake string // that a method met, and has no other way to report
}

// Per returns a sliding limit.
func Per(count int, window time.Duration) Limit {
	return Limit{Limit: protocol.Limit{Count: int64(count), Window: window}}
}

// InFlight returns a limit of count requests at once, with the default lease.
func InFlight(count int) Limit {
	return Limit{Limit: protocol.Limit{Algorithm: protocol.InFlight, Count: int64(count), Window: defaultLease}}
}

// Lease returns a limit in flight with another lease.
func (l Limit) Lease(length time.Duration) Limit {
	if l.Algorithm != protocol.InFlight {
		return l.mistaken("only a limit in flight has a lease")
	}
	l.Window = length
	return l
}

// As returns l with another algorithm. The burst is zero unless that is a bucket.
func (l Limit) As(algorithm protocol.Algorithm, burst int) Limit {
	if l.Algorithm == protocol.Calendar {
		return l.mistaken("a calendar limit cannot be a bucket, or a fixed or aligned window")
	}
	if l.Algorithm == protocol.InFlight {
		return l.mistaken("a limit in flight cannot be a bucket, or a fixed or aligned window")
	}
	l.Algorithm, l.Burst = algorithm, int64(burst)
	return l
}

// Check returns the mistake in l, if it has one.
func (l Limit) Check() error {
	if l.mistake != "" {
		return errors.New(l.mistake)
	}
	if err := l.checkBilling(); err != nil && l.Billing != (Billing{}) {
		return err
	}
	s := l.Limit
	if s.Algorithm == protocol.InFlight {
		return l.checkInFlight()
	}
	if err := CheckDuration("window", s.Window); err != nil {
		return err
	}
	switch {
	case s.Count < 0:
		return errors.New("the count is negative")
	case s.Count > protocol.MaxCount:
		return errors.New("the count is above 10^15")
	case s.Algorithm != protocol.Bucket:
		return nil
	case s.Burst < 1:
		return errors.New("the burst is below 1")
	}
	if most := min(protocol.MaxBucket/s.Window.Milliseconds(), protocol.MaxCount); s.Burst > most {
		return fmt.Errorf("the burst is above %d, the most for this window; state the rate over a shorter one", most)
	}
	return nil
}

func (l Limit) checkInFlight() error {
	switch s := l.Limit; {
	case s.Count < 0 || s.Count > protocol.MaxPermits:
		return fmt.Errorf("the count in flight must be from 0 to %d", protocol.MaxPermits)
	case s.Window < minLease:
		return fmt.Errorf("the lease is %v, and must be at least %v", s.Window, minLease)
	}
	return CheckDuration("lease", l.Window)
}

// CheckDuration returns an error, which names what d is, unless a store can count that long.
func CheckDuration(what string, d time.Duration) error {
	switch {
	case d <= 0:
		return fmt.Errorf("the %s is zero or negative", what)
	case d > protocol.MaxDuration:
		return fmt.Errorf("the %s is above ten years", what)
	case d%time.Millisecond != 0:
		return fmt.Errorf("the %s, %v, is not whole milliseconds", what, d)
	}
	return nil
}

// mistaken returns l with something to report where it is used.
func (l Limit) mistaken(mistake string) Limit {
	l.mistake = cmp.Or(l.mistake, mistake)
	return l
}
