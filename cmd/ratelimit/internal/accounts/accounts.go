// Package accounts turns a credential into an account and a tier: by a file of hashed
// keys, by the application's own endpoint, or by the claims of a JWT.
package accounts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// The headers that carry a credential, unless a source names its own.
	apiKeyHeader  = "X-Api-Key"
	authorization = "Authorization"

	maxNameSize = 256
)

// A Caller is who a credential belongs to.
type Caller struct {
	Account string `json:"account"`
	Tier    string `json:"tier"` // empty for each rule's default
}

// Check returns an error unless the caller's names can go into a header as they are.
func (c Caller) Check() error {
	if c.Account == "" {
		return errors.New("the account is empty")
	}
	for _, name := range []string{c.Account, c.Tier} {
		if len(name) > maxNameSize || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name {
			return fmt.Errorf("the name %.64q is over %d bytes, or has control characters, or spaces around it", name, maxNameSize)
		}
	}
	return nil
}

// A credential is the value of a header.
type credential struct {
	header, value string
	host          string // of the site that a session is for, or empty
}

// secret returns the credential without "Bearer", or "" if it has another scheme.
func (c credential) secret() string {
	if c.header != authorization {
		return c.value
	}
	if scheme, token, _ := strings.Cut(c.value, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// A Source knows some credentials.
type Source interface {
	// headers returns those that it reads, in canonical form.
	headers() []string

	// claims returns nil if the credential is meant for it. Only then is a wrong one a guess. Otherwise it may be the application's own.
	claims(credential) *rejection

	// find returns the zero Caller for a credential that it does not know. The error is a *rejection that says why, or else means that it cannot tell.
	find(context.Context, credential) (Caller, error)
}

// headersOr returns a source's own header if it has one, and otherwise the usual ones.
func headersOr(own string, usual ...string) []string {
	if own != "" {
		return []string{http.CanonicalHeaderKey(own)}
	}
	return usual
}

// NameIn returns a JSON string or the digits of a number, and "" for anything else.
func NameIn(value json.RawMessage) string {
	var text string
	var number json.Number
	if json.Unmarshal(value, &text) != nil && json.Unmarshal(value, &number) == nil {
		return number.String()
	}
	return text
}
