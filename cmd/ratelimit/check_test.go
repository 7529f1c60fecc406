package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/version"
)

func TestCheckNamesTheLineAndTheCause(t *testing.T) {
	const upstream = "upstream: http://127.0.0.1:9000\n"
	for text, cause := range map[string]string{
		"upstraem: http://a\nrules: {}":                                                                                                 `line 1.*did you mean "upstream"`,
		upstream + "rules:\n  api:\n    limits: 5/fortnight":                                                                            `line 4.*fortnight`,
		upstream + "rules:\n  api: {limits: 5/m, match: [/api/*]}":                                                                      `line 3.*end it with "/"`,
		upstream + "rules:\n  api: {limits: 5/m, key: acount}":                                                                          `line 3.*did you mean "account"`,
		upstream + "rules:\n  api: {limits: 5/m, key: account}":                                                                         `line 3.*no "accounts"`,
		upstream + "rules:\n  api: {limits: 5/m, delay: 5}":                                                                             `line 3.*with its unit`,
		upstream + "rules: {a: 5/m}\nrules: {b: 5/m}":                                                                                   `line 3`,
		upstream + "store: ftp://u:hunter2@a\nrules: {}":                                                                                `line 2.*redis://`,
		upstream + "store: ${NOT_SET_ANYWHERE}\nrules: {}":                                                                              `line 2.*NOT_SET_ANYWHERE is not set`,
		upstream + "trusted_proxies: [0.0.0.0/0]\nrules: {}":                                                                            `line 2.*every client`,
		upstream + "accounts: [{keys: missing.yaml}]\nrules: {}":                                                                        `line 2.*missing.yaml`,
		upstream + "accounts: [{jwt: {jwks: 'http://a'}}]\nrules: {}":                                                                   `line 2.*issuer`,
		upstream + "forward_auth: nginx\nrules: {}":                                                                                     `line 2.*not both`,
		"forward_auth: nginx\nrules:\n  a: 5 in flight":                                                                                 `line 3.*never sees a response`,
		"forward_auth: caddy\nrules:\n  a: {limits: 5/m, count_if: [401]}":                                                              `line 3.*never sees a response`,
		upstream + "accounts: [{keys: keys.yaml}]\nrules:\n  a: {key: account, default: x, tiers: {x: 1/m, vipp: 2/m}}":                 `keys.yaml: line 2.*did you mean "vipp"`,
		upstream + "admin: {listen: ':1', password: $SECRET}\nrules: {}":                                                                `line 2.*with the braces`,
		upstream + "admin: {listen: ':1', password:hunter2}\nrules: {}":                                                                 `line 2.*a space after "password:"`,
		upstream + "admin: {listen: ':1', password: *hunter2}\nrules: {}":                                                               `needs quotes`,
		upstream + "rules:\n  a:\n    cost: 500\n    limits: 100/m":                                                                     `line 5.*cost, 500, is more than "100/m"`,
		upstream + "accounts: [{keys: keys.yaml}]\nrules:\n  a: {key: account, cost: 9, default: x, tiers: {x: 0/m, vip: 1/s burst 8}}": `line 4.*more than "1/s burst 8"`,
		upstream + "rules:\n  a:\n    limits: 5/m\n    overrides: {acme: 9/m}":                                                          `line 5.*counts by ip.*account:acme`,
		upstream + "rules:\n  a: {key: everyone, limits: 5/m, overrides: {'ip:192.0.2.1': 9/m}}":                                        `line 3.*apply to nobody`,
		upstream + "rules:\n  a: {key: 'header:X-Team', limits: 5/m, overrides: {'custom.team:a': 9/m}}":                                `line 3.*apply to nobody`,
		upstream + "accounts: [{verify: 'http://127.0.0.1:8080/whoami'}]\nrules: {}":                                                    `line 2.*own address`,
		"forward_auth: nginx\nrules:\n  a: {limits: 5/m, key: [ip, 'form:log']}":                                                        `line 3.*never sees a request's body.*"PHP-FPM behind the command"`,
		"forward_auth: caddy\nquota_path: /quota\nrules: {a: 5/m}":                                                                      `line 2.*use upstream`,
		"forward_auth: nginx\nrefusal_page: a.html\nrules: {}":                                                                          `line 2.*@refused`,
		upstream + "refusal_page: missing.html\nrules: {}":                                                                              `line 2.*missing.html: no such file`,
		upstream + "require_account: true\nrules: {}":                                                                                   `line 2.*no "accounts"`,
		upstream + "accounts: [{keys: keys.yaml}]\nrequire_account: yes\nrules: {}":                                                     `line 3.*true, false, or patterns`,
		upstream + "accounts: [{keys: keys.yaml, cookie: id}]\nrules: {}":                                                               `line 2.*only for "verify"`,
		upstream + "upstream_headers: {Authorization:hunter2}\nrules: {}":                                                               `line 2.*a colon and a space`,
		upstream + "upstream_headers: Bearer hunter2\nrules: {}":                                                                        `line 2.*headers by name`,
		upstream + "upstream_headers: {Authorization: Bearer $KEY}\nrules: {}":                                                          `line 2.*with the braces`,
		upstream + "rules:\n  a: {limits: 5/m, settle: openai}":                                                                         `line 3.*write "llm"`,
		upstream + "rules:\n  a: {limits: 5/m, skip: [*.css]}":                                                                          `line 3.*put quotes round`,
		upstream + "rules:\n  a: {limits: 5/m, skip: [/a?b=c]}":                                                                         `put quotes round`,
		upstream + "rules:\n  a: {limits: 5/m, skip: ['?b=c']}":                                                                         `line 3.*it has no path`,
		upstream + "quota_path: quota\nrules: {a: 5/m}":                                                                                 `line 2.*want a path`,
		upstream + "rules:\n  a: {limits: 5/m, key: 'form:'}":                                                                           `line 3.*name of a field`,
		upstream + "rules:\n  a: {limits: 5/m, header_suffix: 'a b'}":                                                                   `line 3.*want a word`,
		strings.Repeat("#\n", 1<<20):                                                                                                    `1 M`,
	} {
		_, stderr, ok := run(t, "check", configFile(t, "%s", text))
		assert.False(t, ok, "%.200s", text)
		assert.Regexp(t, `ratelimit\.yaml: .*`+cause, stderr)
		assert.NotContains(t, stderr, "hunter2")
	}
}

func TestWrongFlags(t *testing.T) {
	for args, cause := range map[string]string{
		"serve":                                              "want --limit",
		"serve --limit 5/m":                                  "--upstream",
		"serve --limit 5 --upstream http://a":                "--limit:",
		"serve --limit 5/m --upstream a:9000":                "--upstream: want a URL",
		"serve --limit 5/m --forward-auth haproxy":           "unknown proxy",
		"serve --limit 5/m --upstream http://127.0.0.1:8080": "loop",
	} {
		_, stderr, ok := run(t, strings.Fields(args)...)
		assert.False(t, ok, args)
		assert.Contains(t, stderr, cause, args)
	}
	for args, output := range map[string]string{"--version": "ratelimit version " + version.Number, "serve --help": "--limit 50/m", "completion bash": "ratelimit"} {
		stdout, _, ok := run(t, strings.Fields(args)...)
		assert.True(t, ok, args)
		assert.Contains(t, stdout, output, args)
	}
}

// manualFiles returns the configurations that the manual shows.
func manualFiles(t *testing.T) (files []string) {
	for _, page := range []string{"docs/command.md", "docs/applications.md", "docs/deploying.md", "docs/logs.md", "README.md"} {
		manual, err := os.ReadFile("../../" + page)
		require.NoError(t, err)
		for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
			files = append(files, block[1])
		}
	}
	require.NotEmpty(t, files)
	return files
}

func TestTheManualsFilesPassCheck(t *testing.T) {
	t.Setenv("ADMIN_PASSWORD", "a")
	t.Setenv("JOB_TOKEN", "b")
	t.Setenv("VENDOR_KEY", "c")
	t.Setenv("REDIS_PASSWORD", "d")
	for _, text := range manualFiles(t) {
		_, stderr, ok := run(t, "check", configFile(t, "%s", text))
		assert.True(t, ok, stderr)
	}
}
