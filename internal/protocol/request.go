package protocol

import (
	"math"
	"time"
)

// Bounds on a [Request]. They keep every figure exact in Lua's doubles.
const (
	MaxLimits    = 8                            // limits in a request
	MaxWindows   = 32                           // windows in a record; see [Result.Trimmed]
	MaxMembers   = 8                            // members of a TakeAll
	MaxPenalties = 8                            // penalties in a request
	MaxPermits   = 20_000                       // the count of an InFlight limit
	MaxLease     = 1<<48 - 1                    // the id of a lease
	MaxCount     = 1_000_000_000_000_000        // a count or a burst; a cost may be one more
	MaxBucket    = 4 * MaxCount                 // a burst times its window in milliseconds
	MaxNote      = 60_000                       // bytes in a Post
	MaxFactor    = 1000                         // the factor of a boost
	MaxDuration  = 3650 * 24 * time.Hour        // a window, a period, or a penalty that ends
	Forever      = time.Duration(math.MaxInt64) // a ban or a wait that never ends
)

// An Op is what a [Request] asks for.
type Op uint8

// The operations. Each answers with the state that it leaves.
const (
	// Take charges Cost to every limit if all have room and the key is not
	// banned. Otherwise it charges none, and may count a strike, though not for want of a permit.
	Take Op = iota + 1
	// Peek reports whether Take would pass, and changes nothing.
	Peek
	// Charge adds Cost, which may be zero, whether or not there is room.
	Charge
	// Ban bans the key for Duration. It never shortens a ban.
	Ban
	// Unban ends a ban, a demotion and a streak of strikes. Usage stays.
	Unban
	// Reset forgets the record, but for any permits that are held, a boost and a pause.
	Reset
	// Probe writes the record back as it is, or an empty one that lasts a
	// second, to learn whether the node takes writes.
	Probe
	// Grant adds Cost to the count of each Calendar limit, until its period ends.
	Grant
	// TakeAll is a Take for each of Members, which have different keys, in one
	// atomic step. If any is refused, the others are only looked at, as by Peek,
	// though their refunds are made. It is sent only to a store.AllTaker.
	TakeAll
	// Renew extends each of Leases to a full lease from now, under the request's
	// one limit, which is InFlight. Those that hold no permit take one in turn, while
	// there is room. The rest are [Result.Lost].
	Renew
	// Release gives up the permits of Leases, under the request's one limit, which is InFlight.
	Release
	// Regrant changes the units granted under the longest Calendar limit from
	// Granted to Cost, and those under the others by as much, but not below zero.
	// If that limit has another grant than Granted, it changes nothing and is not Allowed.
	Regrant
	// Boost multiplies every count and burst by Factor, rounded up, for Duration. It
	// replaces any boost, so a zero Duration ends one. A grant is added afterwards.
	Boost
	// Pause refuses every Take for Duration, without a strike. It never shortens a
	// pause, except that a zero Duration ends one. A Bucket does not fill
	// during a pause, and has one token at its end.
	Pause
	// Claim makes Cost the record's [Standing.Ticket] for [ClaimLife], unless that has
	// a lower one. It is how an instance tells the others that it has a waiter whom they keep
	// overtaking. The store only keeps and reports the ticket, and decides nothing by it.
	Claim
	// Unclaim ends the claim, if its ticket is Cost.
	Unclaim
	// Restore merges Known into the record, so that it has at least the calendar usage, grants, penalties and boost
	// of that copy, but for what has since been taken away on purpose. To repeat it changes nothing.
	Restore
	// Post makes Known, of at most [MaxNote] bytes, the record's note for Duration. An Exact copy has it.
	Post
	// CountEvictions touches no record, and gives [Result.Evictions] and [Result.Run] for the key's node.
	CountEvictions
	// Describe touches no record, and gives the store's [Description]. It is an operation so that it passes through any wrapper.
	Describe
)

var opNames = [...]string{
	Take: "take", Peek: "peek", Charge: "charge", Ban: "ban", Unban: "unban", Reset: "reset", Probe: "probe", Grant: "grant", TakeAll: "take_all",
	Renew: "renew", Release: "release", Regrant: "regrant", Boost: "boost", Pause: "pause", Claim: "claim", Unclaim: "unclaim",
	Restore: "restore", Post: "post", CountEvictions: "count_evictions", Describe: "describe",
}

// String returns the operation's name, as for a span.
func (op Op) String() string { return opNames[op] }

// Detail says how much of the record a [Result] is to have a copy of.
type Detail uint8

// The levels of detail.
const (
	NoCopy Detail = iota
	// Summary lets the copy be coarse after a charge that has left room for another. See [Copy].
	Summary
	Exact
	// WithPermits is Exact, and also asks for [Result.Permits].
	WithPermits
)

// ClaimLife is how long a [Claim] lasts.
const ClaimLife = 2503 * time.Millisecond

// A Request is one operation on one record, within the bounds above. Its durations are whole
// milliseconds, and nobody modifies its slices once it has been sent. A store keeps to these rules:
//
//   - Its own clock decides, to the millisecond. A clock that steps back
//     neither frees quota nor locks a key out for the length of the step.
//   - It answers unless its node is silent for Timeout, and changes nothing if the context is already done.
//   - No change is applied twice: if the outcome is unknown, the call fails.
//   - A record expires once nothing in it matters. An unreadable one is replaced, and one in a newer format is left alone.
type Request struct {
	Op     Op
	Detail Detail
	// History has the record note an operator's change or a refund, so that a Restore cannot undo it.
	History bool
	Key     Key

	// Timeout is how long the key's node may be silent. It is above zero.
	Timeout time.Duration

	// Limits are the limits now in force. No two have the same algorithm and window.
	Limits []Limit
	Cost   int64 // for Take and Peek at least 1

	// Refund is the number of units of Receipt's charge to give back to Limits
	// first, in the same step as Take or Charge. It frees that charge alone:
	// nothing once the charge has expired or the record was reset.
	Refund  int64
	Receipt Receipt

	// Penalties are in rising order of strikes. Without any, Take counts no
	// strike. Each Period in which a limit refuses is one strike.
	Penalties []Penalty
	Period    time.Duration

	Duration time.Duration // for Ban, Boost, Pause and Post; only a ban may last Forever
	Factor   float64       // for Boost: whole thousandths, above 1 and up to MaxFactor
	Granted  int64         // for Regrant

	// Lease is the id, up to MaxLease, under which a Take holds a permit. With zero,
	// a Take or a Peek needs no permit, and an InFlight limit is only reported.
	Lease  uint64
	Leases []uint64 // for Renew and Release; all different

	Known []byte // for Restore, an earlier copy of the record in the stored format; for Post, any bytes

	// Members are the Takes of a TakeAll, whose own Key is that of the first.
	Members []Request
}

// An Algorithm is a way to count.
type Algorithm uint8

// The algorithms.
const (
	// Sliding counts a unit for exactly one window after it was charged. When
	// Count is above 256, units within one 256th of the window may expire
	// together, with the latest of them.
	Sliding Algorithm = iota
	// Fixed counts in a window that opens at its first charge.
	Fixed
	// Aligned counts in windows that start at multiples of Window since the Unix epoch.
	Aligned
	// Bucket holds Burst tokens and regains Count of them per window, evenly.
	Bucket
	// Calendar counts in the days, the weeks from Monday or the months of a time
	// zone. Its Window is [Day], [Week] or [Month].
	Calendar
	// InFlight counts permits, of which a request holds one whatever its cost. Its
	// Window is the length of a permit's lease. A request has at most one such limit,
	// and a record one set of permits, whatever their leases.
	InFlight
)

// The windows of a Calendar limit. They name a kind of period, whose real length varies.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Month = 31 * Day
)

// A Start says when the periods of a Calendar limit start: the first moment at
// which the zone's clocks show that time, or have jumped past it.
type Start struct {
	Zone string // an IANA name; empty is UTC

	// For a month alone: its day, or the last of a shorter month, and the time on
	// the clock. Zero is midnight on the first.
	Day  int
	Time time.Duration
}

// A Limit allows Count units per Window. Usage belongs to the algorithm, the
// window and the start: a new Count or Burst moves the ceiling and keeps the usage.
type Limit struct {
	Algorithm Algorithm
	Count     int64 // zero refuses everything
	Window    time.Duration
	Burst     int64 // for Bucket, at least 1
	Start     Start // for Calendar
}

// A Penalty applies at each strike from its threshold up to the next penalty's.
type Penalty struct {
	Strikes  int
	Duration time.Duration // may be Forever
	Share    float64       // the share of each limit that is kept, below 1; zero bans
}

// A Receipt identifies a charge to the store that took it.
type Receipt struct {
	Record uint64 // changes when the record is reset or lost
	At     int64  // when the charge was taken, on the record's own clock
	Cost   int64
}
