package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
	"github.com/ratelimit/ratelimit/internal/version"
)

// The test installs what is committed at HEAD, in the two ways that the manual gives.
func TestSlow_InstalledOutsideTheCheckout(t *testing.T) {
	if _, err := os.Stat("../../.git"); err != nil {
		t.Skip("this copy is not installed as a git clone")
	}
	_, _ = os.Stat("../../.git/logs/HEAD") // Go reuses a test's result until a file that it looked at changes.
	output := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
		require.NoError(t, err, "%s\n%s", args, out)
		return strings.TrimSpace(string(out))
	}
	checkout := output("git", "rev-parse", "--show-toplevel")

	for name, install := range map[string]func(*testing.T){
		"as a module": func(t *testing.T) {
			// A cache of its own keeps commits that are not published out of the real one.
			t.Setenv("GOPROXY", "file://"+output("go", "env", "GOMODCACHE")+"/cache/download,"+strings.TrimSuffix(output("go", "env", "GOPROXY"), ",direct"))
			t.Setenv("GOMODCACHE", t.TempDir())
			t.Setenv("GOSUMDB", "off")
			output(checkout+"/.ci/from-history", "go", "-C", t.TempDir(), "install", "github.com/ratelimit/ratelimit/cmd/ratelimit@"+output("git", "rev-parse", "HEAD"))
		},
		"from a git URL": func(t *testing.T) {
			clone := t.TempDir()
			output("git", "clone", "-q", "file://"+checkout, clone)
			output("go", "-C", clone+"/cmd/ratelimit", "install")
		},
	} {
		t.Run(name, func(t *testing.T) {
			php, bin := "http://"+phpServer(t), t.TempDir()
			t.Setenv("GOBIN", bin)
			t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -modcacherw -trimpath")
			install(t)
			assert.Equal(t, "ratelimit version "+version.Number, output(filepath.Join(bin, "ratelimit"), "--version"))
			start := func(args ...string) string {
				addr := testserver.FreeAddr(t)
				return testserver.Start(t, addr, append([]string{filepath.Join(bin, "ratelimit"), "serve", "--listen", addr, "--upstream", php}, args...)...).Addr
			}
			assert.Equal(t, map[int]int{200: 50, 429: 5}, tally(t, 55, start("--limit", "50/m"), "GET /"))

			tiers := start("--config", configFile(t, "%s", manualFiles(t)[0]))
			assert.Equal(t, map[int]int{200: 10, 429: 5}, tally(t, 15, tiers, "GET /", "X-API-Key: alice-key"))
			assert.Equal(t, map[int]int{200: 100, 429: 5}, tally(t, 105, tiers, "GET /", "X-API-Key: vera-key"))
		})
	}
}
