package replay

import (
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accesslog"
)

// A Report is what some candidates would have done to a log. Its JSON is that of the flag --json.
type Report struct {
	accesslog.Summary
	Totals // of the first candidate

	Warnings   []string   `json:"warnings"` // why the result may not be what was asked for
	Notes      []string   `json:"notes"`    // what the log cannot show
	Candidates []*Outcome `json:"candidates"`
	Disputed   []Dispute  `json:"disputed"` // the most refused first

	ProxyNote string `json:"-"` // the one of the notes that says that the callers may be proxies, if any
}

// A Dispute is a caller whom some candidates refuse, and others do not.
type Dispute struct {
	Caller   string `json:"caller"`
	Requests int    `json:"requests"`
	Refused  []int  `json:"refused"` // by each candidate
}

// Totals are the headline figures of a candidate.
type Totals struct {
	Refused        int `json:"refused"`
	Callers        int `json:"callers"`
	CallersRefused int `json:"callers_refused"`
	CallersBanned  int `json:"callers_banned"`
}

// An Outcome is what one candidate would have done.
type Outcome struct {
	Name string `json:"name"`
	Totals
	Rules    []*Rule   `json:"rules"`
	Affected []*Caller `json:"affected"` // every caller who was refused, the most refused first
	Passing  []*Passer `json:"passing"`  // of the others, the busiest and those nearest to a limit
	Timeline []Period  `json:"timeline"`
}

// A Rule is what one rule of a candidate did. A request that two rules refuse counts for both.
type Rule struct {
	Name   string `json:"name"`
	Limits string `json:"limits"` // of the default tier
	Tiered bool   `json:"tiered"` // some callers may have other limits

	Requests       int `json:"requests"` // that it applied to
	CallersRefused int `json:"callers_refused"`
	CallersBanned  int `json:"callers_banned"`
	Refusals

	Peaks []*Peaks `json:"peaks"`

	Shadow *Shadow `json:"shadow,omitempty"` // if it has shadow limits, and they saw a request
}

// A Shadow is what a rule's shadow limits would have refused, of the requests that passed.
type Shadow struct {
	Refused     int      `json:"refused"`
	KeysRefused int      `json:"keys_refused"`
	MostRefused []string `json:"most_refused"`

	refused Column[uint32]
}

// Refusals are how many requests were refused, and when.
type Refusals struct {
	Refused int       `json:"refused"`
	First   time.Time `json:"first_refused,omitzero"`
	Last    time.Time `json:"last_refused,omitzero"`
}

func (r *Refusals) add(at time.Time) {
	r.Refused++
	if r.Refused == 1 {
		r.First = at
	}
	r.Last = at
}

// A Caller is an account, or else an address, that was refused. Beyond [MaxProfiles], its profile has only an agent.
type Caller struct {
	Name     string `json:"caller"`
	Requests int    `json:"requests"`
	Refusals
	Banned bool          `json:"banned"`
	Rules  []*CallerRule `json:"rules"` // that refused it

	Route string `json:"route"` // of its first refused request
	Profile

	ID ID `json:"-"`
}

// A Passer is a caller who was never refused.
type Passer struct {
	Name     string `json:"caller"`
	Requests int    `json:"requests"`
	Nearest  int    `json:"nearest"` // the highest percentage that it used of any limit of its own
	Profile
}

// A CallerRule is what one rule did to a caller.
type CallerRule struct {
	Name    string   `json:"name"`
	Refused int      `json:"refused"`
	Banned  bool     `json:"banned"`
	Key     string   `json:"key"`   // that was refused first, which need not be the caller's own
	Peaks   []string `json:"peaks"` // of that key, such as "412/m"

	rule *Rule
	key  ID
}

// A Period is a step of the timeline.
type Period struct {
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Requests int       `json:"requests"`
	Refused  int       `json:"refused"`
}

// maxPeriods is about as many bars as a phone can show.
const maxPeriods = 100

// newTimeline returns empty periods of a round length that cover a log.
func newTimeline(from, to time.Time) (periods []Period) {
	const day = 24 * time.Hour
	needed := to.Sub(from) / maxPeriods
	step := (needed/day + 1) * day
	for _, round := range []time.Duration{6 * time.Hour, 2 * time.Hour, time.Hour, 15 * time.Minute, 5 * time.Minute, time.Minute, 10 * time.Second, time.Second} {
		if round >= needed {
			step = round
		}
	}
	for start := from.Truncate(step); !start.After(to); start = start.Add(step) {
		periods = append(periods, Period{Start: start, End: start.Add(step)})
	}
	return periods
}
