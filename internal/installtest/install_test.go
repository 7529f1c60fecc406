package installtest

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	rootModule = "github.com/ratelimit/ratelimit"
	checkout   = "../.."
)

var rootRequirement = regexp.MustCompile(regexp.QuoteMeta(rootModule) + ` (v\S+)`)

// A module's replace directive has no effect on its users. They get the version
// of the root that it requires, which has to exist and to have the API that it uses.
// The test installs what is committed at HEAD.
func TestSlow_ContribModulesInstall(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("this copy is not installed as a git clone")
	}
	goMods, err := filepath.Glob(filepath.Join(checkout, "contrib", "*", "go.mod"))
	require.NoError(t, err)
	require.NotEmpty(t, goMods)

	// Go reuses a test's result until a file that the test looked at changes, and a commit changes this one.
	_, _ = os.Stat(filepath.Join(checkout, ".git", "logs", "HEAD"))
	head := run(t, checkout, "git", "rev-parse", "HEAD")
	serveFromCheckout(t)
	isolateGo(t)

	for _, goMod := range goMods {
		name := filepath.Base(filepath.Dir(goMod))
		t.Run(name, func(t *testing.T) {
			committed := func(file string) string {
				return run(t, checkout, "git", "show", head+":"+path.Join("contrib", name, file))
			}
			required := rootRequirement.FindStringSubmatch(committed("go.mod"))
			require.NotNil(t, required, "go.mod does not require the root")

			user, module := t.TempDir(), path.Join(rootModule, "contrib", name)
			run(t, user, "go", "mod", "init", "example.com/user")
			require.NoError(t, os.WriteFile(filepath.Join(user, "go.sum"), []byte(committed("go.sum")+"\n"), 0o600))
			run(t, user, "go", "get", module+"@"+head)
			run(t, user, "go", "build", module)
			assert.Equal(t, required[1], run(t, user, "go", "list", "-m", "-f", "{{.Version}}", rootModule))
		})
	}
}

// serveFromCheckout points the root module's URL at a repository that has only
// the history of HEAD, so a required commit that a rebase has dropped is not found.
func serveFromCheckout(t *testing.T) {
	repository := t.TempDir()
	source := run(t, checkout, "git", "rev-parse", "--show-toplevel")
	run(t, repository, "git", "init", "--bare", "--initial-branch=main")
	run(t, repository, "git", "--git-dir=.", "fetch", source, "HEAD:refs/heads/main")

	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "url.file://"+filepath.ToSlash(repository)+".insteadOf")
	t.Setenv("GIT_CONFIG_VALUE_0", "https://"+rootModule)
	t.Setenv("GIT_ALLOW_PROTOCOL", "file") // Whatever else happens, git stays off the network.
}

// isolateGo gives the go command a module cache of its own, so that no commit
// of ours stays in the real one. Other modules come from the real cache if they
// are there, and otherwise from a proxy, but never from their own hosts.
func isolateGo(t *testing.T) {
	cached := "file://" + filepath.ToSlash(run(t, checkout, "go", "env", "GOMODCACHE")) + "/cache/download"
	proxies := strings.FieldsFunc(run(t, checkout, "go", "env", "GOPROXY"), func(r rune) bool { return r == ',' || r == '|' })
	proxies = slices.DeleteFunc(proxies, func(proxy string) bool { return proxy == "direct" })

	t.Setenv("GOPROXY", strings.Join(slices.Insert(proxies, 0, cached), ","))
	t.Setenv("GOPRIVATE", path.Dir(rootModule))
	t.Setenv("GONOPROXY", path.Dir(rootModule))
	t.Setenv("GOSUMDB", "off") // Each module's own go.sum vouches for its dependencies.
	t.Setenv("GOMODCACHE", t.TempDir())
	t.Setenv("GOWORK", "off")
	// The first flag lets the test remove its cache, and the second lets it reuse compiled packages.
	t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -modcacherw -trimpath")
}

// run returns the output of a command that has to succeed.
func run(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), name, args...)
	command.Dir, command.Stderr = dir, &stderr
	output, err := command.Output()
	require.NoError(t, err, "%s\n%s", command, &stderr)
	return strings.TrimSpace(string(output))
}
