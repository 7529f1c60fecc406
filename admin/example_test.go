package admin_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/memstore"
)

func Example() {
	limiter := ratelimit.New(ratelimit.Config{Logger: slog.New(slog.DiscardHandler)})
	api := limiter.Rule("api", ratelimit.ByIP(), ratelimit.Allow(ratelimit.PerMinute(50)))

	// This stands in for the application's own sessions.
	sessions := map[string]string{"3f9a": "sam"}
	isStaff := func(_ http.ResponseWriter, r *http.Request) (user string, ok bool) {
		if cookie, err := r.Cookie("session"); err == nil {
			user, ok = sessions[cookie.Value]
		}
		return user, ok
	}
	mux := http.NewServeMux()
	mux.Handle("/admin/", admin.New(limiter, isStaff, admin.Config{Index: memstore.NewIndex()}))

	ctx, key := context.Background(), ratelimit.AccountKey("alice")
	if _, err := api.Take(ctx, key, 1); err != nil {
		panic(err)
	}
	if err := api.Ban(ctx, key, time.Hour); err != nil {
		panic(err)
	}
	for _, session := range []string{"wrong", "3f9a"} {
		r, w := httptest.NewRequest(http.MethodPost, "/admin/unban", strings.NewReader(`{"key": "account:alice"}`)), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Cookie", "session="+session)
		mux.ServeHTTP(w, r)
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 403 {"error":"You are not allowed to do this."}
	// 200 {"key":"account:alice","outcome":"done","results":[{"rule":"api","outcome":"done"}]}
}
