package apitest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/memstore"
)

// accounts verifies credentials, and counts how often.
type accounts struct {
	checks atomic.Int64
	takes  time.Duration
}

func (a *accounts) forPassword(_ context.Context, user, password string) (string, bool, error) {
	a.checks.Add(1)
	time.Sleep(a.takes)
	if user == "broken" {
		return "", false, fmt.Errorf("cannot check %s", password)
	}
	return strings.ToLower(user), password == "right", nil
}

func (a *accounts) forKey(_ context.Context, key string) (string, bool, error) {
	a.checks.Add(1)
	account, ok := map[string]string{"kA1": "alice", "ka1": "bob", "blank": ""}[key]
	return account, ok, nil
}

func (a *accounts) source() ratelimit.KeySource {
	return ratelimit.FirstOf(ratelimit.ByAPIKey("x-api-key", a.forKey), ratelimit.ByBearer(a.forKey), ratelimit.ByBasicAuth(a.forPassword))
}

func apiKey(key string) edit { return header("X-API-Key", key) }

func TestVerifiedKeys(t *testing.T) {
	for want, requests := range map[string][][]edit{
		"account:alice": {
			{apiKey("kA1")}, {basic("alice", "right")}, {basic("ALICE", "right")}, {header("Authorization", "bearer  kA1")},
			{apiKey("wrong"), basic("alice", "right")}, {apiKey("kA1"), basic("bob", "right")},
		},
		"account:bob":       {{apiKey("ka1")}},
		"account:192.0.2.1": {{basic("192.0.2.1", "right")}},
		"ip:192.0.2.1": {
			{}, {apiKey("")}, {apiKey("wrong")}, {apiKey("blank")}, {basic("alice", "wrong")}, {basic("broken", "right")},
			{header("Authorization", "Basic !!!")}, {header("Authorization", "Bearer")}, {apiKey(strings.Repeat("\xff", 1<<20))},
		},
	} {
		for i, edits := range requests {
			assert.Equal(t, want, keyOf(newRig(ratelimit.Config{}), new(accounts).source(), edits...).String(), "request %d", i)
		}
	}
}

func TestInventedIdentity(t *testing.T) {
	s := memstore.New()
	h := newRig(ratelimit.Config{Store: s}).Rule("api", new(accounts).source(), perMinute(3)).Handler(okHandler)
	var guesses []edit
	for i := range 10 {
		guesses = append(guesses, apiKey("guess"+strconv.Itoa(i)))
	}
	assert.Equal(t, []int{200, 200, 200, 429, 429, 429, 429, 429, 429, 429}, each(h, guesses...))
	assert.Equal(t, 2, s.Len(), "the address has a record under the rule, and one under the auth throttle")
	assert.Equal(t, []int{200, 200}, each(h, from("192.0.2.2:1"), basic("192.0.2.1", "right")), "neither another address nor a user of that name shares it")
}

func TestVerifierRunsOnce(t *testing.T) {
	for _, password := range []string{"right", "wrong"} {
		a, l := new(accounts), newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(5)})
		source := a.source()
		inner := l.Rule("a", source, perMinute(5)).Handler(l.Rule("b", ratelimit.Join(source, ratelimit.ByIP()), perMinute(5)).Handler(okHandler))
		send(l.RequireAccount(source, inner)(inner), basic("alice", password))
		assert.EqualValues(t, 1, a.checks.Load())
	}
}

func TestVerifierError(t *testing.T) {
	l := newRig(ratelimit.Config{FailedAuth: ratelimit.PerMinute(1)})
	source := new(accounts).source()
	rule := l.Rule("api", source, perMinute(2).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour}))
	assert.Equal(t, map[int]int{200: 2, 429: 2}, tally(rule.Handler(okHandler), 4, basic("broken", "hunter2")))
	assert.Len(t, l.seen(ratelimit.EventLookupError), 4)
	assert.Empty(t, l.seen(ratelimit.EventPenalty))
	assert.Equal(t, 1, l.logged("verifier failed"))
	assert.Zero(t, l.logged("hunter2"))

	h := l.RequireAccount(source, status(401))(okHandler)
	assert.Equal(t, []int{503, 200, 401}, each(h, basic("broken", "x"), basic("alice", "right"), path("/")), "it was no failed credential")
}

func TestJoinedKeys(t *testing.T) {
	field := func(name string) ratelimit.KeySource {
		return ratelimit.ByFunc("field", func(r *http.Request) string { return r.Header.Get(name) })
	}
	l, source := newRig(ratelimit.Config{}), ratelimit.Join(field("A"), field("B"))
	seen := map[ratelimit.Key]bool{}
	for _, parts := range [][2]string{{"a:b", "c"}, {"a", "b:c"}, {"a&custom.field=b", "c"}, {"a", "b&custom.field=c"}, {"c", "a:b"}, {"a b", "c"}, {"a+b", "c"}} {
		key := keyOf(l, source, header("A", parts[0]), header("B", parts[1]))
		assert.Equal(t, ratelimit.JoinKeys(ratelimit.CustomKey("field", parts[0]), ratelimit.CustomKey("field", parts[1])), key)
		assert.Equal(t, parts[0], key.Custom("field"))
		assert.False(t, seen[key], parts)
		seen[key] = true
	}
	assert.Equal(t, "ip:192.0.2.1", keyOf(l, source, header("A", "a")).String(), "a part is missing")

	key := keyOf(l, ratelimit.Join(byAccount, ratelimit.ByIP()), as("a=b&\xff"))
	assert.Equal(t, "a=b&\xff", key.Account())
	assert.Equal(t, "192.0.2.1", key.IP())
	assert.Empty(t, l.IPKey(netip.MustParseAddr("192.0.2.1")).Account())
	assert.NotEqual(t, ratelimit.CustomKey("account", "alice"), alice)
}

func TestASubRequestIsVerifiedByItsOwnCredential(t *testing.T) {
	signedIn := newRig(ratelimit.Config{}).RequireAccount(new(accounts).source(), status(401))
	var account string
	sub := signedIn(serving(func(r *http.Request) { account = ratelimit.AccountFrom(r.Context()) }))
	send(signedIn(serving(func(r *http.Request) {
		assert.Equal(t, 401, send(sub, within(r.Context()), basic("alice", "wrong")).Code)
		assert.Equal(t, 200, send(sub, within(r.Context()), basic("bob", "right")).Code)
	})), basic("alice", "right"))
	assert.Equal(t, "bob", account)
}

func TestAnAccountStrikesAfterAnotherVerifierFailed(t *testing.T) {
	broken := ratelimit.ByAPIKey("X-API-Key", func(context.Context, string) (string, bool, error) { return "", false, errDown })
	policy := perMinute(1).Penalize(time.Minute, ratelimit.Penalty{Strikes: 1, Duration: time.Hour})
	for want, next := range map[ratelimit.Reason]ratelimit.KeySource{
		ratelimit.ReasonBlocked:      ratelimit.ByBasicAuth(new(accounts).forPassword),
		ratelimit.ReasonLookupFailed: ratelimit.ByIP(), // which may be a stand-in for the account
	} {
		h := newRig(ratelimit.Config{}).Rule("api", ratelimit.FirstOf(broken, next), policy).Handler(okHandler)
		tally(h, 50, apiKey("k"), basic("alice", "right"))
		assert.Equal(t, want, reason(t, send(h, apiKey("k"), basic("alice", "right"))))
	}
}

func TestByFormField(t *testing.T) {
	limiter := ratelimit.New(ratelimit.Config{})
	name := ratelimit.ByFormField("username")
	tight, loose := limiter.Rule("login", ratelimit.Join(ratelimit.ByIP(), name), perMinute(2)), limiter.Rule("guessed", name, perMinute(3))
	h := tight.Handler(loose.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, loose.Decision(r.Context()).Key.String()+" "+r.FormValue("password"))
	})))
	post := func(body string) edit {
		return func(r *http.Request) {
			r.Method, r.Body = http.MethodPost, io.NopCloser(strings.NewReader(body))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
	}
	assert.Equal(t, "custom.form.username:alice x", send(h, post("username=+Alice&password=x")).Body.String())
	assert.Equal(t, []int{200, 429, 200}, each(h, post("username=ALICE"), post("username=alice"), post("username=bob")))
	assert.Equal(t, http.StatusOK, send(h, from("192.0.2.2:1"), post("username=alice")).Code)
	assert.Equal(t, http.StatusTooManyRequests, send(h, from("192.0.2.3:1"), post("username=alice")).Code)

	unclear := send(h, post("username=carol&username=alice"))
	assert.Equal(t, http.StatusBadRequest, unclear.Code)
	assert.Contains(t, unclear.Body.String(), `"reason":"unreadable_field","retry_after":null`)
	assert.Equal(t, [3]string{}, shown(unclear))
}
