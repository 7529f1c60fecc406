package ratelimit

import (
	"fmt"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/limit"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// Forever is the length of a ban that never ends, and of a wait that will not help.
const Forever = protocol.Forever

// A Limit allows a count of units per window. The window slides unless the
// limit comes from [Limit.Burst], [Limit.Fixed] or [Limit.Aligned], or follows
// the calendar, by [Limit.In] or [PerMonth].
//
// A count of zero refuses everything. Counts go up to 10^15, and windows are
// whole milliseconds up to ten years. A limit is checked where it is used.
type Limit struct{ spec limit.Limit }

// Per returns a limit of count units in any span of the given length.
func Per(count int, window time.Duration) Limit { return Limit{limit.Per(count, window)} }

// PerSecond returns a limit of count units in any second.
func PerSecond(count int) Limit { return Per(count, time.Second) }

// PerMinute returns a limit of count units in any minute.
func PerMinute(count int) Limit { return Per(count, time.Minute) }

// PerHour returns a limit of count units in any hour.
func PerHour(count int) Limit { return Per(count, time.Hour) }

// PerDay returns a limit of count units in any 24 hours.
func PerDay(count int) Limit { return Per(count, protocol.Day) }

// PerWeek returns a limit of count units in any 7 days.
func PerWeek(count int) Limit { return Per(count, protocol.Week) }

// Burst returns a token bucket that holds size units and refills evenly at l's rate.
func (l Limit) Burst(size int) Limit { return Limit{l.spec.As(protocol.Bucket, size)} }

// Fixed returns l with a window that opens at a caller's first request and
// then resets whole. Across a reset, it can admit twice its count in one span.
func (l Limit) Fixed() Limit { return Limit{l.spec.As(protocol.Fixed, 0)} }

// Aligned is like Fixed, but windows start at multiples of their length since
// the Unix epoch: PerDay(n).Aligned() resets at midnight UTC.
func (l Limit) Aligned() Limit { return Limit{l.spec.As(protocol.Aligned, 0)} }

// Count returns the units per window. For a soft limit, those are the ones before any overage.
func (l Limit) Count() int { return int(l.spec.Included()) }

// Window returns the length of the window. For a calendar day, week or month, whose
// length varies, it returns 1, 7 or 31 days. For [InFlight], it returns the lease.
func (l Limit) Window() time.Duration { return l.spec.Window }

// PerMonth returns a limit of count units in each calendar month, in UTC and
// from the first, unless [Limit.In] or [Limit.From] says otherwise.
func PerMonth(count int) Limit { return Limit{limit.PerMonth(count)} }

// In returns a calendar limit: l counts in the days, the weeks from Monday or
// the months of a time zone, and resets whole. The limit is one from [PerDay],
// [PerWeek] or [PerMonth], and the zone is [time.UTC] or one from [time.LoadLocation].
//
// A new count keeps a caller's usage. A new zone starts a new period, unless that would
// end at the same moment, as it does under another name for the same zone.
func (l Limit) In(zone *time.Location) Limit { return Limit{l.spec.In(zone)} }

// From returns a monthly limit whose periods start on the day of the month, and
// at the time of day, that anchor has in the limit's zone. In a month that is too
// short they start on its last day: from 31 January, on 28 February and then on 31 March.
//
// An anchor with another day or time starts a new period.
func (l Limit) From(anchor time.Time) Limit { return Limit{l.spec.From(anchor)} }

// NoCap is the cap of a soft limit that refuses nothing.
const NoCap = math.MaxInt

// Soft returns a calendar limit that goes on admitting past its count, until the
// period's usage reaches hardCap. What is past the count is [Usage.Overage].
//
//	PerMonth(100_000).Soft(150_000) // up to 50,000 of overage
//	PerMonth(0).Soft(NoCap)         // counts everything, and refuses nothing
//
// The headers show the cap, since that is where requests are refused. A grant raises
// both the count and the cap. A boost or a demotion changes only the cap.
func (l Limit) Soft(hardCap int) Limit {
	if hardCap == NoCap {
		return Limit{l.spec.SoftUpTo(limit.NoCap)}
	}
	return Limit{l.spec.SoftUpTo(int64(hardCap))}
}

// Notify returns a calendar limit with up to eight thresholds, such as 0.8 and 1.
// When a key's settled usage reaches that share of the count and any grant, one
// instance raises an [EventThreshold], once in the period. A grant or a larger plan
// that brings usage back under a threshold arms it again.
//
// For a soft limit a share may be above 1, but from 10 it is taken for a mistaken percentage. The policy can have only seven limits in all.
func (l Limit) Notify(shares ...float64) Limit { return Limit{l.spec.NotifyAtShares(shares...)} }

// InFlight returns a limit of count requests at once, up to 20,000, over all
// instances. A request holds one permit, whatever its cost, until its handler has
// returned and any connection that it hijacked is closed. Without HTTP, [Rule.Acquire] holds one.
//
// A refusal has [ReasonInFlight], asks for a wait of a second and earns no strike.
func InFlight(count int) Limit { return Limit{limit.InFlight(count)} }

// Lease returns an [InFlight] limit whose permits come back this long, at most,
// after their instance has crashed. The default is 30 s, and the least 100 ms.
//
// A lease does not bound a request: it is renewed after each third of its
// length. A short one costs more calls to the store, and is lost in a shorter pause.
func (l Limit) Lease(length time.Duration) Limit { return Limit{l.spec.Lease(length)} }

// limitOf returns a limit as a store has it, which has been checked.
func limitOf(l protocol.Limit) Limit { return Limit{limit.Limit{Limit: l}} }

// ParseLimit reads a limit such as "100/m", "100/min", "5 per second",
// "1000/24h" or "20/1h30m", in any letter case and spacing. The units are ms,
// s, m, h, d and w, or their names. "burst 50", "fixed" or "aligned" may follow.
//
// A calendar limit is "10000/month", "300/d in America/Los_Angeles" or
// "500/month in Asia/Tokyo from day 15". It may end with "soft" or "soft to 15000",
// and with thresholds, as in "notify 80% 100%". A limit on requests at once is "5 in flight",
// or "5 in flight lease 10s".
//
// It also reads ulule/limiter's "1000-H", and a fraction such as "0.5/s", which
// is "1/2s". Text that could mean two things, such as "1,000/h", is an error
// that shows what to write. For several limits, or none, use [ParsePolicy].
func ParseLimit(text string) (Limit, error) {
	l, err := limit.Parse(text)
	if err != nil {
		return Limit{}, fmt.Errorf("ratelimit: %w", err)
	}
	return Limit{l}, nil
}

// String returns the limit in the form that [ParseLimit] reads, such as "100/m".
func (l Limit) String() string { return l.spec.String() }

// MarshalText implements [encoding.TextMarshaler].
func (l Limit) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], for JSON and flag.TextVar.
// After an error the limit is unchanged.
func (l *Limit) UnmarshalText(text []byte) error {
	parsed, err := ParseLimit(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}
