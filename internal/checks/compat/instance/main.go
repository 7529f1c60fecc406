// Command instance serves a few rules on a shared store, for the tests of package compat.
// They also build it against the last release, so it may use only what that has.
//
// Usage: instance ADDRESS redis|memcached|postgres STORE_ADDRESS
package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memcachestore"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/store"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: instance ADDRESS redis|memcached|postgres STORE_ADDRESS")
	}
	s, err := open(os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	limiter := ratelimit.New(ratelimit.Config{Store: s, Timeout: 20 * time.Second}) // room for a busy machine
	mux := http.NewServeMux()
	for name, limit := range map[string]ratelimit.Limit{
		"sliding": ratelimit.PerHour(50),
		"bucket":  ratelimit.Per(1, time.Hour).Burst(40),
		"monthly": ratelimit.PerMonth(30),
	} {
		mount(mux, limiter.Rule(name, ratelimit.ExplicitKeys(), ratelimit.Allow(limit)))
	}
	log.Fatal(http.ListenAndServe(os.Args[1], mux))
}

func open(kind, addr string) (store.Store, error) {
	switch kind {
	case "redis":
		return redisstore.New(redis.NewClient(&redis.Options{Addr: addr})), nil
	case "memcached":
		return memcachestore.New([]string{addr}), nil
	case "postgres":
		db, err := sql.Open("pgx", "postgres://test@"+addr+"/postgres")
		if err != nil {
			return nil, err
		}
		s := sqlstore.New(db, sqlstore.PostgreSQL)
		return s, s.CreateTable(context.Background())
	}
	return nil, fmt.Errorf("unknown store %q", kind)
}

// mount serves POST /RULE/VERB/ACCOUNT. The reply is "ok", the reason for a refusal, or what went wrong.
func mount(mux *http.ServeMux, rule *ratelimit.Rule) {
	handle := func(verb string, do func(context.Context, ratelimit.Key) (string, error)) {
		mux.HandleFunc("POST /"+rule.Name()+"/"+verb+"/{account}", func(w http.ResponseWriter, r *http.Request) {
			reply, err := do(r.Context(), ratelimit.AccountKey(r.PathValue("account")))
			if err != nil {
				reply = err.Error()
			}
			_, _ = fmt.Fprint(w, reply)
		})
	}
	handle("take", func(ctx context.Context, key ratelimit.Key) (string, error) {
		d, err := rule.Take(ctx, key, 1)
		switch {
		case d.Degraded:
			return "degraded", err
		case d.Allowed:
			return "ok", err
		}
		return string(d.Reason), err
	})
	handle("grant-5", func(ctx context.Context, key ratelimit.Key) (string, error) {
		return "ok", rule.Grant(ctx, key, 5)
	})
	handle("take-and-refund", func(ctx context.Context, key ratelimit.Key) (string, error) {
		d, err := rule.Take(ctx, key, 1)
		return "ok", cmp.Or(err, d.Refund(ctx))
	})
	handle("revoke-5", func(ctx context.Context, key ratelimit.Key) (string, error) { return "ok", rule.Revoke(ctx, key, 5) })
	handle("reset", func(ctx context.Context, key ratelimit.Key) (string, error) { return "ok", rule.Reset(ctx, key) })
	handle("unban", func(ctx context.Context, key ratelimit.Key) (string, error) { return "ok", rule.Unban(ctx, key) })
	handle("ban", func(ctx context.Context, key ratelimit.Key) (string, error) {
		return "ok", rule.Ban(ctx, key, time.Hour)
	})
}
