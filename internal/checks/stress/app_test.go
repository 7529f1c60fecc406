package stress

import (
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/memcachestore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
)

// limit is each key's, for longer than any case lasts.
const limit = 100

// The test binary is also the application, when its arguments are this and an [app] as JSON.
const beApp = "app"

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == beApp {
		var a app
		if err := json.Unmarshal([]byte(os.Args[2]), &a); err != nil {
			log.Fatal(err)
		}
		log.Fatal(a.serve())
	}
	if len(os.Args) == 4 && os.Args[1] == beOutbound {
		log.Fatal(serveOutbound(os.Args[2], os.Args[3]))
	}
	flag.Parse()
	os.Exit(m.Run())
}

// An app is one instance of the application.
type app struct {
	Addr  string
	Store backend
	Cores int           // zero is all
	Burn  time.Duration // of CPU, in the handler
}

// A backend says how to reach a store.
type backend struct {
	Kind  string
	Addrs []string
}

// untilExit leaves a client open, in a process of its own.
func untilExit(func()) {}

// open returns the store, with the timeout that the docs suggest for it. It gives cleanup the function that closes the client.
func (b backend) open(cleanup func(func())) (store.Store, time.Duration, error) {
	addr := b.Addrs[0]
	var client redis.UniversalClient
	switch b.Kind {
	case "memcached":
		return memcachestore.New(b.Addrs), 250 * time.Millisecond, nil
	case "postgres":
		return openSQL(cleanup, "pgx", "postgres://test@"+addr+"/postgres?sslmode=disable", sqlstore.PostgreSQL)
	case "mysql":
		return openSQL(cleanup, "mysql", "test:test@tcp("+addr+")/test?interpolateParams=true", sqlstore.MySQL)
	case "redis":
		client = redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	case "redis, default options":
		client = redis.NewClient(&redis.Options{Addr: addr})
	case "sentinel":
		client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: b.Addrs, ContextTimeoutEnabled: true})
	case "cluster":
		client = redis.NewClusterClient(&redis.ClusterOptions{Addrs: b.Addrs})
	case "ring":
		client = redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addr, "b": b.Addrs[1]}})
	default:
		return nil, 0, fmt.Errorf("unknown store %q", b.Kind)
	}
	cleanup(func() { _ = client.Close() })
	return redisstore.New(client), 100 * time.Millisecond, nil
}

func openSQL(cleanup func(func()), driver, source string, dialect sqlstore.Dialect) (store.Store, time.Duration, error) {
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, 0, err
	}
	cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(8)
	s := sqlstore.New(db, dialect)
	return s, time.Second, s.CreateTable(context.Background())
}

// stats is what an instance has seen since they were last asked for.
type stats struct {
	Degraded    int
	InDoubt     map[string]int // by key: admitted after a call that the store may or may not have applied
	LongestWait time.Duration
	LastError   string
}

type recorder struct {
	mu sync.Mutex
	stats
}

func (r *recorder) observe(_ context.Context, e ratelimit.Event) {
	if e.Kind != ratelimit.EventDecision {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.LongestWait = max(r.LongestWait, e.Latency)
	if e.Err != nil && e.Latency > 0 {
		r.LastError = e.Err.Error()
	}
	if d := e.Decision; d.Degraded {
		if r.Degraded++; d.Allowed && fault.InDoubt(e.Err) {
			r.InDoubt[d.Key.Account()]++
		}
	}
}

func (r *recorder) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = json.NewEncoder(w).Encode(r.stats)
	r.stats = stats{InDoubt: map[string]int{}}
}

func (a app) serve() error {
	if a.Cores > 0 {
		runtime.GOMAXPROCS(a.Cores)
	}
	s, timeout, err := a.Store.open(untilExit)
	if err != nil {
		return err
	}
	seen := &recorder{stats: stats{InDoubt: map[string]int{}}}
	limiter := ratelimit.New(ratelimit.Config{Store: s, Timeout: timeout, Observer: seen.observe})
	byPath := ratelimit.ByAccount(func(r *http.Request) string { return strings.TrimPrefix(r.URL.Path, "/key/") })
	work := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { burn(a.Burn) })

	mux := http.NewServeMux()
	mux.Handle("/key/", limiter.Rule("api", byPath, ratelimit.Allow(ratelimit.PerHour(limit))).Handler(work))
	a.mountStreams(mux, limiter)
	mux.Handle("/stats", seen)
	return (&http.Server{Addr: a.Addr, Handler: mux, ReadHeaderTimeout: time.Minute}).ListenAndServe()
}

func burn(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; { //nolint:revive // the spinning is the point
	}
}
