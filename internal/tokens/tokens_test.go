package tokens

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	plain, stream = "application/json", "text/event-stream; charset=utf-8"

	// Its strings have 30 bytes, which is 10 tokens.
	prompt = `{"input": "1234567890123456789012345"}`
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// call copies a reply to w, and returns what was counted.
func call(t testing.TB, request string, header http.Header, body io.Reader, w io.Writer) Count {
	var counts []Count
	resp, err := RoundTrip(transport(func(r *http.Request) (*http.Response, error) {
		_, err := io.Copy(io.Discard, r.Body)
		return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(body)}, err
	}), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(request)), func(c Count) { counts = append(counts, c) })
	require.NoError(t, err)
	_, _ = io.Copy(w, resp.Body) // Some replies are cut short.
	require.NoError(t, resp.Body.Close())
	require.Len(t, counts, 1)
	return counts[0]
}

func typed(contentType string) http.Header { return http.Header{"Content-Type": {contentType}} }

func data(events ...string) string {
	return "event: x\ndata: " + strings.Join(events, "\n\n: a comment\ndata:") + "\n\n"
}

const (
	chunk        = `{"choices": [{"delta": {"role": "assistant", "content": "123456789"}}], "usage": null}`
	messageStart = `{"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 100, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 3, "output_tokens": 1}}}`
	messageText  = `{"type": "content_block_delta", "delta": {"type": "text_delta", "text": "123456"}}`
)

var replies = []struct {
	contentType, body string
	want              Count
}{
	{plain, `{"choices": [{"message": {"content": "\"usage\": {\\"}}], "usage": {"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12,
		"prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 2}}}`, Count{Tokens: 12}},
	{plain, `{"usage": {"input_tokens": 7, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 5, "total_tokens": 12}, "output": [{"text": "a"}], "metadata": {"usage": {"total_tokens": 1}}}`, Count{Tokens: 12}},
	{plain, `{"data": [{"embedding": [0.1, -2e-3]}], "usage": {"prompt_tokens": 8, "total_tokens": 8}}`, Count{Tokens: 8}},
	{plain, `{"content": [{"type": "tool_use", "input": {"usage": {"input_tokens": 1}}}], "usage": {"input_tokens": 100, "cache_read_input_tokens": 20, "cache_creation_input_tokens": null, "output_tokens": 4}}`, Count{Tokens: 124}},
	{plain, `{"usage": {"input_tokens": 10, "output_tokens": 5, "iterations": [{"type": "compaction", "input_tokens": 900, "output_tokens": 50}, {"type": "message", "input_tokens": 10, "output_tokens": 5}]}}`, Count{Tokens: 965}},
	{plain, `{"usage": {"prompt_tokens": 7, "completion_tokens": 5, "input_tokens": 7, "cache_read_input_tokens": 4}}`, Count{Tokens: 12}},

	{stream, data(chunk, `{"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5}}`, "[DONE]"), Count{Tokens: 12}},
	{stream, data(`{"usage": {"total_tokens": 11}, "choices": [{"text": "a"}]}`, `{"usage": {"total_tokens": 12}, "choices": [{"text": "b"}]}`), Count{Tokens: 12}},
	{stream, data(`{"response": {"usage": null}}`, `{"delta": "a"}`, `{"response": {"output": [{"text": "a"}], "usage": {"total_tokens": 12}}}`), Count{Tokens: 12}},
	{stream, data(messageStart, messageText, `{"delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": null, "output_tokens": 50}}`, `{"type": "message_stop"}`), Count{Tokens: 173}},
	{stream, data(`{"broken": "`, "{\"usage\":\ndata: {\"total_tokens\": 12}}"), Count{Tokens: 12}},

	{stream, data(chunk, chunk, "[DONE]"), Count{10 + 6, true}},
	{stream, data(`{"delta": "a"}`, `{"delta": "b"}`, `{"delta": "c"}`), Count{10 + 3, true}},
	{stream, data(messageStart), Count{124, true}},
	{stream, data(messageStart, messageText), Count{124 + 2, true}},
	{stream, data(`{"usage": {"total_tokens": 11}}`, chunk), Count{11 + 3, true}},

	{stream, "nonsense", Count{0, true}}, {plain, "", Count{0, true}}, {plain, `{"id": 1}`, Count{0, true}}, {"audio/mpeg", "\xff\xfb{\"", Count{0, true}},
	{plain, `{"usage": {"total_tokens": 12}`, Count{0, true}}, {plain, `{"usage": {"total_tokens": -1}}`, Count{0, true}}, {plain, `{"usage": {"total_tokens": "12"}}`, Count{0, true}},
	{plain, `{"usage": {"total_tokens": 1e30}}`, Count{0, true}}, {plain, `{"usage": {}}`, Count{0, true}}, {plain, "}}", Count{0, true}},
}

func compressed(t testing.TB, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := io.WriteString(w, text)
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

func TestRepliesAreCountedAndPassedOnUnchanged(t *testing.T) {
	for _, c := range replies {
		inGzip := typed(c.contentType)
		inGzip.Set("Content-Encoding", "gzip")
		for body, header := range map[string]http.Header{
			c.body: typed(c.contentType), compressed(t, c.body): inGzip,
			strings.ReplaceAll(c.body, "\n", "\r\n"): typed(c.contentType), strings.ReplaceAll(c.body, "\n", "\r"): typed(c.contentType),
		} {
			for _, r := range []io.Reader{strings.NewReader(body), iotest.OneByteReader(strings.NewReader(body))} {
				var passed strings.Builder
				assert.Equal(t, c.want, call(t, prompt, header, r, &passed), "%q", body)
				assert.Equal(t, body, passed.String())
			}
		}
		assert.Equal(t, Count{0, true}, call(t, prompt, inGzip, strings.NewReader(c.body), io.Discard), "what is not gzip")
	}
}

func TestAReplyThatIsCutShortIsEstimated(t *testing.T) {
	cutAfter := func(text string) io.Reader {
		return io.MultiReader(strings.NewReader(text), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	long := strings.Repeat("abc", 1000)
	assert.Equal(t, Count{10, true}, call(t, prompt, typed(stream), cutAfter(""), io.Discard))
	assert.Equal(t, Count{1010, true}, call(t, prompt, typed(plain), cutAfter(`{"text": "`+long+`", "id": 1`), io.Discard))
	assert.Equal(t, Count{1010, true}, call(t, prompt, typed(plain), cutAfter(`{"text": "`+long), io.Discard))
	assert.Equal(t, Count{Tokens: 5}, call(t, prompt, typed(plain), cutAfter(`{"usage": {"total_tokens": 5}, "`), io.Discard))

	for request, want := range map[string]int64{
		`{"url": "data:image/png;base64,` + strings.Repeat(long, 100) + `"}`: 1 + mediaTokens,
		`{"url": "` + strings.Repeat("ab ", 9000) + `"}`:                     1 + 9000,
		`{"abc": "` + strings.Repeat(long, 9) + `"}`:                         1 + 9000,
		`{"abc": [` + strings.Repeat("123,", 8999) + `123]}`:                 1 + 9000,
	} {
		assert.Equal(t, Count{want, true}, call(t, request, typed(stream), cutAfter(""), io.Discard), "%.40s", request)
	}
}

func TestARequestsBodyIsNotReadAfterItsEnd(t *testing.T) {
	file, err := os.Open(os.DevNull)
	require.NoError(t, err)
	body := &tap{ReadCloser: file}
	_, err = io.ReadAll(body)
	require.NoError(t, errors.Join(err, file.Close()))
	_, err = body.Read(make([]byte, 1))
	assert.Equal(t, io.EOF, err)
}

func TestTheVendorIsAskedForAReadableReply(t *testing.T) {
	for accepted, want := range map[string]string{"br, GZIP;q=0.5": "gzip", "zstd, br": "identity", "gzip; q=0.0, br": "identity", "*": "identity", "": ""} {
		h := http.Header{"Accept-Encoding": {accepted}, "Upgrade": {"websocket"}}
		keepReadable(h)
		assert.Equal(t, http.Header{"Accept-Encoding": {want}}, h)
	}
}

// repeated is a reader of some text over and over, until it has given at least size bytes.
func repeated(text string, size int) io.Reader {
	block := strings.Repeat(text, 1<<16/len(text))
	blocks := make([]io.Reader, size/len(block)+1)
	for i := range blocks {
		blocks[i] = strings.NewReader(block)
	}
	return io.MultiReader(blocks...)
}

func TestMemoryDoesNotGrowWithAReply(t *testing.T) {
	const size, end = 16 << 20, `"usage": {"total_tokens": 12}}`
	for name, c := range map[string][4]string{
		"events":    {stream, "", data(chunk), data("{" + end)},
		"a string":  {plain, `{"image": "`, "abc", `", ` + end},
		"numbers":   {plain, `{"data": [`, "0.25,", "0], " + end},
		"a usage":   {plain, `{"usage": {"a": "`, "abc", `"}, ` + end},
		"long line": {stream, ": ", "abc", "\n" + data("{"+end)},
	} {
		body := io.MultiReader(strings.NewReader(c[1]), repeated(c[2], size), strings.NewReader(c[3]))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		assert.Equal(t, Count{Tokens: 12}, call(t, prompt, typed(c[0]), body, io.Discard), name)
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20), name)
	}
}

// How a reply is divided into reads changes nothing, and no text of a model's passes for the usage.
func FuzzReply(f *testing.F) {
	for _, c := range replies {
		f.Add(c.body, c.contentType == stream)
	}
	f.Fuzz(func(t *testing.T, body string, isStream bool) {
		header := typed(map[bool]string{false: plain, true: stream}[isStream])
		whole := call(t, body, header, strings.NewReader(body), io.Discard)
		assert.Equal(t, whole, call(t, body, header, iotest.OneByteReader(strings.NewReader(body)), io.Discard))
		assert.GreaterOrEqual(t, whole.Tokens, int64(0))

		quoted := fmt.Sprintf(`{"a": %q, "usage": {"total_tokens": 12}, "b": %[1]q}`, body)
		assert.Equal(t, Count{Tokens: 12}, call(t, prompt, typed(stream), strings.NewReader(data(quoted)), io.Discard))
	})
}
