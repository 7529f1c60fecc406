package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"
)

// PollEvery is how often to call [Follower.Poll]. Wait that long after each call, and
// use no ticker, whose ticks could come close together after a pause.
const PollEvery = 500 * time.Millisecond

// A Follower reads files, and notices when any of them has changed. A path is opened anew
// each time, so its file may be rewritten, replaced by a rename, or reached through links that
// move, as those of a Kubernetes ConfigMap do. The zero value is usable, by one goroutine at a time.
type Follower struct{ files map[string]*file }

type file struct {
	megabytes      int
	opened, polled version
	inUse          bool // it has been opened since the last change
}

// Open returns the value in the file at path, of up to so many megabytes, and follows that
// file from now on. After a change, it returns the version that [Follower.Poll] has seen.
func (f *Follower) Open(path string, megabytes int) (Node, error) {
	text, err := f.Read(path, megabytes)
	if err != nil {
		return Node{}, err
	}
	return parse(text, megabytes, 0)
}

// Read is [Follower.Open] for a file that is not YAML.
func (f *Follower) Read(path string, megabytes int) ([]byte, error) {
	if f.files == nil {
		f.files = map[string]*file{}
	}
	if f.files[path] == nil {
		first := readVersion(path, megabytes)
		f.files[path] = &file{megabytes: megabytes, opened: first, polled: first}
	}
	known := f.files[path]
	known.inUse = true
	return known.opened.text, known.opened.err
}

// Poll reads the files again, and reports whether they should be opened again. That takes two
// polls in a row that agree, since the start of a file that is being written may be valid by itself,
// as "10/m" is of "10/month". A file that is then not opened again is no longer followed.
func (f *Follower) Poll() bool {
	changed, steady := false, true
	for path, known := range f.files {
		if !known.inUse {
			delete(f.files, path)
			continue
		}
		current := readVersion(path, known.megabytes)
		changed, steady = changed || !current.equal(known.opened), steady && current.equal(known.polled)
		known.polled = current
	}
	if !changed || !steady {
		return false
	}
	for _, known := range f.files {
		known.opened, known.inUse = known.polled, false
	}
	return true
}

// A version is what one read of a path gave. Versions are compared by content,
// since an edit may keep a file's size and time.
type version struct {
	text []byte
	err  error
}

func (v version) equal(other version) bool {
	return bytes.Equal(v.text, other.text) && fmt.Sprint(v.err) == fmt.Sprint(other.err)
}

func readVersion(path string, megabytes int) version {
	// To open a pipe could block for ever, and it cannot be read twice.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return version{err: errors.New("not a regular file")}
	}
	file, err := os.Open(path)
	if err != nil {
		return version{err: errors.Unwrap(err)} // the cause without the path, which the caller adds
	}
	defer func() { _ = file.Close() }()
	text, err := readText(file, megabytes)
	return version{text, err}
}
