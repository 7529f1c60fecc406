package doctest

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestGettingStarted saves the page's files as its reader does, and runs their test. They are built with
// this module's requirements, so nothing is downloaded and the library is the one in this clone.
func TestGettingStarted(t *testing.T) {
	const path = "docs/getting-started.md"
	source, err := fs.ReadFile(repository, path)
	require.NoError(t, err)

	dir := t.TempDir()
	var files []string
	for _, b := range parsePage(path, source).blocks {
		if name := b.fileName(); name != "" {
			file := filepath.Join(dir, name)
			require.NoError(t, os.WriteFile(file, []byte(b.text), 0o600))
			files = append(files, file)
		}
	}
	require.Len(t, files, 2, "the program and its test")

	out, err := exec.CommandContext(t.Context(), "go", append(goArgs("test", "-v"), files...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: TestFreeTier")
}
