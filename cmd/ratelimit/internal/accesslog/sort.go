package accesslog

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// batchSize is how many bytes of encoded entries are sorted in memory.
const batchSize = 8 << 20

// A sorter is an external merge sort. It sorts a batch of entries at a time, writes each
// batch to a temporary file as a compressed run, and merges the runs when they are read.
// So the order is exact however late a line was written, and standard input can be read twice.
type sorter struct {
	batchSize int // zero is the constant

	filling, spare batch

	// These belong to the flush that is under way, if there is one. The next batch is read meanwhile.
	flushed    chan error
	file       *os.File // nil until a batch is full
	compressor *flate.Writer
	runs       []run
}

// A batch is some encoded entries.
type batch struct {
	data   []byte
	places []place
}

// A place is where an entry is in the batch.
type place struct {
	start    int64 // in Unix microseconds
	from, to int32
}

// A run is a sorted batch, compressed.
type run struct {
	firstStart int64
	data       *io.SectionReader
}

func (s *sorter) add(e *Entry) error {
	b, from := &s.filling, len(s.filling.data)
	b.data = appendEntry(b.data, e)
	b.places = append(b.places, place{e.Start.UnixMicro(), int32(from), int32(len(b.data))})
	if len(b.data) < cmp.Or(s.batchSize, batchSize) {
		return nil
	}
	if err := s.awaitFlush(); err != nil {
		return err
	}
	flushed := make(chan error, 1)
	s.filling, s.spare, s.flushed = s.spare, s.filling, flushed
	go func() { flushed <- s.flushToFile() }()
	return nil
}

func (s *sorter) awaitFlush() error {
	if s.flushed == nil {
		return nil
	}
	err := <-s.flushed
	s.flushed = nil
	if err != nil {
		return fmt.Errorf("sorting the log, in a file of the directory that TMPDIR names: %w", err)
	}
	return nil
}

func (s *sorter) flushToFile() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "ratelimit-log-"); err != nil {
			return err
		}
		// Where the system allows it, the file loses its name now, so that it goes however the process ends.
		_ = os.Remove(s.file.Name())
	}
	offset, err := s.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	firstStart, data := s.take(&s.spare)
	s.runs = append(s.runs, run{firstStart, io.NewSectionReader(s.file, offset, int64(len(data)))})
	_, err = s.file.Write(data)
	return err
}

// take empties a batch, and returns its entries sorted and compressed.
func (s *sorter) take(batch *batch) (firstStart int64, data []byte) {
	slices.SortFunc(batch.places, func(a, b place) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.from, b.from)) })
	// None of these calls can fail: the level is valid, and they write to memory.
	var out bytes.Buffer
	if s.compressor == nil {
		s.compressor, _ = flate.NewWriter(nil, flate.BestSpeed)
	}
	s.compressor.Reset(&out)
	for _, r := range batch.places {
		_, _ = s.compressor.Write(batch.data[r.from:r.to])
	}
	_ = s.compressor.Close()
	firstStart = batch.places[0].start
	batch.data, batch.places = batch.data[:0], batch.places[:0]
	return firstStart, out.Bytes()
}

// finish keeps the last batch in memory, so that a small log needs no file.
func (s *sorter) finish() error {
	if err := s.awaitFlush(); err != nil {
		return err
	}
	if len(s.filling.places) > 0 {
		firstStart, data := s.take(&s.filling)
		s.runs = append(s.runs, run{firstStart, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))})
	}
	s.filling, s.spare, s.compressor = batch{}, batch{}, nil
	return nil
}

func (s *sorter) each(visit func(*Entry) error) error {
	var waiting cursors
	for i, r := range s.runs {
		waiting = append(waiting, &cursor{run: r, number: i, start: r.firstStart})
	}
	for heap.Init(&waiting); len(waiting) > 0; {
		c := waiting[0]
		if c.entries == nil {
			// A run is opened only when its turn comes. Most logs are nearly in order, so few are open at once.
			c.entries = &entryReader{from: bufio.NewReader(flate.NewReader(io.NewSectionReader(c.data, 0, c.data.Size())))}
		} else if err := visit(&c.entry); err != nil {
			return err
		}
		switch err := c.entries.read(&c.entry); {
		case errors.Is(err, io.EOF):
			heap.Pop(&waiting)
		case err != nil:
			return fmt.Errorf("reading the sorted log back: %w", err)
		default:
			c.start = c.entry.Start.UnixMicro()
			heap.Fix(&waiting, 0)
		}
	}
	return nil
}

func (s *sorter) close() error {
	_ = s.awaitFlush() // One is under way only after another error.
	if s.file == nil {
		return nil
	}
	defer func() { _ = os.Remove(s.file.Name()) }() // for a system that could not do so while it was open
	return s.file.Close()
}

// A cursor is the next entry of a run.
type cursor struct {
	run
	number  int
	start   int64
	entries *entryReader // nil until the run is opened
	entry   Entry
}

// cursors implements heap.Interface, with the earliest entry first.
type cursors []*cursor

func (c cursors) Len() int      { return len(c) }
func (c cursors) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c cursors) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(c[i].start, c[j].start), cmp.Compare(c[i].number, c[j].number)) < 0
}
func (c *cursors) Push(x any) { *c = append(*c, x.(*cursor)) }
func (c *cursors) Pop() any {
	last := (*c)[len(*c)-1]
	*c = slices.Delete(*c, len(*c)-1, len(*c))
	return last
}
