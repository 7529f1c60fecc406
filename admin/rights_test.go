package admin

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func TestRightsAreProbedWithoutATrace(t *testing.T) {
	var probes []string
	h := New(ratelimit.New(ratelimit.Config{}), func(w http.ResponseWriter, r *http.Request) (string, bool) {
		if IsProbe(r) {
			probes = append(probes, r.Method+" "+r.URL.Path+" "+r.Header.Get("Origin"))
		}
		user := r.Header.Get("X-User")
		if user != "admin" && r.Method != http.MethodGet {
			http.SetCookie(w, &http.Cookie{Name: "session", MaxAge: -1})
			http.Error(w, "sign in", http.StatusUnauthorized)
			return "", false
		}
		return user, true
	}, Config{})

	w := send(h, "GET /admin/rights", "", "X-User: support", "Referer: https://example.com/admin/")
	assert.False(t, decode[rights](t, w).CanChange)
	assert.Empty(t, w.Header().Get("Set-Cookie"))
	send(h, "GET /admin/overview", "")
	send(h, "POST /admin/unban", "{}")
	assert.Equal(t, []string{"POST /admin/unban https://example.com"}, probes)

	assert.True(t, decode[rights](t, send(h, "GET /admin/rights", "", "X-User: admin")).CanChange)
}
