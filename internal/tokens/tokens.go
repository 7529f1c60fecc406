// Package tokens finds what a call to a language model has used, as its request and its reply pass by.
// It reads OpenAI's chat completions, responses and embeddings, and Anthropic's messages, as JSON or as
// server-sent events. It keeps only the reply's usage object, so its memory does not depend on their size.
package tokens

import (
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
)

// A Count is what a call has used.
type Count struct {
	Tokens  int64
	Missing bool // the reply has not stated all of its usage, so Tokens is an estimate, or zero if there is nothing to go by
}

// RoundTrip sends req through next. It calls counted once: when the reply has been read or closed, or the call has failed.
func RoundTrip(next http.RoundTripper, req *http.Request, counted func(Count)) (*http.Response, error) {
	req = req.Clone(req.Context())
	keepReadable(req.Header)
	var prompt scanner
	sent := &tap{ReadCloser: req.Body, to: &prompt}
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = sent
	}
	// The request may still be on its way when the reply comes.
	input := func() int64 {
		sent.mu.Lock()
		defer sent.mu.Unlock()
		return prompt.text.tokens()
	}

	resp, err := next.RoundTrip(req)
	if err != nil {
		// If the caller has left, the vendor may be at work on the prompt. Any other failure is not the caller's to pay for.
		if req.Context().Err() != nil {
			counted(Count{Tokens: input(), Missing: true})
		} else {
			counted(Count{})
		}
		return nil, err
	}
	if resp.StatusCode >= http.StatusMultipleChoices { // Vendors do not bill for an error.
		counted(Count{})
		return resp, nil
	}

	r := newReply(resp.Header)
	resp.Body = &tap{ReadCloser: resp.Body, to: r, ended: func(whole bool) {
		r.finish()
		count := r.count(input(), whole)
		if count.Tokens == 0 && isFree(req) {
			count.Missing = false
		}
		counted(count)
	}}
	return resp, nil
}

// isFree reports whether a call runs no model, so that its reply is not expected to have a usage.
func isFree(req *http.Request) bool {
	return req.Method != http.MethodPost || slices.Contains([]string{"count_tokens", "input_tokens", "moderations"}, path.Base(req.URL.Path))
}

// WantsErrorObject reports whether r is from one of OpenAI's SDKs. Unless a refusal's
// "error" is an object with a message, the one for Go returns a failure to parse it, and not the status.
func WantsErrorObject(r *http.Request) bool {
	agent := r.Header["User-Agent"]
	return len(agent) > 0 && strings.Contains(agent[0], "OpenAI/")
}

// keepReadable takes out of a request's headers whatever would let its sender hide the reply's usage.
func keepReadable(h http.Header) {
	h.Del("Upgrade")
	h.Del("Range")
	switch accepted := strings.ToLower(strings.Join(h.Values("Accept-Encoding"), ",")); {
	case accepted == "":
	case acceptsGzip(accepted):
		h.Set("Accept-Encoding", "gzip")
	default:
		h.Set("Accept-Encoding", "identity")
	}
}

func acceptsGzip(accepted string) bool {
	for item := range strings.SplitSeq(strings.ReplaceAll(accepted, " ", ""), ",") {
		if coding, weight, hasWeight := strings.Cut(item, ";q="); coding == "gzip" {
			return !hasWeight || strings.Trim(weight, "0.") != ""
		}
	}
	return false
}

// A tap is a body that also writes what is read from it. Like any body, it may be closed while it is being read.
type tap struct {
	io.ReadCloser

	mu    sync.Mutex
	to    io.Writer        // nil once the body has ended
	ended func(whole bool) // may be nil

	sawEOF bool // belongs to the reader
}

// Read goes on reporting the end. A server closes a request's body when the response begins, and a reverse
// proxy's transport may look for more after that. It would take the error for a broken upload, and cut the stream off.
func (t *tap) Read(p []byte) (int, error) {
	if t.sawEOF {
		return 0, io.EOF
	}
	n, err := t.ReadCloser.Read(p)
	t.sawEOF = errors.Is(err, io.EOF)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.to != nil {
		_, _ = t.to.Write(p[:n]) // What cannot be understood is still passed on.
	}
	if err != nil {
		t.end(t.sawEOF)
	}
	return n, err
}

func (t *tap) Close() error {
	err := t.ReadCloser.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end(false)
	return err
}

func (t *tap) end(whole bool) {
	if t.to != nil && t.ended != nil {
		t.ended(whole)
	}
	t.to = nil
}
