package stress

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// A scenario is a load on some instances, with something going wrong meanwhile.
type scenario struct {
	name      string
	store     string
	instances int
	cores     int
	burn      time.Duration
	load      load

	roundTrip time.Duration // to the store, by way of a proxy
	trouble   func(context.Context, *world)
	outage    bool // the trouble takes the store away
}

// A world is the running servers of a scenario.
type world struct {
	backend backend
	server  *testserver.Process   // of the store, or the one that is to fail
	servers []*testserver.Process // all that hold records
	proxy   *testserver.Proxy
	apps    []*testserver.Process
}

func (s scenario) startStore(t *testing.T) *world {
	w := &world{backend: backend{Kind: s.store}}
	switch s.store {
	case "memcached":
		w.server = testserver.Memcached(t)
	case "postgres":
		w.server = testserver.PostgreSQL(t)
	case "mysql":
		w.server = testserver.MySQL(t)
	case "sentinel":
		primary, replica, addr := testserver.RedisSentinel(t)
		w.servers, w.backend.Addrs = []*testserver.Process{primary.Process, replica.Process}, []string{addr}
		return w
	case "ring":
		w.servers = []*testserver.Process{testserver.Redis(t), testserver.Redis(t)}
		w.backend.Addrs = []string{w.servers[0].Addr, w.servers[1].Addr}
		return w
	case "cluster":
		nodes, addrs := testserver.RedisCluster(t, 3)
		w.server, w.backend.Addrs = nodes[0].Process, addrs
		for _, n := range nodes {
			w.servers = append(w.servers, n.Process)
		}
		if s.outage {
			testserver.ClusterReplica(t, nodes, nodes[0])
		}
		return w
	default:
		var options []string
		if s.outage { // so that a kill loses nothing
			options = []string{"--appendonly", "yes"}
		}
		w.server = testserver.Redis(t, options...)
	}
	w.servers, w.backend.Addrs = []*testserver.Process{w.server}, []string{w.server.Addr}
	if s.roundTrip > 0 {
		w.proxy = testserver.NewProxy(t, w.server.Addr)
		w.proxy.SetRoundTrip(s.roundTrip)
		w.backend.Addrs = []string{w.proxy.Addr}
	}
	return w
}

func (s scenario) startApps(t *testing.T, w *world) (addrs []string) {
	self, err := os.Executable()
	require.NoError(t, err)
	for range s.instances {
		a := app{Addr: testserver.FreeAddr(t), Store: w.backend, Cores: s.cores, Burn: s.burn}
		config, err := json.Marshal(a)
		require.NoError(t, err)
		w.apps, addrs = append(w.apps, testserver.Start(t, a.Addr, self, beApp, string(config))), append(addrs, a.Addr)
	}
	return addrs
}

// collect returns the sum of the instances' stats, and starts those afresh.
func (w *world) collect(t *testing.T) stats {
	total := stats{InDoubt: map[string]int{}}
	for _, a := range w.apps {
		resp, err := http.Get("http://" + a.Addr + "/stats")
		require.NoError(t, err)
		var s stats
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&s))
		require.NoError(t, resp.Body.Close())
		total.Degraded, total.LongestWait = total.Degraded+s.Degraded, max(total.LongestWait, s.LongestWait)
		total.LastError = max(total.LastError, s.LastError)
		for key, n := range s.InDoubt {
			total.InDoubt[key] += n
		}
	}
	return total
}

func (w *world) logged(text string) (lines int) {
	for _, a := range w.apps {
		lines += strings.Count(a.Log(), text)
	}
	return lines
}

const heading = "case\tstore\tinstances\trequests\tworst count\tdegraded\tin doubt\t503s\tbreakers\tlongest wait\t"

// run checks the scenario, and returns its row of the report.
func (s scenario) run(t *testing.T) string {
	w := s.startStore(t)
	addrs := s.startApps(t, w)
	s.load.connections = max(s.load.connections, s.instances)
	s.load.minPerKey = limit + limit/5
	if s.roundTrip > time.Millisecond { // a first connection takes longer than the timeout
		load{connections: 8, keys: 100, perSecond: 50, lasts: 2 * time.Second}.run(t, addrs, "warm")
		w.collect(t)
	}
	breakers := -w.logged("outage started")

	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	if s.trouble != nil {
		wg.Go(func() { s.trouble(ctx, w) })
	}
	c := s.load.run(t, addrs, "")
	stop()
	wg.Wait()
	seen := w.collect(t)
	breakers += w.logged("outage started")

	worst, inDoubt := 0, 0
	for key := range c.admitted {
		admitted, doubts := int(c.admitted[key].Load()), seen.InDoubt[strconv.Itoa(key)]
		worst, inDoubt = max(worst, admitted), inDoubt+doubts
		most := limit
		if s.outage {
			most = limit*min(s.instances, 2) + doubts
		}
		assert.LessOrEqual(t, admitted, most, "key %d", key)
		if c.refused[key].Load() > 0 && !s.outage {
			assert.GreaterOrEqual(t, admitted, limit-int(c.unavailable.Load()), "key %d was refused with quota left", key)
		}
	}
	if s.outage {
		assert.Positive(t, seen.Degraded, "the outage was felt")
		assert.Zero(t, c.unavailable.Load(), seen.LastError)
		assert.Equal(t, w.logged("outage started"), w.logged("outage ended"), "the store is in use again")
	} else {
		assert.Zero(t, seen.Degraded, seen.LastError)
		assert.Zero(t, breakers)
	}
	assert.GreaterOrEqual(t, worst, limit-int(c.unavailable.Load())-inDoubt, "the load reached the limit")
	return fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%v\t", s.name, s.store, s.instances, c.requests.Load(),
		worst, seen.Degraded, inDoubt, c.unavailable.Load(), breakers, seen.LongestWait.Round(time.Millisecond))
}
