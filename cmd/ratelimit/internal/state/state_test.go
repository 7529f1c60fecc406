package state

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/ratelimit/ratelimit/internal/formattest"
	"github.com/ratelimit/ratelimit/internal/ledgerrow"
	"github.com/ratelimit/ratelimit/internal/protocol"
)

func open(t *testing.T, path string) *File {
	f, err := Open(path, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

func newPath(t *testing.T) string { return Path(filepath.Join(t.TempDir(), "made"), "[::1]:8080") }

func TestTheFileIsALedger(t *testing.T) {
	f := open(t, newPath(t))
	formattest.Ledger(t, f)

	now := time.Now()
	require.NoError(t, f.Put(t.Context(), []protocol.Row{
		{List: ledgerrow.Records, Name: "ended", Expires: now}, {List: ledgerrow.Records, Name: "lasts", Expires: now.Add(time.Hour)},
	}))
	require.NoError(t, f.Trim(t.Context(), now))
	rows, err := Read(f.path).List(t.Context(), ledgerrow.Records, "", 10)
	require.NoError(t, err)
	require.Len(t, rows, 1)
	assert.Equal(t, "lasts", rows[0].Name)
}

// The first release with a state file has written this one. Such files are only ever added to.
func TestAReleasedFileOpens(t *testing.T) {
	packed, err := os.ReadFile("testdata/format1.db.gz")
	require.NoError(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	content, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, content, 0o600))

	rows, err := open(t, path).List(t.Context(), formattest.PeriodList, "", 10)
	require.NoError(t, err)
	require.Len(t, rows, 1)
	assert.Equal(t, [2]string{formattest.PeriodName, formattest.PeriodValue()}, [2]string{rows[0].Name, rows[0].Value})
}

func TestOnlyOneOpensItToWrite(t *testing.T) {
	path := newPath(t)
	first, err := Open(path, 0)
	require.NoError(t, err)
	_, err = Open(path, 0)
	require.ErrorIs(t, err, ErrInUse)
	time.AfterFunc(100*time.Millisecond, func() { assert.NoError(t, first.Close()) })
	second, err := Open(path, time.Minute)
	require.NoError(t, err)
	assert.NoError(t, second.Close())
}

func TestADamagedFileIsNamedAndLeftAlone(t *testing.T) {
	path := newPath(t)
	f, err := Open(path, 0)
	require.NoError(t, err)
	var rows []protocol.Row
	for i := range 2000 {
		rows = append(rows, protocol.Row{List: "2027-01", Name: fmt.Sprint("name ", i), Value: "the value"})
	}
	require.NoError(t, f.Put(t.Context(), rows))
	require.NoError(t, f.Close())
	whole, err := os.ReadFile(path)
	require.NoError(t, err)

	const page = 4096
	damaged := map[string][]byte{
		"empty": {}, "text": []byte("rule,key\n"), "long text": bytes.Repeat([]byte("rule,key\n"), 5000),
		"a value":        bytes.Replace(whole, []byte("the value"), []byte("the valve"), 1),
		"a name":         bytes.Replace(whole, []byte("name 1234"), []byte("name 1235"), 1),
		"both its heads": append(make([]byte, 2*page), whole[2*page:]...),
	}
	for _, size := range []int{100, page, 2 * page, 5 * page, 20*page + 7} {
		damaged[fmt.Sprint("cut at ", size)] = whole[:size]
	}
	for _, fill := range []byte{0, 0x55, 0xff} {
		for _, at := range []int{8, 20} {
			content := bytes.Clone(whole)
			copy(content[at*page:], bytes.Repeat([]byte{fill}, page))
			damaged[fmt.Sprintf("page %d is all %x", at, fill)] = content
		}
	}
	for name, content := range damaged {
		path := filepath.Join(t.TempDir(), "state.db")
		require.NoError(t, os.WriteFile(path, content, 0o600))
		_, err := Open(path, 0)
		require.ErrorIs(t, err, ErrDamaged, name)
		assert.ErrorContains(t, err, path)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(content, after), name)
	}
}

func TestALaterReleasesFileIsLeftAlone(t *testing.T) {
	path := newPath(t)
	f := open(t, path)
	require.NoError(t, f.update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(about)).Put([]byte("format"), []byte("2")) }))
	assert.ErrorContains(t, f.prepare(), "a later release")
}

func TestTheDefaultDirectory(t *testing.T) {
	for _, c := range [][3]string{{"/a:/b", "/x", "/a"}, {"", "/x", "/x/ratelimit"}, {"", "relative", "/home/u/"}} {
		t.Setenv("STATE_DIRECTORY", c[0])
		t.Setenv("XDG_STATE_HOME", c[1])
		t.Setenv("HOME", "/home/u")
		dir, err := DefaultDir()
		require.NoError(t, err)
		assert.True(t, strings.HasPrefix(dir, c[2]), dir)
	}
}
