package config

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/accounts"
	"github.com/ratelimit/ratelimit/internal/configfile"
)

// Files reads a configuration and its files of keys, and notices when any of them has changed.
// The zero value is usable, by one goroutine at a time.
type Files struct {
	config   configfile.Follower
	keyFiles map[string]*keyFile
}

// A keyFile may be too large to keep as text, or to read twice a second.
type keyFile struct {
	read, polled stamp
	inUse        bool // it has been asked for since the last change

	table *accounts.Table // These are both nil until this version has been read.
	err   error
}

// Poll reports whether the files should be read again. As for a [configfile.Follower], that takes two polls in a row that agree.
func (f *Files) Poll() bool {
	changed := f.config.Poll()
	for path, file := range f.keyFiles {
		if !file.inUse {
			delete(f.keyFiles, path)
			continue
		}
		current := stampOf(path)
		if current.equal(file.polled) && !current.equal(file.read) {
			file.table, file.err, changed = nil, nil, true
		}
		file.polled = current
	}
	for _, file := range f.keyFiles {
		file.inUse = !changed
	}
	return changed
}

// keys returns the keys in a file, whose tiers have to be among those of the rules, if they have any.
func (f *Files) keys(path string, tiers []string) (*accounts.Table, error) {
	if f.keyFiles == nil {
		f.keyFiles = map[string]*keyFile{}
	}
	if f.keyFiles[path] == nil {
		f.keyFiles[path] = new(keyFile)
	}
	file := f.keyFiles[path]
	file.inUse = true
	if file.table == nil && file.err == nil {
		file.read = stampOf(path)
		file.err = withFile(path, func(opened *os.File, size int64) (err error) {
			file.table, err = readKeys(opened, size)
			return err
		})
	}
	if file.err != nil {
		return nil, fmt.Errorf("%s: %w", path, file.err)
	}

	table := *file.table
	table.Tiers = slices.Clone(table.Tiers)
	for i, tier := range table.Tiers {
		table.Tiers[i].Name = configfile.InKnownCase(tier.Name, tiers)
		if tier.Name != "" && len(tiers) > 0 && !slices.Contains(tiers, table.Tiers[i].Name) {
			return nil, fmt.Errorf("%s: line %d: %s", path, tier.Line, unknownName(tier.Name, "tier", tiers))
		}
	}
	return &table, nil
}

// ReloadKeys puts in force what c's files of keys say now, for when the configuration itself cannot be replaced.
// A file with a mistake adds and changes no key. But a key that it no longer lists is revoked, since that must never wait.
// ReloadKeys returns how many keys are in force before and after.
func (f *Files) ReloadKeys(c *Config) (before, after int) {
	for _, source := range c.Accounts {
		keys, isFile := source.(*accounts.Keys)
		if !isFile {
			continue
		}
		table, err := f.keys(keys.Path, c.Tiers())
		if err != nil { // If the file cannot even be opened, all its keys stay.
			table, _ = keys.Table().Only(func(keep func(accounts.Hash)) error {
				return withFile(keys.Path, func(opened *os.File, _ int64) error { return listHashes(opened, keep) })
			})
		}
		before, after = before+keys.Table().Len(), after+table.Len()
		keys.SetTable(table)
	}
	return before, after
}

// withFile calls read for a regular file. Its own errors leave out the path.
func withFile(path string, read func(file *os.File, size int64) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	if !info.Mode().IsRegular() { // To open a pipe could block for ever.
		return errors.New("not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	return read(file, info.Size())
}

// A stamp tells versions of a file apart. The zero value is that of a missing file.
type stamp struct {
	info os.FileInfo
	text string // of a small file, since an edit may keep its size and time
}

const smallFile = 1 << 20

func stampOf(path string) (s stamp) {
	s.info, _ = os.Stat(path)
	if s.info != nil && s.info.Mode().IsRegular() && s.info.Size() <= smallFile {
		text, _ := os.ReadFile(path) // Whoever reads the keys reports the error.
		s.text = string(text)
	}
	return s
}

func (s stamp) equal(other stamp) bool {
	if s.info == nil || other.info == nil {
		return s.info == other.info
	}
	a, b := s.info, other.info
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode() && s.text == other.text
}
