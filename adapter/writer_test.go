package adapter_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/adapter"
)

var errPassword = errors.New("wrong password")

// A journal records, in order, what happens to a visit and to its response.
type journal struct {
	mu     sync.Mutex
	events []string
}

func (j *journal) add(event string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, event)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.events, ", ")
}

type fakeVisit struct {
	*journal
	request                  *http.Request
	needsStatus, holdsPermit bool
}

func (v *fakeVisit) Request() *http.Request { return v.request }
func (v *fakeVisit) NeedsStatus() bool      { return v.needsStatus }
func (v *fakeVisit) HoldsPlace() bool       { return v.holdsPermit }
func (v *fakeVisit) Done()                  { v.add("done") }

func (v *fakeVisit) Status(status int) {
	if v.needsStatus {
		v.add(fmt.Sprint("status ", status))
	}
}

func (v *fakeVisit) Hijacked(conn net.Conn) net.Conn { return permitConn{conn, v.journal} }

type permitConn struct {
	net.Conn
	journal *journal
}

func (c permitConn) Close() error {
	c.journal.add("release")
	return c.Conn.Close()
}

type fakeResponse struct{ *journal }

func (fakeResponse) Header() http.Header      { return http.Header{} }
func (r fakeResponse) WriteHeader(status int) { r.add(fmt.Sprint("send ", status)) }
func (r fakeResponse) Flush()                 { r.add("flush") }

func (r fakeResponse) Write(b []byte) (int, error) {
	r.add("write")
	return len(b), nil
}

func (r fakeResponse) ReadFrom(body io.Reader) (int64, error) {
	r.add("sendfile")
	return io.Copy(io.Discard, body)
}

func (r fakeResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.add("hijack")
	conn, _ := net.Pipe()
	return conn, nil, nil
}

// watch returns a writer whose visit needs the status.
func watch(ctx context.Context, pendingStatus func() int) (*adapter.Writer, *fakeVisit) {
	v := &fakeVisit{journal: &journal{}, needsStatus: true, request: httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)}
	return adapter.NewWriter(fakeResponse{v.journal}, v, pendingStatus), v
}

func serve(w *adapter.Writer, handler func() error) error {
	defer w.Done()
	return w.Serve(handler)
}

// file hides the WriteTo method of its reader, so that io.Copy uses ReadFrom.
func file(text string) io.Reader { return struct{ io.Reader }{strings.NewReader(text)} }

func TestStatusIsReportedOnceAndBeforeItIsSent(t *testing.T) {
	for name, test := range map[string]struct {
		respond func(*adapter.Writer)
		want    string
	}{
		"nothing":  {func(*adapter.Writer) {}, "status 200"},
		"a status": {func(w *adapter.Writer) { w.WriteHeader(http.StatusUnauthorized) }, "status 401, send 401"},
		"two statuses": {
			func(w *adapter.Writer) { w.WriteHeader(http.StatusUnauthorized); w.WriteHeader(http.StatusOK) },
			"status 401, send 401, send 200",
		},
		"early hints": {
			func(w *adapter.Writer) { w.WriteHeader(http.StatusEarlyHints); w.WriteHeader(http.StatusNotFound) },
			"send 103, status 404, send 404",
		},
		"an upgrade": {func(w *adapter.Writer) { w.WriteHeader(http.StatusSwitchingProtocols) }, "status 101, send 101"},
		"a write":    {func(w *adapter.Writer) { _, _ = w.Write(nil) }, "status 200, write"},
		"a flush":    {(*adapter.Writer).Flush, "status 200, flush"},
		"a hijack":   {func(w *adapter.Writer) { _, _, _ = w.Hijack() }, "hijack, status 101"},
		"a report":   {func(w *adapter.Writer) { w.Report(http.StatusForbidden); w.Flush() }, "status 403, flush"},
		"a file":     {func(w *adapter.Writer) { _, _ = w.ReadFrom(file("text")) }, "status 200, write"},
		"a file after a status": {
			func(w *adapter.Writer) { w.WriteHeader(http.StatusPartialContent); _, _ = w.ReadFrom(file("text")) },
			"status 206, send 206, sendfile",
		},
		"a status after an empty file": {
			func(w *adapter.Writer) { _, _ = w.ReadFrom(file("")); w.WriteHeader(http.StatusNotFound) },
			"status 404, send 404",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, v := watch(t.Context(), nil)
			require.NoError(t, serve(w, func() error { test.respond(w); return nil }))
			assert.Equal(t, test.want+", done", v.String())
		})
	}
}

func TestWriteAndFlushReportThePendingStatus(t *testing.T) {
	accepted := func() int { return http.StatusAccepted }

	w, v := watch(t.Context(), accepted)
	_, err := w.Write(nil)
	require.NoError(t, err)
	assert.Equal(t, "status 202, write", v.String())

	w, v = watch(t.Context(), accepted)
	require.NoError(t, w.FlushError())
	assert.Equal(t, "status 202, flush", v.String())
}

func TestErrorKeepsTheVisitOpenForOneSecond(t *testing.T) {
	for delay, want := range map[time.Duration]string{
		999 * time.Millisecond:  "status 401, done, send 401",
		1001 * time.Millisecond: "done, status 401, send 401",
	} {
		synctest.Test(t, func(t *testing.T) {
			w, v := watch(t.Context(), nil)
			assert.Same(t, errPassword, serve(w, func() error { return errPassword }))
			time.Sleep(delay)
			w.WriteHeader(http.StatusUnauthorized)
			time.Sleep(time.Minute)
			assert.Equal(t, want, v.String())
		})
	}
}

func TestErrorEndsTheVisitAtOnceIfNoStatusIsAwaited(t *testing.T) {
	w, v := watch(t.Context(), nil)
	require.Error(t, serve(w, func() error { w.Flush(); return errPassword }))
	assert.Equal(t, "status 200, flush, done", v.String(), "the handler has responded")

	w, v = watch(t.Context(), nil)
	require.Error(t, w.Serve(func() error { return errPassword }))
	w.Report(http.StatusUnauthorized)
	w.Done()
	assert.Equal(t, "status 401, done", v.String(), "the adapter has responded")

	w, v = watch(t.Context(), nil)
	v.needsStatus = false
	require.Error(t, serve(w, func() error { return errPassword }))
	assert.Equal(t, "done", v.String(), "no rule needs the status")
}

func TestCancelledRequestHasAStatusOnlyIfItFailsForAnotherReason(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for err, want := range map[error]string{
		nil:                                "done, send 500",
		fmt.Errorf("query: %w", ctx.Err()): "done, send 500",
		errPassword:                        "status 500, done, send 500",
	} {
		w, v := watch(ctx, nil)
		assert.Equal(t, err, serve(w, func() error { return err }))
		w.WriteHeader(http.StatusInternalServerError)
		assert.Equal(t, want, v.String(), "after %v", err)
	}
}

func TestPanicHasNoStatus(t *testing.T) {
	w, v := watch(t.Context(), nil)
	assert.PanicsWithValue(t, "crash", func() { _ = serve(w, func() error { panic("crash") }) })
	w.WriteHeader(http.StatusInternalServerError)
	assert.Equal(t, "done, send 500", v.String())
}

func TestHijackedConnectionKeepsItsPermitUntilItIsClosed(t *testing.T) {
	w, v := watch(t.Context(), nil)
	v.needsStatus, v.holdsPermit = false, true
	var conn net.Conn
	require.NoError(t, serve(w, func() (err error) {
		conn, _, err = w.Hijack()
		return err
	}))
	require.NoError(t, conn.Close())
	assert.Equal(t, "hijack, done, release", v.String())
}

func TestPanicClosesAHijackedConnectionOnlyIfItHoldsAPermit(t *testing.T) {
	for holdsPermit, want := range map[bool]string{true: "hijack, status 101, release, done", false: "hijack, status 101, done"} {
		w, v := watch(t.Context(), nil)
		v.holdsPermit = holdsPermit
		assert.Panics(t, func() { _ = serve(w, func() error { _, _, _ = w.Hijack(); panic("crash") }) })
		assert.Equal(t, want, v.String())
	}
}

func TestWrappedWriterDecidesWhatIsSupported(t *testing.T) {
	_, v := watch(t.Context(), nil)
	inner := struct{ http.ResponseWriter }{httptest.NewRecorder()}
	w := adapter.NewWriter(inner, v, nil)

	_, _, err := w.Hijack()
	require.ErrorIs(t, err, http.ErrNotSupported)
	assert.Empty(t, v.String(), "a failed hijack has no status")
	assert.ErrorIs(t, w.FlushError(), http.ErrNotSupported)

	w.Header().Set("Name", "value")
	assert.Equal(t, "value", inner.Header().Get("Name"))
	assert.Equal(t, inner, w.Unwrap())
}
