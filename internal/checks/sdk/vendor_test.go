package sdk

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const vendorKey = "sk-vendor"

// The replies have the fields of the SDKs' types. Each uses 3,000 tokens in all.
const (
	chatUsage = `"usage":{"prompt_tokens":1000,"completion_tokens":2000,"total_tokens":3000,` +
		`"prompt_tokens_details":{"cached_tokens":400},"completion_tokens_details":{"reasoning_tokens":1500}}`
	chat      = `{"id":"c","object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant","content":"Hello"},"finish_reason":"stop"}],` + chatUsage + `}`
	chatChunk = `{"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"Hello"}}],"usage":null}`

	response = `{"id":"r","object":"response","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":"Hello"}]}],` +
		`"usage":{"input_tokens":1000,"input_tokens_details":{"cached_tokens":400},"output_tokens":2000,"output_tokens_details":{"reasoning_tokens":1500},"total_tokens":3000}}`
	embeddings = `{"object":"list","data":[{"object":"embedding","index":0,"embedding":[0.5,-0.25]}],"usage":{"prompt_tokens":3000,"total_tokens":3000}}`

	messageInput = `"input_tokens":100,"cache_read_input_tokens":600,"cache_creation_input_tokens":300`
	message      = `{"id":"m","type":"message","role":"assistant","content":[{"type":"text","text":"Hello"}],"usage":{` + messageInput + `,"output_tokens":2000}}`
)

var (
	plainReplies = map[string]string{"/v1/chat/completions": chat, "/v1/responses": response, "/v1/embeddings": embeddings, "/v1/messages": message}

	streams = map[string][]string{
		"/v1/chat/completions": {chatChunk, chatChunk, `{"id":"c","choices":[],` + chatUsage + `}`, "[DONE]"},
		"/v1/responses": {
			`{"type":"response.created","response":{"id":"r","status":"in_progress","output":[],"usage":null}}`,
			`{"type":"response.output_text.delta","delta":"Hello"}`,
			`{"type":"response.completed","response":` + response + `}`,
		},
		"/v1/messages": {
			`{"type":"message_start","message":{"id":"m","type":"message","role":"assistant","content":[],"usage":{` + messageInput + `,"output_tokens":1}}}`,
			`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`,
			`{"type":"ping"}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Hello"}}`,
			`{"type":"content_block_stop","index":0}`,
			`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2000}}`,
			`{"type":"message_stop"}`,
		},
	}
)

// vendor answers as both vendors do. The model "gzip" compresses its replies, and "endless" never finishes a stream.
func vendor(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Model  string
		Stream bool
	}
	hasKey := r.Header.Get("Authorization") == "Bearer "+vendorKey || r.Header.Get("X-Api-Key") == vendorKey
	if json.NewDecoder(r.Body).Decode(&asked) != nil || !hasKey || strings.Contains(fmt.Sprint(r.Header), "rl_") {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	out, flush := io.Writer(w), http.NewResponseController(w).Flush
	if asked.Model == "gzip" && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressed := gzip.NewWriter(w)
		defer func() { _ = compressed.Close() }()
		out, flush = compressed, func() error {
			_ = compressed.Flush()
			return http.NewResponseController(w).Flush()
		}
	}
	if !asked.Stream {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(out, plainReplies[r.URL.Path])
		return
	}

	w.Header().Set("Content-Type", "text/event-stream")
	for _, data := range streams[r.URL.Path] {
		var event struct{ Type string }
		if json.Unmarshal([]byte(data), &event) == nil && event.Type != "" {
			_, _ = fmt.Fprintf(out, "event: %s\n", event.Type)
		}
		_, _ = fmt.Fprintf(out, "data: %s\n\n", data)
		_ = flush()
		if asked.Model == "endless" {
			<-r.Context().Done()
			return
		}
	}
}
