package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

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
	sorter   sorter
	progress *Progress
}

// A Summary is what is known of a log once it has been read.
type Summary struct {
	Requests     int       `json:"requests"`
	From         time.Time `json:"from"`
	To           time.Time `json:"to"`
	WholeSeconds bool      `json:"whole_seconds"` // most of its times have no fraction

	SkippedLines   int      `json:"skipped_lines"`
	WithoutRequest int      `json:"lines_without_request"` // those of the skipped lines that record no HTTP request
	FirstSkipped   *Skipped `json:"first_skipped,omitempty"`

	wholeTimes int
}

// Skipped is a line that could not be used.
type Skipped struct {
	File  string `json:"file"`
	Line  int    `json:"line"`
	Text  string `json:"text"` // its start
	Cause string `json:"cause"`

	noRequest bool
}

func (s *Skipped) String() string {
	return fmt.Sprintf("%s:%d: %s: %q", s.File, s.Line, s.Cause, s.Text)
}

// Read reads the files at paths, which may be gzipped and in any order. It fails if they have no request at all.
func Read(paths []string, options Options) (*Log, error) {
	log := &Log{progress: options.Progress}
	if log.progress == nil {
		log.progress = new(Progress)
	}
	if err := log.read(paths, &parser{headers: options.Headers, format: options.Format}); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

func (l *Log) read(paths []string, p *parser) error {
	size, err := totalSize(paths)
	if err != nil {
		return err
	}
	l.progress.Total.Store(size)
	for _, path := range paths {
		if err := l.readFile(path, p); err != nil {
			return err
		}
	}
	switch {
	case l.SkippedLines == 0 && l.Requests == 0:
		return errors.New("the log is empty")
	case l.Requests == 0:
		return fmt.Errorf("none of the log's %d lines is a request that can be read; see %v", l.SkippedLines, l.FirstSkipped)
	}
	l.From, l.To, l.WholeSeconds = l.From.UTC(), l.To.UTC(), l.wholeTimes*2 > l.Requests
	l.sorter.finish()
	return nil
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

func (l *Log) readFile(path string, p *parser) (err error) {
	file := os.Stdin
	if path == Stdin {
		path = "standard input"
	} else if file, err = os.Open(path); err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It has only been read.

	text, err := textOf(countingReader{file, &l.progress.Done})
	if err == nil {
		err = l.readLines(path, bufio.NewReaderSize(text, MaxLine+len("\r\n")), p)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// textOf undoes gzip, and follows a byte-order mark.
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
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}

var (
	errLongLine = fmt.Errorf("it is longer than %d KB", MaxLine>>10)
	errCutOff   = errors.New("the gzip file is cut off here")
)

func (l *Log) readLines(name string, lines *bufio.Reader, p *parser) error {
	for number := 1; ; number++ {
		raw, err := lines.ReadSlice('\n')
		// A file that was truncated while its server wrote to it starts with zeros.
		line := string(bytes.TrimSpace(bytes.TrimLeft(raw, "\x00")))
		var problem error
		for ; errors.Is(err, bufio.ErrBufferFull); problem = errLongLine {
			_, err = lines.ReadSlice('\n')
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			problem, err = errCutOff, io.EOF
		}
		if problem == nil && line != "" {
			var e Entry
			if e, problem = p.parse(line); problem == nil {
				if err := l.add(&e); err != nil {
					return err
				}
			} else if errors.Is(err, io.EOF) && l.Requests > 0 && !errors.Is(problem, errNoRequest) {
				problem = fmt.Errorf("the file ends in the middle of it, and %w", problem)
			}
		}
		if problem != nil {
			l.skip(name, number, line, problem)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
}

func (l *Log) add(e *Entry) error {
	if l.Requests++; l.Requests == 1 || e.Start.Before(l.From) {
		l.From = e.Start.Truncate(time.Microsecond)
	}
	if e.Start.After(l.To) {
		l.To = e.Start.Truncate(time.Microsecond)
	}
	if e.Start.Nanosecond() == 0 {
		l.wholeTimes++
	}
	return l.sorter.add(e)
}

// skip counts a line. Most logs have some without a request, so the first that is really unreadable is shown in place of those.
func (l *Log) skip(name string, number int, line string, cause error) {
	noRequest := errors.Is(cause, errNoRequest)
	if l.SkippedLines++; noRequest {
		l.WithoutRequest++
	}
	if l.FirstSkipped == nil || l.FirstSkipped.noRequest && !noRequest {
		l.FirstSkipped = &Skipped{File: name, Line: number, Text: strings.Clone(shorten(line, 120)), Cause: cause.Error(), noRequest: noRequest}
	}
}

// Each calls visit for every request in the order of their starts, until it fails.
// Requests with the same start keep the order of the files. The entry is valid only during the call.
func (l *Log) Each(visit func(*Entry) error) error {
	l.progress.Pass.Add(1)
	l.progress.Done.Store(0)
	l.progress.Total.Store(int64(l.Requests))
	return l.sorter.each(func(e *Entry) error {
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
