package compat

import (
	"cmp"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

const (
	lastRelease = "a6690e3"
	checkout    = "../../.."

	refusalCache = 150 * time.Millisecond // after which an instance asks the store again about a caller whom it has refused
)

func TestSlow_TheLastReleaseSharesAStore(t *testing.T) {
	releasedProgram, currentProgram := build(t, "-modfile", releasedGoMod(t)), build(t)

	for kind, startStore := range map[string]func(testing.TB) *testserver.Process{
		"redis":     func(t testing.TB) *testserver.Process { return testserver.Redis(t) },
		"memcached": func(t testing.TB) *testserver.Process { return testserver.Memcached(t) },
		"postgres":  testserver.PostgreSQL,
	} {
		t.Run(kind, func(t *testing.T) {
			storeAddr := startStore(t).Addr
			start := func(program string) instance {
				addr := testserver.FreeAddr(t)
				testserver.Start(t, addr, program, addr, kind, storeAddr)
				return instance{t, addr}
			}
			released, current := start(releasedProgram), start(currentProgram)
			both := []instance{released, current}

			for _, in := range both {
				require.Equal(t, "ok", in.post("/monthly/grant-5/alice"))
			}
			for rule, limit := range map[string]int{"sliding": 50, "bucket": 40, "monthly": 30 + 5 + 5} {
				path := "/" + rule + "/take/alice"
				for _, in := range both { // so that each has written, whichever wins the rest
					require.Equal(t, "ok", in.post(path), rule)
				}
				left := limit - len(both)
				assert.Equal(t, map[string]int{"ok": left, "limit_exceeded": 200 - left}, atOnce(both, 200, path), rule)
			}

			require.Equal(t, "ok", released.post("/sliding/ban/bob"))
			assert.Equal(t, "banned", current.post("/sliding/take/bob"))
			require.Equal(t, "ok", current.post("/sliding/ban/carol"))
			assert.Equal(t, "banned", released.post("/sliding/take/carol"))

			// The last release leaves no trace of what it takes away, and that must not pass for a loss.
			require.Equal(t, "ok", released.post("/sliding/unban/bob"))
			time.Sleep(refusalCache)
			assert.Equal(t, "ok", current.post("/sliding/take/bob"))
			for _, operator := range both {
				require.Equal(t, "ok", operator.post("/monthly/reset/alice"))
				time.Sleep(refusalCache)
				for _, verb := range []string{"take-and-refund", "grant-5"} {
					require.Equal(t, "ok", current.post("/monthly/"+verb+"/alice"))
				}
				for _, verb := range []string{"take-and-refund", "revoke-5"} {
					require.Equal(t, "ok", operator.post("/monthly/"+verb+"/alice"))
				}
				assert.Equal(t, map[string]int{"ok": 30, "limit_exceeded": 70}, atOnce(both, 100, "/monthly/take/alice"))
			}
		})
	}
}

// releasedGoMod returns a copy of this module's go.mod, in which the library is the last release.
// The other modules keep their versions, so only the library has to be compiled again.
func releasedGoMod(t *testing.T) string {
	dir, library := t.TempDir(), t.TempDir()
	archive := filepath.Join(dir, "release.tar")
	out, err := exec.CommandContext(t.Context(), "git", "-C", checkout, "archive", "-o", archive, lastRelease).CombinedOutput()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("the git history with release %s is not installed: %v: %s", lastRelease, err, out)
	}
	require.NoError(t, err, "the test needs the git history: %s", out)
	run(t, "tar", "-x", "-f", archive, "-C", library)

	read := func(path string) []byte {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return text
	}
	goMod, sums := filepath.Join(dir, "go.mod"), slices.Concat(read("../go.sum"), read(filepath.Join(library, "go.sum")))
	require.NoError(t, os.WriteFile(goMod, read("../go.mod"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	run(t, "go", "mod", "edit", "-replace", "github.com/ratelimit/ratelimit="+library, goMod)
	return goMod
}

// build returns the path of the program in ./instance.
func build(t *testing.T, flags ...string) string {
	program := filepath.Join(t.TempDir(), "instance")
	run(t, "go", slices.Concat([]string{"build", "-o", program}, flags, []string{"./instance"})...)
	return program
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// An instance is a running program, and a client of it.
type instance struct {
	t    *testing.T
	addr string
}

// post returns the body of the reply.
func (in instance) post(path string) string {
	resp, err := http.Post("http://"+in.addr+path, "", nil)
	if !assert.NoError(in.t, err) {
		return ""
	}
	body, err := io.ReadAll(resp.Body)
	assert.NoError(in.t, cmp.Or(err, resp.Body.Close()))
	return string(body)
}

// atOnce sends n requests in parallel, spread over the instances, and counts the replies.
func atOnce(instances []instance, n int, path string) map[string]int {
	replies := make([]string, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { replies[i] = instances[i%len(instances)].post(path) })
	}
	wg.Wait()
	counts := map[string]int{}
	for _, reply := range replies {
		counts[reply]++
	}
	return counts
}
