package main

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/store"
)

// serveAdmin returns the admin page for the limiter. Without an index, it cannot list bans.
func serveAdmin(limiter *ratelimit.Limiter, index store.Index, trustedProxies []string) http.Handler {
	handler := admin.New(limiter, func(_ http.ResponseWriter, r *http.Request) (user string, ok bool) {
		user = ratelimit.AccountFrom(r.Context())
		return user, user == "admin" || user == "support" && r.Method == http.MethodGet
	}, admin.Config{Index: index})

	// Guesses at the password have a limiter of their own, so that an address that
	// the other one has barred can still come here to lift that.
	signIn := ratelimit.New(ratelimit.Config{TrustedProxies: trustedProxies})
	return signIn.RequireAccount(ratelimit.ByBasicAuth(adminForPassword), http.HandlerFunc(askForAdmin))(handler)
}

func adminForPassword(_ context.Context, user, password string) (string, bool, error) {
	return user, (user == "admin" || user == "support") && same(password, "demo"), nil
}

func askForAdmin(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("WWW-Authenticate", `Basic realm="demo admin"`)
	http.Error(w, "This page needs the admin's password.", http.StatusUnauthorized)
}
