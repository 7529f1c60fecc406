package memstore

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/protocol"
)

// A crowd is callers of one rule and kind.
type crowd struct {
	rule, kind, prefix string
	limit              protocol.Limit
	size               int
}

var (
	monthly  = protocol.Limit{Algorithm: protocol.Calendar, Window: protocol.Month, Count: 1000}
	minutely = protocol.Limit{Window: time.Minute, Count: 100}
)

// send has each caller make a request, and returns how many of them have no usage afterwards.
func (c crowd) send(t *testing.T, s *Store, op protocol.Op, cost int64) (fresh int) {
	for i := range c.size {
		key := protocol.Key{Rule: c.rule, Kind: c.kind, ID: c.prefix + strconv.Itoa(i)}
		res, err := s.Do(t.Context(), protocol.Request{Op: op, Key: key, Cost: cost, Limits: []protocol.Limit{c.limit}})
		require.NoError(t, err)
		if u := res.Usage[0]; u.Used == 0 && u.Granted == 0 {
			fresh++
		}
	}
	return fresh
}

func TestAFloodEvictsItsOwnKind(t *testing.T) {
	const most = 25_000
	type arrival struct {
		crowd
		op   protocol.Op
		cost int64
		kept bool
	}
	keep := func(c crowd, cost int64) arrival { return arrival{c, protocol.Take, cost, true} }
	flood := func(c crowd) arrival { return arrival{c, protocol.Take, 1, false} }
	for name, arrivals := range map[string][]arrival{
		"addresses under the accounts' rule": {
			keep(crowd{"api", "account", "", monthly, 1000}, 999), keep(crowd{"api", "account", "light", monthly, 1000}, 1),
			flood(crowd{"api", "ip", "", monthly, 60_000}),
		},
		"invented accounts": {
			keep(crowd{"api", "account", "", monthly, 1000}, 999), {crowd{"api", "account", "granted", monthly, 100}, protocol.Grant, 5, true},
			flood(crowd{"api", "account", "new", monthly, 60_000}),
		},
		"a store that is full of months": {
			keep(crowd{"plan", "account", "", monthly, most}, 1), keep(crowd{"api", "ip", "", minutely, 500}, 90),
			flood(crowd{"api", "ip", "new", minutely, 10_000}),
		},
		"more months in such a store": {
			flood(crowd{"plan", "account", "", monthly, most}), keep(crowd{"api", "ip", "", minutely, 500}, 90),
			flood(crowd{"plan", "account", "new", monthly, 10_000}),
		},
		"a store that is full of another rule's windows": {
			keep(crowd{"api", "ip", "", minutely, most - 100}, 1), flood(crowd{"login", "ip", "", minutely, 60_000}),
		},
		"accounts that come after the flood": {
			flood(crowd{"api", "ip", "", monthly, 60_000}), keep(crowd{"api", "account", "", monthly, 20_000}, 1),
		},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Now()
			s := New(MaxKeys(most), Clock(func() time.Time { return now }))
			for _, a := range arrivals {
				a.send(t, s, a.op, a.cost)
			}
			for _, a := range arrivals {
				if a.kept {
					assert.Zero(t, a.send(t, s, protocol.Peek, 1), "%+v", a.crowd)
				}
			}
			assert.LessOrEqual(t, s.Len(), most+most/smallPart)
		})
	}
}
