package tokens

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
)

// A reply is written the bytes of a response's body.
type reply struct {
	io.Writer
	finish func() // has to be called after the last write

	json     scanner
	isStream bool
}

func newReply(h http.Header) *reply {
	r := &reply{isStream: strings.Contains(strings.ToLower(h.Get("Content-Type")), "text/event-stream"), finish: func() {}}
	r.json.isReply, r.Writer = true, &r.json
	if r.isStream {
		r.Writer = &events{data: &r.json}
	}
	if strings.Contains(strings.ToLower(h.Get("Content-Encoding")), "gzip") {
		r.Writer, r.finish = inflate(r.Writer)
	}
	return r
}

// count returns what the call has used. The input is an estimate of its prompt, and whole says that the body was read to its end.
func (r *reply) count(input int64, whole bool) Count {
	s := &r.json
	s.unplaced = s.unplaced || s.inString // which has been cut short
	s.measure(s.role())
	stated := s.usage.total()
	switch {
	case whole && !r.isStream && !s.wellFormed():
		return Count{Missing: true}
	case stated > 0 && (s.final || !r.isStream):
		return Count{Tokens: stated}
	case stated > 0: // That has the prompt, and the output until then.
		return Count{Tokens: stated + s.text.tokens(), Missing: true}
	case whole && (!r.isStream || s.values == 0): // Nothing shows that a model has run.
		return Count{Missing: true}
	}
	return Count{Tokens: input + s.text.tokens(), Missing: true}
}

// inflate returns a writer that decompresses into w, and a function that ends it and waits for it.
func inflate(w io.Writer) (_ io.Writer, finish func()) {
	compressed, in := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		plain, err := gzip.NewReader(compressed)
		if err == nil {
			_, err = io.Copy(w, plain)
		}
		compressed.CloseWithError(err) // so that later writes do not block
	}()
	return in, func() {
		_ = in.Close()
		<-done
	}
}
