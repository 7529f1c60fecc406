package storetest

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/testdata"
)

// seconds is a time in a timeline. As a duration, -1 is for ever.
type seconds float64

func (s seconds) millis() int64 { return int64(math.Round(float64(s) * 1000)) }

func (s seconds) duration() time.Duration {
	if s == -1 {
		return protocol.Forever
	}
	return time.Duration(s.millis()) * time.Millisecond
}

type limit struct {
	Algorithm    string
	Count, Burst int64
	Window       seconds
	Zone         string
	Day          int
}

// A timeline is requests for one key, each with the answer it must get.
type timeline struct {
	Name      string
	Limits    []limit
	Period    seconds
	Penalties []struct {
		Strikes  int
		Duration seconds
		Share    float64
	}
	StepsBack bool
	Steps     []step
}

type step struct {
	At       seconds
	Op       string  // "take" if absent
	Cost     *int64  // 1 if absent
	Times    int     // how often the request is sent, once if absent
	Every    seconds // and how far apart
	Limits   []limit // in force from here on
	Duration seconds // of a ban
	Name     string  // for the step's last receipt
	Refund   string  // the name of a receipt
	Units    int64   // to refund, all if absent

	// Want describes the last answer, but for Passes, which counts over all.
	Want struct {
		Passes, Strikes     *int
		Wait, Ban, Demotion *seconds
		Used, Capacity      []int64
		Reset               []seconds
	}
}

var (
	ops = map[string]protocol.Op{
		"": protocol.Take, "peek": protocol.Peek, "charge": protocol.Charge, "ban": protocol.Ban, "unban": protocol.Unban, "reset": protocol.Reset,
		"grant": protocol.Grant,
	}
	algorithms = map[string]protocol.Algorithm{"fixed": protocol.Fixed, "aligned": protocol.Aligned, "bucket": protocol.Bucket, "calendar": protocol.Calendar}
)

func limits(list []limit) (out []protocol.Limit) {
	for _, l := range list {
		out = append(out, protocol.Limit{
			Algorithm: algorithms[l.Algorithm], Count: l.Count, Window: l.Window.duration(), Burst: l.Burst, Start: protocol.Start{Zone: l.Zone, Day: l.Day},
		})
	}
	return out
}

func timelines(t *testing.T, s Subject) {
	files, err := fs.Glob(testdata.Timelines, "timelines/*.json")
	require.NoError(t, err)
	for _, name := range files {
		file, err := testdata.Timelines.Open(name)
		require.NoError(t, err)
		decoder := json.NewDecoder(file)
		decoder.DisallowUnknownFields()
		var list []timeline
		require.NoError(t, decoder.Decode(&list), name)
		for _, line := range list {
			t.Run(line.Name, func(t *testing.T) { line.replay(t, s) })
		}
	}
}

func (line *timeline) replay(t *testing.T, s Subject) {
	if line.StepsBack && s.InstanceClock {
		t.Skip("the store has no clock of its own")
	}
	st, clock := openAt(t, s)
	base := protocol.Request{Key: newKey(), Timeout: time.Minute, Limits: limits(line.Limits), Period: line.Period.duration()}
	for _, p := range line.Penalties {
		base.Penalties = append(base.Penalties, protocol.Penalty{Strikes: p.Strikes, Duration: p.Duration.duration(), Share: p.Share})
	}
	receipts := map[string]protocol.Receipt{}
	for i, step := range line.Steps {
		if step.Limits != nil {
			base.Limits = limits(step.Limits)
		}
		req := base
		req.Op, req.Cost, req.Duration = ops[step.Op], 1, step.Duration.duration()
		if step.Cost != nil {
			req.Cost = *step.Cost
		}
		if step.Refund != "" {
			req.Receipt = receipts[step.Refund]
			req.Refund = req.Receipt.Cost
			if step.Units > 0 {
				req.Refund = step.Units
			}
		}
		var res protocol.Result
		passes := 0
		for n := range int64(max(step.Times, 1)) {
			clock.Store(step.At.millis() + n*step.Every.millis())
			res = do(t, st, req)
			if res.Allowed {
				passes++
				receipts[step.Name] = res.Receipt
			}
		}
		step.check(t, fmt.Sprintf("step %d, at %v s", i+1, step.At), passes, &res)
	}
}

func (s *step) check(t *testing.T, where string, passes int, res *protocol.Result) {
	want := &s.Want
	if want.Passes != nil {
		assert.Equal(t, *want.Passes, passes, "%s: passes", where)
	}
	if want.Strikes != nil {
		assert.Equal(t, *want.Strikes, res.Standing.Strikes, "%s: strikes", where)
	}
	span := func(what string, want *seconds, got time.Duration) {
		if want != nil {
			assert.Equal(t, want.duration(), got, "%s: %s", where, what)
		}
	}
	span("wait", want.Wait, res.Wait())
	span("ban", want.Ban, res.Standing.Ban)
	span("demotion", want.Demotion, res.Standing.Demotion)
	for i := range want.Reset {
		span("reset", &want.Reset[i], res.Usage[i].Reset)
	}
	for i, used := range want.Used {
		assert.Equal(t, used, res.Usage[i].Used, "%s: used", where)
	}
	for i, capacity := range want.Capacity {
		assert.Equal(t, capacity, res.Usage[i].Capacity, "%s: capacity", where)
	}
}
