package sqltest

import (
	"crypto/rand"
	"database/sql"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/faulttest"
	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/protocol"
	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
	"github.com/ratelimit/ratelimit/store/storetest"
)

// A database takes seconds to start, so the cases for each kind share one.
func TestPostgreSQL(t *testing.T) {
	d := postgreSQL(t)
	d.run(t)
	t.Run("index", func(t *testing.T) { d.runIndex(t, "public") })
	t.Run("PgBouncer", d.pgBouncer)
}

func TestMySQL(t *testing.T) {
	d := mySQL(t)
	d.run(t)
	t.Run("index", func(t *testing.T) { d.runIndex(t, "test") })
	t.Run("autocommit off is named", d.autocommitOff)
}

// The checks that move the clock send over ten thousand requests to each database, one at a time.
func TestSlow_ConformanceWithAMovedClock(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *database{"PostgreSQL": postgreSQL, "MySQL": mySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			require.NoError(t, sqlstore.New(d.db(t), d.dialect).CreateTable(t.Context()))
			storetest.Run(t, storetest.Subject{
				Open:   d.open,
				OpenAt: func(t *testing.T, now func() time.Time) store.Store { return d.openAt(t, d.newTable(t), now) },
			})
		})
	}
}

func (d *database) run(t *testing.T) {
	t.Run("missing table", d.missingTable)
	t.Run("instances create the table at once", d.createAtOnce)
	t.Run("largest record", func(t *testing.T) { formattest.Largest(t, d.open(t)) })
	t.Run("schema in a migration", d.schema)
	t.Run("conformance", func(t *testing.T) {
		storetest.Run(t, storetest.Subject{Open: d.open})
	})
	t.Run("conformance in strict sessions", func(t *testing.T) {
		storetest.Run(t, storetest.Subject{Open: func(t *testing.T) store.Store { return sqlstore.New(d.db(t, d.strictest), d.dialect) }})
	})
	t.Run("formats", d.formats)
	t.Run("ledger", d.ledger)
	t.Run("the tables of a release", d.releasedTables)
	t.Run("the instances' clocks play no part", d.skew)
	t.Run("first requests during clean-up", d.firstInsert)
	t.Run("expired rows go", d.growth)
	t.Run("a hot key leaves the pool alone", d.hotKey)
	t.Run("a locked row is no outage", d.lockedRow)
	t.Run("locked rows hold up no other key, and use up no connections", d.lockedRows)
	t.Run("a crowd of new keys is no outage", d.crowd)
	t.Run("a refused write is owed", d.refusedWrite)
	t.Run("a lost reply is charged once", d.lostReply)
	t.Run("what lasts is put back", func(t *testing.T) {
		faulttest.Loss(t, d.open, func() {
			_, err := d.db(t).ExecContext(t.Context(), "DELETE FROM ratelimit_records")
			require.NoError(t, err)
		})
	})
	faulttest.Run(t, d.Process, d.open)
}

func (d *database) missingTable(t *testing.T) {
	a := faulttest.New(t, d.open(t))
	assert.Equal(t, 3, a.Passes("alice", 4, true))
	assert.Contains(t, strings.Join(a.Errors(), "\n"), "table ratelimit_records is missing")

	db := d.db(t)
	exec(t, db, "CREATE TABLE other (id int)")
	assert.ErrorContains(t, sqlstore.New(db, d.dialect, sqlstore.Table("other")).CreateTable(t.Context()), "table other")
}

func exec(t *testing.T, db *sql.DB, query string) {
	_, err := db.ExecContext(t.Context(), query)
	require.NoError(t, err)
}

func count(t *testing.T, db *sql.DB, table string) (rows int) {
	assert.NoError(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+table).Scan(&rows))
	return rows
}

func (d *database) createAtOnce(t *testing.T) {
	db := d.db(t)
	for _, table := range []string{"a", "b", "order", "ratelimit_records"} {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { assert.NoError(t, sqlstore.New(db, d.dialect, sqlstore.Table(table)).CreateTable(t.Context())) })
		}
		wg.Wait()
	}
}

func (d *database) schema(t *testing.T) {
	db := d.db(t)
	exec(t, db, "CREATE SCHEMA limits")
	s := sqlstore.New(db, d.dialect, sqlstore.Table("limits.records"))
	for statement := range strings.SplitSeq(strings.TrimSuffix(s.Schema(), ";\n"), ";") {
		exec(t, db, statement)
	}
	assert.Equal(t, 3, faulttest.New(t, s).Passes("alice", 4, false))
}

func (d *database) formats(t *testing.T) {
	db, table := d.db(t), d.newTable(t)
	formattest.Run(t, formattest.Storage{
		OpenAt: func(t *testing.T, now func() time.Time) store.Store { return d.openAt(t, table, now) },
		Put: func(name string, data []byte) {
			exec(t, db, "DELETE FROM "+table)
			exec(t, db, "INSERT INTO "+table+" VALUES ("+d.bytes([]byte(name))+", "+d.bytes(data)+", 1, 9000000000000)")
		},
		Get: func(name string) (data []byte) {
			require.NoError(t, db.QueryRowContext(t.Context(), "SELECT record FROM "+table+" WHERE name = "+d.bytes([]byte(name))).Scan(&data))
			return data
		},
	})
}

// One instance is in a bubble, where it is the year 2000.
func (d *database) skew(t *testing.T) {
	table := sqlstore.Table(d.newTable(t))
	passes := func(t *testing.T) int {
		return faulttest.New(t, sqlstore.New(d.db(t), d.dialect, table)).Passes("alice", 2, false)
	}
	total := passes(t)
	synctest.Test(t, func(t *testing.T) { total += passes(t) })
	assert.Equal(t, 3, total+passes(t))
}

func take(account string, count int64) store.Request {
	return store.Request{Op: protocol.Take, Key: faulttest.Key(account), Timeout: time.Minute, Cost: 1, Limits: []protocol.Limit{{Count: count, Window: time.Minute}}}
}

// fill adds keys of one hit each.
func fill(t *testing.T, s store.Store, keys int) {
	var wg sync.WaitGroup
	for i := range keys {
		wg.Go(func() {
			_, err := s.Do(t.Context(), take(strconv.Itoa(i), 1))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
}

// Each request has an instance of its own, and starts a sweep of the very row that it wants.
func (d *database) firstInsert(t *testing.T) {
	db, table := d.db(t), d.newTable(t)
	db.SetMaxOpenConns(20)
	fill(t, d.openAt(t, table, func() time.Time { return time.Now().Add(-time.Hour) }), 300)
	var allowed atomic.Int64
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			res, err := sqlstore.New(db, d.dialect, sqlstore.Table(table)).Do(t.Context(), take("0", 10))
			if assert.NoError(t, err) && res.Allowed {
				allowed.Add(1)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 10, allowed.Load())
	assert.Eventually(t, func() bool { return count(t, db, table) == 1 }, time.Minute, 50*time.Millisecond)
}

func (d *database) growth(t *testing.T) {
	db, table := d.db(t), d.newTable(t)
	var elapsed atomic.Int64
	start := time.Now()
	s := d.openAt(t, table, func() time.Time { return start.Add(time.Duration(elapsed.Load())) })
	ban := take("banned", 1)
	ban.Op, ban.Duration = protocol.Ban, time.Hour
	_, err := s.Do(t.Context(), ban)
	require.NoError(t, err)
	fill(t, s, 1000)
	require.Equal(t, 1001, count(t, db, table))

	elapsed.Store(int64(time.Minute))
	assert.Eventually(t, func() bool {
		res, err := s.Do(t.Context(), take("banned", 1))
		assert.True(t, err == nil && !res.Allowed)
		return count(t, db, table) == 1
	}, time.Minute, 50*time.Millisecond)
}

func (d *database) hotKey(t *testing.T) {
	db := d.db(t)
	s := sqlstore.New(db, d.dialect)
	var wg sync.WaitGroup
	for range 500 {
		wg.Go(func() {
			res, err := s.Do(t.Context(), take("hot", 500))
			assert.True(t, err == nil && res.Allowed, err)
		})
	}
	wg.Wait()
	stats := db.Stats()
	assert.LessOrEqual(t, stats.OpenConnections+int(stats.MaxIdleClosed), 2, "one for the key, and one for the sweep")
}

func (d *database) lockedRow(t *testing.T) {
	a := faulttest.New(t, d.open(t))
	a.Passes("locked", 1, false)
	tx, err := d.db(t).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	var revision int64
	require.NoError(t, tx.QueryRowContext(t.Context(),
		"SELECT revision FROM ratelimit_records WHERE name = "+d.bytes([]byte(faulttest.Name("locked")))+" FOR UPDATE").Scan(&revision))

	for range 4 {
		assert.Equal(t, ratelimit.ReasonContended, a.Take("locked").Reason)
	}
	assert.Equal(t, 3, a.Passes("free", 4, false))
	assert.Zero(t, a.Outages())
	require.NoError(t, tx.Rollback())
	assert.Equal(t, 1, a.Passes("locked", 1, false))
}

func (d *database) lockedRows(t *testing.T) {
	const locked, instances = 20, 4
	admin, table := d.db(t), d.newTable(t)
	open := func() *faulttest.App {
		return faulttest.New(t, sqlstore.New(d.db(t), d.dialect, sqlstore.Table(table)))
	}
	tx, err := admin.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { _ = tx.Rollback() }()
	for i, a := 0, open(); i < locked; i++ {
		a.Passes(strconv.Itoa(i), 1, false)
		_, err := tx.ExecContext(t.Context(), "UPDATE "+table+" SET expires_at = 1 WHERE name = "+d.bytes([]byte(faulttest.Name(strconv.Itoa(i)))))
		require.NoError(t, err)
	}

	var wg sync.WaitGroup
	for range instances {
		a := open()
		for i := range locked {
			wg.Go(func() {
				for range 3 {
					assert.Equal(t, ratelimit.ReasonContended, a.Take(strconv.Itoa(i)).Reason)
				}
			})
		}
		wg.Go(func() {
			for range 20 {
				assert.Equal(t, 3, a.Passes(rand.Text(), 4, false))
			}
		})
	}
	wg.Wait()
	assert.Zero(t, count(t, admin, d.waiting), "statements that still wait for a lock")
}

func (d *database) crowd(t *testing.T) {
	table := sqlstore.Table(d.newTable(t))
	open := func() *ratelimit.Rule {
		l := ratelimit.New(ratelimit.Config{Store: sqlstore.New(d.db(t), d.dialect, table), Timeout: faulttest.Timeout, Logger: slog.New(slog.DiscardHandler)})
		return l.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(100)))
	}
	banned := ratelimit.AccountKey("banned")
	require.NoError(t, open().Ban(t.Context(), banned, time.Hour))
	rule := open()
	var wg sync.WaitGroup
	for i := range 5000 {
		wg.Go(func() {
			key := ratelimit.AccountKey(strconv.Itoa(i))
			if i%50 == 49 {
				key = banned
			}
			d, err := rule.Take(t.Context(), key, 1)
			assert.True(t, err == nil && !d.Degraded && (key != banned || !d.Allowed), "%v: %+v", err, d)
		})
	}
	wg.Wait()
}

func (d *database) refusedWrite(t *testing.T) {
	db, table := d.db(t), d.newTable(t)
	open := func() *faulttest.App { return faulttest.New(t, sqlstore.New(db, d.dialect, sqlstore.Table(table))) }
	exec(t, db, "ALTER TABLE "+table+" ADD CONSTRAINT "+table+"_closed CHECK (expires_at < 0)")
	assert.Equal(t, 2, open().Passes("alice", 2, true))
	exec(t, db, "ALTER TABLE "+table+" DROP CONSTRAINT "+table+"_closed")
	assert.Eventually(t, func() bool { return open().Used("alice") == 2 }, time.Minute, 50*time.Millisecond)
}

func (d *database) autocommitOff(t *testing.T) {
	table := sqlstore.Table(d.newTable(t))
	s := sqlstore.New(d.db(t, "autocommit=0"), d.dialect, table)
	require.ErrorContains(t, s.CreateTable(t.Context()), "autocommit=0")
	a := faulttest.New(t, s)
	assert.Equal(t, 3, a.Passes("alice", 10, true))
	assert.Contains(t, a.Log(), "autocommit=1")
}

func (d *database) pgBouncer(t *testing.T) {
	url := "postgres://test@" + testserver.PgBouncer(t, d.Process).Addr + "/postgres?sslmode=disable"
	table := sqlstore.Table(d.newTable(t))
	for driver, setting := range map[string]string{"pgx": "default_query_exec_mode=exec", "postgres": "binary_parameters=yes"} {
		load := func(url string) (admitted int, a *faulttest.App) {
			db, err := sql.Open(driver, url)
			require.NoError(t, err)
			defer func() { _ = db.Close() }()
			a = faulttest.New(t, sqlstore.New(db, d.dialect, table))
			var passes atomic.Int64
			var wg sync.WaitGroup
			for range 100 {
				account := rand.Text()
				wg.Go(func() {
					for range 5 {
						if a.Take(account).Allowed {
							passes.Add(1)
						}
					}
				})
			}
			wg.Wait()
			return int(passes.Load()), a
		}
		admitted, a := load(url + "&" + setting)
		assert.Equal(t, 300, admitted, driver)
		assert.Empty(t, a.Errors(), driver)

		// From version 1.21, PgBouncer can keep track of prepared statements, and then nothing fails.
		if admitted, a = load(url); len(a.Errors()) == 0 {
			assert.Equal(t, 300, admitted, driver)
		} else {
			assert.Contains(t, a.Log(), setting)
		}
	}
}

func (d *database) lostReply(t *testing.T) {
	proxy := testserver.NewProxy(t, d.Addr)
	db := d.connect(t, proxy.Addr, &hooks{beforeExec: func() { proxy.LoseReplyTo(faulttest.Name("lost"), testserver.HangUp) }})
	table := d.newTable(t)
	assert.Equal(t, 1, faulttest.New(t, sqlstore.New(db, d.dialect, sqlstore.Table(table))).Passes("lost", 1, true))
	assert.Equal(t, 1, faulttest.New(t, sqlstore.New(d.db(t), d.dialect, sqlstore.Table(table))).Used("lost"))
}

func TestBadWiring(t *testing.T) {
	assert.PanicsWithValue(t, "sqlstore: the database is nil", func() { sqlstore.New(nil, sqlstore.MySQL) })
	assert.PanicsWithValue(t, "sqlstore: dialect 0 is neither PostgreSQL nor MySQL", func() { sqlstore.New(sql.OpenDB(hooks{}), 0) })
	assert.Panics(t, func() { sqlstore.Table("x; DROP TABLE y") })
	assert.Panics(t, func() { sqlstore.MaxConns(0) })
}
