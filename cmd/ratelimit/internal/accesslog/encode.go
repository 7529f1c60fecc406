package accesslog

import (
	"bufio"
	"encoding/binary"
	"io"
	"slices"
	"time"
)

// This file has the form in which the sorter keeps an entry: its size, its numbers, and each
// of its texts after that text's length. Nothing in this form outlives the process.

func (e *Entry) texts() [7]*string {
	return [...]*string{&e.Client, &e.ForwardedFor, &e.User, &e.Agent, &e.Method, &e.Host, &e.Path}
}

const sizeBytes = 4

func appendEntry(data []byte, e *Entry) []byte {
	from := len(data)
	data = append(data, make([]byte, sizeBytes)...)
	for _, number := range []int64{e.Start.UnixMicro(), e.Duration.Milliseconds(), int64(e.Status)} {
		data = binary.AppendVarint(data, number)
	}
	for _, text := range e.texts() {
		data = append(binary.AppendVarint(data, int64(len(*text))), *text...)
	}
	for _, text := range e.Headers {
		data = append(binary.AppendVarint(data, int64(len(text))), text...)
	}
	binary.LittleEndian.PutUint32(data[from:], uint32(len(data)-from-sizeBytes))
	return data
}

type entryReader struct {
	from   *bufio.Reader
	buffer []byte
	rest   []byte // of the entry that is being read
}

// read returns io.EOF after the last entry.
func (r *entryReader) read(e *Entry) error {
	if err := r.fill(sizeBytes); err != nil {
		return err
	}
	if err := r.fill(int(binary.LittleEndian.Uint32(r.rest))); err != nil {
		return err
	}
	e.Start, e.Duration, e.Status = time.UnixMicro(r.number()).UTC(), time.Duration(r.number())*time.Millisecond, int(r.number())
	for _, text := range e.texts() {
		*text = r.text()
	}
	for e.Headers = e.Headers[:0]; len(r.rest) > 0; {
		e.Headers = append(e.Headers, r.text())
	}
	return nil
}

func (r *entryReader) fill(size int) error {
	r.buffer = slices.Grow(r.buffer[:0], size)
	r.rest = r.buffer[:size]
	_, err := io.ReadFull(r.from, r.rest)
	return err
}

func (r *entryReader) number() int64 {
	n, size := binary.Varint(r.rest)
	r.rest = r.rest[size:]
	return n
}

// text returns a copy, so that whoever keeps one text does not keep the whole entry.
func (r *entryReader) text() string {
	size := r.number()
	text := string(r.rest[:size])
	r.rest = r.rest[size:]
	return text
}
