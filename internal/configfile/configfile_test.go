package configfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/configfile"
)

// The tests of package limitsfile cover syntax, aliases and encodings, and how a single file is followed.

func Example() {
	root, _ := configfile.Read(strings.NewReader("listen: :8080\nworkers: [4]"), 1)
	fields, _ := root.Record("settings", "listen", "workers")
	fmt.Println(fields["listen"].Text("an address"))
	_, err := fields["workers"].Text("a number")
	fmt.Println(err)
	// Output:
	// :8080 <nil>
	// line 2: workers: found a list; want a number
}

func TestAChangeToAnyFileThatIsInUseIsNoticed(t *testing.T) {
	a, b := filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")
	write := func(path, text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
	var files configfile.Follower
	open := func(path string) string {
		n, err := files.Open(path, 1)
		require.NoError(t, err)
		return n.String()
	}
	write(a, "1")
	write(b, "1")
	assert.Equal(t, "11", open(a)+open(b))

	write(b, "2")
	assert.Equal(t, []bool{false, true}, []bool{files.Poll(), files.Poll()})
	write(b, "3")
	assert.Equal(t, "12", open(a)+open(b), "the version that two polls agreed on")
	assert.Equal(t, []bool{false, true}, []bool{files.Poll(), files.Poll()})

	open(a)
	write(b, "4")
	assert.Equal(t, []bool{false, false}, []bool{files.Poll(), files.Poll()}, "b is no longer in use")
}
