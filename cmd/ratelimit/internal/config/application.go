package config

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/answer"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/internal/configfile"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

// This file reads the settings by which the command does some of the application's work.

// UpstreamHeaders are set on each request to the application. Their names are in canonical form.
type UpstreamHeaders map[string]string

// VendorCredentials are the headers in which APIs take a key.
var VendorCredentials = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// HasCredential reports whether the command calls the upstream with a credential of its own.
func (h UpstreamHeaders) HasCredential() bool {
	return slices.ContainsFunc(VendorCredentials, func(name string) bool { return h[name] != "" })
}

// readUpstreamHeaders quotes no value in its errors, as any may be a secret.
func readUpstreamHeaders(n configfile.Node) (UpstreamHeaders, error) {
	if !n.IsMapping() {
		return nil, n.Errorf(`want headers by name, as in {Authorization: "Bearer ${VENDOR_KEY}"}`)
	}
	fields, err := n.Fields("", nil)
	if err != nil {
		return nil, err
	}
	headers := UpstreamHeaders{}
	for _, f := range fields {
		name := http.CanonicalHeaderKey(f.Name)
		if checkHeader(name) != nil || slices.Contains([]string{"Connection", "Content-Length", "Transfer-Encoding", "Trailer", "Upgrade"}, name) {
			return nil, n.Errorf(`want the names of headers that say something of the request, each followed by a colon and a space`)
		}
		text, err := readText(f.Value, "the header's value")
		if err != nil {
			return nil, err
		}
		if _, last, _ := strings.Cut(f.Value.String(), " "); variableWithoutBraces.MatchString(last) {
			return nil, f.Value.Errorf(`to read the environment, write "${NAME}", with the braces`)
		}
		headers[name] = strings.TrimSpace(text) // A secret that has come from a file often ends in a newline.
		if headers[name] == "" || strings.ContainsFunc(headers[name], unicode.IsControl) {
			return nil, f.Value.Errorf("the value is empty, or has a control character")
		}
	}
	return headers, nil
}

// RequireAccount says which requests get a 401 unless they have an account.
type RequireAccount struct {
	Everywhere bool
	Match      []routes.Pattern
}

func (r *reader) readApplication(f *record) {
	c := &r.config
	// Anyone who can reach the command could otherwise spend on the operator's credential.
	byDefault := RequireAccount{Everywhere: c.Server.UpstreamHeaders.HasCredential() && c.Accounts != nil}
	c.RequireAccount = value(f, "require_account", r.readRequireAccount, byDefault)
	c.QuotaPath = value(f, "quota_path", text(`a path, as in "/quota"`, r.checkQuotaPath), "")
	c.RefusalPage = value(f, "refusal_page", r.readPage, answer.DefaultPage)
	for _, name := range []string{"upstream_headers", "quota_path"} {
		if f.has(name) {
			c.needsProxy = f.fields[name].Errorf(`under forward_auth the command neither forwards a request nor answers it, so this cannot work; use upstream`)
		}
	}
	if c.Server.ForwardAuth != "" {
		f.fail(c.needsProxy)
	}
}

func (r *reader) readRequireAccount(n configfile.Node) (required RequireAccount, _ error) {
	switch word := strings.ToLower(n.String()); {
	case word == "false":
		return required, nil
	case r.config.Accounts == nil:
		return required, n.Errorf(`there are no "accounts" to say who a credential belongs to`)
	case word == "true":
		return RequireAccount{Everywhere: true}, nil
	case n.IsNull() || word != "" && !strings.ContainsAny(word, "/*"):
		return required, n.IsNot(`true, false, or patterns as in [/api/]`)
	}
	for _, item := range n.Items() {
		pattern, err := readPattern(item)
		if err != nil {
			return required, err
		}
		required.Match = append(required.Match, pattern)
	}
	return required, nil
}

var plainPath = regexp.MustCompile(`^(/[\w.~-]+)+/?$`)

func (r *reader) checkQuotaPath(path string) error {
	switch shown := len(r.config.QuotaRules()); {
	case !plainPath.MatchString(path):
		return fmt.Errorf(`found %.64q; want a path, as in "/quota"`, path)
	case shown == 0:
		return errors.New("no rule counts by account or by address, so there is no quota to show")
	case shown > protocol.MaxMembers:
		return fmt.Errorf("it can show up to %d rules, and %d count by the caller", protocol.MaxMembers, shown)
	}
	return nil
}

// QuotaRules returns the names of the rules that quota_path shows: those by account, or if there are none, those by address.
func (c *Config) QuotaRules() (names []string) {
	for _, part := range []string{KeyAccount, KeyIP} {
		for _, rule := range c.Rules {
			if slices.Contains(rule.Key, part) && !rule.ReadsFields() {
				names = append(names, rule.Name)
			}
		}
		if names != nil {
			break
		}
	}
	return names
}

func (r *reader) readPage(n configfile.Node) (answer.Page, error) {
	if r.config.Server.ForwardAuth == "nginx" {
		return "", n.Errorf(`nginx drops the body of a refusal, so put the page in its "location @refused"`)
	}
	path, err := r.path(n)
	if err != nil || r.offline {
		return "", err
	}
	page, err := r.files.config.Read(path, maxMegabytes)
	if err == nil && (len(page) == 0 || !utf8.Valid(page)) {
		err = errors.New("want HTML in UTF-8")
	}
	if err != nil {
		return "", n.Errorf("%s: %v", path, err)
	}
	return answer.Page(page), nil
}
