package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine is the size of the longest line that is read. A longer one is skipped.
const MaxLine = 256 << 10

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Options say how to read logs.
type Options struct {
	Format   *Format  // nil to recognise each line
	Headers  []string // of the request, in canonical form, to keep where the log has them
	Progress *Progress
}

// Progress says how far the work on a log is. Another goroutine may read it.
type Progress struct {
	Pass        atomic.Int64 // 0 while the files are read, and then 1 more for each call of [Log.Each]
	Done, Total atomic.Int64 // in that pass; Total is 0 if it is not known
}

// A Log is the requests of some files. It has to be closed.
type Log struct {
	Summary
	Headers  []string // the names of each entry's
	sorter   sorter
	progress *Progress
}

// A fileTally is what one file held.
type fileTally struct {
	requests, withoutRequest, unreadable int
	checksum                             uint64 // of the lines with a request
	firstUnreadable                      *Skipped
}

func (t *fileTally) skip(file string, number int, line string, cause error) {
	if errors.Is(cause, errNoRequest) {
		t.withoutRequest++
		return
	}
	t.unreadable++
	if t.firstUnreadable == nil {
		t.firstUnreadable = newSkipped(file, number, line, cause)
	}
}

// isNotice reports whether a file has nothing but one line of text, such as rotation may leave in it.
func (t fileTally) isNotice() bool {
	return t.requests == 0 && t.unreadable == 1 && utf8.ValidString(t.firstUnreadable.Text)
}

// Read reads the files at paths, which may be gzipped and in any order.
// It fails if they have no request at all, if one is mostly unreadable, or if one is a copy of another.
func Read(paths []string, options Options) (*Log, error) {
	log := &Log{Summary: Summary{hours: map[int64]stretch{}}, Headers: options.Headers, progress: options.Progress}
	if log.progress == nil {
		log.progress = new(Progress)
	}
	if err := log.read(paths, options.Format); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

func (l *Log) read(paths []string, format *Format) error {
	size, err := totalSize(paths)
	if err != nil {
		return err
	}
	l.progress.Total.Store(size)
	byChecksum := map[uint64]string{}
	for _, path := range paths {
		p := &parser{headers: l.Headers, format: format, notes: l.Assumed}
		tally, err := l.readFile(path, p)
		l.Assumed = p.notes
		switch other, isCopy := byChecksum[tally.checksum]; {
		case err != nil:
			return err
		case tally.isNotice():
		case tally.requests == 0 && tally.unreadable > 0:
			return fmt.Errorf("no line of a file can be read; see %v", tally.firstUnreadable)
		case tally.unreadable > tally.requests+tally.withoutRequest:
			return fmt.Errorf("most of a file cannot be read (%d lines, against %d requests); see %v", tally.unreadable, tally.requests, tally.firstUnreadable)
		case tally.requests > 0 && isCopy:
			return fmt.Errorf("%s has the same lines as %s, so their requests would count twice", path, other)
		}
		byChecksum[tally.checksum] = path
	}
	switch {
	case l.SkippedLines == 0 && l.Requests == 0:
		return errors.New("the log is empty")
	case l.Requests == 0:
		return fmt.Errorf("none of the log's %d lines records a request; see %v", l.SkippedLines, l.FirstSkipped)
	}
	l.finish()
	return l.sorter.finish()
}

// totalSize looks at every file before any is read, so that a mistake shows at once. It returns 0 if one is a pipe.
func totalSize(paths []string) (total int64, err error) {
	bySize := map[int64][]os.FileInfo{}
	known := true
	for _, path := range paths {
		info, err := os.Stat(path)
		if path == Stdin {
			info, err = os.Stdin.Stat()
		}
		if err != nil {
			return 0, err
		} else if info.IsDir() {
			return 0, fmt.Errorf("%s is a directory; name the files in it", path)
		}
		for _, other := range bySize[info.Size()] {
			if os.SameFile(info, other) {
				return 0, fmt.Errorf("%s is given twice, so its requests would count twice", path)
			}
		}
		bySize[info.Size()] = append(bySize[info.Size()], info)
		total, known = total+info.Size(), known && info.Mode().IsRegular()
	}
	if !known {
		return 0, nil
	}
	return total, nil
}

func (l *Log) readFile(path string, p *parser) (tally fileTally, err error) {
	file := os.Stdin
	if path == Stdin {
		path = "standard input"
	} else if file, err = os.Open(path); err != nil {
		return tally, err
	}
	defer func() { _ = file.Close() }() // It has only been read.

	text, err := textOf(countingReader{file, &l.progress.Done})
	if err == nil {
		tally, err = l.readLines(path, bufio.NewReaderSize(text, MaxLine+len("\n")), p)
	}
	if err != nil {
		return tally, fmt.Errorf("%s: %w", path, err)
	}
	return tally, nil
}

// textOf undoes gzip, follows a byte-order mark, and gives all lines the same end.
func textOf(file io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(file, 64<<10)
	text := io.Reader(buffered)
	if start, _ := buffered.Peek(2); string(start) == "\x1f\x8b" { // An error comes again when the lines are read.
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		text = unzipped
	}
	start, _ := buffered.Peek(4)
	for magic, program := range map[string]string{"BZh": "bzcat", "\xfd7zX": "xzcat", "\x28\xb5\x2f\xfd": "zstdcat", "PK\x03\x04": "unzip -p"} {
		if text == buffered && strings.HasPrefix(string(start), magic) {
			return nil, fmt.Errorf(`it is compressed, but not with gzip; use a pipe, as in "%s FILE | ratelimit suggest -"`, program)
		}
	}
	return &lineEnds{text: transform.NewReader(text, unicode.BOMOverride(transform.Nop))}, nil
}

// lineEnds turns CR and CRLF into LF.
type lineEnds struct {
	text    io.Reader
	afterCR bool
}

func (r *lineEnds) Read(p []byte) (int, error) {
	n, err := r.text.Read(p)
	if !r.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !r.afterCR {
			kept = append(kept, c)
		}
		r.afterCR = c == '\r'
	}
	return len(kept), err
}

var (
	errLongLine  = fmt.Errorf("it is longer than %d KB", MaxLine>>10)
	errCutOff    = errors.New("the gzip file is cut off here")
	errAfterGzip = errors.New("the gzip data ends here, and the rest of the file is something else")
)

var checksumSeed = maphash.MakeSeed()

func (l *Log) readLines(name string, lines *bufio.Reader, p *parser) (tally fileTally, _ error) {
	var checksum maphash.Hash
	checksum.SetSeed(checksumSeed)
	for number := 1; ; number++ {
		line, problem, err := nextLine(lines)
		if problem == nil && line != "" {
			var e Entry
			if e, problem = p.parse(line); problem == nil {
				l.count(&e)
				tally.requests++
				_, _ = checksum.WriteString(line) // It cannot fail.
				if err := l.sorter.add(&e); err != nil {
					return tally, err
				}
			} else if errors.Is(problem, errNotALine) {
				problem = nil
			} else if errors.Is(err, io.EOF) && tally.requests > 0 && !errors.Is(problem, errNoRequest) {
				problem = fmt.Errorf("the file ends in the middle of it, and %w", problem)
			}
		}
		if problem != nil {
			l.skip(name, number, line, problem)
			tally.skip(name, number, line, problem)
		}
		if errors.Is(err, io.EOF) {
			tally.checksum = checksum.Sum64()
			return tally, nil
		} else if err != nil {
			return tally, fmt.Errorf("line %d: %w", number, err)
		}
	}
}

// nextLine returns a line, and any reason to skip it. The last line comes with io.EOF.
func nextLine(lines *bufio.Reader) (line string, problem, err error) {
	raw, err := lines.ReadSlice('\n')
	// A file that was truncated while its server wrote to it starts with zeros.
	// Spaces at the end stay, as they may be in the middle of a line that a container's runtime has split.
	line = string(bytes.TrimLeft(bytes.TrimSuffix(raw, []byte("\n")), "\x00 \t"))
	for ; errors.Is(err, bufio.ErrBufferFull); problem = errLongLine {
		_, err = lines.ReadSlice('\n')
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return line, errCutOff, io.EOF
	case errors.Is(err, gzip.ErrHeader):
		return line, errAfterGzip, io.EOF
	}
	return line, problem, err
}

// Each calls visit for every request in the order of their starts, until it fails.
// Requests with the same start keep the order of the files. The entry is valid only during the call.
func (l *Log) Each(visit func(*Entry) error) error {
	l.progress.Pass.Add(1)
	l.progress.Done.Store(0)
	l.progress.Total.Store(int64(l.Requests))
	return readAhead(l.sorter.each, func(e *Entry) error {
		l.progress.Done.Add(1)
		return visit(e)
	})
}

// Close removes the log's temporary file.
func (l *Log) Close() error { return l.sorter.close() }

type countingReader struct {
	io.Reader
	count *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}
