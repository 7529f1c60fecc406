package admin

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
)

type probeKey struct{}

// IsProbe reports whether the handler has made r up, to learn from the authorize
// function whether to show the user any buttons. A client cannot send such a request.
//
// The function should decide a probe as it would any POST, but need not log or count its refusal.
func IsProbe(r *http.Request) bool { return r.Context().Value(probeKey{}) != nil }

type rights struct {
	CanChange bool `json:"can_change"`
}

// rights asks the authorize function about a change that is never made. A real POST from
// the browser would be a refusal that the application's middleware could count as a failed
// login, and whose answer could end the session or bring up a password prompt.
func (h *handler) rights(ctx context.Context, r request) (any, error) {
	w := &watchedWriter{ResponseWriter: discardWriter{}}
	_, ok := h.authorize(w, newProbe(ctx, r.Request))
	return rights{ok && !w.written}, nil
}

// newProbe returns r as the page would send it to lift a ban, which is the mildest change.
func newProbe(ctx context.Context, r *http.Request) *http.Request {
	const body = "{}"
	toUnban := func(path string) string {
		if prefix, found := strings.CutSuffix(path, "rights"); found {
			return prefix + "unban"
		}
		return path
	}
	probe := r.Clone(context.WithValue(ctx, probeKey{}, true))
	probe.Method, probe.Body, probe.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(body)), int64(len(body))
	path, _, _ := strings.Cut(r.RequestURI, "?")
	probe.URL.Path, probe.URL.RawPath, probe.URL.RawQuery, probe.RequestURI = toUnban(r.URL.Path), toUnban(r.URL.RawPath), "", toUnban(path)
	probe.Header.Set("Content-Type", "application/json")
	// A browser names the origin in a POST, but not in a GET.
	if page, err := url.Parse(r.Referer()); err == nil && page.Host != "" {
		probe.Header.Set("Origin", page.Scheme+"://"+page.Host)
	}
	return probe
}

// A discardWriter holds the headers of an answer that goes nowhere.
type discardWriter http.Header

func (w discardWriter) Header() http.Header       { return http.Header(w) }
func (discardWriter) WriteHeader(int)             {}
func (discardWriter) Write(b []byte) (int, error) { return len(b), nil }
