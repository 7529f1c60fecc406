package accounts

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnAnswerHoldsOnlyForTheHeaderThatWasAskedAbout(t *testing.T) {
	app := serving(t, `{"account": "acme"}`)
	d := New([]Source{&Endpoint{EndpointSettings: EndpointSettings{URL: "http://app.example", CacheFor: time.Hour}}}, nil)
	caller, err := d.verify(t.Context(), credential{header: apiKeyHeader, value: "key"})
	require.NoError(t, err)
	require.Equal(t, "acme", caller.Account)

	app.status = http.StatusUnauthorized
	caller, err = d.verify(t.Context(), credential{header: authorization, value: "key"})
	require.NoError(t, err)
	assert.Empty(t, caller.Account)
}

func TestAReloadKeepsVerifiedTokensOnlyUnderTheSameSettings(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*JWTSettings)
		want    string
		fetches int
	}{
		"no change": {func(*JWTSettings) {}, "acme", 1},
		"audience":  {func(s *JWTSettings) { s.Audience = "other" }, "", 1},
		"issuer":    {func(s *JWTSettings) { s.Issuer = "other" }, "", 1},
		"prefix":    {func(s *JWTSettings) { s.Prefix = "staff-" }, "staff-acme", 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				before, issuer, token := issuing(t, time.Hour)
				require.Equal(t, "acme", accountOf(t, before, token))
				after := &JWT{JWTSettings: before.JWTSettings}
				c.change(&after.JWTSettings)

				caller, err := New([]Source{after}, New([]Source{before}, nil)).verify(t.Context(), credential{header: authorization, value: "Bearer " + token})
				require.NoError(t, err)
				assert.Equal(t, c.want, caller.Account)
				assert.Equal(t, c.fetches, issuer.calls)
			})
		})
	}
}
