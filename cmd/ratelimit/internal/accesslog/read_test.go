package accesslog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const goodLine = `198.51.100.1 - - [25/Oct/2026:02:30:00 +0200] "GET /a HTTP/1.1" 200 5 "-" "curl/8"` + "\n"

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "access.log")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func entriesOf(t *testing.T, each func(func(*Entry) error) error) (entries []Entry) {
	require.NoError(t, each(func(e *Entry) error {
		entries = append(entries, *e)
		return nil
	}))
	return entries
}

func read(t *testing.T, path string) *Log {
	log, err := Read([]string{path}, Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	return log
}

func TestTheSorterIsExactAndStableOverManyRuns(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	r, s := rand.New(rand.NewPCG(1, 0)), sorter{batchSize: 2000}
	var want []Entry
	for i := range 3000 {
		want = append(want, Entry{Start: time.Unix(1e9+r.Int64N(500), 0).UTC(), Duration: time.Second, Client: fmt.Sprint(i), Path: "/\x00\xff", Status: 200})
		require.NoError(t, s.add(&want[i]))
	}
	require.NoError(t, s.finish())
	require.Greater(t, len(s.runs), 20)
	slices.SortStableFunc(want, func(a, b Entry) int { return a.Start.Compare(b.Start) })
	assert.Equal(t, want, entriesOf(t, s.each))
	assert.Equal(t, want, entriesOf(t, s.each), "a log can be read again")

	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left, "the file has no name, so it goes even if the process is killed")
	assert.NoError(t, s.close())
}

func TestASorterWithoutADirectorySaysSo(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	s := sorter{batchSize: 1}
	assert.ErrorContains(t, cmp.Or(s.add(&Entry{}), s.finish()), "TMPDIR")
}

func TestAChangeOfClocksKeepsTheOrder(t *testing.T) {
	later := strings.NewReplacer("02:30:00 +0200", "02:10:00 +0100", "/a", "/later").Replace(goodLine)
	entries := entriesOf(t, read(t, file(t, later+goodLine)).Each)
	assert.Equal(t, []any{"/later", 40 * time.Minute}, []any{entries[1].Path, entries[1].Start.Sub(entries[0].Start)})
}

func TestUntidyFiles(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write([]byte(goodLine + goodLine + goodLine[:60]))
	require.NoError(t, err)
	require.NoError(t, w.Flush())
	cutOff := zipped.String()
	zipped.Reset()
	w.Reset(&zipped)
	_, err = w.Write([]byte(goodLine + goodLine))
	require.NoError(t, errors.Join(err, w.Close()))
	noRequest := strings.Replace(goodLine, "GET /a HTTP/1.1", "-", 1)

	for name, c := range map[string]struct {
		text          string
		skipped, line int
		cause         string
	}{
		"Windows line ends and empty lines": {text: "\ufeff" + strings.ReplaceAll(goodLine+"\n"+goodLine, "\n", "\r\n")},
		"lines that end in CR":              {text: strings.ReplaceAll(goodLine+goodLine, "\n", "\r")},
		"no last line end":                  {text: goodLine + strings.TrimSpace(goodLine)},
		"truncated while open":              {text: strings.Repeat("\x00", 5000) + goodLine + goodLine},
		"cut off":                           {goodLine + goodLine + goodLine[:30], 1, 3, "ends in the middle"},
		"gzip cut off":                      {cutOff, 1, 3, "gzip file is cut off"},
		"gzip with padding":                 {zipped.String() + strings.Repeat("\x00", 512), 1, 3, "gzip data ends here"},
		"no request":                        {goodLine + noRequest + goodLine, 1, 2, "no HTTP request"},
		"unreadable after no request":       {noRequest + goodLine + strings.Replace(goodLine, "25/Oct", "32/Oct", 1) + goodLine, 2, 3, "its time is"},
	} {
		log := read(t, file(t, c.text))
		assert.Equal(t, []int{2, c.skipped}, []int{log.Requests, log.SkippedLines}, name)
		if c.skipped > 0 {
			assert.Equal(t, c.line, log.FirstSkipped.Line, name)
			assert.Contains(t, log.FirstSkipped.Cause, c.cause, name)
		}
	}
}

func TestAFileMayHaveNoRequestIfNothingInItIsUnreadable(t *testing.T) {
	noRequest := strings.Replace(goodLine, "GET /a HTTP/1.1", "-", 1)
	log, err := Read([]string{file(t, ""), file(t, noRequest), file(t, ""), file(t, goodLine)}, Options{})
	require.NoError(t, err)
	assert.Equal(t, []int{1, 1}, []int{log.Requests, log.SkippedLines})
	assert.NoError(t, log.Close())
}

func TestAFileWithOnlyANoticeIsSkipped(t *testing.T) {
	for _, notice := range []string{"Mar 28 00:00:00 web newsyslog[17]: logfile turned over\n", "rotated at midnight\n"} {
		log, err := Read([]string{file(t, notice), file(t, goodLine)}, Options{})
		require.NoError(t, err)
		assert.Equal(t, []int{1, 1}, []int{log.Requests, log.SkippedLines})
	}
}

func TestAFileThatIsMostlyUnreadableIsAnError(t *testing.T) {
	_, err := Read([]string{file(t, goodLine+strings.Repeat("something else\n", 11))}, Options{})
	assert.ErrorContains(t, err, "most of a file cannot be read (11 lines, against 1 requests)")
	assert.ErrorContains(t, err, "access.log:2: it is in none of the formats")
}

func TestAVisitThatFailsEndsTheReading(t *testing.T) {
	log := read(t, file(t, strings.Repeat(goodLine, 20*aheadBatch)))
	for _, last := range []int{1, aheadBatch, 20 * aheadBatch} {
		visits := 0
		assert.Equal(t, assert.AnError, log.Each(func(*Entry) error {
			if visits++; visits == last {
				return assert.AnError
			}
			return nil
		}))
		assert.Equal(t, last, visits)
	}
}

func TestAFileOfAnotherKindIsNamed(t *testing.T) {
	for text, cause := range map[string]string{
		"BZh91AY&SY": "bzcat", "PK\x03\x04\x14": "unzip -p",
		"2026/03/28 12:00:00.000\tINFO\thttp.log.access.log0\thandled request\t{}\n":            "format json",
		"[Sat Mar 28 12:00:00.123456 2026] [core:notice] [pid 1:tid 1] AH00094: Command line\n": "another message",
	} {
		_, err := Read([]string{file(t, text)}, Options{})
		assert.ErrorContains(t, err, cause)
	}
}

func TestALongLineIsSkippedInBoundedMemory(t *testing.T) {
	padded := func(size int) string {
		return strings.Replace(goodLine, "curl/8", "curl/8"+strings.Repeat("x", size+1-len(goodLine)), 1)
	}
	path := file(t, padded(MaxLine)+padded(32<<20)+goodLine)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	log := read(t, path)
	runtime.ReadMemStats(&after)
	assert.Equal(t, []int{2, 1, 2}, []int{log.Requests, log.SkippedLines, log.FirstSkipped.Line})
	assert.Contains(t, log.FirstSkipped.Cause, "longer than 256 KB")
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
}
