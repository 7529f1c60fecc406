// Package state is the file in which the command keeps its ledger, and what lasts of a memory store's records.
//
// It is a bbolt database, which lets no other process read while it is open for writing. So it
// is open only for the length of each call, and the server holds a lock on a second file.
package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// busyWait is for how long a call waits while another process has the file open.
	busyWait = 10 * time.Second

	about, format = "ratelimit", "1" // a bucket, and the value of its key "format"
)

// Errors of [Open], which come with the file's name.
var (
	ErrInUse   = errors.New("another ratelimit is using it")
	ErrDamaged = errors.New("it is damaged, and has been left as it is; put back a backup, or move it away to start afresh")
)

// DefaultDir returns where systemd, or else the platform, has a program keep its state.
func DefaultDir() (string, error) {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0], nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "ratelimit"), nil
	}
	if runtime.GOOS == "windows" {
		dir, err := os.UserCacheDir() // which there is the local application data
		return filepath.Join(dir, "ratelimit"), err
	}
	home, err := os.UserHomeDir()
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "ratelimit"), err
	}
	return filepath.Join(home, ".local", "state", "ratelimit"), err
}

var notInAName = regexp.MustCompile(`[^A-Za-z0-9.-]`)

// Path returns the file for a listener's address.
func Path(dir, listen string) string {
	return filepath.Join(dir, "state_"+notInAName.ReplaceAllString(listen, "_")+".db")
}

// A File is a ledger, which outlasts any store.
type File struct {
	path string
	lock *bbolt.DB // is nil in a reader

	mu      sync.Mutex // since two of this process's own calls would wait for each other in steps of 50 ms
	trimmed []byte     // the name at which the last Trim of the records has stopped
}

// Open returns the file for writing, and makes it if it is missing. It waits for so long for another process to close it.
func Open(path string, wait time.Duration) (_ *File, err error) {
	f := &File{path: path}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, f.named(err)
	}
	// This database stays empty. It is the way to a lock that works on every platform, and ends with the process.
	f.lock, err = bbolt.Open(path+".lock", 0o600, &bbolt.Options{Timeout: max(wait, time.Millisecond)})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, f.named(ErrInUse)
	} else if err != nil {
		return nil, f.named(fmt.Errorf("its lock: %w", err))
	}
	if err := f.prepare(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// prepare checks all that is in the file before anything is written to it.
func (f *File) prepare() error {
	if _, err := os.Stat(f.path); errors.Is(err, fs.ErrNotExist) {
		if err := create(f.path); err != nil {
			return f.named(err)
		}
	}
	if err := f.view(verify); err != nil {
		return err
	}
	writable, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return f.named(err)
	}
	return f.named(writable.Close())
}

// create makes the file under another name first, so that one which is empty or half made is always a damaged one.
func create(path string) error {
	fresh := path + ".new"
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	db, err := bbolt.Open(fresh, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket([]byte(about))
		if err != nil {
			return err
		}
		return b.Put([]byte("format"), []byte(format))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}

// Read returns the file for reading, whether or not a server is writing to it.
func Read(path string) *File { return &File{path: path} }

// Close lets another process open the file.
func (f *File) Close() error { return f.named(f.lock.Close()) }

func (f *File) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the state file %s: %w", f.path, err)
}

func (f *File) view(do func(*bbolt.Tx) error) error   { return f.named(f.transact(true, do)) }
func (f *File) update(do func(*bbolt.Tx) error) error { return f.named(f.transact(false, do)) }

func (f *File) transact(readOnly bool, do func(*bbolt.Tx) error) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// bbolt maps the file into memory, and panics or faults on a page that is wrong.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w (%v)", ErrDamaged, cause)
		}
	}()

	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	if info.Size() == 0 { // which bbolt would take for a new database
		return ErrDamaged
	}
	db, err := bbolt.Open(f.path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: busyWait, FreelistType: bbolt.FreelistMapType})
	if _, fromSystem := errors.AsType[*fs.PathError](err); fromSystem || errors.Is(err, bolterrors.ErrTimeout) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	checked := func(tx *bbolt.Tx) error {
		b := tx.Bucket([]byte(about))
		if b == nil {
			return ErrDamaged
		}
		if found := string(b.Get([]byte("format"))); found != format {
			return fmt.Errorf("it is in format %.20q, which a later release has written", found)
		}
		return do(tx)
	}
	if readOnly {
		return db.View(checked)
	}
	return db.Update(checked)
}
