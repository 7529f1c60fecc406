package doctest

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitsfile"
)

func TestConfigBlocks(t *testing.T) {
	eachPage(t, func(_ *testing.T, p page) []string { return checkConfig(p) })
}

func TestBadConfigIsFound(t *testing.T) {
	for _, c := range []struct{ language, text, want string }{
		{"json", `{"limit": 10,}`, "invalid character"},
		{"yaml", "api: 5/fortnight", "fortnight"},
		{"yaml", "api: {limts: 5/m}", "limts"},
	} {
		problems := checkConfig(pageWith(c.language, c.text))
		require.Len(t, problems, 1, c.text)
		assert.Contains(t, problems[0], "docs/page.md:4: ")
		assert.Contains(t, problems[0], c.want)
	}
}

func checkConfig(p page) (problems []string) {
	for _, b := range p.blocks {
		var err error
		switch b.language {
		case "json":
			err = json.Unmarshal([]byte(b.text), new(any))
		case "yaml", "yml":
			err = checkYAML(p, b)
		}
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s:%d: in this block: %v", p.path, b.line, err))
		}
	}
	return problems
}

// checkYAML checks a limits file against an application that has a tiered rule for each name in it.
func checkYAML(p page, b block) error {
	if p.path == "docs/command.md" || p.path == "docs/applications.md" || p.path == "docs/deploying.md" || p.path == "docs/logs.md" {
		return nil
	}
	var names map[string]any
	if err := yaml.Unmarshal([]byte(b.text), &names); err != nil {
		return err
	}
	if p.path == "README.md" && (names["rules"] != nil || names["upstream"] != nil) {
		return nil
	}

	limiter := ratelimit.New(ratelimit.Config{FailedAuth: ratelimit.PerMinute(1)})
	delete(names, "failed-auth")
	for name := range names {
		_, err := limiter.ReplaceRule(name, ratelimit.ByIP(), ratelimit.Tiers{
			Of:       func(context.Context, ratelimit.Key) (string, error) { return "", nil },
			Default:  "default",
			Policies: map[string]ratelimit.Policy{"default": ratelimit.Allow(ratelimit.PerMinute(1))},
		})
		if err != nil {
			return err
		}
	}
	return limitsfile.New(limiter).Check(strings.NewReader(b.text))
}
