package sqltest

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/memcachestore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
)

// BenchmarkStores measures admissions on each shared store, beside Redis in the same run.
func BenchmarkStores(b *testing.B) {
	client := redis.NewClient(&redis.Options{Addr: testserver.Redis(b).Addr, ContextTimeoutEnabled: true})
	defer func() { _ = client.Close() }()
	onSQL := func(d *database, settings ...string) store.Store {
		return sqlstore.New(d.db(b, settings...), d.dialect, sqlstore.Table(d.newTable(b)))
	}
	stores := []struct {
		name string
		store.Store
	}{
		{"redis", redisstore.New(client)},
		{"memcached", memcachestore.New([]string{testserver.Memcached(b).Addr})},
		{"postgresql", onSQL(postgreSQL(b))},
		{"mysql", onSQL(mySQL(b), "interpolateParams=true")},
	}
	for _, work := range []struct {
		name          string
		callers, keys int
	}{{"1 caller", 1, 1000}, {"1000 keys", 64, 1000}, {"1 key", 64, 1}} {
		var redisRate float64
		for i, s := range stores {
			b.Run(work.name+"/"+s.name, func(b *testing.B) {
				var sent atomic.Int64
				var wg sync.WaitGroup
				for range work.callers {
					wg.Go(func() {
						for n := int(sent.Add(1)); n <= b.N; n = int(sent.Add(1)) {
							req := take(strconv.Itoa(n%work.keys), 1e9)
							req.Timeout = 10 * time.Second
							if res, err := s.Do(b.Context(), req); err != nil || !res.Allowed {
								b.Errorf("not admitted: %v", err)
								return
							}
						}
					})
				}
				wg.Wait()
				rate := float64(b.N) / b.Elapsed().Seconds()
				if i == 0 {
					redisRate = rate
				}
				b.ReportMetric(rate, "decisions/s")
				b.ReportMetric(rate/redisRate, "of-redis")
			})
		}
	}
}
