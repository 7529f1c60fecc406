package accounts

import (
	"crypto/ed25519"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A server answers in the caller's goroutine, so that it works on a fake clock. The command's own tests use real ones.
type server struct {
	status int
	body   string
	takes  time.Duration
	calls  int
}

func (s *server) RoundTrip(*http.Request) (*http.Response, error) {
	s.calls++
	time.Sleep(s.takes)
	w := httptest.NewRecorder()
	w.WriteHeader(s.status)
	_, _ = w.WriteString(s.body)
	return w.Result(), nil
}

func serving(t *testing.T, body string) *server {
	s, usual := &server{status: http.StatusOK, body: body}, client.Transport
	client.Transport = s
	t.Cleanup(func() { client.Transport = usual })
	return s
}

func accountOf(t *testing.T, s Source, value string) string {
	caller, _ := New([]Source{s}, nil).verify(t.Context(), credential{header: authorization, value: "Bearer " + value})
	synctest.Wait()
	return caller.Account
}

func TestAnAnswerOutlastsAFailingEndpointByAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := serving(t, `{"account": "acme"}`)
		e := &Endpoint{EndpointSettings: EndpointSettings{URL: "http://app.example", CacheFor: time.Minute}}
		require.Equal(t, "acme", accountOf(t, e, "key"))
		app.status = http.StatusBadGateway
		for range 60 {
			time.Sleep(time.Minute)
			assert.Equal(t, []string{"acme", "acme"}, []string{accountOf(t, e, "key"), accountOf(t, e, "key")})
		}
		assert.Equal(t, 1+60, app.calls)
		time.Sleep(time.Minute)
		assert.Empty(t, accountOf(t, e, "key"))
	})
}

func TestAKnownCallerWaitsForASilentEndpointOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := serving(t, `{"account": "acme"}`)
		e := &Endpoint{EndpointSettings: EndpointSettings{URL: "http://app.example", CacheFor: time.Minute}}
		accountOf(t, e, "key")
		app.status, app.takes = http.StatusGatewayTimeout, time.Second
		time.Sleep(time.Minute)
		for _, wait := range []time.Duration{time.Second, 0, 0} {
			start := time.Now()
			assert.Equal(t, "acme", accountOf(t, e, "key"))
			assert.Equal(t, wait, time.Since(start))
			time.Sleep(retryPause + 2*time.Second)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		app.status = http.StatusUnauthorized
		assert.Empty(t, accountOf(t, e, "key"), "an old failure does not spare a revoked credential its check")
	})
}

func TestARevokedCredentialDoesNotComeBackInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := serving(t, `{"account": "acme"}`)
		e := &Endpoint{EndpointSettings: EndpointSettings{URL: "http://app.example", CacheFor: time.Minute}}
		accountOf(t, e, "key")
		for _, status := range []int{http.StatusUnauthorized, http.StatusBadGateway} {
			app.status = status
			time.Sleep(time.Minute)
			assert.Empty(t, accountOf(t, e, "key"), status)
		}
	})
}

// issuing returns a source, its issuer, and a token that is good for so long.
func issuing(t *testing.T, life time.Duration) (*JWT, *server, string) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	keys, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}})
	require.NoError(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)
	require.NoError(t, err)
	token, err := jwt.Signed(signer).Claims(jwt.Claims{Issuer: "id", Audience: jwt.Audience{"api"}, Subject: "acme", Expiry: jwt.NewNumericDate(time.Now().Add(life))}).Serialize()
	require.NoError(t, err)
	return &JWT{JWTSettings: JWTSettings{JWKS: "http://id.example", Issuer: "id", Audience: "api", AccountClaim: "sub"}}, serving(t, string(keys)), token
}

func TestATokenEndsAtItsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, issuer, token := issuing(t, 10*time.Second)
		require.Equal(t, "acme", accountOf(t, j, token))
		issuer.status = http.StatusBadGateway
		time.Sleep(10*time.Second - time.Millisecond)
		assert.Equal(t, "acme", accountOf(t, j, token))
		time.Sleep(time.Millisecond)
		assert.Empty(t, accountOf(t, j, token))
	})
}

func TestKeysOutlastAFailingIssuerByADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, issuer, token := issuing(t, 100*time.Hour)
		accountOf(t, j, token)
		issuer.body = `{"message": "down for maintenance"}`
		time.Sleep(23 * time.Hour)
		assert.Equal(t, "acme", accountOf(t, j, token))
		time.Sleep(time.Hour)
		assert.Empty(t, accountOf(t, j, token))
	})
}

func TestAWithdrawnKeyEndsItsTokensAtTheNextFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, issuer, token := issuing(t, time.Hour)
		accountOf(t, j, token)
		issuer.body = `{"keys": []}`
		time.Sleep(keySetLife + time.Second)
		accountOf(t, j, token) // This starts the fetch.
		start := time.Now()
		for range 10 {
			assert.Empty(t, accountOf(t, j, token))
		}
		assert.LessOrEqual(t, issuer.calls, 2+int(time.Since(start)/refetchPause))
	})
}

func TestANewKeyWorksRightAfterAFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, issuer, token := issuing(t, time.Hour)
		published := issuer.body
		issuer.body = `{"keys": []}`
		require.Empty(t, accountOf(t, j, token))
		issuer.body = published
		assert.Equal(t, "acme", accountOf(t, j, token))
	})
}

func TestTheCacheIsBounded(t *testing.T) {
	var c cache[int, bool]
	for i := range 2 * maxCached {
		c.put(i, true, time.Hour)
	}
	assert.Equal(t, maxCached, c.entries.Len())
}
